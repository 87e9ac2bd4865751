package storagemgr

import (
	"io"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// machineAdapter joins a replica's worker to the embedder's state machine. It turns
// frames into records, and carries each reply to its appender.
type machineAdapter struct {
	StateMachine
	runner  *runner
	replica *Replica
	role    Role
}

func (r *runner) newMachine(store *filestore.Store) worker.Machine {
	replica := &Replica{runner: r, store: store, services: services{guard: r.guard}}
	replica.machine = r.manager.config.NewMachine(replica)
	a := &machineAdapter{StateMachine: replica.machine, runner: r, replica: replica}
	r.current.Store(replica)
	return a
}

func (a *machineAdapter) Apply(frame filestore.Frame) {
	r := a.runner
	own, failures := r.appends.matchCommitted(frame.Position())
	r.notifyFailures(failures)
	index, records := frame.Index(), uint64(0)
	for offset, data := range frame.Records() {
		reply := a.StateMachine.Apply(Record{Address: Address{Frame: index, Offset: offset, Length: uint32(len(data))}, Data: data})
		records++
		if own == nil {
			continue
		}
		if done := own.claimNext(); done != nil {
			done(reply, nil)
		}
	}
	r.records.Add(records)
	r.bytes.Add(uint64(len(frame)))
	if observe := r.manager.config.Observer.Committed; observe != nil && own != nil {
		observe(r.id, time.Since(own.began))
	}
}

func (a *machineAdapter) Restore(checkpoint io.Reader) error {
	a.replica.readers.open()
	return a.StateMachine.Restore(checkpoint)
}

func (a *machineAdapter) SetRole(active bool, lease cluster.LeaseID) {
	if active == a.role.Active {
		return
	}
	a.replica.services.endRole()
	a.role = Role{Active: active, Lease: lease}
	a.RoleChanged(a.role)
	if active {
		a.replica.services.beginRole(lease)
	}
}

func (a *machineAdapter) Resume() {
	a.replica.readers.open()
	a.replica.services.resume()
}

func (a *machineAdapter) Pause() {
	// A service may be waiting for one of these appends.
	a.runner.notifyFailures(a.runner.appends.abandon())
	a.replica.services.pause()
	a.replica.readers.closeAndWait()
}

// Discard lets no panic out, because the store has yet to be closed.
func (a *machineAdapter) Discard() {
	a.replica.discarded.Store(true)
	a.replica.services.interrupt()
	a.runner.current.Store(nil)
	steps := []func() error{func() error { a.SetRole(false, a.role.Lease); return nil }}
	if closer, ok := a.StateMachine.(io.Closer); ok {
		steps = append(steps, closer.Close)
	}
	for _, step := range steps {
		if err := panics.Catch(step); err != nil {
			a.runner.log.Error("the state machine failed as it was discarded", "error", err)
		}
	}
}
