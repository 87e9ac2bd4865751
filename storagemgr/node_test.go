package storagemgr_test

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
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

// site is where a test opens whole nodes, on real files.
type site struct {
	*rig
	dir     string
	network *memnet.Network
	members []cluster.NodeID
	// transports counts those that are open.
	transports atomic.Int64
}

func newSite(t *testing.T, members ...cluster.NodeID) *site {
	return &site{rig: newRig(t), dir: t.TempDir(), network: memnet.New(), members: members}
}

type countedTransport struct {
	*memnet.Endpoint
	open *atomic.Int64
}

func (t countedTransport) Close() error {
	t.open.Add(-1)
	return t.Endpoint.Close()
}

func (s *site) config(name cluster.NodeID) storagemgr.NodeConfig {
	return storagemgr.NodeConfig{
		Name: name, Members: s.members, Dir: filepath.Join(s.dir, string(name)),
		Partitions: 1, ReserveSize: 1 << 20, Tuning: small, Logger: slog.New(slog.DiscardHandler),
		NewMachine: func(replica *storagemgr.Replica) storagemgr.StateMachine { return s.newTally(name, replica) },
		OpenTransport: func(name cluster.NodeID, _ *slog.Logger) (cluster.TransportCloser, error) {
			s.transports.Add(1)
			return countedTransport{s.network.Attach(name), &s.transports}, nil
		},
	}
}

func (s *site) open(config storagemgr.NodeConfig) *storagemgr.Node {
	node, err := storagemgr.OpenNode(config)
	require.NoError(s.t, err)
	s.t.Cleanup(func() { assert.NoError(s.t, node.Close(s.t.Context())) })
	return node
}

func TestANodeKeepsItsFolderToItselfAndItsRecordsThroughARestart(t *testing.T) {
	t.Parallel()
	s := newSite(t, "a")
	for count := range byte(2) {
		node := s.open(s.config("a"))
		reply, err := node.Manager().Request(t.Context(), 0, []byte("kept"))
		require.NoError(t, err)
		require.Equal(t, count+1, reply[0])
		require.FileExists(t, filepath.Join(s.dir, "a", "reserve"))

		_, err = storagemgr.OpenNode(s.config("a"))
		require.ErrorIs(t, err, vfs.ErrLocked)
		require.EqualValues(t, 1, s.transports.Load())

		require.NoError(t, node.Manager().Close(t.Context()))
		require.EqualValues(t, 1, s.transports.Load())
		require.NoError(t, node.Close(t.Context()))
		require.Zero(t, s.transports.Load())
		require.NoError(t, node.Err())
		select {
		case <-node.Failed():
			t.Error("a node that was closed says that it failed")
		default:
		}
	}

	for name, want := range map[cluster.NodeID]bool{"a": true, "never started": false} {
		has, err := storagemgr.HasStores(vfs.OS(), s.config(name).Dir)
		require.NoError(t, err)
		require.Equal(t, want, has)
	}
	// With stores and no ledger it is not blank, so it must not found a new cluster.
	require.NoError(t, os.RemoveAll(filepath.Join(s.dir, "a", "ledger")))
	_, err := storagemgr.OpenNode(s.config("a"))
	require.ErrorIs(t, err, csl.ErrDamaged)
}

func TestAFolderStaysLockedUntilAStuckReplicaHasClosed(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		s := newSite(t, "a")
		node, err := storagemgr.OpenNode(s.config("a"))
		require.NoError(t, err)
		stuck := s.barrier()
		s.respondWith(func(context.Context, *tally, []byte) ([]byte, error) {
			stuck.wait()
			return nil, nil
		})
		go func() { _, _ = node.Manager().Request(t.Context(), 0, nil) }()
		s.eventually(stuck.isReached)
		require.ErrorContains(t, node.Close(t.Context()), "partition 0 has not closed")

		lock := func() error {
			held, err := vfs.OS().Lock(filepath.Join(s.dir, "a", "lock"))
			if err != nil {
				return err
			}
			return held.Close()
		}
		require.ErrorIs(t, lock(), vfs.ErrLocked, "the replica will write to its store as it closes")
		stuck.lift()
		s.eventually(lock)
	})
}

func TestAFailedOpenClosesWhatItOpened(t *testing.T) {
	t.Parallel()
	s := newSite(t, "a")
	config, refusal := s.config("a"), errors.New("no network")
	config.OpenTransport = func(cluster.NodeID, *slog.Logger) (cluster.TransportCloser, error) { return nil, refusal }
	_, err := storagemgr.OpenNode(config)
	require.Equal(t, refusal, err)
	require.NoError(t, s.open(s.config("a")).Close(t.Context()))

	config = s.config("b")
	config.Members, config.Dir = []cluster.NodeID{"b"}, s.config("a").Dir
	_, err = storagemgr.OpenNode(config)
	require.ErrorIs(t, err, csl.ErrForeign)
	require.Zero(t, s.transports.Load())
	s.eventually(s.open(s.config("a")).Manager().Available)
}

func TestABadNodeConfigIsRefusedByField(t *testing.T) {
	t.Parallel()
	s := newSite(t, "a", "b")
	for want, spoil := range map[string]func(*storagemgr.NodeConfig){
		"Name: ":                    func(c *storagemgr.NodeConfig) { c.Name = "a b" },
		"Members: ":                 func(c *storagemgr.NodeConfig) { c.Members = []cluster.NodeID{"a", ""} },
		"Members names a twice":     func(c *storagemgr.NodeConfig) { c.Members = []cluster.NodeID{"a", "a"} },
		"Members must include":      func(c *storagemgr.NodeConfig) { c.Members = nil },
		"Dir is empty":              func(c *storagemgr.NodeConfig) { c.Dir = "" },
		"OpenTransport is nil":      func(c *storagemgr.NodeConfig) { c.OpenTransport = nil },
		"NewMachine is nil":         func(c *storagemgr.NodeConfig) { c.NewMachine = nil },
		"Partitions is -1":          func(c *storagemgr.NodeConfig) { c.Partitions = -1 },
		"Replicas is 3":             func(c *storagemgr.NodeConfig) { c.Replicas = 3 },
		"ReserveSize is negative":   func(c *storagemgr.NodeConfig) { c.ReserveSize = -1 },
		"Tuning.Retain is negative": func(c *storagemgr.NodeConfig) { c.Tuning.Retain = -1 },
		"LedgerTuning: ":            func(c *storagemgr.NodeConfig) { c.LedgerTuning.Silence = 1 },
	} {
		config := s.config("a")
		spoil(&config)
		_, err := storagemgr.OpenNode(config)
		require.ErrorContains(t, err, "NodeConfig."+want)
	}
	require.NoDirExists(t, s.config("a").Dir)
}

func TestANodeThatIsRemovedFails(t *testing.T) {
	t.Parallel()
	s := newSite(t, "a", "b")
	var nodes []*storagemgr.Node
	for _, name := range s.members {
		config := s.config(name)
		config.Replicas = 1
		nodes = append(nodes, s.open(config))
	}
	s.eventually(nodes[1].Manager().Available)
	s.eventually(func() error { return nodes[0].Ledger().RemoveMember(t.Context(), "b") })
	<-nodes[1].Failed()
	require.ErrorIs(t, nodes[1].Err(), csl.ErrRemoved)
}

func TestANodeClosedWithAnEndedContextSendsNothingOfIt(t *testing.T) {
	t.Parallel()
	s := newSite(t, "a", "b")
	a, b := s.open(s.config("a")), s.open(s.config("b"))
	s.eventually(a.Manager().Available)
	s.eventually(b.Manager().Available)
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	require.NoError(t, a.Close(ended))
	s.eventually(func() error { return unless(!b.Ledger().Peers()[0].Alive, "a seems alive") })
	require.False(t, b.Ledger().Peers()[0].Report.Stopping)
}

func TestNoNATSIsLinked(t *testing.T) {
	t.Parallel()
	packages, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "./storagetest").Output()
	require.NoError(t, err)
	require.Contains(t, string(packages), "/holdfast/csl\n")
	require.NotContains(t, string(packages), "nats-io")
}
