package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func TestToleranceClaimsNoMoreThanTheClusterHas(t *testing.T) {
	require.Equal(t, tolerance(5), tolerance(7), "three nodes may be a majority of the ledger's voters")
	for _, count := range []int{3, 5} {
		require.Contains(t, tolerance(count), "if its other copies are whole", "a change ends even with a node down")
	}
}

func TestChangeOfReplicasIsDoneOnlyWhenEveryCopyCounts(t *testing.T) {
	with := func(wanted, replicas int, move *wire.MoveStatus) wire.Status {
		p := wire.PartitionStatus{Active: true, Replicas: make([]wire.ReplicaStatus, replicas), Move: move}
		return wire.Status{Replicas: wanted, Partitions: []wire.PartitionStatus{p}, Problems: []string{"n3 is down"}}
	}
	const none = "0 of 1 partitions have 3 replicas; "
	for _, c := range []struct {
		status wire.Status
		want   stage
	}{
		{with(3, 3, nil), stage{done: true}},
		{with(3, 4, &wire.MoveStatus{From: "n1", To: "n4"}), stage{done: true}},
		{with(3, 3, &wire.MoveStatus{To: "n3", Step: "copying"}), stage{doing: none + "partition 0: copying to n3"}},
		{with(3, 4, &wire.MoveStatus{From: "n4"}), stage{doing: none + "partition 0: dropping the replica on n4"}},
		{with(3, 2, nil), stage{doing: none + "waiting: n3 is down"}},
		{with(5, 3, nil), stage{}},
	} {
		require.Equal(t, c.want, replicasStage(c.status, 3))
	}
}
