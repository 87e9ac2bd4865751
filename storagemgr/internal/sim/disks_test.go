package sim

import (
	"path"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// locate finds a frame on a node's disk.
func (s *story) locate(n *node, position cluster.Position) (found filestore.Located) {
	s.t.Helper()
	_, err := filestore.Verify(n.disk, storeDir, func(at filestore.Located) {
		if at.Frame.Position() == position {
			found = at
		}
	})
	require.NoError(s.t, err)
	require.NotEmpty(s.t, found.Path, "%s lacks frame %v", n.id, position)
	n.damaged, n.everDamaged = true, true
	return found
}

func (s *story) rot(n *node, position cluster.Position) {
	s.t.Helper()
	at := s.locate(n, position)
	require.NoError(s.t, n.disk.FlipBit(at.Path, at.Offset+int64(len(at.Frame))-1, 0))
}

func TestPartitionWaitsForTheOnlyGoodCopy(t *testing.T) {
	damage := map[string]func(*story, cluster.Position){
		"bit flipped": func(s *story, p cluster.Position) { s.rot(s.b, p) },
		"cut short": func(s *story, p cluster.Position) {
			at := s.locate(s.b, p)
			require.NoError(s.t, s.b.disk.CutShort(at.Path, at.Offset))
		},
		"wiped": func(s *story, _ cluster.Position) { s.b.replaceDisk(s.newDisk()) },
	}
	for name, inflict := range damage {
		t.Run(name, func(t *testing.T) {
			s := newStory(t)
			s.c.kill()
			last := s.commit(5)
			s.a.kill()
			s.b.kill()
			inflict(s, last)
			s.b.boot()
			s.c.boot()
			s.name(s.c)
			s.never("c is active", func() bool { return s.c.state() == cluster.PrimaryActive })
			require.Regexp(t, `for a to (say|answer)`, s.c.core().Report().Waiting)

			s.a.boot()
			s.until("all are whole", s.whole)
		})
	}
}

func TestWipedReplicaIsLostUntilItHasWhatItAcknowledged(t *testing.T) {
	s := newStory(t)
	toC := s.hold(func(p packet) bool { return p.to == s.c })
	last := s.commit(5)
	s.hold(to[fsm.Live](s.b))
	s.b.replaceDisk(s.newDisk())
	s.b.boot()
	s.reaches(s.b, cluster.ReplicaHealed)
	require.False(t, s.b.core().Report().Lost)
	require.GreaterOrEqual(t, s.synced(s.b).Index, last.Index)

	s.a.kill()
	toC.lift()
	s.promote(s.c)
}

func TestScrubberRepairsADifferentFrameOnEveryNode(t *testing.T) {
	s := newStory(t)
	frames := []cluster.Position{s.commit(2), s.commit(2), s.commit(2)}
	s.until("all are whole", s.whole)
	for i, n := range s.nodes {
		s.rot(n, frames[i])
	}
	for _, n := range s.nodes {
		s.until("the frame is repaired", func() bool { return n.core().Counts().RepairedFrames == 1 })
		require.True(t, n.deliver(n.machine().messages))
	}
}

func TestUncommittedFrameThatNobodyHasIsLeftOut(t *testing.T) {
	s := newStory(t)
	s.a.isolate(forever)
	stranded := s.offer(s.a)
	s.until("a has synced the frame", func() bool { return s.synced(s.a) == stranded })
	s.a.kill()
	s.rot(s.a, stranded)
	s.network.restoreLinks()

	// With b alone, a cannot tell whether c has the frame and it was committed.
	s.c.kill()
	s.a.boot()
	s.never("a is active", func() bool { return s.a.state() == cluster.PrimaryActive })
	s.c.boot()
	s.untilActive()
	require.False(t, s.oracle.committed.Holds(stranded))
}

func TestPrimaryWaitsAWhileForAnUntornReplica(t *testing.T) {
	// The last frame rots on b, and a power cut loses the mark that spoke of it.
	s := newStory(t)
	s.runFor(s.mix.tuning.Upkeep)
	s.c.isolate(forever)
	last := s.commit(1)
	s.a.kill()
	s.b.kill()
	s.b.disk.PowerCutLosingAll()
	s.rot(s.b, last)
	s.oracle.copies[s.b.index] = storeCopy{}
	s.network.restoreLinks()
	s.b.boot()
	s.name(s.c)
	s.until("c has answers enough", func() bool {
		return s.c.core().Report().Waiting == "waiting for a to say where its log ends, because a log was torn"
	})
	s.runFor(s.mix.tuning.TornWait / 2)
	require.False(t, s.c.core().Report().Stalled)
	s.a.boot()
	s.untilActive()
	require.True(t, s.oracle.copies[s.c.index].log.History.Holds(last))
}

func TestStalledLaneFailsOneReplica(t *testing.T) {
	s := newStory(t)
	s.b.stalledUntil[fsm.ApplyLane] = forever
	s.commit(1)
	s.reaches(s.b, cluster.Failed)
	require.Contains(t, s.b.core().Report().Waiting, "apply lane: no progress")
	s.commit(1)
	require.Zero(t, s.a.core().Counts().Failures+s.c.core().Counts().Failures)
}

func TestFullReplicaThatCommitsNeedStopsPuts(t *testing.T) {
	s := newStory(t)
	a, b, c := s.a, s.b, s.c
	b.disk.SetCapacity(b.disk.Used())
	s.until("b is down to its reserve", func() bool { return b.process.room == filestore.Low })
	s.commit(1)
	s.never("a refuses puts", func() bool { return !a.hasRoom() })

	// The last that c said was that it had room, but every put would now go to b.
	c.kill()
	s.until("a refuses puts", func() bool { return !a.hasRoom() })
	require.True(t, a.confirm(0))
	s.until("the confirm is applied", func() bool { return len(a.machine().messages) == 0 })

	c.boot()
	s.until("a takes puts", a.hasRoom)
}

// ruinLog leaves a node with a log that cannot be opened, and is set aside.
func (s *story) ruinLog(n *node) {
	n.kill()
	n.damaged, n.everDamaged = true, true
	require.NoError(s.t, n.disk.RemoveAll(storeDir+"/log-000001/checkpoint"))
	for _, file := range n.disk.Files() {
		if path.Ext(file.Path) == ".segment" {
			require.NoError(s.t, n.disk.RemoveAll(file.Path))
			return
		}
	}
}

func TestRuinedLogGivesUpItsRoomToTheHealing(t *testing.T) {
	s := newStory(t, func(m *mix) { m.maxBody = 900 })
	s.commit(60)
	s.until("all are whole", s.whole)
	s.ruinLog(s.b)
	require.NoError(t, s.b.disk.RemoveAll(nodeDir+"/reserve"))
	s.b.disk.SetCapacity(s.b.disk.Used() + reserveSize)
	s.b.boot()
	s.until("all are whole", s.whole)
}

func TestRuinedLogOfAStoreThatNeverServedIsNotKept(t *testing.T) {
	s := newStory(t, withSpare)
	d := s.nodes[3]
	d.unheardUntil = forever
	require.True(t, s.ledger.order(ledgerstate.Command{Kind: ledgerstate.BeginMove, Move: ledgerstate.Move{From: s.c.id, To: d.id}}))
	s.until("d has a store", func() bool { return d.machine() != nil })
	s.ruinLog(d)
	d.unheardUntil = 0
	d.boot()
	s.reaches(d, cluster.ReplicaHealed)
	require.NotContains(t, d.folders(storeDir), "damaged")
}
