package sim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// backlogSize is how many messages take most of the disks of withSmallDisks.
const backlogSize = 36

func withSmallDisks(m *mix) {
	m.diskSize, m.segmentSize, m.maxBody, m.maxInFlight, m.audit = 5*reserveSize, 512, 1800, 1000, 0
}

func (n *node) emptied() bool {
	return n.core() != nil && n.process.shell.machine != nil && n.process.shell.machine.store.State().Emptied.Index != 0
}

// turnOver replaces the whole backlog while c is down.
func (s *story) turnOver() {
	s.t.Helper()
	s.commit(backlogSize)
	s.until("all are whole", s.whole)
	s.c.kill()
	last := s.commit(5)
	require.True(s.t, s.a.confirm(0))
	s.until("the log is reclaimed", func() bool {
		return min(s.a.machine().store.State().First, s.b.machine().store.State().First) > last.Index-3
	})
	s.commit(backlogSize)
}

// emptyC brings c back, and keeps it from the frames of the snapshot for which it empties its store.
func (s *story) emptyC() *hold {
	s.t.Helper()
	s.turnOver()
	frames := s.hold(to[fsm.Supply](s.c))
	s.c.boot()
	s.until("c is emptied", s.c.emptied)
	return frames
}

func TestPutsInFlightOnSlowDisksDoNotEatTheReserve(t *testing.T) {
	s := newStory(t, withSmallDisks, func(m *mix) { m.tuning.Window = 1 << 20 })
	s.commit(backlogSize)
	for _, n := range s.nodes {
		n.stalledUntil[fsm.DiskLane] = s.now + 10*tick
	}
	for range 200 {
		s.a.put()
		s.runFor(tick / 40)
	}
	require.NotZero(t, s.counters["puts refused for room"])
	last := s.a.core().Last()
	s.until("all have the puts", func() bool { return s.synced(s.a).Index >= last.Index && s.whole() })
	for _, n := range s.nodes {
		free, err := n.process.reserve.Free()
		require.NoError(t, err)
		require.Greater(t, free, int64(reserveSize*3/4), n.id)
	}
}

func TestANewPrimaryHasItsGrantsBeforeAnyReceipt(t *testing.T) {
	s := newStory(t)
	s.hold(is[fsm.Receipt])
	s.promote(s.b)
	require.Greater(t, s.b.core().Granted().Now, s.mix.diskSize/4)
}

func TestAReplicaThatIsFarBehindGrantsNoRoomOnAFullOne(t *testing.T) {
	s := newStory(t, withSmallDisks)
	s.hold(to[fsm.Live](s.c))
	s.commit(30)
	s.b.disk.SetCapacity(s.b.disk.Used())
	s.until("a refuses puts", func() bool { return !s.a.hasRoom() })
	require.Positive(t, s.a.core().Granted().Later, "c has room, once it has caught up")
}

func TestPutsDoNotWaitForTheRoomOfAReplicaThatHearsNothing(t *testing.T) {
	s := newStory(t, withSmallDisks)
	frames := s.hold(to[fsm.Live](s.c))
	s.commit(30)
	s.b.disk.SetCapacity(s.b.disk.Used())
	s.until("there is no room to wait for", func() bool { return s.a.core().Granted().Later == 0 })
	frames.lift()
	s.until("c's room counts again", s.a.hasRoom)
}

func TestTheRoomOfAnAbsentReplicaDoesNotCountWhileAFullOnePauses(t *testing.T) {
	absences := map[string]func(*story){
		"dead":          func(s *story) { s.b.kill() },
		"hears nothing": func(s *story) { s.hold(to[fsm.Live](s.b)) },
	}
	pauses := map[string]func(*story, time.Duration){
		"slow sync":     func(s *story, length time.Duration) { s.c.stalledUntil[fsm.DiskLane] = s.now + length },
		"late receipts": func(s *story, _ time.Duration) { s.hold(from[fsm.Receipt](s.c)) },
	}
	for absence, leave := range absences {
		for pause, begin := range pauses {
			t.Run(absence+", "+pause, func(t *testing.T) {
				s := newStory(t, withSmallDisks)
				s.commit(5)
				s.until("all are whole", s.whole)
				leave(s)
				s.commit(1)
				s.c.disk.SetCapacity(s.c.disk.Used() + reserveSize/8)
				s.until("a refuses puts", func() bool { return s.a.core().Granted().Later == 0 })

				length := 4 * s.mix.tuning.Repeat
				begin(s, length)
				require.True(t, s.a.confirm(5))
				for end := s.now + length; s.now < end; s.runFor(tick / 4) {
					require.False(t, s.a.hasRoom())
				}
			})
		}
	}
}

func TestCommitsDoNotWaitForAReplicaThatHearsNothingWhileAFullOneIsSpared(t *testing.T) {
	s := newStory(t, withSmallDisks)
	s.commit(5)
	s.until("all are whole", s.whole)
	s.b.disk.SetCapacity(s.b.disk.Used() - reserveSize*3/5)
	exhausted := false
	s.watch(func(p packet) {
		receipt, is := p.Message.(fsm.Receipt)
		exhausted = exhausted || is && receipt.Room == filestore.Exhausted
	})
	s.until("b is out of room", func() bool { return exhausted })
	s.hold(func(p packet) bool { return p.from == s.a && p.to == s.c })
	s.runFor(10 * tick)
	lease, before := s.lease(), s.a.core().Last()
	require.True(t, s.a.confirm(0))
	s.until("a has made a frame", func() bool { return s.a.core().Last() != before })
	last := s.a.core().Last()
	s.until("b has the frame", func() bool { return s.synced(s.b).Index >= last.Index })
	require.Equal(t, lease, s.lease())
}

func TestAnEmptiedReplicaReopensIntactWhereItsLogEnded(t *testing.T) {
	s := newStory(t, withSmallDisks)
	frames := s.emptyC()
	before := s.c.core().Report()
	require.Less(t, s.c.disk.Used(), int64(2*reserveSize))

	s.c.cutPower()
	s.c.boot()
	s.reaches(s.c, cluster.ReplicaHealing)
	after := s.c.core().Report()
	require.True(t, s.c.emptied())
	require.False(t, after.Lost)
	require.Equal(t, before.Store, after.Store)
	require.Equal(t, before.Last, after.Last)

	frames.lift()
	s.until("all are whole", s.whole)
	require.Zero(t, s.c.core().Counts().Failures)
}

func TestAnEmptiedReplicaAndOneOtherAreAMajority(t *testing.T) {
	for name, primary := range map[string]int{"the other leads": 1, "it leads": 2} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, withSmallDisks)
			frames := s.emptyC()
			// After its restart b has an old checkpoint, and does not know what is committed.
			s.a.kill()
			s.b.kill()
			s.b.boot()
			frames.lift()
			s.until("b has opened its store", func() bool { return s.b.machine() != nil })
			s.promote(s.nodes[primary])
			s.commit(1)
			require.Len(t, s.primary().machine().messages, backlogSize+1)
		})
	}
}

func TestASnapshotUsesTheReserveOnlyIfCommitsWaitForIt(t *testing.T) {
	s := newStory(t, withSmallDisks)
	s.turnOver()
	s.c.disk.SetCapacity(s.a.disk.Used() - reserveSize/4)
	s.c.boot()
	s.until("c finds no room", s.c.outOfSpace)
	require.Contains(t, s.c.core().Report().Waiting, "a snapshot from a needs")
	s.until("c has noticed what it deleted", func() bool { return s.c.process.room == filestore.Plenty })
	s.never("c touches its reserve", func() bool { return s.c.process.room != filestore.Plenty })

	s.b.kill()
	require.True(t, s.a.confirm(0))
	s.until("the confirm is applied", func() bool { return len(s.a.machine().messages) == 0 })
}

func TestASnapshotThatIsLargerThanItsManifestSaysEmptiesTheStore(t *testing.T) {
	s := newStory(t, withSmallDisks)
	s.turnOver()
	s.b.kill()
	understated := s.hold(func(p packet) bool {
		chunk, ok := p.Message.(fsm.SnapshotChunk)
		if ok && chunk.Manifest.FrameBytes > 1 {
			chunk.Manifest.FrameBytes = 1
			p.Message = chunk
			s.network.deliver(p)
			return true
		}
		return false
	})
	s.c.boot()
	require.True(t, s.a.confirm(0))
	s.until("the confirm is applied", func() bool { return len(s.a.machine().messages) == 0 })
	require.True(t, understated.caught())
	require.Equal(t, uint64(1), s.c.core().Counts().Failures)
}

func TestNoStoreIsEmptiedAtLevel1(t *testing.T) {
	s := newStory(t, withSmallDisks, func(m *mix) { m.level = cluster.Level1 })
	s.turnOver()
	s.c.boot()
	s.until("c finds no room", s.c.outOfSpace)
	require.False(t, s.c.emptied())
	require.True(t, s.a.confirm(0))
	s.until("all are whole", s.whole)
	require.Zero(t, s.counters["stores emptied"])
}

func TestAReplicaThatFillsItsDiskBehindAHoleGetsItsRoomBack(t *testing.T) {
	s := newStory(t, withSmallDisks)
	damaged := s.commit(2)
	s.commit(2)
	s.c.kill()
	s.rot(s.c, damaged)
	repairs := s.hold(func(p packet) bool {
		return p.from == s.c && is[fsm.Fetch](p) && p.Message.(fsm.Fetch).Purpose == fsm.ForRepair
	})
	requests := s.hold(from[fsm.SnapshotRequest](s.c))
	s.c.boot()
	for missed := 0; missed < 5; {
		require.True(t, s.a.confirm(28))
		s.runFor(tick / 2)
		s.until("a has room", s.a.hasRoom)
		s.commit(1)
		if s.c.process.room == filestore.Exhausted {
			missed++
		}
	}
	before := s.c.core().Counts().CaughtUpBytes
	repairs.lift()
	requests.lift()
	s.until("all are whole", s.whole)
	require.Equal(t, uint64(1), s.c.core().Counts().SnapshotsInstalled)
	require.Less(t, s.c.core().Counts().CaughtUpBytes-before, uint64(8*s.mix.maxBody), "it copied frames that it had")
}

func TestARepairThatHasNoRoomForItsCopyGetsSomeFromASnapshot(t *testing.T) {
	s := newStory(t, withSmallDisks)
	s.commit(backlogSize / 2)
	damaged := s.commit(2)
	s.commit(2)
	s.until("all are whole", s.whole)
	s.c.kill()
	at := s.locate(s.c, damaged)
	require.NoError(t, s.c.disk.MakeUnreadableForGood(at.Path, at.Offset, 1))
	s.c.damaged = true
	require.True(t, s.a.confirm(6))
	s.until("the confirm is applied", func() bool { return len(s.a.machine().messages) == 6 })

	require.NoError(t, s.c.disk.RemoveAll(nodeDir+"/reserve"))
	s.c.disk.SetCapacity(s.c.disk.Used() + reserveSize/16 + 600)
	s.c.boot()
	s.until("c finds no room for the copy", s.c.outOfSpace)
	s.until("all are whole", s.whole)
	require.Equal(t, uint64(1), s.c.core().Counts().SnapshotsInstalled)
}

func TestAReplicaWhoseCatchUpFillsItsDiskFreesRoomBeforeItTriesAgain(t *testing.T) {
	for name, confirmed := range map[string]bool{"its own log has the confirm": true, "only the primary's state has": false} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, withSmallDisks, func(m *mix) { m.tuning.Retain = 1 << 20 })
			s.commit(backlogSize / 2)
			confirm := func() {
				require.True(t, s.a.confirm(5))
				s.until("the confirm is applied", func() bool { return len(s.a.machine().messages) == 5 && s.synced(s.b) == s.synced(s.a) })
			}
			if confirmed {
				s.c.stalledUntil[fsm.BackgroundLane] = s.now + 100*tick
				confirm()
				s.until("c has it", func() bool { return s.synced(s.c) == s.synced(s.a) })
			}
			s.c.kill()
			clear(s.c.stalledUntil[:])
			s.commit(4)
			if !confirmed {
				confirm()
			}
			s.b.kill()
			require.NoError(t, s.c.disk.RemoveAll(nodeDir+"/reserve"))
			s.c.disk.SetCapacity(s.c.disk.Used() + reserveSize*3/8 + 100)
			require.True(t, s.a.put())
			s.runFor(30 * tick) // a finds that commits wait for c
			s.c.boot()
			s.until("c finds no room", s.c.outOfSpace)
			s.until("the put is applied", func() bool { return s.a.core().Applied() == s.a.core().Last().Index })
			require.Equal(t, !confirmed, s.counters["stores emptied"] > 0)
		})
	}
}

func TestAReplicaWithNoRoomForFramesCanStillReplaceAnUnreadableMark(t *testing.T) {
	s := newStory(t, withSmallDisks)
	s.commit(2)
	s.until("all are whole", s.whole)
	s.b.kill()
	s.c.kill()
	require.NoError(t, s.c.disk.RemoveAll(nodeDir+"/reserve"))
	s.c.disk.SetCapacity(s.c.disk.Used() + reserveSize/2)
	s.c.boot()
	s.until("c finds no room", func() bool { s.a.append(record(confirmRecord, 100, 300)); return s.c.outOfSpace() })

	s.c.kill()
	s.c.damaged = true
	require.NoError(t, s.c.disk.MakeUnreadableForGood(storeDir+"/log-000001/mark", 0, 1))
	s.c.boot()
	s.reaches(s.c, cluster.ReplicaHealing)
}

func TestSegmentsAreDeletedOneAtATimeAndSoon(t *testing.T) {
	s := newStory(t, func(m *mix) { m.segmentSize = 512 })
	s.commit(80)
	segments := func() int { return len(s.b.machine().store.Extents()) }
	left := segments()
	require.Greater(t, left, 10)
	require.True(t, s.a.confirm(0))
	s.until("b begins to reclaim", func() bool { return segments() < left })
	began := s.now
	s.until("b has reclaimed its log", func() bool {
		require.LessOrEqual(t, left-segments(), 1)
		left = segments()
		return left <= 2
	})
	require.Greater(t, s.now-began, s.mix.tuning.Upkeep/2)
	require.Less(t, s.now-began, 8*s.mix.tuning.Upkeep)
}

func TestSegmentsAreDeletedOnlyUpToWhatASlowReplicaLacks(t *testing.T) {
	s := newStory(t, func(m *mix) { m.segmentSize, m.tuning.Retain = 512, 1<<20 })
	s.commit(20)
	s.until("all are whole", s.whole)
	s.hold(to[fsm.Live](s.c))
	s.hold(to[fsm.Supply](s.c))
	last := s.commit(20)
	require.True(t, s.a.confirm(0))
	first := func(n *node) cluster.Index { return n.machine().store.State().First }
	s.until("a and b have reclaimed", func() bool { return first(s.a) > 1 && first(s.b) > last.Index-5 })
	s.never("a deletes what c lacks", func() bool { return first(s.a) > s.synced(s.c).Index+1 })
}
