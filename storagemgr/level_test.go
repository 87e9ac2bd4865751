package storagemgr_test

import (
	"bytes"
	"errors"
	"log/slog"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/storagemgr"
)

// laggingLedger shows level 1 until it is told of the rise.
type laggingLedger struct {
	*csl.Ledger
	risen atomic.Bool
}

func (l *laggingLedger) Watch() (cluster.View, <-chan struct{}) {
	view, changed := l.Ledger.Watch()
	if !l.risen.Load() {
		view.Level = min(view.Level, cluster.Level1)
	}
	return view, changed
}

func TestAReplicaStoresNoFramesFromAHigherLevelThanItsOwnLedgers(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		r, network, record := newRig(t), memnet.New(), []byte("of level 2")
		members := []csl.Member{{Node: "a"}, {Node: "b"}}
		ledgers, managers := map[cluster.NodeID]*laggingLedger{}, map[cluster.NodeID]*storagemgr.Manager{}
		var arrivals atomic.Int64
		for _, m := range members {
			disk, endpoint := vfs.NewMem(1).Boot(), network.Attach(m.Node)
			transport := memnet.NewFilter(endpoint)
			transport.Incoming(func(p memnet.Packet) memnet.Verdict {
				if bytes.Contains(p.Payload, record) {
					arrivals.Add(1)
				}
				return memnet.Pass
			})
			ledger, err := csl.Open(csl.Config{
				Node: m.Node, Members: members, Partitions: 1, Dir: "/data", FS: disk, Transport: transport, Logger: slog.New(slog.DiscardHandler),
			})
			require.NoError(t, err)
			ledgers[m.Node] = &laggingLedger{Ledger: ledger}
			manager, err := storagemgr.Open(storagemgr.Config{
				Dir: "/data", FS: disk, Ledger: ledgers[m.Node], Transport: transport, Tuning: small,
				NewMachine: func(replica *storagemgr.Replica) storagemgr.StateMachine { return r.newTally(m.Node, replica) },
			})
			require.NoError(t, err)
			managers[m.Node] = manager
			t.Cleanup(func() {
				assert.NoError(t, errors.Join(manager.Close(t.Context()), ledger.Close(t.Context()), endpoint.Close()))
			})
		}
		r.eventually(managers["a"].Available)
		r.eventually(managers["b"].Available)
		view, _ := ledgers["a"].Watch()
		primary := view.Partitions[0].Primary

		ledgers[primary].risen.Store(true)
		replica, _ := managers[primary].Replica(0)
		outcome := make(chan error, 1)
		require.NoError(t, replica.AppendAsync(storagemgr.Growing, record, func(_ []byte, err error) { outcome <- err }))
		r.eventually(func() error { return unless(arrivals.Load() > 1 || len(outcome) > 0, "the frame was not sent again") })
		require.Empty(t, outcome, "the other replica has stored the frame")

		for _, ledger := range ledgers {
			ledger.risen.Store(true)
		}
		require.NoError(t, <-outcome)
	})
}
