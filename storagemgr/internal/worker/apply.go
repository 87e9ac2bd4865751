package worker

import (
	"errors"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// replayBytes is how much of the log one task reads back to apply.
const replayBytes = 1 << 20

func (w *Worker) apply(task fsm.Task) (err error) {
	switch t := task.(type) {
	case *fsm.Apply:
		if len(t.Frames) == 0 {
			t.Frames, t.Damaged, err = w.readFrames(t.Span, replayBytes)
		}
		for _, frame := range t.Frames {
			w.machine.Apply(frame)
		}
		return err
	case *fsm.SetRole:
		w.machine.SetRole(t.Active, t.Lease)
	case *fsm.Estimate:
		t.Needed = w.oldestNeeded(t.Applied)
		t.Freed = w.bytesBetween(w.store.State().Needed, t.Needed)
	case *fsm.Capture:
		t.Needed, t.State = w.oldestNeeded(t.Position.Index), w.machine.Checkpoint()
	default:
		return wrongLane(task)
	}
	return nil
}

func (w *Worker) oldestNeeded(applied cluster.Index) cluster.Index {
	if oldest, ok := w.machine.OldestNeeded(); ok {
		return min(oldest, applied+1)
	}
	return applied + 1
}

// bytesBetween returns how much more can be reclaimed if the oldest needed frame
// moves from one index to another. The last segment always stays.
func (w *Worker) bytesBetween(from, to cluster.Index) int64 {
	var bytes int64
	extents := w.store.Extents()
	for _, extent := range extents[:len(extents)-1] {
		if extent.Last >= from && extent.Last < to {
			bytes += extent.Bytes
		}
	}
	return bytes
}

func (w *Worker) read(task fsm.Task) (err error) {
	t, ok := task.(*fsm.Read)
	if !ok {
		return wrongLane(task)
	}
	t.Frames, t.Damaged, err = w.readFrames(t.Span, t.MaxBytes)
	// The frames may have been reclaimed or cut since the core asked.
	if errors.Is(err, filestore.ErrReclaimed) || errors.Is(err, filestore.ErrOutOfOrder) {
		return nil
	}
	return err
}

// readFrames returns damage as a result, because it is repaired and fails nothing.
func (w *Worker) readFrames(span filestore.Span, maxBytes int) (frames []filestore.Frame, damaged cluster.Index, err error) {
	frames, err = w.store.ReadFrames(span, maxBytes)
	if damage, ok := errors.AsType[*filestore.Damage](err); ok {
		return nil, damage.Frame, nil
	}
	return frames, 0, err
}
