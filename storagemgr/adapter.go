package storagemgr

import (
	"io"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// machineAdapter stands between a replica's worker and the embedder's state machine. It turns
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
	h := &machineAdapter{StateMachine: replica.machine, runner: r, replica: replica}
	r.current.Store(replica)
	return h
}

func (h *machineAdapter) Apply(frame filestore.Frame) {
	r := h.runner
	own, failures := r.appends.matchCommitted(frame.Position())
	r.notifyFailures(failures)
	index, records := frame.Index(), uint64(0)
	for offset, data := range frame.Records() {
		reply := h.StateMachine.Apply(Record{Address: Address{Frame: index, Offset: offset, Length: uint32(len(data))}, Data: data})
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

func (h *machineAdapter) Restore(checkpoint io.Reader) error {
	h.replica.readers.open()
	return h.StateMachine.Restore(checkpoint)
}

func (h *machineAdapter) SetRole(active bool, lease cluster.LeaseID) {
	if active == h.role.Active {
		return
	}
	h.replica.services.endRole()
	h.role = Role{Active: active, Lease: lease}
	h.RoleChanged(h.role)
	if active {
		h.replica.services.beginRole(lease)
	}
}

func (h *machineAdapter) Resume() {
	h.replica.readers.open()
	h.replica.services.resume()
}

func (h *machineAdapter) Pause() {
	// A service may be waiting for one of these.
	h.runner.notifyFailures(h.runner.appends.abandon())
	h.replica.services.pause()
	h.replica.readers.closeAndWait()
}

// Discard lets no panic out, because the store has yet to be closed.
func (h *machineAdapter) Discard() {
	h.replica.discarded.Store(true)
	h.replica.services.interrupt()
	h.runner.current.Store(nil)
	steps := []func() error{func() error { h.SetRole(false, h.role.Lease); return nil }}
	if closer, ok := h.StateMachine.(io.Closer); ok {
		steps = append(steps, closer.Close)
	}
	for _, step := range steps {
		if err := panics.Catch(step); err != nil {
			h.runner.log.Error("the state machine failed as it was discarded", "error", err)
		}
	}
}
