// Package replica performs a partition core's tasks on a file store and a state
// machine. It decides nothing and starts no goroutine, so the storage manager and
// the simulator share it.
package replica

import (
	"errors"
	"fmt"
	"io"
	"runtime/debug"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/partition"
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

// Panic is the error of a task that panicked.
type Panic struct {
	Value string
	Stack []byte
}

func (p *Panic) Error() string { return "panic: " + p.Value }

// Guard runs f, and returns a panic in it as a *Panic.
func Guard(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &Panic{Value: fmt.Sprint(value), Stack: debug.Stack()}
		}
	}()
	return f()
}

// Worker performs the tasks of one core. Tasks of different lanes may be performed
// at once; the core keeps apart those that must not be.
type Worker struct {
	options    filestore.Options
	newMachine func(*filestore.Store) Machine

	store   *filestore.Store
	machine Machine

	// Only the background lane, and tasks that run alone, use these.
	loans   map[partition.SnapshotID]*filestore.Snapshot
	staging *filestore.Staging
}

// NewWorker returns a worker that builds a new machine each time it opens the store.
func NewWorker(options filestore.Options, newMachine func(*filestore.Store) Machine) *Worker {
	return &Worker{options: options, newMachine: newMachine, loans: make(map[partition.SnapshotID]*filestore.Snapshot)}
}

// Perform runs a task, and returns the event that tells the core.
func (w *Worker) Perform(effect partition.Perform) partition.Done {
	done := partition.Done{Task: effect.Task}
	done.Err = Guard(func() error {
		switch effect.Lane {
		case partition.DiskLane:
			return w.write(effect.Task)
		case partition.ApplyLane:
			return w.apply(effect.Task)
		case partition.ReadLane:
			return w.read(effect.Task)
		}
		return w.background(effect.Task)
	})
	if effect.Lane == partition.DiskLane && w.store != nil {
		done.Log = w.store.State()
	}
	return done
}

func unknown(task partition.Task) error { return fmt.Errorf("task %T is in the wrong lane", task) }

func (w *Worker) write(task partition.Task) (err error) {
	switch t := task.(type) {
	case *partition.Open:
		return w.open(t)
	case *partition.Close:
		return w.Close()
	case *partition.Remove:
		t.SetAside, err = Remove(w.options.FS, w.options.Dir, t.Retired)
		return err
	case *partition.Install:
		return w.install(t.Lease)
	case *partition.Renew:
		return w.store.Renew()
	case *partition.SetGate:
		return w.setGate(t)
	case *partition.Write:
		if err = w.store.Append(t.Gate.Node, t.Gate.Lease, t.Frames); err == nil {
			t.Receipt, err = w.store.Receipt(t.Gate.Node, t.Gate.Lease)
		}
		if t.Unread {
			w.store.Uncache()
		}
		return err
	case *partition.Heal:
		return w.heal(t.Lease, func(healer *filestore.Healer) error {
			if t.Cut {
				if err := healer.Cut(t.Frames[0].Previous()); err != nil {
					return err
				}
			}
			return healer.Append(t.Frames)
		})
	case *partition.FinishHealing:
		return w.heal(t.Lease, (*filestore.Healer).Finish)
	case *partition.MakeRoom:
		return w.heal(t.Lease, (*filestore.Healer).DiscardDamaged)
	case *partition.Examine:
		return w.store.Examine(t.Frame)
	case *partition.Repair:
		return w.store.Repair(t.Frames)
	case *partition.SyncMark:
		return w.store.SyncMark()
	case *partition.Refresh:
		return nil
	}
	return unknown(task)
}

func (w *Worker) open(t *partition.Open) (err error) {
	if w.store, t.Recovery, err = filestore.Open(w.options); err != nil {
		return err
	}
	w.options.After = w.store
	w.machine = w.newMachine(w.store)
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
	w.releaseLoans()
	err := w.unstage()
	if store := w.store; store != nil {
		w.store = nil
		err = errors.Join(err, store.Close())
	}
	return err
}

func (w *Worker) setGate(t *partition.SetGate) (err error) {
	w.store.ClearActivePrimary()
	if t.Gate == (partition.Gate{}) {
		return nil
	}
	if err = w.store.SetActivePrimary(t.Gate.Node, t.Gate.Lease); err == nil {
		t.Receipt, err = w.store.Receipt(t.Gate.Node, t.Gate.Lease)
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

// install runs with the lanes dry, and stops everything else. After a failure the state
// may be old and the files new, so the services resume only with the next opening.
func (w *Worker) install(lease cluster.LeaseID) error {
	w.machine.Pause()
	w.releaseLoans()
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
