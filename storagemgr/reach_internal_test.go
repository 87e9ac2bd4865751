package storagemgr

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func TestAPeerOfTheFirstReleaseVouchesForAPrimaryOnlyIfItCouldReplaceIt(t *testing.T) {
	m := &Manager{node: "a"}
	a := cluster.Assignment{Lease: 2, Primary: "b", Replicas: []cluster.Replica{{Node: "b"}, {Node: "c"}}}
	reaches := func(reports ...cluster.ReplicaReport) bool {
		return m.othersReachPrimary(a, []cluster.Peer{{Node: "b"}, {Node: "c", Alive: true, Report: cluster.NodeReport{Replicas: reports}}})
	}
	require.True(t, reaches(cluster.ReplicaReport{Lease: 2, CaughtUp: true}))
	require.False(t, reaches(cluster.ReplicaReport{Lease: 2, CaughtUp: true, Lost: true}))
	require.False(t, reaches(cluster.ReplicaReport{Lease: 1, CaughtUp: true}))
	require.False(t, reaches())
}
