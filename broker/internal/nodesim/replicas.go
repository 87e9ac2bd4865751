package nodesim

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"maps"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// replicas checks that every replica applies the same records, with the same results.
type replicas struct {
	violate func(format string, args ...any)

	mu      sync.Mutex
	applied map[place]application
	last    map[cluster.PartitionID]cluster.Index
}

type place struct {
	partition cluster.PartitionID
	frame     cluster.Index
	offset    uint32
}

// application is the checksums of a record and of its result.
type application struct{ record, result uint32 }

func newReplicas(violate func(string, ...any)) *replicas {
	return &replicas{violate: violate, applied: map[place]application{}, last: map[cluster.PartitionID]cluster.Index{}}
}

func (r *replicas) noteApplied(node cluster.NodeID, at place, a application) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if first, seen := r.applied[at]; seen && first != a {
		r.violate("the replicas differ: at %+v, %s applied %+v and another %+v", at, node, a, first)
	}
	r.applied[at] = a
	r.last[at.partition] = max(r.last[at.partition], at.frame)
}

// committed returns each partition's last frame that any replica has applied.
func (r *replicas) committed() map[cluster.PartitionID]cluster.Index {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.last)
}

type engineMachine interface {
	storagemgr.StateMachine
	storagemgr.Responder
}

// machine is the engine's state machine, watched.
type machine struct {
	engineMachine
	process   *process
	partition cluster.PartitionID
}

// Apply implements storagemgr.StateMachine.
func (m *machine) Apply(record storagemgr.Record) []byte {
	result, n := m.engineMachine.Apply(record), m.process.node
	if m.process.alive.Err() == nil {
		n.w.replicas.noteApplied(n.name, place{m.partition, record.Address.Frame, record.Address.Offset},
			application{crc32.ChecksumIEEE(record.Data), crc32.ChecksumIEEE(result)})
	}
	return result
}

// sameState compares the checkpoints of one partition's replicas. Equal states give equal bytes.
func sameState(id cluster.PartitionID, holders []*process) error {
	states := make([]bytes.Buffer, len(holders))
	for i, p := range holders {
		if _, err := p.machine(id).Checkpoint().WriteTo(&states[i]); err != nil {
			return err
		}
		if !bytes.Equal(states[i].Bytes(), states[0].Bytes()) {
			return fmt.Errorf("partition %d has one state on %s and another on %s", id, holders[0].node.name, p.node.name)
		}
	}
	return nil
}
