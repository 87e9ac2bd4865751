package sim

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// tear has a frame rot on n, and a power cut lose the mark that spoke of it. The node comes back
// in the same lease, and is healed, but gets no frames until the hold is lifted.
func (s *story) tear(n *node, frame cluster.Position) *hold {
	n.kill()
	n.disk.PowerCutLosingAll()
	s.rot(n, frame)
	s.oracle.copies[n.index] = storeCopy{}
	frames := s.hold(to[fsm.Live](n))
	n.boot()
	s.reaches(n, cluster.ReplicaHealed)
	return frames
}

func (n *node) torn() bool { return n.machine().store.State().Identity.Torn }

func TestReplicaIsTornUntilTheCutFrameIsBack(t *testing.T) {
	s := newStory(t)
	s.runFor(s.mix.tuning.Upkeep)
	s.c.isolate(forever)
	last := s.commit(1)
	frames := s.tear(s.b, last)
	s.until("the primary sends b frames", frames.caught)
	require.True(t, s.b.torn())
	require.False(t, s.b.core().Report().CaughtUp)

	s.a.kill()
	frames.lift()
	s.network.restoreLinks()
	s.name(s.c)
	s.runFor(s.mix.tuning.TornWait / 2)
	require.Contains(t, s.c.core().Report().Waiting, "because a log was torn")
	s.a.boot()
	s.untilActive()
	require.True(t, s.oracle.copies[s.c.index].log.History.Holds(last))
	s.until("b is torn no more", func() bool { return !s.b.torn() })
}

func TestReceiptForACutFrameCountsNoMore(t *testing.T) {
	s := newStory(t)
	s.runFor(s.mix.tuning.Upkeep)
	s.c.isolate(forever)
	s.a.stalledUntil[fsm.DiskLane] = forever
	receipt := false
	last := s.offer(s.a)
	s.watch(func(p packet) {
		m, ok := p.Message.(fsm.Receipt)
		receipt = receipt || ok && m.Synced == last.Index
	})
	s.until("b has sent its receipt", func() bool { return receipt })
	s.runFor(ms)
	frames := s.tear(s.b, last)
	s.oracle.leases[s.lease()].synced[s.b.index] = last.Index - 1

	s.a.stalledUntil[fsm.DiskLane] = 0
	s.never("the put is acknowledged", s.acknowledged)
	frames.lift()
	s.until("the put is acknowledged", s.acknowledged)
}
