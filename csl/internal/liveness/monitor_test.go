package liveness

import (
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/internal/memnet"
)

type node struct {
	*Monitor
	endpoint *memnet.Endpoint
	filter   *memnet.Filter
}

func start(t *testing.T, network *memnet.Network, name cluster.NodeID, run cluster.RunID) node {
	n := node{endpoint: network.Attach(name)}
	n.filter = memnet.NewFilter(n.endpoint)
	n.filter.Bind(1)
	n.Monitor = Start(Config{Transport: n.filter, Run: run, Logger: slog.New(slog.DiscardHandler)})
	n.SetPeers([]cluster.NodeID{"a", "b"})
	t.Cleanup(n.kill)
	return n
}

func (n node) kill() {
	n.Close(false)
	_ = n.endpoint.Close() // it may be closed already
}

// other is what a knows of b.
func (n node) other() Peer { return n.Peers()[1] }

// await returns how much of the simulated clock's time the condition took to come true.
func await(t *testing.T, condition func() bool) time.Duration {
	t.Helper()
	began := time.Now()
	for synctest.Wait(); !condition(); synctest.Wait() {
		require.Less(t, time.Since(began), time.Minute)
		<-time.After(time.Millisecond)
	}
	return time.Since(began)
}

func TestEachKindOfDeathIsFoundInItsOwnTime(t *testing.T) {
	for name, death := range map[string]struct {
		die         func(*memnet.Network, node)
		least, most time.Duration
	}{
		"farewell": {func(_ *memnet.Network, b node) { b.Close(true) }, 0, time.Millisecond},
		"kill":     {func(_ *memnet.Network, b node) { b.kill() }, DefaultInterval, 3 * DefaultInterval},
		"silence":  {func(n *memnet.Network, _ node) { n.Isolate("b") }, DefaultSilence - DefaultInterval, DefaultSilence + 2*DefaultInterval},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				network := memnet.New()
				a, b := start(t, network, "a", 1), start(t, network, "b", 2)
				await(t, func() bool { return a.other().Alive })
				death.die(network, b)
				took := await(t, func() bool { return !a.other().Alive })
				require.GreaterOrEqual(t, took, death.least)
				require.LessOrEqual(t, took, death.most)
			})
		})
	}
}

func TestReportIsRepeatedUntilItIsHeldAndAgainForANewRun(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		network := memnet.New()
		a, b := start(t, network, "a", 1), start(t, network, "b", 2)
		var carried, bare atomic.Int32
		b.filter.Outgoing(func(p memnet.Packet) memnet.Verdict {
			if _, report, _ := decodeHeartbeat(p.Payload); report == nil {
				bare.Add(1)
			} else if report.Full && carried.Add(1) <= 3 {
				return memnet.Drop
			}
			return memnet.Pass
		})
		b.Report(cluster.NodeReport{Full: true})
		await(t, func() bool { return a.other().Report.Full })
		bare.Store(0)
		await(t, func() bool { return bare.Load() > 20 })
		require.LessOrEqual(t, carried.Load(), int32(6))

		a.kill()
		a = start(t, network, "a", 3)
		await(t, func() bool { return a.other().Report.Full })
	})
}

func TestLateHeartbeatsNeverUndoLaterOnes(t *testing.T) {
	var p peer
	hear := func(h heartbeat, report cluster.NodeReport) bool { return p.hear(h, &report, 9, time.Time{}) }
	require.True(t, hear(heartbeat{run: 1, serial: 5}, cluster.NodeReport{}))
	require.True(t, hear(heartbeat{run: 2, serial: 2}, cluster.NodeReport{Full: true}))
	require.False(t, hear(heartbeat{run: 2, serial: 1}, cluster.NodeReport{}))
	require.False(t, hear(heartbeat{run: 1, serial: 6, farewell: true}, cluster.NodeReport{}))
	require.True(t, p.alive && p.run == 2 && p.report.Full)
	require.True(t, hear(heartbeat{run: 2, serial: 4, farewell: true}, cluster.NodeReport{}))
	require.False(t, hear(heartbeat{run: 2, serial: 3}, cluster.NodeReport{}))
	require.False(t, p.alive)
}

func TestOwnPauseIsNotHeldAgainstAPeer(t *testing.T) {
	limit, p := silenceClock{interval: DefaultInterval, silence: DefaultSilence}, peer{alive: true, run: 1}
	p.age(limit.advance(limit.last.Add(time.Hour)), limit)
	require.True(t, p.alive)
	for p.alive {
		p.age(limit.advance(limit.last.Add(time.Second)), limit)
	}
	require.InDelta(t, 4*DefaultSilence, p.silentFor, float64(2*DefaultInterval), "even a starved process gives up in the end")
}

func FuzzHeartbeat(f *testing.F) {
	report := cluster.NodeReport{
		Available: true, Stopping: true, Full: true, Gone: []cluster.GoneStore{{Partition: 1, Store: 2}},
		NotServing: "\xff", Silent: []cluster.NodeID{"a", "b"}, ListsSilent: true,
		Replicas: []cluster.ReplicaReport{{
			Partition: 3, Lease: 4, State: cluster.ReplicaHealed, Store: 5, Last: cluster.Position{Lease: 6, Index: 7}, Commit: 8,
			Lost: true, Holes: 9, CaughtUp: true, Resigned: true, Stalled: true, Failures: 10, Waiting: strings.Repeat("\xff", maxWaiting),
		}},
	}
	decoded, err := decodeReport(encodeReport(report))
	require.NoError(f, err)
	require.Equal(f, report, *decoded)
	f.Add(heartbeat{run: 1, serial: 2, revision: 3, heldRun: 4, heldRevision: 5, report: encodeReport(report)}.encode())
	f.Add(heartbeat{run: 1, farewell: true}.encode())
	f.Fuzz(func(t *testing.T, payload []byte) {
		h, report, err := decodeHeartbeat(payload)
		if err != nil {
			return
		}
		require.NotZero(t, h.run)
		if report != nil {
			h.report = encodeReport(*report)
		}
		again, sameReport, err := decodeHeartbeat(h.encode())
		require.NoError(t, err)
		require.Equal(t, h, again)
		require.Equal(t, report, sameReport)
	})
}
