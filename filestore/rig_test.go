package filestore

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

const (
	testDir         = "/node/partitions/3"
	testCluster     = cluster.ID(0xc1)
	testPartition   = cluster.PartitionID(3)
	testSegmentSize = 2048
	primary         = cluster.NodeID("n1")
	// A frame of one record of this size spans sectors, and three fill a segment.
	third = 600
)

// tester is what *testing.T and *rapid.T have in common.
type tester interface {
	require.TestingT
	Helper()
}

// model is what a store should hold. It is a value.
type model struct {
	frames     []Frame // from index 1, reclaimed ones too
	checkpoint cluster.Position
	needed     cluster.Index
	// damaged lists the frames that the test has damaged and not yet repaired.
	damaged []cluster.Index
}

func (m model) last() cluster.Position { return m.at(cluster.Index(len(m.frames))) }

func (m model) at(index cluster.Index) cluster.Position {
	if index == 0 {
		return cluster.Position{}
	}
	return m.frames[index-1].Position()
}

// with returns the model with one more frame, which has records of the given sizes.
func (m model) with(lease cluster.LeaseID, sizes ...int) model {
	var batch Batch
	for i, size := range sizes {
		batch.Add(filler(fmt.Sprintf("%d/%d#%d ", lease, len(m.frames)+1, i), size))
	}
	m.frames = append(slices.Clip(m.frames), batch.Seal(lease, m.last()))
	return m
}

func (m model) through(index cluster.Index) model {
	m.frames = m.frames[:index]
	m.damaged = slices.DeleteFunc(slices.Clone(m.damaged), func(i cluster.Index) bool { return i > index })
	return m
}

func filler(word string, size int) []byte { return bytes.Repeat([]byte(word), size/len(word)+1)[:size] }

// stateAt is the state machine's checkpoint after the frame at p.
func stateAt(p cluster.Position) []byte { return filler("state at "+p.String()+" ", 700) }

// rig is a store on a disk in memory, beside a model of what it should hold.
type rig struct {
	t     tester
	mem   *vfs.Mem
	store *Store
	// options.FS is what the store sees: mem, through hook.
	options  Options
	hook     func(vfs.Op) error
	recovery Recovery
	lease    cluster.LeaseID

	// model is what the store has promised, and pending what it will have when the
	// change in hand is done.
	model, pending model
	// id is the store's ID, once it has one that must last.
	id cluster.StoreID
}

// blankRig returns a rig whose store is yet to be opened.
func blankRig(t tester, mem *vfs.Mem, seed uint64) *rig {
	r := &rig{t: t, mem: mem, model: model{needed: 1}, pending: model{needed: 1}}
	r.options = Options{
		Dir: testDir, Cluster: testCluster, Partition: testPartition,
		SegmentSize: testSegmentSize, Random: rand.New(rand.NewPCG(seed, 1)).Uint64,
		FS: vfs.Intercept(mem, func(op vfs.Op) error {
			if r.hook == nil {
				return nil
			}
			return r.hook(op)
		}),
	}
	return r
}

// newRig returns a store that has healed in lease 1, and so holds one frame.
func newRig(t tester) *rig {
	r := blankRig(t, vfs.NewMem(1), 1)
	r.open()
	r.newLease()
	return r
}

// fork returns a rig on a copy of the disk as a crash would leave it, not yet open.
func (r *rig) fork(seed uint64) *rig {
	fork := blankRig(r.t, r.mem.Clone(seed), r.options.Random())
	fork.model, fork.pending, fork.id, fork.lease = r.model, r.pending, r.id, r.lease
	return fork
}

// errInjected is the fault that tests put in the store's way.
var errInjected = errors.New("injected fault")

// must ends the test on an error. An injected one only ends the call of attempt.
func (r *rig) must(err error) {
	r.t.Helper()
	if errors.Is(err, errInjected) {
		panic(errInjected)
	}
	require.NoError(r.t, err)
}

// attempt reports whether story ran to its end without meeting an injected fault.
func attempt(story func()) (done bool) {
	defer func() {
		if value := recover(); value != nil && value != any(errInjected) {
			panic(value)
		}
	}()
	story()
	return true
}

// failNext fails the next operation of a kind on a path that holds part.
func (r *rig) failNext(kind vfs.OpKind, part string) {
	r.hook = func(op vfs.Op) error {
		if op.Kind != kind || !strings.Contains(op.Path, part) {
			return nil
		}
		r.hook = nil
		return errInjected
	}
}

func (r *rig) change(to model, do func() error) {
	r.t.Helper()
	r.pending = to
	r.must(do())
	r.model = to
}

func (r *rig) open() {
	r.t.Helper()
	store, recovery, err := Open(r.options)
	r.must(err)
	r.store, r.recovery, r.options.After = store, recovery, nil
	if r.id == 0 {
		r.id = store.State().Identity.Store
	}
}

func (r *rig) close() { r.must(r.store.Close()) }

func (r *rig) reopen() {
	r.t.Helper()
	r.close()
	r.open()
}

// reopenAfterFailure does what a process does whose store has failed.
func (r *rig) reopenAfterFailure() {
	if r.store != nil {
		_ = r.store.Close() // it reports the failure again
	}
	r.options.After = r.store
	r.open()
}

func (r *rig) heal(use func(*Healer)) {
	r.store.ClearActivePrimary()
	healer, err := r.store.Heal(r.lease)
	r.must(err)
	defer healer.Close()
	use(healer)
}

// newLease heals the store in the next lease, and makes its primary active.
func (r *rig) newLease() {
	r.lease = max(r.lease, r.model.last().Lease) + 1
	r.heal(func(h *Healer) {
		next := r.model.with(r.lease)
		r.change(next, func() error { return h.Append(next.frames[len(r.model.frames):]) })
		r.must(h.Finish())
	})
	r.must(r.store.SetActivePrimary(primary, r.lease))
}

// append appends, in one call, a frame of one record for each size.
func (r *rig) append(sizes ...int) {
	r.t.Helper()
	next := r.model
	for _, size := range sizes {
		next = next.with(r.lease, size)
	}
	r.appendUpTo(next)
}

func (r *rig) appendUpTo(next model) {
	r.t.Helper()
	r.change(next, func() error { return r.store.Append(primary, r.lease, next.frames[len(r.model.frames):]) })
}

// fill appends frames, three to a segment, until the log ends at index.
func (r *rig) fill(index cluster.Index) {
	for r.model.last().Index < index {
		r.append(third)
	}
}

func (r *rig) cut(index cluster.Index) {
	r.heal(func(h *Healer) {
		r.change(r.model.through(index), func() error { return h.Cut(r.model.at(index)) })
	})
}

func (r *rig) checkpoint(index, needed cluster.Index) {
	r.t.Helper()
	next := r.model
	next.checkpoint, next.needed = next.at(index), needed
	r.change(next, func() error {
		return r.store.WriteCheckpoint(next.checkpoint, needed, bytes.NewReader(stateAt(next.checkpoint)))
	})
}

func (r *rig) reclaim() { r.must(r.store.Reclaim(maxIndex, 0)) }

// repair offers the store every frame, as peers would.
func (r *rig) repair() {
	next := r.model
	next.damaged = slices.DeleteFunc(slices.Clone(next.damaged), func(index cluster.Index) bool { return index >= next.needed })
	r.change(next, func() error { return r.store.Repair(r.model.frames) })
}

// locate returns the file and offset of a frame that is whole.
func (r *rig) locate(index cluster.Index) (path string, offset int64) {
	r.t.Helper()
	_, err := Verify(r.mem, testDir, func(at Located) {
		if at.Frame.Index() == index {
			path, offset = at.Path, at.Offset
		}
	})
	require.NoError(r.t, err)
	require.NotEmpty(r.t, path, "frame %d is nowhere", index)
	return path, offset
}

// Where in a frame flip strikes.
const (
	inHeader  = 17
	inPayload = frameHeaderSize + recordOverhead
)

func (r *rig) flip(index cluster.Index, within int64) {
	path, offset := r.locate(index)
	r.noteDamage(index)
	r.must(r.mem.FlipBit(path, offset+within, 2))
}

// removeSegment deletes the file that holds a frame.
func (r *rig) removeSegment(index cluster.Index) {
	path, _ := r.locate(index)
	_, err := Verify(r.mem, testDir, func(at Located) {
		if at.Path == path {
			r.noteDamage(at.Frame.Index())
		}
	})
	r.must(errors.Join(err, r.mem.RemoveAll(path), r.mem.SyncDir(filepath.Dir(path))))
}

func (r *rig) noteDamage(indexes ...cluster.Index) {
	r.model.damaged = slices.Concat(r.model.damaged, indexes)
	r.pending = r.model
}

// path returns the path of a file in the log's folder.
func (r *rig) path(name string) string { return filepath.Join(r.store.current.Load().dir, name) }

// paths lists the disk's files whose paths hold part.
func (r *rig) paths(part string) []string {
	var paths []string
	for _, file := range r.mem.Files() {
		if strings.Contains(file.Path, part) {
			paths = append(paths, file.Path)
		}
	}
	return paths
}

// contents returns every file on the disk.
func (r *rig) contents() map[string]string {
	contents := map[string]string{}
	for _, file := range r.mem.Files() {
		data, err := vfs.ReadFile(r.mem, file.Path, file.Size)
		require.NoError(r.t, err)
		contents[file.Path] = string(data)
	}
	return contents
}

func (r *rig) overwrite(path string, offset int64, b []byte) {
	f, err := r.mem.Open(path)
	require.NoError(r.t, err)
	_, err = f.WriteAt(b, offset)
	require.NoError(r.t, errors.Join(err, f.Sync(), f.Close()))
}

func (r *rig) restored() (state []byte) {
	r.must(r.store.ReadCheckpoint(func(from io.Reader) (err error) {
		state, err = io.ReadAll(from)
		return err
	}))
	return state
}

func addressesOf(frames ...Frame) (addresses []Address, records [][]byte) {
	for _, frame := range frames {
		for offset, data := range frame.Records() {
			addresses = append(addresses, Address{Frame: frame.Index(), Offset: offset, Length: uint32(len(data))})
			records = append(records, data)
		}
	}
	return addresses, records
}

func (r *rig) readRecords(addresses ...Address) (records [][]byte, err error) {
	err = r.store.ReadRecords(addresses, func(i int, data []byte) error {
		require.Len(r.t, records, i)
		records = append(records, append([]byte{}, data...))
		return nil
	})
	return records, err
}
