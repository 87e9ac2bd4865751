package itests

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/natsserver"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/ports"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestOverloadDuringAHealGetsBusyRepliesAndNoFailover(t *testing.T) {
	t.Parallel()
	block, err := ports.Claim()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, block.Close()) })
	address, err := block.Address()
	require.NoError(t, err)
	startNATS := func() *natsserver.Server {
		server, err := natsserver.Start(natsserver.Config{Node: "external", Listen: address, Logger: slog.New(slog.DiscardHandler)})
		require.NoError(t, err)
		return server
	}
	external := startNATS()
	t.Cleanup(func() { external.Close() })

	const limit, size = 1 << 20, 16 << 10
	c := Start(t, 3, ExternalNATS(external.URL()), Tuned(func(tuning *storagemgr.Tuning) { tuning.InFlight = limit }))
	c.CreateQueue("orders", `{"ack_wait":"1s"}`)
	primary, healing := c.Primary("orders"), c.Replicas("orders")[0]
	lease := c.Assignment(0).Lease
	c.Kill(healing)
	c.Fill("orders", "backlog", 300, size)
	c.Start(healing)

	// Each round offers, at once, ten times what the partition may hold. Its disk does
	// not begin on them until the first has been refused.
	busy := 0
	for round := 0; round < 3; round++ {
		release := primary.stall(func(op vfs.Op) bool { return op.Kind == vfs.OpSync && strings.HasSuffix(op.Path, ".segment") })
		var puts []*Put
		for i := range 10 * limit / size {
			puts = append(puts, c.PutAsync("orders", Body(fmt.Sprint("flood ", round, "-", i), size)))
		}
		Eventually(t, func() error {
			return Unless(slices.ContainsFunc(puts, func(p *Put) bool { return !p.Pending() }), "no reply yet")
		})
		require.LessOrEqual(t, primary.Replica(0).InFlightBytes, int64(limit+limit/4))
		release()
		for _, put := range puts {
			if err := put.Wait(); err != nil {
				require.ErrorIs(t, err, wire.CodeBusy)
				busy++
			}
		}
	}
	require.Positive(t, busy)
	c.AwaitAvailable(healing)
	require.Equal(t, lease, c.Assignment(0).Lease, "load caused a failover")

	load := c.Load(Work{Queues: []string{"orders"}})
	load.Advance(10)
	external.Close()
	external = startNATS()
	load.Advance(10)
	load.Stop()
	c.AwaitAvailable(c.Nodes...)
	c.Audit()
}

func TestASlowReplicaHoldsNothingUpAndAStalledPrimaryIsReplaced(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("orders", "")
	primary, slow := c.Primary("orders"), c.Replicas("orders")[0]
	lease := c.Assignment(0).Lease
	logSync := func(op vfs.Op) bool { return op.Kind == vfs.OpSync && strings.HasSuffix(op.Path, ".segment") }

	// The replica syncs nothing at all, so no put can have waited for it. They are more
	// than the window that may be on its way to a replica.
	release := slow.stall(logSync)
	before := slow.Replica(0).Last
	for i := range 100 {
		require.NoError(t, c.TryPut("orders", Body(fmt.Sprint("past the slow one ", i), 100<<10)))
	}
	require.LessOrEqual(t, slow.Replica(0).Last.Index, before.Index+1)
	require.Equal(t, lease, c.Assignment(0).Lease)
	release()
	c.AwaitWhole(0)

	release = primary.stall(logSync)
	c.Put("orders", "while the primary's disk stalls")
	require.NotEqual(t, primary, c.Primary("orders"))
	require.NoError(t, primary.Ready(), "its heartbeats should have gone on")
	release()
	c.Audit()
}

func TestAFrozenReplicaHoldsNothingUp(t *testing.T) {
	t.Parallel()
	p := StartProcesses(t, 3, "--partitions", "1")
	p.CreateQueue("orders", "")
	primary := p.Primary("orders")
	users, frozen := p.Via(primary.URL()), p.Except(primary)[0]

	// More is put than the frozen node's sockets and routes can hold.
	frozen.Freeze()
	for i := range 400 {
		require.NoError(t, users.TryPut("orders", Body(fmt.Sprint("past the frozen one ", i), 100<<10)))
	}
	frozen.Thaw()
	p.Audit()
}
