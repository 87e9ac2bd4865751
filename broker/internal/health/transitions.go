package health

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

const maxTransitions = 200

// Transition is a change that one node saw in the cluster.
type Transition struct {
	Time time.Time `json:"time"`
	// Partition is nil for a change in a member.
	Partition *uint32 `json:"partition,omitempty"`
	Node      string  `json:"node"`
	What      string  `json:"what"`
}

// Transitions keeps the latest differences between one status and the next. A state
// that comes and goes between two of them is missed, and shows only in the log of the
// node that was in it. The zero value is ready, and safe for concurrent use.
type Transitions struct {
	mu     sync.Mutex
	last   wire.Status
	recent []Transition
}

// Observe notes what has changed since the previous call. It keeps status.
func (t *Transitions) Observe(status wire.Status, now time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	note := func(partition *uint32, node, format string, args ...any) {
		t.recent = append(t.recent, Transition{now, partition, node, fmt.Sprintf(format, args...)})
	}
	if len(t.last.Nodes) > 0 {
		compareNodes(t.last, status, note)
		for i, p := range status.Partitions {
			var before wire.PartitionStatus
			if i < len(t.last.Partitions) {
				before = t.last.Partitions[i]
			}
			comparePartition(before, p, note)
		}
	}
	t.last = status
	t.recent = slices.Delete(t.recent, 0, max(0, len(t.recent)-maxTransitions))
}

// Recent lists the transitions, newest first.
func (t *Transitions) Recent() []Transition {
	t.mu.Lock()
	defer t.mu.Unlock()
	recent := slices.Clone(t.recent)
	slices.Reverse(recent)
	return recent
}

type noteFunc func(partition *uint32, node, format string, args ...any)

func compareNodes(before, after wire.Status, note noteFunc) {
	was := map[string]string{}
	for _, node := range before.Nodes {
		was[node.Name] = availability(node)
	}
	for _, node := range after.Nodes {
		if now := availability(node); now != was[node.Name] {
			note(nil, node.Name, "is %s", now)
		}
		delete(was, node.Name)
	}
	for name := range was {
		note(nil, name, "has left the cluster")
	}
	if after.LedgerLeader != before.LedgerLeader && after.LedgerLeader != "" {
		note(nil, after.LedgerLeader, "leads the ledger")
	}
	if after.Level != before.Level {
		note(nil, after.Node, "is at feature level %d", after.Level)
	}
}

func availability(node wire.NodeStatus) string {
	switch {
	case !node.Alive:
		return "down"
	case node.Stopping:
		return "stopping"
	case !node.Available:
		return "up, but not available"
	}
	return "available"
}

func comparePartition(before, after wire.PartitionStatus, note noteFunc) {
	id := new(after.ID)
	if after.Lease != before.Lease {
		note(id, after.Primary, "is named primary in lease %d", after.Lease)
	}
	for at, r := range after.Replicas {
		switch i := slices.IndexFunc(before.Replicas, func(old wire.ReplicaStatus) bool { return old.Node == r.Node }); {
		case i < 0:
			note(id, r.Node, "is given a replica")
		case r.State == cluster.Unknown.String():
			// It has not reported in this lease. Keep its last known state, to compare its next report with.
			after.Replicas[at].State = before.Replicas[i].State
		case before.Replicas[i].State != r.State:
			note(id, r.Node, "%s → %s", before.Replicas[i].State, r.State)
		}
	}
	for _, old := range before.Replicas {
		if !slices.ContainsFunc(after.Replicas, func(r wire.ReplicaStatus) bool { return r.Node == old.Node }) {
			note(id, old.Node, "gives up its replica")
		}
	}
}
