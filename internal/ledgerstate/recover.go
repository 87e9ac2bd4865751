package ledgerstate

import (
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// recoveryGap is more leases or Raft IDs than a copy of the ledger can have missed. For
// revisions it is multiplied by 1024.
const recoveryGap = 1 << 20

// Losses says what a recovery gives up.
type Losses struct {
	// Gone lists the members that do not survive.
	Gone []cluster.NodeID
	// AtRisk lists the partitions that had a majority among the gone, and Emptied
	// those that had nothing else.
	AtRisk, Emptied []cluster.PartitionID
}

// Recover turns node's copy of the ledger, however old, into one that node alone
// votes in, and leaves each partition with its replicas on the survivors.
//
// Leases, Raft IDs and revisions are raised past any that this copy may have missed, and
// to at least floor. With the time of day as floor, a later recovery overrules an
// earlier one that it never heard of.
func (s *State) Recover(node cluster.NodeID, survivors []cluster.NodeID, floor uint64) (Losses, error) {
	survivors = append(slices.Clip(survivors), node)
	for _, survivor := range survivors {
		if _, ok := s.Member(survivor); !ok {
			return Losses{}, fmt.Errorf("member %q %w; the members are %v", survivor, ErrNotFound, s.Names())
		}
	}
	gone := func(n cluster.NodeID) bool { return !slices.Contains(survivors, n) }
	losses := Losses{Gone: slices.DeleteFunc(s.Names(), func(n cluster.NodeID) bool { return !gone(n) })}

	own := max(s.NextRaftID+recoveryGap, RaftID(floor))
	s.NextRaftID, s.Rebalancing = own+1, false
	s.Catalog.revision = max(s.Catalog.revision+recoveryGap<<10, Revision(floor<<10))
	for _, old := range s.Members {
		m := Member{Node: old.Node, Address: old.Address, Zone: old.Zone, FirstRaftID: old.FirstRaftID}
		switch {
		case m.Node == node:
			m.Incarnation, m.RaftID, m.Voter = old.Incarnation, own, true
		case gone(m.Node):
			m.FirstRaftID = s.NextRaftID // its old folder belongs to another history
		default:
			m.Survivor = true
		}
		s.putMember(m)
	}
	s.editPartitions(func(p *Partition) {
		kept := Partition{Recovering: true}
		kept.Partition, kept.Lease = p.Partition, max(p.Lease+recoveryGap, cluster.LeaseID(floor))
		kept.Retired = slices.DeleteFunc(p.Retired, func(r cluster.Retired) bool { return gone(r.Node) })
		for _, r := range p.Replicas {
			if !gone(r.Node) {
				kept.Replicas = append(kept.Replicas, cluster.Replica{Node: r.Node})
			}
		}
		if len(kept.Replicas) == 0 {
			losses.Emptied = append(losses.Emptied, p.Partition)
			kept.Replicas = []cluster.Replica{{Node: node}}
			// An old copy that still awaits deletion is better than none.
			kept.Retired = slices.DeleteFunc(kept.Retired, func(r cluster.Retired) bool { return r.Node == node })
		} else if p.Majority(gone) {
			losses.AtRisk = append(losses.AtRisk, p.Partition)
		}
		kept.Primary = kept.Replicas[0].Node
		*p = kept
	})
	return losses, nil
}
