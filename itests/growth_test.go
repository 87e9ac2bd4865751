//go:build long

package itests

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

func TestLongOneNodeGrowsToFiveCopiesAndShrinksAgain(t *testing.T) {
	p := layOutProcesses(t, 1, procs.Config{Flags: []string{"--reserve", "1MiB"}})
	n1 := p.Nodes[0]
	p.startAlone()
	p.Conn = Connect(t, n1.URL())
	load := p.steadyLoad()
	sh := p.growToThree(t, load)

	// The change goes on through the loss of the ledger's leader, and a second command takes up the wait.
	p.join(sh, 2)
	var leader *procs.Node
	Eventually(t, func() error {
		leader = p.Node(cluster.NodeID(p.Status().LedgerLeader))
		return Unless(leader != nil, "the ledger has no leader")
	})
	sh.run("cluster replicas 5 --no-wait")
	p.outlast(load, leader)
	require.Contains(t, sh.run("cluster replicas 5"), "the loss of any 2 nodes")
	p.awaitReplicas(5)
	p.outlast(load, p.Nodes[:2]...)

	require.Contains(t, sh.fails(2, "cluster replicas 3"), "--yes")
	require.Contains(t, sh.fails(2, "cluster replicas none"), "not a number of replicas")
	sh.run("cluster replicas 3 --yes --no-wait")
	p.outlast(load, p.Primary("backlog"))
	p.awaitReplicas(3)
	require.Contains(t, sh.run("status"), "\n3 replicas of each partition\n")

	sh.run("cluster replicas 1 --yes")
	p.awaitReplicas(1)
	for _, n := range p.Nodes[1:] {
		sh.run("member remove --yes " + string(n.Name))
		require.Equal(t, 1, n.ExitCode())
		left, err := os.ReadDir(filepath.Join(n.Dir, "partitions"))
		require.NoError(t, err)
		require.Empty(t, left)
	}
	require.NoError(t, n1.Stop())
	p.startAlone()
	load.Advance(20)
	load.Stop()
	p.Audit()
}

func TestLongSixNodesInThreeZonesLoseEachZone(t *testing.T) {
	p := layOutProcesses(t, 6, procs.Config{Flags: []string{"--reserve", "1MiB"}})
	// At first n5 and n6 claim the wrong zone.
	for i, zone := range []string{"a", "a", "b", "b", "a", "a"} {
		p.Nodes[i].Args = append(p.Nodes[i].Args, "--zone", zone)
	}
	p.Start(p.Nodes...)
	p.AwaitAvailable(p.Nodes...)
	p.Conn = Connect(t, p.URLs())
	sh := newShell(t, p.URLs())
	load := p.steadyLoad()
	report := sh.run("status --check")
	require.Contains(t, report, "NOT SPREAD over zones")
	require.Contains(t, report, "the ledger would not outlast the loss of zone a: that takes nodes in 3 zones")

	for _, n := range p.Nodes[4:] {
		require.NoError(t, n.Stop())
		n.Args[len(n.Args)-1] = "c"
		p.Start(n)
		p.AwaitAvailable(n)
	}
	sh.run("partition rebalance")
	sh.run("partition add")
	Eventually(t, func() error {
		status := p.Status()
		return Unless(len(status.NotSpread) == 0, "not spread: %q", status.NotSpread)
	})
	p.AwaitHealthy()
	status := printed[wire.Status](sh, "status")[0]
	require.Equal(t, "c", status.Nodes[5].Zone)

	for zone := range slices.Chunk(p.Nodes, 2) {
		for _, n := range zone {
			n.Kill()
		}
		load.Advance(20)
		// Creating a queue takes the ledger.
		queue := "without-" + string(zone[0].Name)
		p.CreateQueue(queue, "")
		p.Put(queue, "a")
		p.Start(zone...)
		p.AwaitAvailable(zone...)
	}
	load.Stop()
	p.Audit()
}
