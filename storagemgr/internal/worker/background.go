package worker

import (
	"errors"
	"syscall"

	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

func (w *Worker) background(task fsm.Task) (err error) {
	switch t := task.(type) {
	case *fsm.Checkpoint:
		err = w.store.WriteCheckpoint(t.Capture.Position, t.Capture.Needed, t.Capture.State)
		t.NoRoom = errors.Is(err, syscall.ENOSPC)
		if t.NoRoom {
			return nil
		}
	case *fsm.Reclaim:
		return w.reclaim(t)
	case *fsm.Scrub:
		t.Result, err = w.store.Scrub(t.From)
	case *fsm.Pin:
		return w.pin(t)
	case *fsm.ReadChunk:
		// An install releases every pinned snapshot, before the core has heard of it.
		if snapshot := w.pinned[t.ID]; snapshot != nil {
			t.Data, err = snapshot.Chunk(t.Offset, t.Size)
		}
	case *fsm.Release:
		if snapshot := w.pinned[t.ID]; snapshot != nil {
			snapshot.Release()
			delete(w.pinned, t.ID)
		}
	case *fsm.Stage:
		return w.stage(t)
	case *fsm.Unstage:
		return w.unstage()
	default:
		return wrongLane(task)
	}
	return err
}

// reclaimShare says how much one step deletes: a segment, or so small a part of many.
const reclaimShare = 64

func (w *Worker) reclaim(t *fsm.Reclaim) error {
	unneeded := func() int64 { return w.bytesBetween(0, w.store.State().Needed) }
	before, wanted, spare := unneeded(), t.Wanted, t.Spare
	if t.Stepwise {
		// What lies after the step is kept as if a peer wanted it.
		var step int64
		for _, extent := range w.store.Extents() {
			if step += extent.Bytes; step >= before/reclaimShare {
				wanted, spare = min(wanted, extent.Last+1), max(spare, before-step)
				break
			}
		}
	}
	err := w.store.Reclaim(wanted, spare)
	t.Left = unneeded()
	t.Freed = before - t.Left
	return err
}

func isDamage(err error) bool {
	_, damaged := errors.AsType[*filestore.Damage](err)
	return damaged
}

func (w *Worker) pin(t *fsm.Pin) error {
	snapshot, err := w.store.Snapshot()
	t.Damaged = isDamage(err)
	if t.Damaged {
		return nil
	}
	if err == nil {
		w.pinned[t.ID], t.Manifest = snapshot, snapshot.Manifest
	}
	return err
}

func (w *Worker) releasePinned() {
	for _, snapshot := range w.pinned {
		snapshot.Release()
	}
	clear(w.pinned)
}

func (w *Worker) stage(t *fsm.Stage) (err error) {
	if w.staging == nil {
		w.staging, err = w.store.Stage()
		if err != nil {
			return err
		}
	}
	if len(t.Chunk) == 0 {
		return w.staging.AppendFrames(t.Frames)
	}
	if err := w.staging.AppendCheckpoint(t.Chunk); err != nil || t.Verify == nil {
		return err
	}
	err = w.staging.VerifyCheckpoint(*t.Verify)
	t.Rejected = isDamage(err)
	if t.Rejected {
		return nil
	}
	return err
}

func (w *Worker) unstage() error {
	staging := w.staging
	if staging == nil {
		return nil
	}
	w.staging = nil
	return staging.Discard()
}
