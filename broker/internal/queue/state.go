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
	common
	queues map[ID]*queue
	// catalog is the newest revision of the ledger's catalog that any record came
	// from. An older catalog cannot bring back a queue that has been dropped.
	catalog Revision

	// The rest is derived, or is scratch space.

	ids, producers int
	// These are the constants, except in tests.
	maxQueueIDs, maxPartitionIDs, sweepStride, leastPacked int
	maxSubjectBytes                                        int64
	// oldest is the lowest frame still needed, if oldestKnown.
	oldest      cluster.Index
	oldestKnown bool
	// cooled is set while Cooling is known to have nothing.
	cooled     bool
	selections []selection
	runs       []Run
	// led is the lease of the latest Lead, and resumptions how many came before it in that lease.
	led         cluster.LeaseID
	resumptions uint16
}

// common is what all of a State's queues use.
type common struct {
	// level is the feature level by whose rules records are applied. Only a raise
	// record changes it, so every replica changes at the same place in the log.
	level cluster.Level

	// The rest is derived, or is scratch space.

	// subjectBytes is the sum of the queues' subjects.bytes.
	subjectBytes int64
	unpacker     unpacker
	primary      *Primary
	agenda       agenda
	log          IndexLog
}

// NewState returns the state of an empty log.
func NewState(log IndexLog) *State {
	return &State{
		common: common{level: cluster.Level1, log: log}, queues: map[ID]*queue{},
		maxQueueIDs: MaxQueueIDs, maxPartitionIDs: MaxPartitionIDs, sweepStride: sweepStride, maxSubjectBytes: MaxSubjectBytes,
		leastPacked: leastPacked,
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
	s.oldestKnown, s.cooled = false, false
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
	case recordGroups:
		s.applyGroups(&d)
	case recordSeek:
		result = s.applySeek(&d)
	case recordDelete:
		result = s.applyDelete(&d)
	case recordSkip:
		result = s.applySkip(&d)
	case recordCopy:
		result = s.applyCopy(&d)
	case recordSubjects:
		s.applySubjects(&d)
	case recordSchedule:
		result = s.applySchedule(&d)
	case recordUnschedule:
		result = s.applyUnschedule(&d)
	case recordIndex:
		s.applyIndex(&d, record.Address)
	case recordDrop:
		s.applyDrop(&d)
	case recordPurge:
		result = s.applyPurge(&d)
	case recordRelease:
		result = s.applyRelease(&d)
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

// Level returns the feature level that the log has reached.
func (s *State) Level() cluster.Level { return s.level }

func (s *State) applyRaise(d *decoder) error {
	level := cluster.Level(d.tally())
	if level > cluster.NewestLevel {
		return tooNew("the queues' log", level)
	}
	first := s.level == cluster.Level1 && level > cluster.Level1
	s.level = max(s.level, level)
	for _, q := range s.queues {
		if first {
			q.leaveLevel1()
		}
		s.primary.watch(q, s.staleAt(q, 0)) // by the new level's rules
	}
	return nil
}

func tooNew(what string, level cluster.Level) error {
	return fmt.Errorf("%s is at feature level %d, and this program understands levels up to %d; run a newer Holdfast", what, level, cluster.NewestLevel)
}

func (q *queue) eachSelected(selections []selection, visit func(c *chunk, slots bitmap)) {
	for _, selected := range selections {
		if c := q.backlog.chunk(selected.number); c != nil {
			visit(c, selected.slots)
		}
	}
}
