package health

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
)

// healthy is three nodes and one partition, which a leads in lease 2.
func healthy() *Facts {
	f := &Facts{Node: "a", Ledger: csl.Status{Cluster: 1, Level: cluster.Level2, Leader: "a"}}
	assignment := cluster.Assignment{Lease: 2, Primary: "a"}
	for _, node := range []cluster.NodeID{"a", "b", "c"} {
		report := cluster.ReplicaReport{Lease: 2, State: cluster.ReplicaHealed, CaughtUp: true, Last: cluster.Position{Lease: 2, Index: 9}, Commit: 9}
		f.Ledger.Members = append(f.Ledger.Members, csl.MemberStatus{
			Member: csl.Member{Node: node}, Joined: true, Alive: true, NewestLevel: cluster.Level2,
			Report: cluster.NodeReport{Available: true, Replicas: []cluster.ReplicaReport{report}},
		})
		assignment.Replicas = append(assignment.Replicas, cluster.Replica{Node: node})
	}
	f.Ledger.Partitions = []csl.PartitionStatus{{Assignment: assignment}}
	f.report(0).State = cluster.PrimaryActive
	return f
}

func (f *Facts) report(member int) *cluster.ReplicaReport {
	return &f.Ledger.Members[member].Report.Replicas[0]
}

func (f *Facts) silent(member int, nodes ...cluster.NodeID) {
	f.Ledger.Members[member].Report.Silent = nodes
}

func TestEachTroubleIsOneProblem(t *testing.T) {
	require.True(t, Assess(*healthy()).Healthy)
	for problem, spoil := range map[string]func(*Facts){
		"a is not available: founding": func(f *Facts) { f.Ledger, f.Waiting = csl.Status{}, errors.New("founding") },
		"the ledger has no leader":     func(f *Facts) { f.Ledger.Leader = "" },
		"refusing node z":              func(f *Facts) { f.Strangers = []string{"refusing node z"} },
		"c is down":                    func(f *Facts) { f.Ledger.Members[2].Alive = false },
		"c is stopping":                func(f *Facts) { f.Ledger.Members[2].Report.Stopping = true },
		"c is not available: it cannot serve its clients: NATS is down": func(f *Facts) { f.Ledger.Members[2].Report.NotServing = "NATS is down" },
		"the link between c and b is cut: c does not hear b":            func(f *Facts) { f.silent(2, "b") },
		"the link between b and c is cut: neither hears":                func(f *Facts) { f.silent(1, "c"); f.silent(2, "b") },
		"c is down, or cut off from a":                                  func(f *Facts) { f.Ledger.Members[2].Alive = false; f.silent(0, "c"); f.silent(2, "b") },
		"c has been added":                                              func(f *Facts) { f.Ledger.Members[2].Joined = false },
		"c cannot serve: the cluster is at feature level 2":             func(f *Facts) { f.Ledger.Members[2].NewestLevel = cluster.Level1 },
		"the disk of c": func(f *Facts) { f.Ledger.Members[2].Report.Full = true },
		"no puts: its primary, a, has not taken up":    func(f *Facts) { f.report(0).Lease = 1 },
		"no puts: its primary, a, makes no progress":   func(f *Facts) { f.report(0).Stalled = true },
		"its primary, a, is taking over (for b)":       func(f *Facts) { f.report(0).State, f.report(0).Waiting = cluster.PrimaryGathering, "for b" },
		"the replica on a is not whole (frame 3 rots)": func(f *Facts) { f.report(0).Holes, f.report(0).Waiting = 1, "frame 3 rots" },
		"the replica on b has not taken up lease 2":    func(f *Facts) { f.report(1).Lease = 1 },
		"the replica on b is not whole":                func(f *Facts) { f.report(1).Lost = true },
	} {
		facts := healthy()
		spoil(facts)
		status := Assess(*facts)
		require.False(t, status.Healthy, problem)
		require.Len(t, status.Problems, 1, problem)
		require.Contains(t, status.Problems[0], problem)
	}
}

func TestAHeldLevelNamesWhoHoldsItAndIsNoProblem(t *testing.T) {
	facts := healthy()
	members := facts.Ledger.Members
	members[0].HoldsLevel = true
	require.Empty(t, Assess(*facts).LevelHeldBy, "there is no higher level to hold back")

	facts.Ledger.Level, members[1].NewestLevel = cluster.Level1, cluster.Level1
	status := Assess(*facts)
	require.True(t, status.Healthy)
	require.Equal(t, []string{"a was started with --hold-level", "b runs an older build"}, status.LevelHeldBy)

	members[0].HoldsLevel, members[1].Joined, members[2].Alive = false, false, false
	require.Equal(t, []string{"b has not joined", "c is down"}, Assess(*facts).LevelHeldBy)
}

func TestMoveShowsItsProgressAndIsNoProblem(t *testing.T) {
	facts := healthy()
	p := &facts.Ledger.Partitions[0]
	p.MoveFrom, p.MoveTo, p.Replicas[2].Seat = "b", "c", cluster.Learner
	*facts.report(2) = cluster.ReplicaReport{Lease: 2, State: cluster.ReplicaHealing, Last: cluster.Position{Lease: 1, Index: 4}}
	status := Assess(*facts)
	require.Empty(t, status.Problems)
	require.Equal(t, "copying", status.Partitions[0].Move.Step)
	require.Equal(t, uint64(5), status.Partitions[0].Replicas[2].Lag)

	p.Replicas[2].Seat = cluster.Joining
	require.Equal(t, "switching", Assess(*facts).Partitions[0].Move.Step)
}

func TestTransitionsTellOfAFailoverAndAreBounded(t *testing.T) {
	var transitions Transitions
	facts := healthy()
	observe := func() { transitions.Observe(Assess(*facts), time.Now()) }
	observe()
	facts.Ledger.Members[0].Alive = false
	facts.Ledger.Partitions[0].Lease, facts.Ledger.Partitions[0].Primary = 3, "b"
	observe()
	facts.report(1).Lease, facts.report(1).State = 3, cluster.PrimaryActive
	observe()

	var told []string
	for _, transition := range transitions.Recent() {
		told = append(told, transition.Node+" "+transition.What)
	}
	require.Equal(t, []string{"b ReplicaHealed → PrimaryActive", "a PrimaryActive → Offline", "b is named primary in lease 3", "a is down"}, told)

	for range 2 * maxTransitions {
		facts.Ledger.Partitions[0].Lease++
		observe()
	}
	require.Len(t, transitions.Recent(), maxTransitions)
}

func TestAPartitionWhosePrimaryCannotServeIsNotActive(t *testing.T) {
	facts := healthy()
	facts.Ledger.Members[0].Report.NotServing = "NATS is down"
	status := Assess(*facts)
	require.False(t, status.Partitions[0].Active)
	require.Contains(t, status.Problems, "partition 0 takes no puts: its primary, a, cannot serve its clients")
}
