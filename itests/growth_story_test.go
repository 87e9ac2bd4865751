//go:build long || upgrade

package itests

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// setMembers changes a node's --members, from its next start.
func setMembers(n *procs.Node, members string) { n.Args[slices.Index(n.Args, "--members")+1] = members }

// startAlone starts a cluster's only node with no address for peers, as a first try would.
func (p *Processes) startAlone() {
	n := p.Nodes[0]
	setMembers(n, string(n.Name))
	p.Start(n)
	p.AwaitAvailable(n)
}

// steadyLoad has work for every partition, behind a backlog that new replicas must copy.
func (p *Processes) steadyLoad() *Load {
	queues := p.QueuePerPartition(`{"ack_wait":"1s"}`)
	p.CreateQueue("backlog", "")
	p.Fill("backlog", "old", 300, 10_000)
	return p.Load(Work{Queues: queues, Consume: true, Pace: 10 * time.Millisecond})
}

// join adds and starts that many more nodes.
func (p *Processes) join(sh shell, count int) {
	for range count {
		n, err := p.Add()
		require.NoError(p.t, err)
		sh.run("member add " + string(n.Name))
		p.Start(n)
		p.AwaitAvailable(n)
	}
}

func (p *Processes) awaitReplicas(count int) {
	p.t.Helper()
	Eventually(p.t, func() error {
		status := p.Status()
		other := func(partition wire.PartitionStatus) bool { return len(partition.Replicas) != count }
		return Unless(status.Replicas == count && !slices.ContainsFunc(status.Partitions, other), "the status is %+v", status)
	})
	p.AwaitHealthy()
}

// outlast kills nodes, requires every queue to take puts without them, and starts them again.
func (p *Processes) outlast(load *Load, nodes ...*procs.Node) {
	p.t.Helper()
	for _, n := range nodes {
		n.Kill()
	}
	load.Advance(20)
	p.Start(nodes...)
	p.AwaitAvailable(nodes...)
}

// growToThree takes a lone node under load to three copies, by the manual's steps.
func (p *Processes) growToThree(t *testing.T, load *Load) shell {
	n1 := p.Nodes[0]
	sh := newShell(t, n1.URL())
	require.Contains(t, sh.fails(1, "cluster replicas 3"), "add members first")
	sh.run("member add n2")
	require.Contains(t, strings.Join(p.Status().Problems, "\n"), "restart n1 with n1=host:port in --members")

	require.NoError(t, n1.Stop())
	setMembers(n1, fmt.Sprint("n1=", n1.Peer))
	p.Start(n1)
	p.AwaitAvailable(n1)
	p.join(sh, 2)
	require.Contains(t, sh.run("cluster replicas 3"), "Every partition has 3 replicas")
	p.awaitReplicas(3)
	p.outlast(load, n1)
	return sh
}
