// Package worker performs the tasks of an fsm.Core on a file store and a state
// machine. It decides nothing and starts no goroutine, so the storage manager and
// the simulator share it.
package worker

import (
	"errors"
	"fmt"
	"io"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// Machine is the state that a log's committed frames build.
type Machine interface {
	Apply(frame filestore.Frame)
	OldestNeeded() (cluster.Index, bool)
	Checkpoint() io.WriterTo
	Restore(checkpoint io.Reader) error
	SetRole(active bool, lease cluster.LeaseID)

	// Resume starts whatever else uses the store or the state: the embedder's
	// services and readers. Pause stops all that, if it runs, and waits for it.
	Resume()
	Pause()
	// Discard is the last call. The machine is paused.
	Discard()
}

// Worker performs the tasks of one core. Tasks of different lanes may be performed
// at once; the core keeps apart those that must not be.
type Worker struct {
	options    filestore.Options
	newMachine func(*filestore.Store) Machine

	store   *filestore.Store
	machine Machine

	// Only the background lane, and tasks that run alone, use these.
	pinned  map[fsm.SnapshotID]*filestore.Snapshot
	staging *filestore.Staging
}

// New returns a worker that builds a new machine each time it opens the store.
func New(options filestore.Options, newMachine func(*filestore.Store) Machine) *Worker {
	return &Worker{options: options, newMachine: newMachine, pinned: make(map[fsm.SnapshotID]*filestore.Snapshot)}
}

// Perform runs a task, and returns the event that tells the core.
func (w *Worker) Perform(effect fsm.Perform) fsm.Done {
	done := fsm.Done{Task: effect.Task}
	done.Err = panics.Catch(func() error {
		switch effect.Lane {
		case fsm.DiskLane:
			return w.write(effect.Task)
		case fsm.ApplyLane:
			return w.apply(effect.Task)
		case fsm.ReadLane:
			return w.read(effect.Task)
		}
		return w.background(effect.Task)
	})
	if effect.Lane == fsm.DiskLane && w.store != nil {
		done.Log = w.store.State()
	}
	return done
}

func wrongLane(task fsm.Task) error { return fmt.Errorf("task %T is in the wrong lane", task) }

func (w *Worker) write(task fsm.Task) (err error) {
	switch t := task.(type) {
	case *fsm.Open:
		return w.open(t)
	case *fsm.Close:
		return w.Close()
	case *fsm.Remove:
		t.SetAside, err = Remove(w.options.FS, w.options.Dir, t.Retired)
		return err
	case *fsm.Install:
		return w.install(t.Lease)
	case *fsm.Empty:
		w.machine.Pause()
		w.releasePinned()
		return w.heal(t.Lease, func(healer *filestore.Healer) error { return healer.Empty(t.Snapshot) })
	case *fsm.Renew:
		return w.store.Renew()
	case *fsm.SetPrimary:
		return w.setPrimary(t)
	case *fsm.Write:
		err = w.store.Append(t.Primary.Node, t.Primary.Lease, t.Frames)
		if err == nil {
			t.Receipt, err = w.store.Receipt(t.Primary.Node, t.Primary.Lease)
		}
		if t.Uncache {
			w.store.Uncache()
		}
		return err
	case *fsm.Heal:
		return w.heal(t.Lease, func(healer *filestore.Healer) error {
			if t.Cut {
				if err := healer.Cut(t.Frames[0].Previous()); err != nil {
					return err
				}
			}
			return healer.Append(t.Frames)
		})
	case *fsm.FinishHealing:
		return w.heal(t.Lease, (*filestore.Healer).Finish)
	case *fsm.ClearTorn:
		return w.store.ClearTorn()
	case *fsm.MakeRoom:
		return w.heal(t.Lease, (*filestore.Healer).DiscardDamaged)
	case *fsm.Examine:
		return w.store.Examine(t.Frame)
	case *fsm.Repair:
		return w.store.Repair(t.Frames)
	case *fsm.SyncMark:
		return w.store.SyncMark()
	case *fsm.Refresh:
		return nil
	}
	return wrongLane(task)
}

func (w *Worker) open(t *fsm.Open) (err error) {
	w.store, t.Recovery, err = filestore.Open(w.options)
	if err != nil {
		return err
	}
	w.options.After = w.store
	w.machine = w.newMachine(w.store)
	if w.store.State().Emptied.Index != 0 {
		return nil // the machine stays paused until a snapshot gives it a state
	}
	if err := w.store.ReadCheckpoint(w.machine.Restore); err != nil {
		return fmt.Errorf("restore the checkpoint: %w", err)
	}
	w.machine.Resume()
	return nil
}

// Close lets go of everything that the worker has open. No task may be running.
func (w *Worker) Close() error {
	if machine := w.machine; machine != nil {
		w.machine = nil
		machine.Pause()
		machine.Discard()
	}
	w.releasePinned()
	err := w.unstage()
	if store := w.store; store != nil {
		w.store = nil
		err = errors.Join(err, store.Close())
	}
	return err
}

func (w *Worker) setPrimary(t *fsm.SetPrimary) (err error) {
	w.store.ClearActivePrimary()
	if t.Primary == (fsm.ActivePrimary{}) {
		return nil
	}
	err = w.store.SetActivePrimary(t.Primary.Node, t.Primary.Lease)
	if err == nil {
		t.Receipt, err = w.store.Receipt(t.Primary.Node, t.Primary.Lease)
	}
	return err
}

func (w *Worker) heal(lease cluster.LeaseID, use func(*filestore.Healer) error) error {
	healer, err := w.store.Heal(lease)
	if err != nil {
		return err
	}
	defer healer.Close()
	return use(healer)
}

// install runs while the other lanes are idle, and stops everything else. After a failure the state
// may be old and the files new, so the services resume only with the next opening.
func (w *Worker) install(lease cluster.LeaseID) error {
	w.machine.Pause()
	w.releasePinned()
	if err := w.heal(lease, func(healer *filestore.Healer) error { return healer.Install(w.staging) }); err != nil {
		return fmt.Errorf("install a snapshot: %w", err)
	}
	w.staging = nil
	if err := w.store.ReadCheckpoint(w.machine.Restore); err != nil {
		return fmt.Errorf("restore a snapshot: %w", err)
	}
	w.machine.Resume()
	return nil
}
