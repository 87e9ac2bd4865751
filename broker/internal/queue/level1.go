package queue

import (
	"bytes"
	"math"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// These are the encodings and rules that only feature level 1 uses. They are read for good, and
// written until a log is raised. They never change: a later setting is not in them.

const level1Checkpoint = 1

func (e *encoder) level1Definition(def *Definition) {
	e.text(def.Name)
	e.number(uint64(def.Revision))
	e.flag(def.Restoring)
	e.number(uint64(def.DedupWindow))
	e.number(uint64(def.MaxAge))
	e.number(uint64(def.MaxMessages))
	e.number(uint64(def.MaxBytes))
	e.bytes(def.Source)
	e.count(len(def.Groups))
	for _, g := range def.Groups {
		e.fixed(uint64(g.ID))
		e.text(g.Name)
		e.flag(g.FromNow)
		e.flag(g.Paused)
		e.number(uint64(g.AckWait))
		e.count(g.MaxUnconfirmed)
		e.number(uint64(g.MaxDeliveries))
		e.count(len(g.Backoff))
		for _, wait := range g.Backoff {
			e.number(uint64(wait))
		}
	}
}

func (d *decoder) level1Definition() Definition {
	def := Definition{
		Name:      d.text(),
		Revision:  Revision(d.Uvarint()),
		Restoring: d.flag(),
		Bounds: queueconf.Bounds{
			DedupWindow: d.duration(),
			MaxAge:      d.duration(),
			MaxMessages: int64(d.UpTo(math.MaxInt64)),
			MaxBytes:    int64(d.UpTo(math.MaxInt64)),
		},
		Source: bytes.Clone(d.Field()),
	}
	for n := d.Count(); n > 0 && !d.Failed; n-- {
		g := GroupDefinition{
			ID:      GroupID(d.Fixed()),
			Name:    d.text(),
			FromNow: d.flag(),
			Paused:  d.flag(),
			Rules:   queueconf.Rules{AckWait: d.duration(), MaxUnconfirmed: int(d.UpTo(math.MaxInt32)), MaxDeliveries: d.tally()},
		}
		for waits := d.Count(); waits > 0 && !d.Failed; waits-- {
			g.Backoff = append(g.Backoff, d.duration())
		}
		def.Groups = append(def.Groups, g)
	}
	return def
}

// level1Outcomes numbers the outcomes that a Run can have.
var level1Outcomes = map[Outcome]uint64{Done: 0, Duplicate: 1, Full: 20012, TooManyIDs: 20017, EarlierRefused: 20020}

const level1RunsVersion = 1

func (e *encoder) level1Runs(runs []Run) {
	field := encoder{level1RunsVersion}
	for _, run := range runs {
		field.number(uint64(run.Count))
		field.number(level1Outcomes[run.Outcome])
		field.number(uint64(run.Seq))
	}
	e.bytes(field)
}

func (d *decoder) level1Runs() (runs []Run) {
	field := decoderOf(d.Field())
	field.Require(field.Byte() == level1RunsVersion)
	for field.More() {
		runs = append(runs, Run{Count: field.tally(), Outcome: field.level1Outcome(), Seq: field.seq()})
	}
	d.Require(!field.Failed)
	return runs
}

func (d *decoder) level1Outcome() Outcome {
	stored := d.Uvarint()
	for outcome, number := range level1Outcomes {
		if number == stored {
			return outcome
		}
	}
	d.Fail()
	return Done
}

// leaveLevel1 starts the accounts that level 1 does not keep. They do not depend on whether the
// state has been through a checkpoint.
func (q *queue) leaveLevel1() {
	q.lastID, q.lastTime = MessageID{}, 0
	if q.backlog.messages > 0 {
		q.unindexed = stretch{q.backlog.firstSeq(), q.backlog.next}
	}
	for _, g := range q.groups.all {
		g.reached = q.backlog.next
	}
}

// level1Expire removes messages from the front, up to the first that is not too old.
func (q *queue) level1Expire(now Instant) {
	for stride := 0; q.MaxAge > 0 && q.backlog.messages > 0 && stride < expiryStride; stride++ {
		c := q.backlog.chunks.next(0)
		var old bitmap
		for e := range c.entries(c.live) {
			if q.agedAt(e.time) > now {
				break
			}
			old.set(e.slot)
		}
		all := old == c.live
		q.evict(c, old)
		if !all {
			return
		}
	}
}

// level1StaleAt is when an expiry record would next be worth writing. Puts clear out
// old IDs as they go, so those matter only once all are old.
func (q *queue) level1StaleAt() Instant {
	at := Never
	if q.window.len() > 0 {
		at = q.window.newest().time.instant().Add(q.DedupWindow)
	}
	if q.MaxAge > 0 && q.backlog.messages > 0 {
		c := q.backlog.chunks.next(0)
		at = min(at, q.agedAt(c.first(c.live).time))
	}
	return at
}

// level1Admit is admit. A put's time clears out what is too old by it.
func (s *State) level1Admit(q *queue, id MessageID, m *Message) Result {
	if m.Level() > cluster.Level1 {
		return Result{Outcome: NoQueue}
	}
	if q.remembers(id) {
		s.ids -= q.window.forget(m.Time, q.DedupWindow)
		if first, found := q.window.find(id); found {
			return Result{Outcome: Duplicate, Number: uint64(first.seq)}
		}
		if !s.hasRoomForID(q) {
			return Result{Outcome: TooManyIDs}
		}
	}
	if q.level1Refusal(m) != Done {
		q.level1Expire(m.Time)
	}
	return Result{Outcome: q.level1Refusal(m)}
}

// level1Refusal says why the queue's limits leave no room for a message, or Done.
func (q *queue) level1Refusal(m *Message) Outcome {
	switch {
	case q.MaxMessages > 0 && q.backlog.messages >= q.MaxMessages:
		return TooManyMessages
	case q.MaxBytes > 0 && q.backlog.bytes+int64(m.size()) > q.MaxBytes:
		return TooManyBytes
	}
	return Done
}

func (e *encoder) level1Chunk(c *chunk) {
	e.bitmap(c.live)
	e.bytes(c.data)
}

func (d *decoder) level1Chunk() chunk {
	return chunk{number: chunkNumber(d.UpTo(uint64(maxSeq.chunk()))), live: d.bitmap(), data: bytes.Clone(d.Field())}
}
