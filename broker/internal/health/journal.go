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

// Journal keeps the latest differences between one status and the next. A state
// that comes and goes between two of them is missed; the log of its own node has
// it. The zero Journal is ready, and safe for concurrent use.
type Journal struct {
	mu          sync.Mutex
	last        wire.Status
	transitions []Transition
}

// Observe notes what has changed since the previous call. It keeps status.
func (j *Journal) Observe(status wire.Status, now time.Time) {
	j.mu.Lock()
	defer j.mu.Unlock()
	note := func(partition *uint32, node, format string, args ...any) {
		j.transitions = append(j.transitions, Transition{now, partition, node, fmt.Sprintf(format, args...)})
	}
	if len(j.last.Nodes) > 0 {
		compareNodes(j.last, status, note)
		for i, p := range status.Partitions {
			var before wire.PartitionStatus
			if i < len(j.last.Partitions) {
				before = j.last.Partitions[i]
			}
			comparePartition(before, p, note)
		}
	}
	j.last = status
	j.transitions = slices.Delete(j.transitions, 0, max(0, len(j.transitions)-maxTransitions))
}

// Recent lists the transitions, newest first.
func (j *Journal) Recent() []Transition {
	j.mu.Lock()
	defer j.mu.Unlock()
	recent := slices.Clone(j.transitions)
	slices.Reverse(recent)
	return recent
}

type noter func(partition *uint32, node, format string, args ...any)

func compareNodes(before, after wire.Status, note noter) {
	was := map[string]string{}
	for _, node := range before.Nodes {
		was[node.Name] = standing(node)
	}
	for _, node := range after.Nodes {
		if now := standing(node); now != was[node.Name] {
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
}

func standing(node wire.NodeStatus) string {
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

func comparePartition(before, after wire.PartitionStatus, note noter) {
	id := new(after.ID)
	if after.Lease != before.Lease {
		note(id, after.Primary, "is named primary in lease %d", after.Lease)
	}
	for at, r := range after.Replicas {
		switch i := slices.IndexFunc(before.Replicas, func(old wire.ReplicaStatus) bool { return old.Node == r.Node }); {
		case i < 0:
			note(id, r.Node, "is given a replica")
		case r.State == cluster.Unknown.String():
			// Its report has not come yet. Compare that, when it does, with the last.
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
