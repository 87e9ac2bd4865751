package journal

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/filestore/vfs"
)

const (
	nodeDir  = "/node"
	nothing  = "no journal"
	tearings = 4
)

// rig is a journal on a disk in memory, and what it has promised.
type rig struct {
	t       testing.TB
	mem     *vfs.Mem
	folder  Folder
	hook    func(vfs.Op) error
	journal *Journal
	// contents is what the journal has acknowledged, and serial how far it had then come.
	contents Contents
	serial   uint64
	// allowed describes what a reading may find: that, or the write that is under way.
	allowed []string
	// err is the first failure. Nothing is done after it.
	err error
}

func newRig(t testing.TB, mem *vfs.Mem) *rig {
	r := &rig{t: t, mem: mem, allowed: []string{nothing}}
	r.folder = Folder{Dir: nodeDir, Disk: vfs.Intercept(mem.Boot(), func(op vfs.Op) error {
		if r.hook == nil {
			return nil
		}
		return r.hook(op)
	})}
	return r
}

func (r *rig) fork(seed uint64) *rig {
	fork := newRig(r.t, r.mem.Clone(seed))
	fork.contents, fork.serial, fork.allowed = r.contents, r.serial, r.allowed
	return fork
}

func describe(c Contents) string {
	text := fmt.Sprintf("%+v %+v snapshot %d/%d %x", c.Identity, c.HardState, c.Snapshot.Term, c.Snapshot.Index, c.Snapshot.State)
	for _, e := range c.Entries {
		text += fmt.Sprintf("\n%d/%d %v %x", e.GetTerm(), e.GetIndex(), e.GetType(), e.GetData())
	}
	return text
}

func (r *rig) change(next Contents, write func() error) {
	if r.err != nil {
		return
	}
	r.allowed = append(slices.Clip(r.allowed), describe(next))
	r.err = write()
	if r.err == nil {
		r.acknowledge(next)
	}
}

func (r *rig) acknowledge(contents Contents) {
	r.contents, r.allowed, r.serial = contents, []string{describe(contents)}, 0
	if r.journal != nil {
		r.serial = r.journal.Serial()
	}
}

func (r *rig) close() {
	if r.journal != nil {
		require.NoError(r.t, r.journal.Close())
	}
	r.journal = nil
}

func (r *rig) replace(identity Identity) {
	r.close()
	r.serial = 0 // the new journal counts afresh
	r.change(Contents{Identity: identity}, func() error { return r.folder.Replace(Contents{Identity: identity}) })
	r.open()
}

func (r *rig) rewrite(contents Contents) {
	r.change(contents, func() error { return r.journal.Rewrite(contents) })
}

// save writes entries of the given sizes from index first on.
func (r *rig) save(hardState HardState, first uint64, sizes ...int) {
	if r.err != nil {
		return
	}
	var entries []*raftpb.Entry
	for i, size := range sizes {
		entries = append(entries, &raftpb.Entry{
			Index: new(first + uint64(i)), Term: new(hardState.Term), Type: raftpb.EntryType(size % 2).Enum(),
			Data: bytes.Repeat([]byte{byte(hardState.Term)}, size),
		})
	}
	next := r.contents
	next.HardState, next.Entries = hardState, slices.Concat(next.Entries[:first-next.Snapshot.Index-1], entries)
	r.change(next, func() error { return r.journal.Save(hardState, entries) })
}

func (r *rig) read() (*Reading, error) {
	dir, err := r.folder.Current()
	if err != nil {
		return nil, err
	}
	return Read(r.folder.Disk, dir)
}

// audit requires the folder, as it stands, to hold what was promised.
func (r *rig) audit() *Reading {
	found, err := r.read()
	if errors.Is(err, fs.ErrNotExist) {
		require.Contains(r.t, r.allowed, nothing)
		return nil
	}
	r.err = err
	if err != nil {
		return nil
	}
	require.Empty(r.t, found.Damage, "a power cut is not damage")
	require.Contains(r.t, r.allowed, describe(found.Contents))
	return found
}

// open takes the journal up as a node does. What it finds is acknowledged from then on.
func (r *rig) open() {
	r.close()
	if r.err != nil {
		return
	}
	r.err = r.folder.Tidy()
	if r.err != nil {
		return
	}
	found := r.audit()
	if found == nil {
		return
	}
	r.journal, r.err = found.Open(r.folder.Disk)
	if r.err == nil {
		require.Greater(r.t, r.journal.Opened(), r.serial, "an honest restart would pass for a rollback")
		r.acknowledge(found.Contents)
	}
}

// goesOn requires that the journal opens, takes a write, and keeps both through a power cut.
func (r *rig) goesOn() {
	r.open()
	if r.journal == nil {
		r.replace(Identity{Node: "n1"})
	}
	hardState := r.contents.HardState
	hardState.Term++
	r.save(hardState, r.contents.Snapshot.Index+uint64(len(r.contents.Entries))+1, 10)
	require.NoError(r.t, r.err)
	names, err := r.mem.List(nodeDir + "/ledger")
	require.NoError(r.t, err)
	require.Len(r.t, names, 2, "nothing but the mark and one log")
	after := r.fork(0)
	after.mem.PowerCutLosingAll()
	after.reboot().audit()
}

// reboot gives the rig the disk as a new process sees it.
func (r *rig) reboot() *rig { return r.fork(0) }

func snapshotAt(index, term uint64, size int) Snapshot {
	return Snapshot{Index: index, Term: term, State: bytes.Repeat([]byte{byte(index)}, size)}
}

// earlyLife takes a journal as far as its first snapshot and a few entries.
func earlyLife(r *rig) {
	r.replace(Identity{Node: "n1", Incarnation: 1})
	joined := Identity{Node: "n1", Incarnation: 1, Cluster: 7, RaftID: 1}
	r.rewrite(Contents{Identity: joined, Snapshot: snapshotAt(1, 1, 100), HardState: HardState{Term: 1, Commit: 1}})
	r.save(HardState{Term: 2, Vote: 3, Commit: 1}, 2)
	r.save(HardState{Term: 2, Vote: 3, Commit: 1}, 2, 0, 41, 20)
	r.save(HardState{Term: 3, Commit: 2}, 4, 20)
}

// life is everything that can happen to a journal, from its making on.
func life(r *rig) {
	earlyLife(r)
	r.save(HardState{Term: 3, Commit: 4}, 5, 1500, 700)
	r.open()
	r.save(HardState{Term: 4, Vote: 1, Commit: 4}, 5, 1500)
	r.save(HardState{Term: 4, Vote: 1, Commit: 5}, 6, 30, 600)
	if r.err == nil {
		compacted := r.contents
		compacted.Snapshot, compacted.Entries = snapshotAt(5, 4, 2000), compacted.Entries[4:]
		r.rewrite(compacted)
	}
	r.save(HardState{Term: 4, Vote: 1, Commit: 7}, 8)
	r.rewrite(Contents{Identity: r.contents.Identity, Snapshot: snapshotAt(40, 6, 900), HardState: HardState{Term: 6, Commit: 40}})
	r.save(HardState{Term: 6, Commit: 40}, 41, 513)
	r.replace(Identity{Node: "n1", Incarnation: 2, Rejoining: true, Rewound: true})
	r.close()
}

// atEveryOperation runs story, and calls check before each operation on the disk, and at the end.
func atEveryOperation(r *rig, story func(*rig), check func(count uint64)) (count uint64) {
	r.hook = func(vfs.Op) error {
		count++
		check(count)
		return nil
	}
	story(r)
	require.NoError(r.t, r.err)
	check(count + 1)
	return count
}

// powerCuts returns copies of the disk after power cuts: the best, the worst, and some between.
func (r *rig) powerCuts(seed, random uint64) (forks []*rig) {
	cuts := []func(*vfs.Mem){(*vfs.Mem).PowerCutKeepingAll, (*vfs.Mem).PowerCutLosingAll}
	for i, cut := range append(cuts, slices.Repeat([]func(*vfs.Mem){(*vfs.Mem).PowerCut}, int(random))...) {
		fork := r.fork(seed<<8 + uint64(i))
		cut(fork.mem)
		forks = append(forks, fork.reboot())
	}
	return forks
}

func TestAPowerCutAtEveryDiskOperationBreaksNoPromise(t *testing.T) {
	t.Parallel()
	r := newRig(t, vfs.NewMem(1))
	count := atEveryOperation(r, life, func(count uint64) {
		for _, fork := range r.powerCuts(count, tearings) {
			fork.audit()
			fork.goesOn()
		}
	})
	require.Greater(t, count, uint64(150))
}

// What a killed process wrote stays readable, but is not yet safe.
func TestAPowerCutWhileOpeningAfterAKillOrAPowerCutBreaksNoPromise(t *testing.T) {
	t.Parallel()
	r := newRig(t, vfs.NewMem(1))
	var last vfs.Op
	var seed uint64
	r.hook = func(op vfs.Op) error {
		// Only these leave something that is not yet synced.
		seed++
		if slices.Contains([]vfs.OpKind{vfs.OpWrite, vfs.OpCreate, vfs.OpRename}, last.Kind) {
			for _, first := range []*rig{r.reboot(), r.powerCuts(seed, 1)[2]} {
				atEveryOperation(first, (*rig).open, func(count uint64) {
					for _, second := range first.powerCuts(count, 1)[1:] {
						second.audit()
					}
				})
			}
		}
		last = op
		return nil
	}
	life(r)
	require.NoError(t, r.err)
}

// A failed sync drops its pages, which stay readable until the cache lets them go.
func TestAFailureOfEveryDiskOperationIsReportedAndBreaksNoPromise(t *testing.T) {
	t.Parallel()
	for n := 1; ; n++ {
		r, left := newRig(t, vfs.NewMem(1)), n
		r.hook = func(op vfs.Op) error {
			if op.Kind == vfs.OpClose {
				return nil
			}
			left--
			if left == 0 {
				return syscall.ENXIO // a read that fails with EIO is tried again
			}
			return nil
		}
		life(r)
		if left > 0 {
			require.Greater(t, n, 150)
			return
		}
		require.ErrorIs(t, r.err, syscall.ENXIO, "operation %d", n)
		r.powerCuts(0, 0)[1].goesOn()
		r.err = nil
		r.open()
		r.mem.EvictCache()
		r.goesOn()
	}
}
