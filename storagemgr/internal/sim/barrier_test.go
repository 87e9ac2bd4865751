package sim

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

func (s *story) passed(count int) func() bool {
	return func() bool { return s.counters[barriersPassed] == count }
}

// keepUnaware keeps later leases from a node, whether the ledger or a peer would show them.
func (s *story) keepUnaware(n *node) {
	n.unawareUntil = forever
	s.hold(func(p packet) bool {
		return p.to == n && s.now < n.unawareUntil && n.process != nil && p.Lease > n.process.view.assignment.Lease
	})
}

func TestBarrierWritesNothingUnlessTheLevelIs1(t *testing.T) {
	s := newStory(t)
	s.c.kill()
	last := s.commit(1)
	probes := s.hold(is[fsm.Probe])
	require.True(t, s.a.askBarrier(cluster.Level1))
	s.until("the barrier passes", s.passed(1))
	require.Equal(t, last.Index+1, s.a.core().Applied())
	require.False(t, probes.caught(), "a replica of level 1 would refuse a probe")

	require.True(t, s.a.askBarrier(cluster.Level2))
	s.until("a probe is lost", probes.caught)
	require.False(t, s.a.askBarrier(cluster.Level2), "a later read must not share a probe that has left")
	probes.lift()
	s.until("the barrier passes", s.passed(2))
	require.Equal(t, last.Index+1, s.a.core().Last().Index)
}

func TestOldEchoesAndReceiptsPassNoBarrier(t *testing.T) {
	s := newStory(t)
	var old []packet
	s.watch(func(p packet) {
		if p.to == s.a && (is[fsm.Echo](p) || is[fsm.Receipt](p)) {
			old = append(old, p)
		}
	})
	require.True(t, s.a.askBarrier(cluster.Level2))
	s.commit(1)
	s.until("the barrier passes", s.passed(1))

	s.a.unawareUntil = forever
	s.a.isolate(forever)
	s.promote(s.b)
	s.commit(1)
	require.True(t, s.a.askBarrier(cluster.Level2))
	for _, p := range old {
		s.a.process.receive(p)
	}
	s.never("the barrier passes", s.passed(2))
}

func TestPrimaryGivesUpItsRoleWhenAPeerShowsALaterLease(t *testing.T) {
	s := newStory(t)
	s.a.unawareUntil = forever
	named := s.now
	s.name(s.b)
	s.until("a has given up its role", func() bool { return !s.a.machine().active })
	require.Less(t, s.now-named, s.mix.tuning.Patience)
	require.Contains(t, s.a.core().Report().Waiting, "it has been replaced")
	require.False(t, s.a.put())
}

func TestPrimaryServesOnlyWhileItHearsFromAMajority(t *testing.T) {
	s := newStory(t)
	lease := s.lease()
	s.a.isolate(forever)
	s.offer(s.a)
	s.until("a has given up its role", func() bool { return !s.a.machine().active })
	require.False(t, s.a.put())

	s.network.restoreLinks()
	s.untilActive()
	s.until("the put that waited is acknowledged", func() bool { return len(s.a.machine().messages) == 1 })
	s.commit(1)
	require.Equal(t, lease, s.lease())
}
