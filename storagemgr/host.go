package storagemgr

import (
	"io"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// host stands between a replica's worker and the embedder's state machine. It turns
// frames into records, and carries each reply to its appender.
type host struct {
	StateMachine
	runner *runner
	handle *Replica
	role   Role
}

func (r *runner) newMachine(store *filestore.Store) worker.Machine {
	handle := &Replica{runner: r, store: store, services: services{guard: r.guard}}
	handle.machine = r.manager.config.NewMachine(handle)
	h := &host{StateMachine: handle.machine, runner: r, handle: handle}
	r.current.Store(handle)
	return h
}

func (h *host) Apply(frame filestore.Frame) {
	r := h.runner
	own, failures := r.appends.settle(frame.Position())
	r.fail(failures)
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

func (h *host) Restore(checkpoint io.Reader) error {
	h.handle.readers.open()
	return h.StateMachine.Restore(checkpoint)
}

func (h *host) SetRole(active bool, lease cluster.LeaseID) {
	if active == h.role.Active {
		return
	}
	h.handle.services.endRole()
	h.role = Role{Active: active, Lease: lease}
	h.RoleChanged(h.role)
	if active {
		h.handle.services.beginRole(lease)
	}
}

func (h *host) Resume() {
	h.handle.readers.open()
	h.handle.services.resume()
}

func (h *host) Pause() {
	// A service may be waiting for one of these.
	h.runner.fail(h.runner.appends.abandon())
	h.handle.services.pause()
	h.handle.readers.shut()
}

// Discard lets no panic out, because the store has yet to be closed.
func (h *host) Discard() {
	h.handle.discarded.Store(true)
	h.handle.services.interrupt()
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
