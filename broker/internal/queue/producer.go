package queue

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// What is remembered of producers. These are applied with the records, so changing one
// changes the meaning of a log.
const (
	// ProducerWindow is how many of a producer's latest batches can be repeated.
	ProducerWindow = 64
	// ProducerMemory is how long a queue remembers a producer after its last batch.
	ProducerMemory = 10 * time.Minute
	// MaxProducers is the most producers that a partition remembers for any queue that asks.
	MaxProducers = 200_000
	// From level 2, it remembers spareProducers more for the queues that have fewer than
	// FewProducers. So one queue's producers do not shut out every other's.
	spareProducers = 50_000
	FewProducers   = 1000
)

// ProducerID names one ordered stream of puts. It is random.
type ProducerID [16]byte

// PutBatch is the heading of many puts from one producer. They share a record, so
// the log holds all of them or none.
//
// A producer numbers its puts from zero, and repeats a batch until it has its result.
// A batch whose First is the next number is stored; one that was stored before gets
// the same result again; any other is OutOfOrder. Settled is the lowest number whose
// result the producer lacks, and is where an unknown producer starts. After one of a
// Strict producer's puts is refused, so are all its later ones.
type PutBatch struct {
	Producer       ProducerID
	Strict         bool
	First, Settled uint64
	Time           Instant
}

// AppendRecord starts the batch's record. AppendBatchPut continues it.
func (b PutBatch) AppendRecord(buffer []byte, queue ID) []byte {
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

func (d *decoder) batch() (b PutBatch) {
	copy(b.Producer[:], d.Take(len(b.Producer)))
	b.Strict, b.First, b.Settled, b.Time = d.flag(), d.UpTo(math.MaxInt64), d.UpTo(math.MaxInt64), d.stamp()
	return b
}

// pastBatch is what became of a batch, kept in case it is repeated.
type pastBatch struct {
	first uint64
	runs  []Run
}

// producer is what a queue remembers of one ordered stream of puts.
type producer struct {
	next uint64
	// refused is set once a strict producer has had a refusal.
	refused bool
	heard   Instant
	// recent is oldest first. Its items never change, so a capture can share them.
	recent []pastBatch
}

type producers struct {
	known map[ProducerID]producer
	// firstHeard is no later than when any of them was last heard. It is derived.
	firstHeard Instant
}

func (ps *producers) clone() producers { return producers{known: maps.Clone(ps.known)} }

func (ps *producers) remember(id ProducerID, p producer) {
	if len(ps.known) == 0 || p.heard < ps.firstHeard {
		ps.firstHeard = p.heard
	}
	setKey(&ps.known, id, p)
}

// staleAt is when forget is next worth calling. The slack lets one call serve many.
func (ps *producers) staleAt() Instant {
	if len(ps.known) == 0 {
		return Never
	}
	return ps.firstHeard.Add(ProducerMemory + time.Minute)
}

// forget drops the producers that have been silent for long, and returns how many.
func (ps *producers) forget(now Instant) int {
	before := len(ps.known)
	ps.firstHeard = Never
	for id, p := range ps.known {
		if p.heard.Add(ProducerMemory) <= now {
			deleteKey(&ps.known, id)
		} else {
			ps.firstHeard = min(ps.firstHeard, p.heard)
		}
	}
	return before - len(ps.known)
}

func (s *State) applyBatch(d *decoder, record storagemgr.Record) Result {
	q, b := s.queues[ID(d.Uvarint())], d.batch()
	puts := *d
	d.Rest = nil
	switch {
	case d.Failed || !q.takesPuts():
		return Result{Outcome: NoQueue}
	case !puts.More():
		return Result{}
	}
	p, known := q.producers.known[b.Producer]
	if !known {
		p.next = b.Settled
	}
	if b.First != p.next {
		for _, earlier := range p.recent {
			if earlier.first == b.First {
				return Result{Outcome: Duplicate, Runs: earlier.runs}
			}
		}
		return Result{Outcome: OutOfOrder, Number: p.next}
	}
	if !known {
		if !s.hasRoomForProducer(q) {
			return Result{Outcome: TooManyProducers}
		}
		s.producers++
	}

	runs := s.storeBatch(q, &p, b, &puts, record)
	d.Require(!puts.Failed)
	for len(p.recent) > 0 && (p.recent[0].first < b.Settled || len(p.recent) >= ProducerWindow) {
		p.recent = p.recent[1:]
	}
	p.recent, p.heard = append(p.recent, pastBatch{b.First, runs}), max(p.heard, b.Time)
	q.producers.remember(b.Producer, p)
	s.primary.watch(q, q.producers.staleAt())
	return Result{Runs: runs}
}

func (s *State) hasRoomForProducer(q *queue) bool {
	if s.level > cluster.Level1 && len(q.producers.known) < FewProducers {
		return s.producers < MaxProducers+spareProducers
	}
	return s.producers < MaxProducers
}

// storeBatch uses up a number for each put, and returns what became of them.
func (s *State) storeBatch(q *queue, p *producer, b PutBatch, puts *decoder, record storagemgr.Record) []Run {
	s.runs = s.runs[:0]
	m, streak := Message{Time: b.Time}, streak{queue: q}
	for ; puts.More(); p.next++ {
		id := puts.optionalID()
		at := Location{record.Address, uint32(len(record.Data) - len(puts.Rest))}
		plain := puts.content(&m)&^contentPlain == 0 && id == MessageID{}
		if puts.Failed {
			break
		}
		switch {
		case p.refused:
			s.runs = addToRuns(s.runs, EarlierRefused, 0)
		case plain && streak.takes(&m):
			s.runs = addToRuns(s.runs, Done, streak.store(&m, at))
		default:
			streak.end()
			result := s.put(q, id, &m, at)
			if plain && result.Outcome == Done {
				streak.begin(&m)
			}
			s.runs, p.refused = addToRuns(s.runs, result.Outcome, Seq(result.Number)), b.Strict && result.Outcome.Refused()
		}
	}
	streak.end()
	return slices.Clone(s.runs)
}
