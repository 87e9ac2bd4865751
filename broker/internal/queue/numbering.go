package queue

import (
	"iter"
	"slices"
)

// numbering is the log's account of a group's numbered deliveries. A group has none until it is
// sent one, or is sent anything while it has a rate, and none again after a seek.
type numbering struct {
	totals
	// rest is how far the deliveries had got when none was last unconfirmed.
	rest Reach
	// runs has the first Number of each unconfirmed message, and perhaps of others.
	// Where two of a chunk's runs have a message, the later counts. The slices never change.
	runs table[[]numberRun]
}

// numberRun is messages of one chunk whose numbers follow one another from first.
type numberRun struct {
	slots bitmap
	first uint64
}

// totals is what the primary counts for a group, and then tells the log.
type totals struct {
	Reach
	// firsts counts the numbered first deliveries that have not been undone. What the primary has
	// more than the log is how many are yet to be applied.
	firsts                   int64
	deliveredAt, confirmedAt Instant
	mark                     mark
	// unbrokenFrom is kept for a group whose confirms stand for earlier messages. The deliveries
	// from that Number on are all one primary's, which has passed over none of them.
	unbrokenFrom uint64
}

// totalsOf returns the log's totals, or those that a group without any starts from.
func (q *queue) totalsOf(g *group) totals {
	if g.numbering != nil {
		return g.numbering.totals
	}
	return totals{Reach: Reach{Seq: max(g.start, q.backlog.firstSeq()) - 1}, mark: q.markFor(g)}
}

// numberingOf returns a group's numbering for changing.
func (q *queue) numberingOf(g *group) *numbering {
	if g.numbering == nil {
		start := q.totalsOf(g)
		g.numbering = &numbering{totals: start, rest: start.Reach}
	}
	return g.numbering
}

// unconfirmed returns the pending messages of chunk n that have been delivered.
func (g *group) unconfirmed(n chunkNumber) bitmap {
	if m := g.delivered.get(n); m != nil {
		return m.sent.or(m.noted).without(m.dead)
	}
	return bitmap{}
}

// numberOf returns the first Number of an unconfirmed message, or zero if it has had none.
func (g *group) numberOf(seq Seq) uint64 {
	if g.numbering == nil {
		return 0
	}
	if runs := g.numbering.runs.get(seq.chunk()); runs != nil {
		for _, run := range slices.Backward(*runs) {
			if run.slots.has(seq.slot()) {
				return run.numberOf(seq.slot())
			}
		}
	}
	return 0
}

func (r numberRun) numberOf(slot uint8) uint64 { return r.first + uint64(r.slots.rank(slot)) }

// numbered yields the unconfirmed messages that have numbers, a run's at a time and in order of chunk.
func (g *group) numbered() iter.Seq2[selection, numberRun] {
	return func(yield func(selection, numberRun) bool) {
		for n, runs := range g.numbering.runs.from(0) {
			left := g.unconfirmed(n)
			for _, run := range slices.Backward(*runs) {
				if slots := run.slots.and(left); !slots.empty() && !yield(selection{n, slots}, run) {
					return
				}
				left = left.without(run.slots)
			}
		}
	}
}

// number gives rising messages the numbers from first on.
func (q *queue) number(g *group, first uint64, selections []selection) {
	all := q.numberingOf(g)
	g.forgetNumbers()
	if all.runs.len() == 0 {
		all.rest = all.Reach
	}
	for _, s := range selections {
		runs := all.runs.edit(s.number)
		older := g.unconfirmed(s.number).without(s.slots)
		kept := slices.DeleteFunc(slices.Clone(*runs), func(run numberRun) bool { return run.slots.and(older).empty() })
		*runs = append(kept, numberRun{s.slots, first})
		first += uint64(s.slots.count())
	}
}

// forgetNumbers drops the first chunks that have nothing unconfirmed, and all such if they are most.
func (g *group) forgetNumbers() {
	runs := &g.numbering.runs
	mostlyGone := int64(runs.len()) > 2*(g.deliveredCount-g.deadCount)
	for n, found := runs.nextNumber(0); found; n, found = runs.nextNumber(n + 1) {
		if g.unconfirmed(n).empty() {
			runs.delete(n)
		} else if !mostlyGone {
			return
		}
	}
}

// purged counts every message before next as delivered and confirmed. It may be called on nil.
func (all *numbering) purged(next Seq) {
	if all != nil {
		all.Seq = max(all.Seq, next-1)
		all.rest, all.runs = all.Reach, table[[]numberRun]{}
	}
}

// snapshot may be called on nil.
func (all *numbering) snapshot() *numbering {
	if all == nil {
		return nil
	}
	return &numbering{all.totals, all.rest, all.runs.snapshot()}
}

func (e *encoder) reach(r Reach) {
	e.number(r.Number)
	e.seq(r.Seq)
}

func (d *decoder) reach() Reach { return Reach{d.Uvarint(), d.seq()} }

func (e *encoder) totals(t totals) {
	e.reach(t.Reach)
	e.signed(t.firsts)
	e.number(uint64(t.deliveredAt))
	e.number(uint64(t.confirmedAt))
	e.number(uint64(t.mark))
	e.number(t.unbrokenFrom)
}

func (d *decoder) totals() totals {
	return totals{d.reach(), d.Varint(), d.instant(), d.instant(), mark(d.UpTo(markSpan - 1)), d.Uvarint()}
}

// numbering writes a group's two lists. The first has one item.
func (w *blockWriter) numbering(all *numbering) {
	if all == nil {
		return
	}
	writeList(w, listTotals, 1, slices.Values([]totals{all.totals}), func(e *encoder, items []totals) {
		e.totals(items[0])
		e.reach(all.rest)
	})
	writeTable(w, listNumbers, &all.runs, func(e *encoder, runs *[]numberRun) {
		e.count(len(*runs))
		for _, run := range *runs {
			e.bitmap(run.slots)
			e.number(run.first)
		}
	})
}

func (d *decoder) numberRuns(g *group) {
	n := chunkNumber(d.UpTo(uint64(maxSeq.chunk())))
	var runs []numberRun
	for left := d.Uvarint(); left > 0 && !d.Failed; left-- {
		runs = append(runs, numberRun{d.bitmap(), d.Uvarint()})
	}
	d.Require(g.numbering != nil)
	if !d.Failed {
		*g.numbering.runs.edit(n) = runs
	}
}
