package queue

import (
	"fmt"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// Bounds on what is remembered to recognise repeats. They are applied with the
// records, so changing one changes the meaning of a log.
const (
	// MaxQueueIDs is how many message IDs one queue remembers at once.
	MaxQueueIDs = 8_000_000
	// MaxPartitionIDs is the same for all of a partition's queues together.
	MaxPartitionIDs = 16_000_000
)

// State is one partition's queues.
type State struct {
	// level is the feature level by whose rules records are applied. Only a raise
	// record changes it, so every replica changes at the same place in the log.
	level  cluster.Level
	queues map[ID]*queue
	// catalog is the newest revision of the ledger's catalog that any record came
	// from. An older catalog cannot bring back a queue that has been dropped.
	catalog Revision

	// The rest is derived, or is scratch space.

	ids, producers int
	// These are the constants, except in tests.
	maxQueueIDs, maxPartitionIDs, sweepStride int
	// oldest is the lowest frame still needed, if oldestKnown.
	oldest      cluster.Index
	oldestKnown bool
	unpacker    unpacker
	selections  []selection
	runs        []Run
	primary     *Primary
	// led is the lease of the latest Lead, and resumptions how many came before it in that lease.
	led         cluster.LeaseID
	resumptions uint16
}

// NewState returns the state of an empty log.
func NewState() *State {
	return &State{
		level: cluster.Level1, queues: map[ID]*queue{},
		maxQueueIDs: MaxQueueIDs, maxPartitionIDs: MaxPartitionIDs, sweepStride: sweepStride,
	}
}

// Apply applies one committed record. An error means that the record is not one
// that this program can read, and that the state must not be used again.
func (s *State) Apply(record storagemgr.Record) (Result, error) {
	kind, d, err := openRecord(record.Data)
	if err != nil {
		return Result{}, err
	}
	if kind != recordRaise && kind.level() > s.level {
		return Result{}, fmt.Errorf("frame %d has a record of feature level %d, in a log that is at level %d", record.Address.Frame, kind.level(), s.level)
	}
	s.oldestKnown = false
	var result Result
	switch kind {
	case recordRaise:
		if err := s.applyRaise(&d); err != nil {
			return Result{}, err
		}
	case recordPut:
		result = s.applyPut(&d, record.Address)
	case recordBatch:
		result = s.applyBatch(&d, record)
	case recordCarry:
		s.applyCarry(&d, record)
	case recordProgress:
		s.applyProgress(&d)
	case recordLevel1Define, recordDefine:
		s.applyDefine(&d, kind.level())
	case recordDrop:
		s.applyDrop(&d)
	case recordPurge:
		result = s.applyPurge(&d)
	case recordFate:
		result = s.applyFate(&d)
	case recordImport:
		result = s.applyImport(&d, record.Address)
	default:
		d.Fail()
	}
	if err := d.finish(); err != nil {
		return Result{}, fmt.Errorf("record of kind %#x in frame %d: %w", byte(kind), record.Address.Frame, err)
	}
	return result, nil
}

func (s *State) applyPut(d *decoder, at storagemgr.Address) Result {
	q, id := s.queues[ID(d.Uvarint())], d.optionalID()
	var m Message
	d.message(&m)
	if d.Failed || !q.takesPuts() {
		return Result{Outcome: NoQueue}
	}
	return s.store(q, id, &m, Location{Address: at})
}

func (q *queue) takesPuts() bool { return q != nil && !q.Restoring && q.backlog.next < maxSeq/2 }

// remembers reports whether a put's ID is one to look for and to keep.
func (q *queue) remembers(id MessageID) bool { return id != MessageID{} && q.DedupWindow > 0 }

func (s *State) hasRoomForID(q *queue) bool {
	return q.window.len() < s.maxQueueIDs && s.ids < s.maxPartitionIDs
}

// admit says why a message is not to be stored, or Done.
func (s *State) admit(q *queue, id MessageID, m *Message) Result {
	if s.level == cluster.Level1 {
		return s.level1Admit(q, id, m)
	}
	if q.remembers(id) {
		if first, found := q.window.find(id); found && m.Time < first.time.instant().Add(q.DedupWindow) {
			return Result{Outcome: Duplicate, Number: uint64(first.seq)}
		}
		if !s.hasRoomForID(q) {
			return Result{Outcome: TooManyIDs}
		}
	}
	if q.MaxAge > 0 && m.Delay >= q.MaxAge {
		return Result{Outcome: ExpiresFirst}
	}
	return Result{Outcome: q.refusal(m)}
}

func (s *State) store(q *queue, id MessageID, m *Message, at Location) Result {
	if result := s.admit(q, id, m); result.Outcome != Done {
		return result
	}
	seq, put := q.backlog.next, roundUp(m.Time)
	q.add(seq, m, at)
	if q.remembers(id) {
		q.window.add(remembered{id, seq, put})
		s.ids++
		s.primary.watch(q, q.idStaleAt(put))
	}
	if q.MaxAge > 0 {
		s.primary.watch(q, q.expiry(put))
	}
	return Result{Number: uint64(seq)}
}

// Level returns the feature level that the log has reached.
func (s *State) Level() cluster.Level { return s.level }

func (s *State) applyRaise(d *decoder) error {
	level := cluster.Level(d.tally())
	if level > cluster.NewestLevel {
		return tooNew("the queues' log", level)
	}
	s.level = max(s.level, level)
	for _, q := range s.queues {
		s.primary.watch(q, s.staleAt(q, 0)) // by the new level's rules
	}
	return nil
}

func tooNew(what string, level cluster.Level) error {
	return fmt.Errorf("%s is at feature level %d, and this program understands levels up to %d; run a newer Holdfast", what, level, cluster.NewestLevel)
}

func (s *State) applyDefine(d *decoder, level cluster.Level) {
	id, catalog, def := ID(d.Uvarint()), Revision(d.Uvarint()), d.definition(level)
	q := s.queues[id]
	switch {
	case d.Failed, q == nil && catalog < s.catalog, q != nil && def.Revision <= q.Revision:
		return
	case q == nil:
		q = &queue{id: id, backlog: backlog{next: 1}, unpacker: &s.unpacker}
		s.queues[id] = q
	}
	s.catalog = max(s.catalog, catalog)
	removed := q.redefine(def)
	s.sweep(q)
	s.primary.redefined(q, removed)
}

func (s *State) applyDrop(d *decoder) {
	id, catalog := ID(d.Uvarint()), Revision(d.Uvarint())
	q := s.queues[id]
	if d.Failed || q != nil && catalog < q.Revision {
		return // that catalog is from before the queue's time
	}
	s.catalog = max(s.catalog, catalog)
	if q != nil {
		delete(s.queues, id)
		s.ids -= q.window.len()
		s.producers -= len(q.producers.known)
		s.primary.dropped(q)
	}
}

func (s *State) applyPurge(d *decoder) Result {
	q := s.queues[ID(d.Uvarint())]
	if d.Failed || q == nil || q.Restoring {
		return Result{Outcome: NoQueue}
	}
	purged := q.backlog.messages
	q.purge()
	return Result{Number: uint64(purged)}
}

func (q *queue) eachSelected(selections []selection, visit func(c *chunk, slots bitmap)) {
	for _, selected := range selections {
		if c := q.backlog.chunk(selected.number); c != nil {
			visit(c, selected.slots)
		}
	}
}
