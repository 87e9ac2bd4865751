package ledgerstate

import (
	"cmp"
	"fmt"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate/ledgerpb"
	"github.com/holdfast/holdfast/internal/pagedmap"
)

// encodeQueue and decodeQueue leave the groups out.
func encodeQueue(q Queue) *ledgerpb.Queue {
	return &ledgerpb.Queue{
		Name: q.Name, Id: uint64(q.ID), Partition: uint32(q.Partition),
		Revision: uint64(q.Revision), OwnRevision: uint64(q.OwnRevision), Settings: q.Settings,
	}
}

func decodeQueue(q *ledgerpb.Queue) Queue {
	return Queue{
		Name: q.GetName(), ID: QueueID(q.GetId()), Partition: cluster.PartitionID(q.GetPartition()),
		Revision: Revision(q.GetRevision()), OwnRevision: Revision(q.GetOwnRevision()), Settings: q.GetSettings(),
	}
}

func encodeGroup(g *Group) *ledgerpb.Group {
	return &ledgerpb.Group{Name: g.Name, Revision: uint64(g.Revision), Settings: g.Settings}
}

func decodeGroups(q *ledgerpb.Queue) (groups []Group) {
	for _, g := range q.GetGroups() {
		groups = append(groups, Group{Name: g.GetName(), Revision: Revision(g.GetRevision()), Settings: g.GetSettings()})
	}
	return groups
}

// encodeKeptQueue encodes a queue of a state. One that has never had a group changed alone
// comes out as at feature level 1.
func encodeKeptQueue(q Queue) *ledgerpb.Queue {
	out := encodeQueue(q)
	if q.OwnRevision == q.Revision {
		out.OwnRevision = 0
	}
	for g := range q.Groups.byName.After("") {
		out.Groups = append(out.Groups, encodeGroup(g))
	}
	return out
}

func (s *State) decodeQueues(in []*ledgerpb.Queue) error {
	queues := make([]*Queue, len(in))
	for i, encoded := range in {
		q := decodeQueue(encoded)
		q.OwnRevision = cmp.Or(q.OwnRevision, q.Revision)
		possible := q.keepGroups(decodeGroups(encoded)) && (s.Level > cluster.Level1 || q.Groups.Len() == 0 && q.OwnRevision == q.Revision)
		if !possible || q.Validate() != nil || int(q.Partition) >= len(s.Partitions) || i > 0 && q.Name <= queues[i-1].Name {
			return fmt.Errorf("queue %d is invalid or out of order", i)
		}
		queues[i] = &q
		s.Catalog.count(&q, 1)
	}
	s.Catalog.queues = pagedmap.Of(queues)
	return nil
}

// keepGroups gives a decoded queue its groups, and reports whether they are valid and in order.
func (q *Queue) keepGroups(groups []Group) bool {
	sorted := make([]*Group, len(groups))
	for i, g := range groups {
		if g.Validate() != nil || g.Revision == 0 || len(g.Settings) == 0 || i > 0 && g.Name <= groups[i-1].Name {
			return false
		}
		sorted[i] = &g
		q.Groups.bytes += g.size()
	}
	q.Groups.byName = pagedmap.Of(sorted)
	return true
}
