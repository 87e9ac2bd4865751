package csl

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

// inZones puts n1 in the zone that layout's first letter names, and so on, from each node's next start.
func (r *rig) inZones(layout string) {
	r.configure = func(c *Config) { c.Zone = cluster.Zone(layout[c.Node[1]-'1']) }
}

// spread reports whether the voters and every partition would outlast the loss of any zone.
func spread(status Status) bool {
	zones, voters := map[cluster.NodeID]cluster.Zone{}, cluster.Assignment{}
	for _, m := range status.Members {
		zones[m.Node] = m.Zone
		if m.Voter {
			voters.Replicas = append(voters.Replicas, cluster.Replica{Node: m.Node})
		}
	}
	for _, zone := range zones {
		outside := func(n cluster.NodeID) bool { return zones[n] != zone }
		if !voters.Majority(outside) || slices.ContainsFunc(status.Partitions, func(p PartitionStatus) bool { return !p.Majority(outside) }) {
			return false
		}
	}
	return true
}

func TestLedgerFoundedInZonesOutlastsTheLargest(t *testing.T) {
	simulate(t, 5, func(t *testing.T, r *rig) {
		r.inZones("aaabc")
		r.found()
		require.True(t, spread(r.any().Status()))
		r.kill("n1", "n2", "n3")
		r.settle()
		r.create("n4", "orders")
	})
}

func TestVotesAndReplicasFollowZonesThatAreSetLater(t *testing.T) {
	simulate(t, 6, func(t *testing.T, r *rig) {
		r.found()
		r.inZones("aaabbc")
		for _, name := range r.names() {
			r.stop(name)
			r.start(name)
			r.settle()
		}
		require.NoError(t, r.any().Rebalance(r.ctx()))
		r.await("all to be spread", func() bool { return spread(r.any().Status()) })
		r.settle()
		r.kill("n1", "n2", "n3")
		r.settle()
		r.create("n6", "orders")
	})
}

func TestChangeOfReplicasOutlastsAPowerCut(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.configure = func(c *Config) { c.Partitions, c.Replicas = 2, 1 }
		r.found()
		require.ErrorIs(t, r.any().SetReplicas(r.ctx(), 4), ErrRefused)
		for _, count := range []int{3, 1} {
			require.NoError(t, r.nodes[r.follower()].SetReplicas(r.ctx(), count))
			r.powerCut(r.names()...)
			r.start(r.names()...)
			r.await("the change to end", func() bool {
				status := r.any().Status()
				return status.Replicas == count && !slices.ContainsFunc(status.Partitions, func(p PartitionStatus) bool { return len(p.Replicas) != count })
			})
			r.settle()
		}
	})
}
