// Package cluster holds the words that every other Holdfast package shares:
// identities, positions, assignments and reports, and the interface through
// which nodes talk to each other.
package cluster

import (
	"cmp"
	"fmt"
)

// ID tells one cluster from another. It is chosen at founding and is never zero.
type ID uint64

func (id ID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// NodeID is a node's name, unique in its cluster.
type NodeID string

const maxNodeName = 64

// Validate reports why n cannot name a node.
func (n NodeID) Validate() error {
	if n == "" || len(n) > maxNodeName {
		return fmt.Errorf("node name %q must have 1 to %d characters", string(n), maxNodeName)
	}
	for _, r := range n {
		if !inName(r) {
			return fmt.Errorf("node name %q holds %q; use only A-Z a-z 0-9 _ -", string(n), r)
		}
	}
	return nil
}

func inName(r rune) bool {
	return r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '_' || r == '-'
}

// RunID tells one start of a node's process from every other. It is random.
type RunID uint64

// PartitionID numbers a replicated log, from zero.
type PartitionID uint32

// LeaseID is raised by the ledger each time it names a partition's primary.
// It is a fence, not a timer. The first lease is 1.
type LeaseID uint64

// StoreID is the random identity of one copy of a partition. A copy that may
// have forgotten something takes a new one. Zero means none.
type StoreID uint64

func (id StoreID) String() string { return fmt.Sprintf("%016x", uint64(id)) }

// Index counts a partition's frames from 1, and never restarts.
type Index uint64

// Position names one frame for ever. The zero Position comes before them all.
type Position struct {
	Lease LeaseID
	Index Index
}

// Compare orders positions by lease, then index.
func (p Position) Compare(q Position) int {
	return cmp.Or(cmp.Compare(p.Lease, q.Lease), cmp.Compare(p.Index, q.Index))
}

func (p Position) String() string { return fmt.Sprintf("%d/%d", p.Lease, p.Index) }
