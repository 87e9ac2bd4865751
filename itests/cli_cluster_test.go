package itests

import (
	"context"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/internal/wire"
)

func awaitText(t *testing.T, output *logBuffer, text string) {
	t.Helper()
	Eventually(t, func() error { return Unless(strings.Contains(output.String(), text), "no %q in:\n%s", text, output) })
}

func TestStatusCommandFollowsAnOutage(t *testing.T) {
	c := Start(t, 3)
	sh := newShell(t, c.URLs())
	var screen logBuffer
	watching, stop := context.WithCancel(t.Context())
	defer stop()
	status := make(chan int, 1)
	go func() { status <- sh.execute(watching, &screen, &screen, "status --watch --timeout 300ms") }()
	awaitText(t, &screen, "Healthy: 3 nodes, 1 partition, 0 queues")
	require.Len(t, printed[wire.Status](sh, "status")[0].Nodes, 3)

	c.Kill(c.Nodes[2])
	awaitText(t, &screen, "n3    DOWN")
	report, _ := sh.expect(1, "status --check")
	require.Regexp(t, `^NOT HEALTHY.*\n  - .*n3`, report)

	c.Kill(c.Nodes...)
	awaitText(t, &screen, "No answer")
	stop()
	require.Zero(t, <-status)
}

func TestCommandsGrowAndShrinkACluster(t *testing.T) {
	c := Start(t, 3)
	sh := newShell(t, c.URLs())
	c.CreateQueue("orders", "")
	c.Fill("orders", "a", 200, 1000)
	require.Contains(t, sh.fails(1, "member drain n1"), "add a member first")
	require.Contains(t, sh.fails(1, "partition transfer 9 --to n1"), "no partition 9")

	successor := c.Replicas("orders")[0]
	require.Contains(t, sh.run("partition transfer 0 --to", string(successor.Name)), "is the primary of partition 0")
	require.Equal(t, successor, c.Primary("orders"))

	sh.run("member add n4")
	newcomer := c.Add()
	c.Start(newcomer)
	c.AwaitAvailable(newcomer)
	c.AwaitWhole(0)

	// The newcomer hears nothing of the partition, so the move stays under way.
	newcomer.OnReceive(when(betweenReplicas, memnet.Drop))
	var progress logBuffer
	waiting, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	status := make(chan int, 1)
	go func() { status <- sh.execute(waiting, io.Discard, &progress, "partition move 0 --from n1 --to n4") }()
	awaitText(t, &progress, "partition 0: copying from n1 to n4")
	interrupt()
	require.Equal(t, 1, <-status)
	require.Contains(t, progress.String(), "'holdfast partition abort 0' takes it back")
	sh.run("partition abort 0")
	sh.run("member drain n1 --no-wait")
	sh.run("member drain n1 --abort")
	newcomer.OnReceive(nil)
	c.awaitDropped(0, newcomer)

	require.Contains(t, sh.run("partition move 0 --from n1 --to n4"), "Moved")
	require.Contains(t, sh.run("member drain n2"), "n2 holds no replicas")
	require.Contains(t, sh.fails(2, "member remove n2"), "--yes")
	require.Contains(t, sh.run("member remove n2 --yes"), "Removed n2")
	Eventually(t, func() error {
		members := newcomer.View().Members
		return Unless(fmt.Sprint(members) == fmt.Sprint([]cluster.NodeID{"n1", "n3", "n4"}), "the members are %v", members)
	})
	require.Equal(t, "Added 2 partitions: 1, 2.\n", sh.run("partition add --count 2"))
	sh.run("partition rebalance")
	c.AuditQueues()
}
