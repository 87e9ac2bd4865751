package sim

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// retire moves a's replica to the spare node while a hears nothing of it.
func (s *story) retire() {
	s.t.Helper()
	s.keepUnaware(s.a)
	s.promote(s.b)
	s.ledger.scripted = false
	require.True(s.t, s.ledger.order(ledgerstate.Command{Kind: ledgerstate.BeginMove, Move: ledgerstate.Move{From: s.a.id, To: s.nodes[3].id}}))
	s.until("a is retired", func() bool { return len(s.ledger.partition().Retired) == 1 })
}

func TestDropWaitsBehindQueuedRoleChanges(t *testing.T) {
	s := newStory(t, withSpare, func(m *mix) { m.tuning.Patience = forever })
	a := s.a
	s.commit(3)
	s.retire()
	require.Equal(t, cluster.PrimaryActive, a.state())
	a.stalledUntil[fsm.ApplyLane], a.unawareUntil = s.now+s.mix.tuning.Watchdog/2, 0
	s.reaches(a, cluster.Offline)
	s.runFor(s.mix.tuning.Watchdog / 4)
	require.True(t, a.hasStore(), "the store went before its state machine heard that it was no longer primary")

	s.until("nothing is left", s.tidy)
	s.traced("a: PrimaryActive -> ReplicaHealing", "a: ReplicaHealing -> Offline", "a: SetRole {Active:false",
		"a: Close", "a: Remove", "a: Offline -> Dropped")
}

func TestDropWhileTheNodeIsDown(t *testing.T) {
	s := newStory(t, withSpare)
	s.commit(3)
	s.a.kill()
	s.retire()
	s.a.unawareUntil = 0
	s.a.boot()
	s.until("nothing is left", s.tidy)
	require.Empty(t, s.a.folders(storesDir))
}

// atEveryOperation runs a story again and again, with its fault set for each disk
// operation in turn, once as an error and once as a power cut. The story calls arm
// just before the work that is to go wrong, and returns when that is over.
func atEveryOperation(t *testing.T, story func(t *testing.T, arm func(*node))) {
	for _, fault := range []string{"error", "power cut"} {
		for skip, fired := 0, true; fired; skip++ {
			fired = false
			t.Run(fmt.Sprint(fault, " ", skip), func(t *testing.T) {
				story(t, func(n *node) {
					n.diskFault = diskFault{skip: skip, matches: changesDisk, fire: func() error {
						fired = true
						if fault == "error" {
							return errDisk
						}
						n.cutPower()
						n.w.after(tick, n.boot)
						return vfs.ErrCrashed
					}}
				})
			})
			require.True(t, fired || skip > 3, "the story makes next to no use of the disk")
		}
	}
}

func TestDropIsInterruptedAtEveryStep(t *testing.T) {
	atEveryOperation(t, func(t *testing.T, arm func(*node)) {
		s := newStory(t, withSpare)
		s.commit(3)
		s.retire()
		arm(s.a)
		s.a.unawareUntil = 0
		s.until("nothing is left", s.tidy)
		require.Empty(t, s.a.folders(storesDir))
	})
}

func TestReplicaIsGivenBackToItsNodeAgainAndAgain(t *testing.T) {
	s := newStory(t, withSpare)
	s.ledger.scripted = false
	s.startLoad()
	move := ledgerstate.Move{From: s.a.id, To: s.nodes[3].id}
	for range 10 {
		s.until("the move begins", func() bool { return s.ledger.order(ledgerstate.Command{Kind: ledgerstate.BeginMove, Move: move}) })
		move.From, move.To = move.To, move.From
	}
	require.GreaterOrEqual(t, s.counters["drops"], 9)
}

func TestSnapshotWithFramesStillInMemory(t *testing.T) {
	s := newStory(t)
	a, c := s.a, s.c
	c.isolate(forever)
	s.reclaimPast(c)
	require.Zero(t, a.core().Counts().SnapshotsPinned+s.b.core().Counts().SnapshotsPinned)

	requests := s.hold(is[fsm.SnapshotRequest])
	s.network.restoreLinks()
	s.until("c asks for a snapshot", requests.caught)
	applied := s.commit(3)
	require.Less(t, a.machine().store.State().Checkpoint.Index, applied.Index)
	unsynced := s.offer(a)
	require.Less(t, s.synced(a).Index, unsynced.Index)
	requests.lift()
	s.deliver(requests.held...)

	s.until("c has installed it", func() bool { return c.core().Counts().SnapshotsInstalled == 1 })
	require.GreaterOrEqual(t, c.core().Applied(), applied.Index)
	s.promote(c)
	require.True(t, s.oracle.committed.Holds(unsynced))
	require.True(t, c.deliver(c.machine().messages))
	s.until("the snapshot is released", s.tidy)
}

func TestSenderAndThenReceiverDieHalfwayThroughASnapshot(t *testing.T) {
	halfway := map[string]func(packet) bool{
		"the checkpoint": func(p packet) bool {
			chunk, ok := p.Message.(fsm.SnapshotChunk)
			return ok && chunk.Offset > 0
		},
		"the frames": func(p packet) bool {
			supply, ok := p.Message.(fsm.Supply)
			return ok && supply.Purpose == fsm.ForSnapshot && supply.From > 65
		},
	}
	for name, late := range halfway {
		t.Run(name, func(t *testing.T) {
			s := newStory(t)
			a, b, c := s.a, s.b, s.c
			staging := func() bool { return slices.Contains(c.folders(storeDir), "staging") }
			c.isolate(forever)
			s.reclaimPast(c)
			before, rest := s.synced(c), s.hold(late)
			s.network.restoreLinks()
			s.until("c has half of a's snapshot", func() bool { return rest.caught() && staging() })

			a.cutPower()
			a.boot()
			s.promote(b)
			s.reclaimPast(c)
			rest.held = nil
			s.until("c has half of b's snapshot", func() bool {
				return slices.ContainsFunc(rest.held, func(p packet) bool { return p.from == b }) && staging()
			})

			c.kill()
			s.until("b has let its snapshot go", func() bool { return len(b.process.shell.pinned) == 0 })
			c.boot()
			s.reaches(c, cluster.ReplicaHealing)
			require.Equal(t, before, s.synced(c))
			require.False(t, staging())

			rest.lift()
			s.until("all are whole", s.whole)
			require.Equal(t, 1, s.counters["snapshots installed"])
		})
	}
}

func TestInstallIsInterruptedAtEveryStep(t *testing.T) {
	atEveryOperation(t, func(t *testing.T, arm func(*node)) {
		s := newStory(t)
		s.trace = nil
		c := s.c
		c.isolate(forever)
		s.reclaimPast(c)
		s.network.restoreLinks()
		s.until("c is about to install", func() bool {
			j := c.process.shell.waiting[fsm.DiskLane]
			if j == nil {
				return false
			}
			_, installing := j.Task.(*fsm.Install)
			return installing
		})
		arm(c)
		s.until("c has tried", func() bool { return c.process == nil || c.process.shell.waiting[fsm.DiskLane] == nil })
		c.diskFault = diskFault{}
		s.until("all are whole", s.whole)
		require.False(t, c.core().Report().Lost)
	})
}

func TestReplicaThatKeepsFailingIsMoved(t *testing.T) {
	s := newStory(t, withSpare)
	s.ledger.scripted = false
	s.c.stalledUntil[fsm.DiskLane] = forever
	s.commit(1)
	s.until("c's replica has moved", func() bool {
		_, member := s.ledger.partition().Replica(s.c.id)
		return !member
	})
}

// A large state takes longer to write, or to verify, than either end waits for the other.
func TestSnapshotOfAStateThatIsSlowToSaveCompletes(t *testing.T) {
	for name, story := range map[string]struct {
		slow   func(fsm.Task) bool
		loaded bool
	}{
		"the sender's checkpoints, under load": {loaded: true, slow: func(task fsm.Task) bool {
			_, saving := task.(*fsm.Checkpoint)
			return saving
		}},
		"the receiver's verifying": {slow: func(task fsm.Task) bool {
			stage, ok := task.(*fsm.Stage)
			return ok && stage.Verify != nil
		}},
	} {
		t.Run(name, func(t *testing.T) {
			s := newStory(t, func(m *mix) { m.backlog = 30 })
			s.trace = nil
			s.c.isolate(forever)
			s.reclaimPast(s.c)
			if story.loaded {
				s.startLoad()
			}
			s.network.restoreLinks()

			slowed := map[*job]bool{}
			s.until("c has installed a snapshot", func() bool {
				for _, n := range s.nodes {
					if j := n.process.shell.waiting[fsm.BackgroundLane]; j != nil && story.slow(j.Task) && !slowed[j] {
						slowed[j], n.stalledUntil[fsm.BackgroundLane] = true, s.now+7*s.mix.tuning.Patience
					}
				}
				return s.c.core().Counts().SnapshotsInstalled > 0
			})
			require.NotEmpty(t, slowed)
		})
	}
}
