package queue

import (
	"fmt"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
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
	queues map[ID]*queue
	// catalog is the newest revision of the ledger's catalog that any record came
	// from. An older catalog cannot bring back a queue that has been dropped.
	catalog Revision

	// The rest is derived, or is scratch space.

	ids, producers int
	// maxQueueIDs and maxPartitionIDs are the constants, except in tests.
	maxQueueIDs, maxPartitionIDs int
	// oldest is the lowest frame still needed, if oldestKnown.
	oldest      cluster.Index
	oldestKnown bool
	unpacker    unpacker
	selections  []selection
	outcomes    []wire.Outcome
	primary     *Primary
	// led is the lease of the latest Lead, and resumptions how many came before it in that lease.
	led         cluster.LeaseID
	resumptions uint16
}

// NewState returns the state of an empty log.
func NewState() *State {
	return &State{queues: map[ID]*queue{}, maxQueueIDs: MaxQueueIDs, maxPartitionIDs: MaxPartitionIDs}
}

// Apply applies one committed record. An error means that the record is not one
// that this program can read, and that the state must not be used again.
func (s *State) Apply(record storagemgr.Record) (Result, error) {
	kind, d, err := openRecord(record.Data)
	if err != nil {
		return Result{}, err
	}
	s.oldestKnown = false
	var result Result
	switch kind {
	case recordPut:
		result = s.applyPut(&d, record.Address)
	case recordBatch:
		result = s.applyBatch(&d, record)
	case recordCarry:
		s.applyCarry(&d, record)
	case recordProgress:
		s.applyProgress(&d)
	case recordDefine:
		s.applyDefine(&d)
	case recordDrop:
		s.applyDrop(&d)
	case recordPurge:
		result = s.applyPurge(&d)
	case recordRevive:
		result = s.applyRevive(&d)
	case recordImport:
		result = s.applyImport(&d, record.Address)
	default:
		d.fail()
	}
	if err := d.finish(); err != nil {
		return Result{}, fmt.Errorf("record of kind %d in frame %d: %w", kind, record.Address.Frame, err)
	}
	return result, nil
}

func (s *State) applyPut(d *decoder, at storagemgr.Address) Result {
	q, id := s.queues[ID(d.number())], d.optionalID()
	var m Message
	if d.message(&m); d.failed || !q.takesPuts() {
		return Result{Outcome: NoQueue}
	}
	return s.store(q, id, &m, Location{Address: at})
}

func (q *queue) takesPuts() bool { return q != nil && !q.Restoring && q.backlog.next < maxSeq/2 }

func (s *State) store(q *queue, id MessageID, m *Message, at Location) Result {
	identified := id != MessageID{} && q.DedupWindow > 0
	if identified {
		s.ids -= q.window.forget(m.Time, q.DedupWindow)
		if seq, found := q.window.find(id); found {
			return Result{Outcome: Duplicate, Number: uint64(seq)}
		}
		if len(q.window.recent) >= s.maxQueueIDs || s.ids >= s.maxPartitionIDs {
			return Result{Outcome: TooManyIDs}
		}
	}
	if q.refusal(m) != Done {
		q.expire(m.Time)
		if refusal := q.refusal(m); refusal != Done {
			return Result{Outcome: refusal}
		}
	}
	seq := q.backlog.next
	q.add(seq, m, at)
	if identified {
		q.window.add(remembered{id, seq, roundUp(m.Time)})
		s.ids++
		s.primary.watch(q, m.Time.Add(q.DedupWindow))
	}
	if q.MaxAge > 0 {
		s.primary.watch(q, m.Time.Add(q.MaxAge))
	}
	return Result{Number: uint64(seq)}
}

func (s *State) applyDefine(d *decoder) {
	id, catalog, def := ID(d.number()), Revision(d.number()), d.definition()
	q := s.queues[id]
	switch {
	case d.failed, q == nil && catalog < s.catalog, q != nil && def.Revision <= q.Revision:
		return
	case q == nil:
		q = &queue{id: id, backlog: backlog{next: 1}, unpacker: &s.unpacker}
		s.queues[id] = q
	}
	s.catalog = max(s.catalog, catalog)
	removed := q.redefine(def)
	s.primary.redefined(q, removed)
}

func (s *State) applyDrop(d *decoder) {
	id, catalog := ID(d.number()), Revision(d.number())
	q := s.queues[id]
	if d.failed || q != nil && catalog < q.Revision {
		return // that catalog is from before the queue's time
	}
	s.catalog = max(s.catalog, catalog)
	if q != nil {
		delete(s.queues, id)
		s.ids -= len(q.window.recent)
		s.producers -= len(q.producers.known)
		s.primary.dropped(q)
	}
}

func (s *State) applyPurge(d *decoder) Result {
	q := s.queues[ID(d.number())]
	if d.failed || q == nil || q.Restoring {
		return Result{Outcome: NoQueue}
	}
	purged := q.backlog.messages
	q.purge()
	return Result{Number: uint64(purged)}
}

func (s *State) applyRevive(d *decoder) Result {
	q, id, fate, all := s.queues[ID(d.number())], GroupID(d.fixed()), Fate(d.byte()), d.flag()
	s.selections = d.seqs(s.selections[:0])
	if d.require(fate <= Discard); d.failed || q == nil || q.Restoring {
		return Result{Outcome: NoQueue}
	}
	g, revived := q.group(id), 0
	if g == nil {
		return Result{Outcome: NoGroup}
	}
	visit := func(c *chunk, slots bitmap) { revived += q.revive(g, c, slots, fate) }
	if all {
		q.eachChunk(visit)
	}
	q.eachSelected(s.selections, visit)
	return Result{Number: uint64(revived)}
}

func (q *queue) eachSelected(selections []selection, visit func(c *chunk, slots bitmap)) {
	for _, selected := range selections {
		if c := q.backlog.chunk(selected.number); c != nil {
			visit(c, selected.slots)
		}
	}
}
