package sim

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

func TestPrimaryMovesABACAndEachCopiesOnlyTheDifference(t *testing.T) {
	s := newStory(t)
	s.commit(20)
	s.watch(func(p packet) {
		require.False(t, is[fsm.SnapshotRequest](p), "%v", p)
		if supply, ok := p.Message.(fsm.Supply); ok {
			for _, frame := range supply.Frames {
				require.False(t, s.oracle.copies[p.to.index].log.History.Holds(frame.Position()), "%v repeats a frame", p)
			}
		}
	})

	var stranded []cluster.Position
	for _, next := range []*node{s.b, s.a, s.c} {
		old := s.primary()
		s.network.restoreLinks()
		old.isolate(forever)
		for range 3 {
			stranded = append(stranded, s.offer(old))
		}
		s.until("the frames are on one disk", func() bool { return s.synced(old) == old.core().Last() })
		s.promote(next)
		s.commit(2)
	}
	s.network.restoreLinks()
	s.until("all are whole", s.whole)

	require.Equal(t, 3, s.counters["cuts"])
	require.False(t, slices.ContainsFunc(stranded, s.oracle.committed.Holds))
}

func TestFarBehindReplicaIsMadePrimary(t *testing.T) {
	for _, reclaimed := range []bool{false, true} {
		t.Run(map[bool]string{false: "from frames", true: "from a snapshot"}[reclaimed], func(t *testing.T) {
			s := newStory(t)
			s.c.isolate(forever)
			if reclaimed {
				s.reclaimPast(s.c)
			}
			last := s.commit(60)
			s.network.restoreLinks()
			s.a.kill()
			s.promote(s.c)

			require.Greater(t, s.c.machine().applied, last.Index)
			require.True(t, s.c.deliver(s.c.machine().messages))
			require.Equal(t, reclaimed, s.c.core().Counts().SnapshotsInstalled == 1)
		})
	}
}

func TestPrimarySuppliesFramesThatTheLogItAdoptedHadReclaimed(t *testing.T) {
	s := newStory(t)
	a, b, c := s.a, s.b, s.c
	a.kill()
	defer c.machine().store.Hold()()
	for range 2 {
		s.promote(b)
		s.commit(40)
	}
	require.True(t, b.confirm(0))
	s.until("b has forgotten the earlier leases", func() bool { return len(b.machine().store.State().History.Starts) == 1 })
	c.isolate(forever)
	s.offer(b)
	s.name(c)
	s.reaches(b, cluster.ReplicaHealing)
	s.network.restoreLinks()
	s.untilActive()

	a.boot()
	s.until("all are whole", s.whole)
	require.Zero(t, a.core().Counts().SnapshotsInstalled)
}

func TestOldHealingRepliesCountForNothing(t *testing.T) {
	s := newStory(t)
	a, b, c := s.a, s.b, s.c
	var replies []packet
	s.watch(func(p packet) {
		if p.from == b && is[fsm.LogStatus](p) && p.Lease == s.lease() && p.Lease <= 3 {
			replies = append(replies, p)
		}
	})
	s.promote(a)
	s.until("all are whole", s.whole)
	require.True(t, replies[len(replies)-1].Message.(fsm.LogStatus).Healed)

	// What b said then leaves out frames that only b and c now have.
	a.isolate(forever)
	s.promote(b)
	s.commit(3)
	s.name(a)
	s.reaches(a, cluster.PrimaryGathering)
	s.deliver(replies...)
	s.never("a chooses a log", func() bool { return a.state() != cluster.PrimaryGathering })

	s.network.restoreLinks()
	b.isolate(forever)
	s.hold(to[fsm.Plan](c))
	s.reaches(a, cluster.PrimaryReplicating)
	s.until("a has started its lease", func() bool { return s.synced(a).Lease == s.lease() })
	s.deliver(replies...)
	s.never("a is active", func() bool { return a.state() == cluster.PrimaryActive })
}

func TestOldReceiptsCountForNothing(t *testing.T) {
	s := newStory(t)
	a, b, c := s.a, s.b, s.c
	// Only b syncs these frames, so the next lease gives their indexes to others.
	c.isolate(forever)
	a.stalledUntil[fsm.DiskLane] = forever
	receipts := s.hold(from[fsm.Receipt](b))
	s.offer(a)
	a.process.shell.step(fsm.Proposed{})
	abandoned := a.core().Last()
	s.until("b gives a receipt", func() bool {
		return receipts.caught() && receipts.held[len(receipts.held)-1].Message.(fsm.Receipt).Synced == abandoned.Index
	})
	a.cutPower()
	clear(a.stalledUntil[:])
	s.network.restoreLinks()
	b.isolate(forever)
	a.boot()
	s.untilActive()

	c.isolate(forever)
	require.Equal(t, abandoned.Index, s.offer(a).Index)
	s.deliver(receipts.held...)
	s.never("the put is acknowledged", s.acknowledged)
}

func TestDeposedPrimaryCommitsNothing(t *testing.T) {
	s := newStory(t)
	s.keepUnaware(s.a)
	s.promote(s.b)
	s.offer(s.a)
	s.never("the put is acknowledged", s.acknowledged)
	require.NotZero(t, s.c.core().Counts().StaleMessages)
}

func TestPrimarysSyncFailsAfterItSentTheFrames(t *testing.T) {
	s := newStory(t)
	a, lease := s.a, s.lease()
	s.runFor(s.mix.tuning.Upkeep) // so that the next sync is not the mark's
	a.stalledUntil[fsm.DiskLane] = forever
	sent := s.offer(a)
	s.until("b and c have the frame", func() bool { return s.synced(s.b) == sent && s.synced(s.c) == sent })
	a.diskFault = diskFault{matches: isSync, fire: func() error { return errDisk }}
	clear(a.stalledUntil[:])
	s.reaches(a, cluster.Failed)

	s.reaches(a, cluster.Unknown)
	require.Less(t, s.synced(a).Index, sent.Index, "the store kept a frame whose sync failed")
	s.never("a leads again in the same lease", func() bool { return a.state().Primary() })
	require.True(t, a.core().Report().Resigned)

	s.promote(a)
	require.Greater(t, s.commit(2).Lease, lease)
	require.True(t, s.oracle.committed.Holds(sent))
}

func TestRestartedPrimaryTakesANewLease(t *testing.T) {
	s := newStory(t)
	a := s.a
	s.c.isolate(forever)
	a.stalledUntil[fsm.DiskLane] = forever
	sent := s.offer(a)
	s.until("b has the frame", func() bool { return s.synced(s.b) == sent })
	a.kill()
	clear(a.stalledUntil[:])
	s.network.restoreLinks()
	s.b.isolate(forever)
	a.boot()
	s.untilActive()
	require.Greater(t, s.commit(1).Lease, sent.Lease)
}

func TestLogOfALaterLeaseOutranksALongerOne(t *testing.T) {
	s := newStory(t)
	s.a.isolate(forever)
	for range 5 {
		s.offer(s.a)
	}
	s.promote(s.b)
	last := s.commit(1)
	s.network.restoreLinks()
	s.b.kill()
	require.Greater(t, s.synced(s.a).Index, last.Index)
	s.promote(s.a)
	require.True(t, s.oracle.copies[s.a.index].log.History.Holds(last))
}

func TestHandOverFinishesWhatIsInFlight(t *testing.T) {
	s := newStory(t)
	s.ledger.scripted = false
	receipts := s.hold(is[fsm.Receipt])
	s.offer(s.a)
	require.True(t, s.ledger.order(ledgerstate.Command{Kind: ledgerstate.Transfer, Node: s.b.id}))
	s.until("a refuses puts", s.a.core().Draining)
	require.False(t, s.a.put())
	receipts.lift()
	s.reaches(s.a, cluster.PrimaryPassive)
	require.True(t, s.acknowledged())
	s.reaches(s.b, cluster.PrimaryActive)
}
