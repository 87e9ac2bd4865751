package ledgerstate

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

// zonedFounding has a member for each letter of layout, in the zone of that name.
func zonedFounding(layout string, partitions, replicas int) Founding {
	f := founding(len(layout), partitions, replicas)
	for i := range f.Members {
		f.Members[i].Zone = cluster.Zone(layout[i : i+1])
	}
	return f
}

// zonesOf spells the zones of nodes, sorted.
func (w *world) zonesOf(nodes []cluster.NodeID) string {
	var letters []byte
	for _, node := range nodes {
		letters = append(letters, w.zones[node]...)
	}
	slices.Sort(letters)
	return string(letters)
}

func (w *world) countByZone(nodes []cluster.NodeID) map[cluster.Zone]int {
	counts := map[cluster.Zone]int{}
	for _, node := range nodes {
		counts[w.zones[node]]++
	}
	return counts
}

// requireSpread requires that no zone has two more of set than a zone that could take another.
func (w *world) requireSpread(set, candidates []cluster.NodeID) {
	w.t.Helper()
	counts := w.countByZone(set)
	for zone, members := range w.countByZone(candidates) {
		if counts[zone] < members {
			require.LessOrEqual(w.t, slices.Max(slices.Collect(maps.Values(counts))), counts[zone]+1, "%v in %v", set, w.zones)
		}
	}
}

func (w *world) requireAllSpread() {
	w.t.Helper()
	w.requireReplicas(min(w.Replicas, len(w.hosts())))
	for _, p := range w.Partitions {
		w.requireSpread(p.nodes(), w.hosts())
	}
	w.requireSpread(w.Voters(), w.Names())
	if zones := len(w.countByZone(w.Names())); zones >= 3 && w.Replicas <= 3 {
		for zone, votes := range w.countByZone(w.Voters()) {
			require.Less(w.t, 2*votes, len(w.Voters()), "the ledger needs zone %s of %v", zone, w.zones)
		}
	}
	for _, node := range w.Names() {
		require.True(w.t, w.VoteSettled(node), node)
	}
}

func TestVotersAreSpreadAtFoundingAndWhenZonesAreSetLater(t *testing.T) {
	for layout, voters := range map[string]string{
		"aaaaaa": "aaaaa", "aaaabb": "aaabb", "abc": "abc", "aabc": "abc", "aaaabc": "abc", "aabbc": "aabbc",
		"aaabbbccc": "aabbc", "aaaabcd": "aabcd", "aabcdef": "abcde",
	} {
		founded := foundWorld(t, zonedFounding(layout, 4, 3))
		require.Equal(t, voters, founded.zonesOf(founded.Voters()), layout)
		founded.requireAllSpread()

		w := newWorld(t, len(layout), 4, 3)
		w.zones = founded.zones
		require.NotContains(t, w.run(steady/2), BeginMove, "replicas wait until the cluster is steady")
		require.Len(t, w.Voters(), len(voters), layout)
		w.run(2 * steady)
		w.requireAllSpread()
	}
}

func TestLedgerKeepsAsManyVotersAsAPartitionHasReplicas(t *testing.T) {
	w := foundWorld(t, zonedFounding("aaabc", 1, 3))
	w.setReplicas(5)
	w.run(steady)
	require.Len(t, w.Voters(), 5)
	w.setReplicas(3)
	w.run(steady)
	require.Equal(t, "abc", w.zonesOf(w.Voters()))
	require.Equal(t, "abc", w.zonesOf(w.first().nodes()))
}

func TestEqualZonesAreLoadedEvenlyFromTheStart(t *testing.T) {
	w := foundWorld(t, zonedFounding("aabbcc", 12, 3))
	requireEven(t, w)
	require.Empty(t, w.run(2*steady))
}

func TestVotesLeaveALostZoneAndReturnToIt(t *testing.T) {
	w := foundWorld(t, zonedFounding("aaabbbccc", 3, 3))
	w.down["n1"], w.down["n2"], w.down["n3"] = true, true, true
	require.NotContains(t, w.run(3*steady), BeginMove)
	require.NotContains(t, w.zonesOf(w.Voters()), "a")
	clear(w.down)
	w.run(5 * time.Second)
	w.requireAllSpread()
}

func TestVoteIsNotMovedWhileAnotherVoterIsDown(t *testing.T) {
	w := newWorld(t, 6, 1, 1)
	w.down["n5"] = true
	w.zones = map[cluster.NodeID]cluster.Zone{"n1": "a", "n2": "a", "n3": "a", "n4": "b", "n5": "b", "n6": "c"}
	require.NotContains(t, w.run(steady/2), Demote)
	clear(w.down)
	w.run(5 * time.Second)
	require.Equal(t, "aabbc", w.zonesOf(w.Voters()))
}

func TestRemovedVoterIsReplacedBeforeItLosesItsVote(t *testing.T) {
	w := foundWorld(t, zonedFounding("aaabc", 1, 3))
	require.Equal(t, names("n1", "n4", "n5"), w.Voters())
	w.must(Command{Kind: RemoveMember, Node: "n1"})
	for range 40 {
		w.step()
		require.GreaterOrEqual(t, len(w.Voters()), fewestVoters)
	}
	require.Len(t, w.Members, 4)
	w.requireAllSpread()
}

// Each seed stops, starts and removes nodes, and leaves some of them down.
func TestVotesComeToRestAndNoneIsTakenThatTheLedgerNeeds(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 2))
		layout := "abc"
		for range 1 + random.IntN(4) {
			layout += string("aaaabcd"[random.IntN(7)])
		}
		w := foundWorld(t, zonedFounding(layout, 1, 3))
		w.planner.Timings.Steady = 2 * time.Second
		up := func(nodes []cluster.NodeID) int {
			return len(slices.DeleteFunc(nodes, func(n cluster.NodeID) bool { return w.down[n] }))
		}
		// margin is how many more voters may fail.
		margin := func() int { return up(w.Voters()) - len(w.Voters())/2 - 1 }
		for range 8 {
			node := w.Members[random.IntN(len(w.Members))].Node
			switch random.IntN(4) {
			case 0:
				_ = w.Apply(Command{Kind: RemoveMember, Node: node}) // it may be refused
			case 1:
				clear(w.down)
			default:
				w.down[node] = true
				w.down[node] = margin() >= 0
			}
			for range random.IntN(20) {
				before, spares := margin(), up(w.names(func(m Member) bool { return !m.Voter && m.Membership != Removing }))
				w.step()
				require.GreaterOrEqual(t, margin(), 0, "seed %d", seed)
				if before > 0 && spares > 0 {
					require.Positive(t, margin(), "seed %d: %v of %v, down %v", seed, w.Voters(), w.zones, w.down)
				}
			}
		}
		for rounds := 0; len(w.run(4*time.Second)) > 0; rounds++ {
			require.Less(t, rounds, 20, "seed %d does not come to rest", seed)
		}
	}
}

func TestDrainedAndFailingReplicasStayInTheirZones(t *testing.T) {
	w := foundWorld(t, zonedFounding("aabbccc", 6, 3))
	w.must(Command{Kind: DrainMember, Node: "n1"})
	w.run(steady / 2)
	w.says("n3", failing)
	w.run(steady / 3)
	require.Zero(t, w.replicaCount("n1")+w.replicaCount("n3"))
	w.requireAllSpread()
}

func TestOperatorsMoveMayNotCrowdAZone(t *testing.T) {
	w := foundWorld(t, zonedFounding("abcb", 1, 3))
	move := func(from cluster.NodeID) error {
		return Vet(w.State, w.observation(), w.on(Command{Kind: BeginMove, Move: Move{From: from, To: "n4"}}))
	}
	require.ErrorContains(t, move("n1"), "with 2 replicas in zone b")
	require.NoError(t, move("n2"))
}

func TestZonesWaitForLevel2(t *testing.T) {
	f := zonedFounding("aaabbc", 4, 3)
	f.Level = cluster.Level1
	w := foundWorld(t, f)
	plain := newWorld(t, 6, 4, 3)
	plain.Level = cluster.Level1
	require.Empty(t, w.planner.Plan(w.State, w.observation(), w.now))
	require.Equal(t, encoded(t, plain.State), encoded(t, w.State))
	zone := Command{Kind: SetZone, Node: "n1", Run: 1, Zone: "a"}
	require.ErrorContains(t, w.Apply(zone), "needs feature level 2")
	for _, c := range []Command{zone, {Kind: SetReplicas}} {
		require.Equal(t, cluster.Level2, Batch{Commands: []Command{c}}.Level())
	}

	w.must(Command{Kind: RaiseLevel, Level: cluster.Level2})
	w.run(2 * steady)
	w.requireAllSpread()
	zone.Run, zone.Zone = 9, "z"
	require.ErrorIs(t, w.Apply(zone), ErrConflict, "a late command from another run")
	_, err := w.Recover("n1", names("n4"), 0)
	require.NoError(t, err)
	require.Equal(t, cluster.Zone("b"), w.member("n4").Zone)
}

// Each seed grows, shrinks and rezones a cluster, often before the last change has ended.
func TestPlacementNeverCrowdsAZoneAndComesToRestSpread(t *testing.T) {
	for seed := range uint64(40) {
		random := rand.New(rand.NewPCG(seed, 1))
		zones := 1 + random.IntN(5)
		anyZone := func() string { return string(rune('a' + random.IntN(zones))) }
		layout := anyZone()
		for range random.IntN(8) {
			layout += anyZone()
		}
		w := foundWorld(t, zonedFounding(layout, 1+random.IntN(4), 1+random.IntN(min(5, len(layout)))))
		w.planner.Timings.Steady = 2 * time.Second
		w.requireAllSpread()
		for change := range 8 {
			node := w.Members[random.IntN(len(w.Members))].Node
			switch random.IntN(5) {
			case 0:
				w.zones[node] = cluster.Zone(anyZone())
			case 1:
				if added := cluster.NodeID(fmt.Sprint("m", change)); w.checkNoneLeaving("") == nil {
					w.zones[added] = cluster.Zone(anyZone())
					w.add(added)
				}
			case 2:
				_ = w.Apply(Command{Kind: RemoveMember, Node: node}) // it may be refused
			case 3:
				w.must(Command{Kind: AddPartition, Partition: cluster.PartitionID(len(w.Partitions))})
			default:
				w.setReplicas(1 + random.IntN(min(5, len(w.hosts()))))
			}
			for range random.IntN(30) {
				before := *w.State
				for _, c := range w.step() {
					if c.Kind == BeginMove && c.Move.From != "" && c.Move.To != "" && w.member(c.Move.From).Membership == Serving {
						require.GreaterOrEqual(t, w.spreadGain(before.Partitions[c.Partition].nodes(), c.Move), 0, "seed %d: %v", seed, c)
					}
				}
			}
		}
		for rounds := 0; len(w.run(4*time.Second)) > 0; rounds++ {
			require.Less(t, rounds, 50, "seed %d does not come to rest", seed)
		}
		w.requireAllSpread()
	}
}
