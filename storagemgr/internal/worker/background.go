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
		if t.NoRoom = errors.Is(err, syscall.ENOSPC); t.NoRoom {
			return nil
		}
	case *fsm.Reclaim:
		err = w.store.Reclaim(t.Wanted, t.Spare)
		t.More = w.bytesBetween(0, w.store.State().Needed) > 0
	case *fsm.Scrub:
		t.Result, err = w.store.Scrub(t.From)
	case *fsm.Lend:
		return w.lend(t)
	case *fsm.ReadChunk:
		// An install releases every loan, before the core has heard of it.
		if snapshot := w.loans[t.ID]; snapshot != nil {
			t.Data, err = snapshot.Chunk(t.Offset, t.Size)
		}
	case *fsm.Release:
		if snapshot := w.loans[t.ID]; snapshot != nil {
			snapshot.Release()
			delete(w.loans, t.ID)
		}
	case *fsm.Stage:
		return w.stage(t)
	case *fsm.Unstage:
		return w.unstage()
	default:
		return unknown(task)
	}
	return err
}

func isDamage(err error) bool {
	_, damaged := errors.AsType[*filestore.Damage](err)
	return damaged
}

func (w *Worker) lend(t *fsm.Lend) error {
	snapshot, err := w.store.Snapshot()
	if t.Damaged = isDamage(err); t.Damaged {
		return nil
	}
	if err == nil {
		w.loans[t.ID], t.Manifest = snapshot, snapshot.Manifest
	}
	return err
}

func (w *Worker) releaseLoans() {
	for _, snapshot := range w.loans {
		snapshot.Release()
	}
	clear(w.loans)
}

func (w *Worker) stage(t *fsm.Stage) (err error) {
	if w.staging == nil {
		if w.staging, err = w.store.Stage(); err != nil {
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
	if t.Rejected = isDamage(err); t.Rejected {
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
