package advisories

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/cluster"
)

const (
	healing = true
	healed  = false
)

func led(by cluster.NodeID, lease cluster.LeaseID) cluster.Assignment {
	return cluster.Assignment{Primary: by, Lease: lease}
}

func active(node cluster.NodeID, lease cluster.LeaseID) Advisory {
	return Advisory{Node: node, Lease: lease}.Then(Active)
}

func following(assignment cluster.Assignment, healing bool) *Tracker {
	tracker := new(Tracker)
	tracker.Update(assignment, healing)
	return tracker
}

func TestAnAdvisoryCountsOnlyFromTheLedgersPrimaryInItsLease(t *testing.T) {
	tracker := following(led("a", 5), healed)
	tracker.Offer(active("a", 4))
	tracker.Offer(active("b", 5))
	require.False(t, tracker.Active())
	require.Equal(t, Counts{StaleLease: 1, WrongNode: 1}, tracker.Counts())

	tracker.Offer(active("a", 5))
	require.True(t, tracker.Active())
}

func TestARepeatCountsAndALateActiveDoesNot(t *testing.T) {
	tracker, first := following(led("a", 5), healed), active("a", 5)
	tracker.Offer(first)
	tracker.Offer(first)
	require.True(t, tracker.Active())
	tracker.Offer(first.Then(Passive))
	tracker.Offer(first)
	require.False(t, tracker.Active())
}

func TestAnAdvisoryThatArrivesDuringHealingCountsAfterIt(t *testing.T) {
	tracker := following(led("a", 5), healing)
	tracker.Offer(active("a", 5))
	tracker.Offer(active("a", 5))
	require.False(t, tracker.Active())
	require.Equal(t, Counts{Buffered: 1}, tracker.Counts())

	tracker.Update(led("a", 5), healed)
	require.True(t, tracker.Active())
}

func TestTheHighestSerialStandsInEveryOrderOfArrival(t *testing.T) {
	first := active("a", 5)
	for _, end := range []Status{Active, Passive} {
		said := [...]Advisory{first, first.Then(Passive), first.Then(Passive).Then(end)}
		for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
			tracker := following(led("a", 5), healing)
			for _, i := range order {
				tracker.Offer(active("a", 4))
				tracker.Offer(said[i])
				tracker.Offer(active("b", 5))
			}
			tracker.Update(led("a", 5), healed)
			require.Equal(t, end == Active, tracker.Active(), "%v", order)
		}
	}
}

func TestAnAdvisoryAheadOfTheLedgerWaitsForItAndNamesNobody(t *testing.T) {
	for primary, want := range map[cluster.NodeID]bool{"b": true, "c": false} {
		tracker := following(led("a", 5), healed)
		tracker.Offer(active("b", 6))
		require.False(t, tracker.Active())
		tracker.Update(led(primary, 6), healed)
		require.Equal(t, want, tracker.Active())
	}
}

func TestANewLeaseEndsWhatWasSaidInTheOld(t *testing.T) {
	tracker := following(led("a", 5), healed)
	tracker.Offer(active("a", 5))
	tracker.Update(led("a", 6), healed)
	require.False(t, tracker.Active())
}

func TestHealingAgainInALeaseKeepsItsLatestWord(t *testing.T) {
	tracker := following(led("a", 5), healed)
	tracker.Offer(active("a", 5))
	tracker.Update(led("a", 5), healing)
	require.False(t, tracker.Active())
	tracker.Update(led("a", 5), healed)
	require.True(t, tracker.Active())
}

func TestTheBufferIsBoundedAndARepeatMakesUpForIt(t *testing.T) {
	tracker := following(led("a", 5), healed)
	tracker.Offer(active("b", 6))
	for i := range 10 * maxSenders {
		tracker.Offer(active(cluster.NodeID(fmt.Sprint("stranger", i)), 7))
	}
	require.Len(t, tracker.buffer, maxSenders)
	tracker.Update(led("b", 6), healed)
	tracker.Offer(active("b", 6))
	require.True(t, tracker.Active())
}

func TestThePrimaryIsActiveOnlyIfItsLatestWordInItsLeaseSaysSo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		nodes := rapid.SampledFrom([]cluster.NodeID{"a", "b"})
		current, isHealing := led("a", 1), healing
		tracker := following(current, isHealing)
		type sender struct {
			node  cluster.NodeID
			lease cluster.LeaseID
		}
		latest, highestLease := map[sender]Advisory{}, map[cluster.NodeID]cluster.LeaseID{}
		t.Repeat(map[string]func(*rapid.T){
			"offer": func(t *rapid.T) {
				a := Advisory{Node: nodes.Draw(t, "node"), Serial: rapid.Uint64Range(1, 4).Draw(t, "serial")}
				a.Lease, a.Status = current.Lease+cluster.LeaseID(rapid.IntRange(0, 2).Draw(t, "lease"))-1, Status(a.Serial%2)
				tracker.Offer(a)
				if a.Serial > latest[sender{a.Node, a.Lease}].Serial {
					latest[sender{a.Node, a.Lease}] = a
				}
				highestLease[a.Node] = max(highestLease[a.Node], a.Lease)
			},
			"update": func(t *rapid.T) {
				isHealing = rapid.Bool().Draw(t, "healing")
				if rapid.Bool().Draw(t, "new lease") {
					current = led(nodes.Draw(t, "primary"), current.Lease+1)
				}
				tracker.Update(current, isHealing)
			},
			"": func(t *rapid.T) {
				// A primary that has spoken in a later lease is past this one, and only
				// that advisory is kept.
				if highestLease[current.Primary] <= current.Lease {
					want := !isHealing && latest[sender{current.Primary, current.Lease}].Status == Active
					require.Equal(t, want, tracker.Active())
				}
			},
		})
	})
}
