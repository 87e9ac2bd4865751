package queue

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/holdfast/holdfast/cluster"
)

// blockReader is a decoder over one block after another. It keeps the first error.
type blockReader struct {
	decoder
	level  cluster.Level
	from   *bufio.Reader
	buffer bytes.Buffer
	err    error
}

// nextBlock requires the last block to be used up, and reports whether there is
// another. The buffer grows as bytes arrive, never by the length that they claim.
func (r *blockReader) nextBlock() bool {
	if r.err == nil {
		r.err = r.finish()
	}
	if r.err == nil {
		var length uint64
		length, r.err = binary.ReadUvarint(r.from)
		if r.err == nil {
			r.buffer.Reset()
			_, r.err = io.CopyN(&r.buffer, r.from, int64(min(length, math.MaxInt64)))
		}
	}
	r.Rest = r.buffer.Bytes()
	if r.err != nil {
		r.Fail()
	}
	return r.err == nil
}

// itemReaders has, by tag, a function that reads some of a list's items from the
// current block, and returns how many.
type itemReaders []func() int

// lists reads all the lists of a queue or of a group.
func (r *blockReader) lists(level1Lists []listTag, readers itemReaders) {
	if r.level == cluster.Level1 {
		for _, tag := range level1Lists {
			r.nextBlock()
			r.items(readers[tag])
		}
		return
	}
	for last := endOfLists; r.nextBlock(); {
		tag := listTag(r.Byte())
		if tag == endOfLists {
			return
		}
		r.Require(tag > last && int(tag) < len(readers))
		if !r.Failed {
			r.items(readers[tag])
		}
		last = tag
	}
}

func (r *blockReader) items(read func() int) {
	for left := int(r.UpTo(math.MaxInt32)); left > 0 && r.nextBlock(); {
		for r.More() {
			left -= read()
		}
		r.Require(left >= 0)
	}
}

// Restore reads the state that Capture.WriteTo wrote. It reads nothing from the log.
func Restore(checkpoint io.Reader, log IndexLog) (*State, error) {
	r := &blockReader{from: bufio.NewReaderSize(checkpoint, 64<<10)}
	var heading [len(checkpointMagic) + 1]byte
	if _, err := io.ReadFull(r.from, heading[:]); err != nil {
		return nil, fmt.Errorf("reading the queues' checkpoint: %w", err)
	}
	if string(heading[:len(checkpointMagic)]) != checkpointMagic {
		return nil, fmt.Errorf("this is no checkpoint of queues: %w", ErrMalformed)
	}
	version := heading[len(checkpointMagic)]
	if version != level1Checkpoint && version != checkpointVersion {
		return nil, fmt.Errorf("the queues' checkpoint has format version %d, and this program reads versions up to %d", version, checkpointVersion)
	}

	s := NewState(log)
	r.nextBlock()
	s.catalog = Revision(r.Uvarint())
	queues := r.Uvarint()
	if version != level1Checkpoint {
		s.level = cluster.Level(r.tally())
		r.Require(s.level > cluster.Level1)
	}
	if s.level > cluster.NewestLevel {
		return nil, tooNew("the queues' checkpoint", s.level)
	}
	r.level = s.level
	for ; queues > 0 && r.nextBlock(); queues-- {
		q := r.queue(&s.common)
		r.Require(s.queues[q.id] == nil)
		s.queues[q.id] = q
		s.subjectBytes += q.backlog.subjects.bytes
		s.ids += q.window.len()
		s.producers += len(q.producers.known)
	}
	if r.err == nil {
		if _, err := r.from.ReadByte(); errors.Is(err, io.EOF) {
			r.err = r.finish()
		} else {
			r.err = errors.Join(ErrMalformed, err)
		}
	}
	if r.err != nil {
		return nil, fmt.Errorf("reading the queues' checkpoint: %w", r.err)
	}
	return s, nil
}

func (r *blockReader) heading(shared *common) *queue {
	q := &queue{common: shared, id: ID(r.Uvarint()), Definition: r.definition(r.level)}
	q.backlog.next, q.imported, q.whole = r.seq(), r.Uvarint(), r.flag()
	r.Require(q.backlog.next > 0)
	for _, def := range q.Groups {
		q.groups.all = append(q.groups.all, &group{GroupDefinition: def, position: r.position(r.level)})
	}
	q.Groups = nil
	if r.level > cluster.Level1 {
		q.lastID, q.lastTime = r.messageID(), r.instant()
		q.unindexed = stretch{r.seq(), r.seq()}
		q.sweepFrom, q.trimFrom, q.removedNames = r.seq(), subjectID(r.tally()), r.Uvarint()
		q.copy = r.copyPhase()
	}
	return q
}

func (d *decoder) position(level cluster.Level) position {
	if level == cluster.Level1 {
		return position{start: d.seq()}
	}
	p := position{start: d.seq(), listedTo: d.seq(), reached: d.seq(), narrowFrom: d.seq(), lastOnlyTo: d.seq(), seeks: d.Uvarint()}
	d.Require(p.narrowFrom <= max(p.start, p.listedTo, 1))
	return p
}

func (r *blockReader) queue(shared *common) *queue {
	q, named := r.heading(shared), 0
	var ids []remembered
	anyCold, hasTotals := false, false
	r.lists(level1QueueLists, itemReaders{
		listChunks: func() int {
			if r.level == cluster.Level1 {
				r.addChunk(&q.backlog, new(r.level1Chunk()))
				return 1
			}
			return readPage(&r.decoder, chunkPages(q.log), func(_ chunkNumber, c *chunk) {
				anyCold = anyCold || c.cold != nil
				r.addChunk(&q.backlog, c)
			})
		},
		listIDs: func() int {
			ids = r.remembered(ids[:0])
			for _, item := range ids {
				if !r.Failed {
					q.window.add(item)
				}
			}
			return len(ids)
		},
		listProducers: func() int {
			q.producers.remember(r.producer(r.level))
			return 1
		},
		listSubjects: func() int {
			id, name, places := subjectID(r.tally()), r.text(), r.places()
			r.Require(anyCold || places.agrees(q.backlog.subjects.get(id)))
			r.Require(q.backlog.subjects.restore(id, name, places))
			named++
			return 1
		},
		listRetained: func() int {
			return readPage(&r.decoder, retainedPages(), func(n chunkNumber, some *retainedChunk) {
				r.requireLive(q.backlog.chunk(n), some.slots)
				q.retained.add(n, some.slots, some.earliest)
			})
		},
		listTaken: func() int { return r.slots(q, &q.taken) },
		listRollups: func() int {
			q.rollups = append(q.rollups, rollup{r.text(), r.seq()})
			return 1
		},
		listTimers: func() int {
			t := r.timer()
			r.Require(!r.Failed && q.addTimer(t) == Done)
			return 1
		},
		listColdTotals: func() int {
			r.coldTotals(&q.backlog)
			hasTotals = true
			return 1
		},
	})
	r.Require(named == q.backlog.subjects.named.len() && hasTotals == anyCold)
	for _, g := range q.groups.all {
		r.group(q, g)
	}
	q.groups.index()
	q.rearm()
	q.packAll()
	return q
}

// slots reads one chunk's part of a set of messages that are or were kept.
func (d *decoder) slots(q *queue, into *table[bitmap]) int {
	n, slots := chunkNumber(d.Uvarint()), d.bitmap()
	d.Require(q.backlog.chunk(n) != nil && slots.and(slotsFrom(n, q.backlog.next)).empty())
	addSlots(into, n, slots)
	return 1
}

// liveSlots reads some kept messages of one chunk.
func (d *decoder) liveSlots(q *queue) (*chunk, bitmap) {
	c, slots := q.backlog.chunk(chunkNumber(d.Uvarint())), d.bitmap()
	d.requireLive(c, slots)
	return c, slots
}

func (d *decoder) requireLive(c *chunk, slots bitmap) {
	d.Require(c != nil && !slots.empty() && slots.without(c.live).empty())
}

// readPage reads one page of what writePages wrote, and returns how many values it has. It shows them to each while all is well.
func readPage[Value any](d *decoder, format pageFormat[Value], each func(chunkNumber, *Value)) int {
	p := &page[Value]{first: chunkNumber(d.UpTo(uint64(maxSeq.chunk()))), present: d.bitmap()}
	values := make([]Value, p.present.count())
	d.Require(p.first.pageSlot() == 0 && len(values) > 0)
	format.read(d, p, values)
	for slot := range p.present.slots() {
		if !d.Failed {
			each(p.first+chunkNumber(slot), &values[p.present.rank(slot)])
		}
	}
	return len(values)
}

// addChunk checks a chunk that has been read, and works out all that follows from its entries.
func (d *decoder) addChunk(b *backlog, c *chunk) {
	if d.Require(!c.live.empty() && b.chunks.next(c.number) == nil); d.Failed {
		return
	}
	if c.cold != nil {
		d.Require(c.number.seq(c.live.last()) < b.next)
		*b.chunks.edit(c.number), b.last = *c, entry{time: c.latest}
		b.messages += int64(c.live.count())
		return
	}
	c.bounds = noBounds
	var e entry
	var encoded bitmap
	entries := decoderOf(c.data)
	for previous := -1; entries.More(); previous = int(e.slot) {
		entries.entry(&e)
		entries.Require(int(e.slot) > previous && e.time >= 0 && e.time <= maxMillis)
		encoded.set(e.slot)
		c.encoded++
		if c.live.has(e.slot) {
			c.include(&e)
			b.count(&e, 1)
			b.subjects.include(e.subject, c.number.seq(e.slot), true)
		}
	}
	d.Require(!entries.Failed && c.live.without(encoded).empty() && c.number.seq(e.slot) < b.next)
	if !d.Failed {
		*b.chunks.edit(c.number), b.last = *c, e
	}
}

func (d *decoder) producer(level cluster.Level) (id ProducerID, p producer) {
	copy(id[:], d.Take(len(id)))
	p.next, p.refused, p.heard = d.Uvarint(), d.flag(), d.instant()
	for n := d.UpTo(ProducerWindow); n > 0; n-- {
		past := pastBatch{first: d.Uvarint()}
		if level == cluster.Level1 {
			past.runs = d.level1Runs()
		} else {
			past.runs = d.runs()
		}
		p.recent = append(p.recent, past)
	}
	return id, p
}

func (r *blockReader) group(q *queue, g *group) {
	r.lists(level1GroupLists, itemReaders{
		listDone: func() int {
			r.Require(g.listedTo < maxSeq)
			return r.slots(q, &g.done)
		},
		listListed: func() int {
			if c, slots := r.liveSlots(q); !r.Failed {
				addSlots(&g.listed, c.number, slots)
				r.Require(c.number.seq(slots.last()) < g.listedTo && slots.without(g.owed(c)).empty())
			}
			return 1
		},
		listDelivered: func() int {
			r.delivered(r.level, q, g)
			return 1
		},
		listTotals: func() int {
			g.numbering = &numbering{totals: r.totals(), rest: r.reach()}
			return 1
		},
		listNumbers: func() int {
			r.numberRuns(g)
			return 1
		},
	})
	for c := g.nextChunk(q, 0); c != nil; c = g.nextChunk(q, c.number+1) {
		owed := g.owed(c)
		g.owedCount += int64(owed.count())
		r.Require(owed.and(q.retained.in(c.number)).empty())
	}
}

// delivered reads what a group has been sent of one chunk.
func (d *decoder) delivered(level cluster.Level, q *queue, g *group) {
	c := q.backlog.chunk(chunkNumber(d.Uvarint()))
	sent, deadline, noted := d.bitmap(), d.instant(), d.bitmap()
	d.Require(c != nil && sent.or(noted).without(g.owed(c)).empty())
	if d.Failed {
		return
	}
	g.annotate(c.number, sent, firstDelivery(deadline))
	for slot := range noted.slots() {
		g.annotate(c.number, only(slot), d.wholeNote(level))
	}
}
