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
		err = w.store.Reclaim(t.Wanted, t.Spare)
		t.More = w.bytesBetween(0, w.store.State().Needed) > 0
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
