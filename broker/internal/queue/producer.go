package queue

import (
	"maps"
	"math"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// Batch is the heading of many puts from one producer. They share a record, so
// the log holds all of them or none. wire.PutBatch gives the rules.
type Batch struct {
	Producer       wire.ProducerID
	Strict         bool
	First, Settled uint64
	Time           Instant
}

// AppendRecord starts the batch's record. AppendBatchPut continues it.
func (b Batch) AppendRecord(buffer []byte, queue ID) []byte {
	e := beginRecord(buffer, recordBatch, queue)
	e.raw(b.Producer[:])
	e.flag(b.Strict)
	e.number(b.First)
	e.number(b.Settled)
	e.fixed(uint64(b.Time))
	return e
}

// AppendBatchPut adds a put to a batch's record. It has the batch's time.
func AppendBatchPut(record []byte, id MessageID, m *Message) []byte {
	e := encoder(record)
	e.optionalID(id)
	e.content(m)
	return e
}

func (d *decoder) batch() (b Batch) {
	copy(b.Producer[:], d.raw(len(b.Producer)))
	b.Strict, b.First, b.Settled, b.Time = d.flag(), d.upTo(math.MaxInt64), d.upTo(math.MaxInt64), d.stamp()
	return b
}

// answer is the reply that a batch was given.
type answer struct {
	first uint64
	reply []byte
}

// producer is what a queue remembers of one ordered stream of puts.
type producer struct {
	next uint64
	// refused is set once a strict producer has had a refusal.
	refused bool
	heard   Instant
	// answers is oldest first. Its items never change, so a capture can share them.
	answers []answer
}

type producers struct {
	known map[wire.ProducerID]producer
	// quietest is no later than when any of them was last heard. It is derived.
	quietest Instant
}

func (ps *producers) clone() producers { return producers{known: maps.Clone(ps.known)} }

func (ps *producers) remember(id wire.ProducerID, p producer) {
	if len(ps.known) == 0 || p.heard < ps.quietest {
		ps.quietest = p.heard
	}
	store(&ps.known, id, p)
}

// staleAt is when forget is next worth calling. The slack lets one call serve many.
func (ps *producers) staleAt() Instant {
	if len(ps.known) == 0 {
		return Never
	}
	return ps.quietest.Add(wire.ProducerMemory + time.Minute)
}

// forget drops the producers that have been silent for long, and returns how many.
func (ps *producers) forget(now Instant) int {
	before := len(ps.known)
	ps.quietest = Never
	for id, p := range ps.known {
		if p.heard.Add(wire.ProducerMemory) <= now {
			erase(&ps.known, id)
		} else {
			ps.quietest = min(ps.quietest, p.heard)
		}
	}
	return before - len(ps.known)
}

func (s *State) applyBatch(d *decoder, record storagemgr.Record) Result {
	q, b := s.queues[ID(d.number())], d.batch()
	puts := *d
	d.rest = nil
	switch {
	case d.failed || !q.takesPuts():
		return Result{Outcome: NoQueue}
	case !puts.more():
		return Result{Reply: wire.AppendOutcomes(nil, nil)}
	}
	p, known := q.producers.known[b.Producer]
	if !known {
		p.next = b.Settled
	}
	if b.First != p.next {
		for _, earlier := range p.answers {
			if earlier.first == b.First {
				return Result{Outcome: Duplicate, Reply: earlier.reply}
			}
		}
		return Result{Outcome: OutOfOrder, Number: p.next}
	}
	if !known {
		if s.producers >= wire.MaxProducers {
			return Result{Outcome: TooManyProducers}
		}
		s.producers++
	}

	reply := s.storeBatch(q, &p, b, &puts, record)
	d.require(!puts.failed)
	for len(p.answers) > 0 && (p.answers[0].first < b.Settled || len(p.answers) >= wire.ProducerWindow) {
		p.answers = p.answers[1:]
	}
	p.answers, p.heard = append(p.answers, answer{b.First, reply}), max(p.heard, b.Time)
	q.producers.remember(b.Producer, p)
	s.primary.watch(q, q.producers.staleAt())
	return Result{Reply: reply}
}

// storeBatch gives each put its counter, and returns the outcomes as a reply.
func (s *State) storeBatch(q *queue, p *producer, b Batch, puts *decoder, record storagemgr.Record) []byte {
	s.outcomes = s.outcomes[:0]
	for m := (Message{Time: b.Time}); puts.more(); p.next++ {
		id := puts.optionalID()
		at := Location{record.Address, uint32(len(record.Data) - len(puts.rest))}
		if puts.content(&m); puts.failed {
			break
		}
		outcome := wire.Outcome{Count: 1, Refusal: wire.CodeEarlierRefused}
		if !p.refused {
			result := s.store(q, id, &m, at)
			outcome = wire.Outcome{Count: 1, Seq: result.Number, Duplicate: result.Outcome == Duplicate, Refusal: result.Outcome.Code()}
			p.refused = b.Strict && outcome.Refusal != 0
		}
		s.outcomes = wire.AddOutcome(s.outcomes, outcome)
	}
	return wire.AppendOutcomes(nil, s.outcomes)
}
