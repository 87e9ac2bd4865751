package storagemgr_test

import (
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/storagemgr"
)

// openAll founds a cluster on disks in memory, and waits until it is available.
func (s *site) openAll(amend func(*storagemgr.NodeConfig)) map[cluster.NodeID]*storagemgr.Node {
	nodes := map[cluster.NodeID]*storagemgr.Node{}
	for _, name := range s.members {
		config := s.config(name)
		config.FS, config.Dir, config.Tuning = vfs.NewMem(1).Boot(), "/data", storagemgr.Tuning{SegmentSize: small.SegmentSize}
		amend(&config)
		nodes[name] = s.open(config)
	}
	for _, n := range nodes {
		s.eventually(n.Manager().Available)
	}
	return nodes
}

func primaryKnownTo(n *storagemgr.Node) cluster.NodeID {
	return n.Ledger().Status().Partitions[0].Primary
}

func (s *site) awaitUnavailable(n *storagemgr.Node, why string) {
	s.t.Helper()
	s.eventually(func() error { return unless(n.Manager().Available() != nil, "it is available") })
	require.ErrorContains(s.t, n.Manager().Available(), why)
}

// requireAvailableFor requires nodes to stay available through a stretch of simulated time.
func (s *site) requireAvailableFor(period time.Duration, nodes ...*storagemgr.Node) {
	s.t.Helper()
	for began := time.Now(); time.Since(began) < period; <-time.After(50 * time.Millisecond) {
		for _, n := range nodes {
			require.NoError(s.t, n.Manager().Available())
		}
	}
}

func TestANodeThatCannotServeSaysSoAndGivesUpItsPrimaries(t *testing.T) {
	t.Parallel()
	for _, members := range [][]cluster.NodeID{{"a"}, {"a", "b", "c"}} {
		bubble.Test(t, func(t *testing.T) {
			s := newSite(t, members...)
			var down atomic.Bool
			nodes := s.openAll(func(c *storagemgr.NodeConfig) {
				name := c.Name
				c.Serving = func() error { return unless(name != "a" || !down.Load(), "its clients' port is closed") }
			})
			a, last := nodes["a"], nodes[members[len(members)-1]]
			require.EqualValues(t, "a", primaryKnownTo(a))

			down.Store(true)
			s.awaitUnavailable(a, "it cannot serve its clients: its clients' port is closed")
			s.eventually(func() error {
				report := last.Ledger().Peers()[0].Report
				return unless(!report.Available && report.NotServing == "its clients' port is closed", "a reports %+v", report)
			})
			if last != a {
				s.eventually(func() error { return unless(primaryKnownTo(last) != "a", "a is the primary") })
				require.NoError(t, last.Manager().Available())
			}
			_, err := last.Manager().Request(t.Context(), 0, []byte("meanwhile"))
			require.NoError(t, err)

			down.Store(false)
			s.eventually(a.Manager().Available)
		})
	}
}

func TestEveryNodeStaysAvailableAndReachesThePrimaryThroughOneCutLink(t *testing.T) {
	t.Parallel()
	// a is the primary, and leads the ledger.
	for _, blocked := range [][][2]cluster.NodeID{{{"a", "b"}}, {{"b", "a"}}, {{"a", "b"}, {"b", "a"}}} {
		bubble.Test(t, func(t *testing.T) {
			s := newSite(t, "a", "b", "c")
			nodes := s.openAll(func(*storagemgr.NodeConfig) {})
			for _, link := range blocked {
				s.network.Block(link[0], link[1])
			}
			s.requireAvailableFor(8*time.Second, nodes["a"], nodes["b"], nodes["c"])
			for name, n := range nodes {
				require.EqualValues(t, "c", primaryKnownTo(n))
				require.Empty(t, n.Manager().Degraded())
				_, err := n.Manager().Request(t.Context(), 0, fmt.Append(nil, "through ", name))
				require.NoError(t, err)
			}
		})
	}
}

func TestANodeThatForLongCannotReachAPrimaryThatOthersCanIsNotAvailable(t *testing.T) {
	t.Parallel()
	for _, link := range [][2]cluster.NodeID{{"a", "b"}, {"b", "a"}} {
		bubble.Test(t, func(t *testing.T) {
			// The only replica is on a, so the primary cannot move.
			s := newSite(t, "a", "b", "c")
			nodes := s.openAll(func(c *storagemgr.NodeConfig) { c.Replicas = 1 })
			s.network.Block(link[0], link[1])
			s.requireAvailableFor(5*time.Second, nodes["b"])
			s.awaitUnavailable(nodes["b"], "partition 0: its primary, a, is not reachable")
			require.NoError(t, errors.Join(nodes["a"].Manager().Available(), nodes["c"].Manager().Available()))
			s.network.Heal()
			s.eventually(nodes["b"].Manager().Available)

			// Where no node would do better, all stay.
			for _, name := range s.members[1:] {
				s.network.Block(name, "a")
			}
			s.requireAvailableFor(10*time.Second, nodes["b"], nodes["c"])
		})
	}
}

func TestANodeDoesNotBecomeAvailableWhileAPrimaryCannotServeItsClients(t *testing.T) {
	t.Parallel()
	bubble.Test(t, func(t *testing.T) {
		// The only replica is on a, so the primary cannot move.
		s := newSite(t, "a", "b")
		down := map[cluster.NodeID]*atomic.Bool{"a": {}, "b": {}}
		nodes := s.openAll(func(c *storagemgr.NodeConfig) {
			closed := down[c.Name]
			c.Replicas, c.Serving = 1, func() error { return unless(!closed.Load(), "its port is closed") }
		})
		b := nodes["b"].Manager()
		down["a"].Store(true)
		down["b"].Store(true)
		s.awaitUnavailable(nodes["b"], "its port is closed")
		s.eventually(func() error { return unless(len(b.Degraded()) == 2, "b says %v", b.Degraded()) })

		down["b"].Store(false)
		s.eventually(func() error { return unless(len(b.Degraded()) == 1, "b says %v", b.Degraded()) })
		require.EqualError(t, b.Available(), "partition 0: its primary, a, cannot serve its clients (its port is closed)")
		down["a"].Store(false)
		s.eventually(b.Available)
	})
}
