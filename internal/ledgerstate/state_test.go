package ledgerstate

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func encoded(t testing.TB, s *State) []byte {
	data, err := s.Encode()
	require.NoError(t, err)
	return data
}

// randomCommand is most often one that fits the state.
func randomCommand(random *rand.Rand, s *State) Command {
	node := func() cluster.NodeID { return names("", "n1", "n2", "n3", "n4", "n5", "n6", "n7")[random.IntN(8)] }
	p := s.Partitions[random.IntN(len(s.Partitions))]
	c := Command{
		Kind: Start + Kind(random.IntN(int(AmendQueue))), Node: node(), Move: Move{From: node(), To: node()},
		Partition: p.Partition, Lease: p.Lease, Store: cluster.StoreID(random.IntN(3)),
		Incarnation: Incarnation(random.Uint64()), Rewound: random.IntN(2) == 0, Chosen: random.IntN(2) == 0,
	}
	switch c.Kind {
	case RaiseLevel:
		c.Level = cluster.Level2
	case SetReplicas:
		c.Replicas = random.IntN(6)
	case SetZone:
		c.Zone = []cluster.Zone{"", "a", "b", "c", "no good"}[random.IntN(5)]
	default:
	}
	m, _ := s.Member(c.Node)
	c.RaftID, c.Run, c.Starts = m.RaftID, m.Run+cluster.RunID(random.IntN(2)), m.Starts+1
	if random.IntN(10) == 0 {
		c.Lease--
		c.RaftID--
	}
	if c.Kind == AddPartition && len(s.Partitions) < 4 {
		c.Partition = cluster.PartitionID(len(s.Partitions))
	}
	if c.Kind.OnQueue() {
		name := fmt.Sprint("q", random.IntN(3))
		c.Queue, _ = s.Catalog.Get(name)
		c.Queue.Name = name
		if c.Kind == AmendQueue {
			g := c.Queue.Groups.Get(fmt.Sprint("g", random.IntN(3)))
			c.Groups = []Group{{Name: cmp.Or(g.Name, "g0"), Revision: g.Revision, Settings: make([]byte, random.IntN(3))}}
		}
		c.Queue.Groups = Groups{}
	}
	return c
}

// counted is what a partition's quorums rest on, which may change only with its lease.
func counted(p Partition) string {
	replicas := slices.DeleteFunc(slices.Clone(p.Replicas), func(r cluster.Replica) bool { return r.Seat == cluster.Learner })
	for i := range replicas {
		replicas[i].Store = 0
	}
	return fmt.Sprint(p.Primary, replicas)
}

// applyChecked applies c, and requires what must hold of any command.
func applyChecked(t testing.TB, s *State, c Command) error {
	before, image := *s, encoded(t, s)
	err := s.Apply(c)
	require.Equal(t, image, encoded(t, &before), "%v changed an earlier copy", c)
	after := encoded(t, s)
	if err != nil {
		require.Equal(t, image, after, "%v failed, and yet changed the state", c)
		return err
	}
	decoded, err := DecodeState(after)
	require.NoError(t, err, "after %v", c)
	require.Equal(t, after, encoded(t, decoded))

	for i, old := range before.Partitions {
		p := s.Partitions[i]
		require.GreaterOrEqual(t, p.Lease, old.Lease)
		if c.Kind.OnPartition() && c.Partition == p.Partition {
			require.Equal(t, old.Lease, c.Lease, "%v was applied in another lease", c)
		}
		if p.Lease > old.Lease {
			continue
		}
		require.Equal(t, counted(old), counted(p), "%v kept the lease", c)
		for j, r := range old.Replicas {
			require.True(t, r.Store == 0 || r.Store == p.Replicas[j].Store, "%v replaced a store and kept the lease", c)
		}
	}
	if !c.Kind.Reconfigures() {
		require.Equal(t, before.Voters(), s.Voters(), "%v", c)
	}
	return nil
}

func TestRandomCommandsKeepEveryInvariantAndPlacementThenComesToRest(t *testing.T) {
	applied := map[Kind]bool{}
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(t, 4, 2, 1+int(seed%3))
		w.Level, w.zones = cluster.Level1, map[cluster.NodeID]cluster.Zone{"n1": "a", "n2": "a", "n3": "b", "n5": "b"}
		for range 450 {
			if c := randomCommand(random, w.State); applyChecked(t, w.State, c) == nil {
				applied[c.Kind] = true
			}
			if random.IntN(20) == 0 {
				for _, c := range w.planner.Plan(w.State, w.observation(), w.now) {
					if applyChecked(t, w.State, c) == nil {
						applied[c.Kind] = true
					}
				}
				w.now += 250 * time.Millisecond
			}
		}
		for _, m := range w.Members {
			_ = w.Apply(Command{Kind: Join, Node: m.Node, Incarnation: 99}) // for those that have not joined
			w.must(Command{Kind: Start, Node: m.Node, Run: m.Run + 1, Starts: m.Starts + 1})
		}
		w.run(3 * steady)
		require.Empty(t, w.run(steady), "seed %d", seed)
		require.False(t, slices.ContainsFunc(w.Partitions, Partition.Moving), "seed %d", seed)
		require.False(t, slices.ContainsFunc(w.Members, func(m Member) bool { return m.Membership == Removing }), "seed %d", seed)
	}
	require.Len(t, applied, int(AmendQueue), "every kind has been tried")
}

func TestCatalogAgreesWithAMapAcrossPages(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	s, model := newWorld(t, 1, 3, 1).State, map[string]Queue{}
	for planning := range 40 {
		since, old := s.Catalog, maps.Clone(model)
		for range random.IntN(150) {
			name := fmt.Sprintf("q%03d", random.IntN(640))
			q, exists := model[name]
			q.Name, q.Settings = name, []byte{byte(planning)}
			switch {
			case !exists && planning >= 20:
				require.ErrorIs(t, s.Apply(Command{Kind: UpdateQueue, Queue: q}), ErrNotFound)
			case !exists:
				require.NoError(t, s.Apply(Command{Kind: CreateQueue, Queue: q}))
				model[name], _ = s.Catalog.Get(name)
				require.EqualValues(t, s.Catalog.Revision(), model[name].ID)
			case random.IntN(3) == 0:
				require.NoError(t, s.Apply(Command{Kind: UpdateQueue, Queue: q}))
				require.ErrorIs(t, s.Apply(Command{Kind: UpdateQueue, Queue: q}), ErrConflict)
				q.Revision, q.OwnRevision = s.Catalog.Revision(), s.Catalog.Revision()
				model[name] = q
			default:
				require.NoError(t, s.Apply(Command{Kind: DeleteQueue, Queue: q}))
				delete(model, name)
			}
		}
		var listed []string
		for q := range s.Catalog.All() {
			listed = append(listed, q.Name)
		}
		require.Equal(t, slices.Sorted(maps.Keys(model)), listed)
		require.Equal(t, len(model), s.Catalog.Len())
		for q, exists := range s.Catalog.Changes(&since) {
			if !exists {
				delete(old, q.Name)
				continue
			}
			require.NotEqual(t, old[q.Name].Revision, q.Revision)
			old[q.Name] = q
		}
		require.Equal(t, model, old)
	}
}
