package itests

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// records holds the checksum of every record that any replica has applied.
type records struct {
	mu        sync.Mutex
	applied   map[recordPlace]recordSum
	conflicts []string
}

type recordSum struct{ length, checksum uint32 }

type recordPlace struct {
	partition cluster.PartitionID
	frame     cluster.Index
	offset    uint32
}

// auditedMachine wraps a node's state machine, and checks that no two replicas ever apply
// different records from one place in a log.
type auditedMachine struct {
	storagemgr.StateMachine
	node      *Node
	partition cluster.PartitionID
}

func (m *auditedMachine) Apply(record storagemgr.Record) []byte {
	if f := m.node.onApply.get(); f != nil {
		f(m.partition)
	}
	m.node.cluster.records.note(m.node.Name, m.partition, record)
	return m.StateMachine.Apply(record)
}

func (m *auditedMachine) Respond(ctx context.Context, request []byte) ([]byte, error) {
	return m.StateMachine.(storagemgr.Responder).Respond(ctx, request)
}

func (m *auditedMachine) Close() error {
	if closer, ok := m.StateMachine.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}

func (r *records) note(node cluster.NodeID, id cluster.PartitionID, record storagemgr.Record) {
	at, seen := recordPlace{id, record.Address.Frame, record.Address.Offset}, recordSum{record.Address.Length, crc32.ChecksumIEEE(record.Data)}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.applied == nil {
		r.applied = make(map[recordPlace]recordSum)
	}
	if before, ok := r.applied[at]; ok && before != seen && len(r.conflicts) < 10 {
		r.conflicts = append(r.conflicts, fmt.Sprintf("%s applied another record at %+v than was applied before", node, at))
	}
	r.applied[at] = seen
}

// Forget forgets the records so far. It is for a story that gives committed ones up.
func (c *Cluster) Forget() {
	c.records.mu.Lock()
	defer c.records.mu.Unlock()
	clear(c.records.applied)
}

// Audit ends a story. After AuditQueues, every running replica must be whole, and hold
// the same records as the others.
func (c *Cluster) Audit() {
	c.t.Helper()
	c.AuditQueues()
	for id := range c.Status().Partitions {
		c.AwaitWhole(cluster.PartitionID(id))
	}
}

// AwaitWhole waits until each of a partition's running replicas has caught up, and can
// read from its own disk every applied record that is not reclaimed.
func (c *Cluster) AwaitWhole(id cluster.PartitionID) {
	c.t.Helper()
	c.records.mu.Lock()
	applied := maps.Clone(c.records.applied)
	c.records.mu.Unlock()
	maps.DeleteFunc(applied, func(at recordPlace, _ recordSum) bool { return at.partition != id })

	Eventually(c.t, func() error {
		for _, r := range c.Assignment(id).Replicas {
			if n := c.Node(r.Node); n.Running() {
				if err := n.holds(id, applied); err != nil {
					return fmt.Errorf("partition %d on %s: %w", id, n.Name, err)
				}
			}
		}
		return nil
	})
}

func (n *Node) holds(id cluster.PartitionID, applied map[recordPlace]recordSum) error {
	stats := n.Replica(id)
	replica, open := n.Parts().Manager.Replica(id)
	if !open || !stats.CaughtUp || stats.Lost || stats.Holes > 0 {
		return fmt.Errorf("it is not whole: %+v", stats.ReplicaReport)
	}
	for at := range applied {
		if at.frame > stats.Applied {
			return fmt.Errorf("it has applied through frame %d, and not frame %d", stats.Applied, at.frame)
		}
	}
	for at, want := range applied {
		err := replica.Read([]storagemgr.Address{{Frame: at.frame, Offset: at.offset, Length: want.length}}, func(_ int, data []byte) error {
			return Unless(crc32.ChecksumIEEE(data) == want.checksum, "it holds another record at %+v", at)
		})
		if err != nil && !errors.Is(err, storagemgr.ErrReclaimed) {
			return err
		}
	}
	return nil
}
