package storagemgr

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/sealed"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// Replica is a state machine's handle on its log. It lasts as long as that machine:
// a replica that is opened again gets a new one of each. Its methods are safe for
// concurrent use.
type Replica struct {
	runner    *runner
	store     *filestore.Store
	machine   StateMachine
	discarded atomic.Bool
	services  services
	readers   readerGroup
	flush     atomic.Pointer[func()]
}

// Partition returns the partition that this is a replica of.
func (r *Replica) Partition() cluster.PartitionID { return r.runner.id }

// AppendAsync adds a record to the log. It copies the record and never blocks.
// Records are applied in the order in which they were taken.
//
// If it returns an error, nothing was stored and done is not called. Otherwise done,
// which may be nil, is called once. It gets the state machine's reply, on the
// machine's goroutine, when the record is synced on a majority and applied here.
// Or, on another goroutine, it gets ErrNotPrimary, and the record will never be
// applied; or ErrOutcomeUnknown. It must not block, and must not keep the reply.
func (r *Replica) AppendAsync(class Class, record []byte, done func(reply []byte, err error)) error {
	switch {
	case class >= classCount:
		return fmt.Errorf("no such class of append: %d", class)
	case len(record) > MaxRecord:
		return ErrTooLarge
	case r.discarded.Load():
		return ErrNotPrimary
	}
	wake, err := r.runner.appends.add(class, record, done)
	if wake {
		r.runner.mailbox.wake.Raise()
	}
	return err
}

// BeforeHandOver sets a function that is called just before a primary that hands over stops taking
// appends. It is for a machine that holds some back. It may call AppendAsync, and must not block.
func (r *Replica) BeforeHandOver(flush func()) { r.flush.Store(&flush) }

// Append is AppendAsync, but waits, and returns a copy of the reply. A context that
// is already done stores nothing. One that ends later ends only the wait: the record
// may still be stored, and the error matches both ErrOutcomeUnknown and the context's.
func (r *Replica) Append(ctx context.Context, class Class, record []byte) ([]byte, error) {
	return asStep(ctx, func() ([]byte, error) { return r.appendAndWait(ctx, class, record) })
}

func (r *Replica) appendAndWait(ctx context.Context, class Class, record []byte) ([]byte, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	type outcome struct {
		reply []byte
		err   error
	}
	done := make(chan outcome, 1)
	if err := r.AppendAsync(class, record, func(reply []byte, err error) { done <- outcome{bytes.Clone(reply), err} }); err != nil {
		return nil, err
	}
	select {
	case o := <-done:
		return o.reply, o.err
	case <-ctx.Done():
	}
	// A hand-over applies the last records and then ends the role's contexts, so both are often ready.
	select {
	case o := <-done:
		return o.reply, o.err
	default:
		return nil, fmt.Errorf("%w: %w", ErrOutcomeUnknown, ctx.Err())
	}
}

// Read calls each, on the caller's goroutine, with the data of the record at every
// address, in order, once it has passed its checksum. The data is valid only during
// the call, and a snapshot or a close waits for it. Records that lie close together are
// fetched by one read of the disk. Read stops at the first error, its own or each's.
func (r *Replica) Read(addresses []Address, each func(i int, data []byte) error) error {
	if !r.readers.enter() {
		return ErrClosed
	}
	defer r.readers.leave()
	places := make([]filestore.Address, len(addresses))
	for i, address := range addresses {
		places[i] = filestore.Address(address)
	}
	var callerErr error
	err := r.store.ReadRecords(places, func(i int, data []byte) error {
		callerErr = each(i, data)
		return callerErr
	})
	if err == nil || callerErr != nil {
		return callerErr
	}
	if damage, ok := errors.AsType[*filestore.Damage](err); ok {
		r.runner.mailbox.offer(fsm.DamageSeen{Frame: damage.Frame}, 0)
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if errors.Is(err, sealed.ErrGivenUp) {
		return fmt.Errorf("%w: %w", ErrReclaimed, sealed.ErrGivenUp)
	}
	if errors.Is(err, filestore.ErrReclaimed) {
		return ErrReclaimed
	}
	if _, failing := errors.AsType[*fs.PathError](err); failing {
		r.runner.mailbox.offer(fsm.Fault{Err: err}, 0)
	}
	return err
}

// Go runs a service: anything of the embedder's that uses the log or the state in
// the background. Before a snapshot replaces them, or the replica closes, the context
// is cancelled and the service is waited for. After a snapshot it is run again.
//
// A service that returns nil before it is cancelled has finished for good. One that
// panics, or returns an error before it is cancelled, fails the replica. Go may be called
// at any time from NewMachine on, and does nothing once the replica has closed.
func (r *Replica) Go(name string, service func(ctx context.Context) error) {
	r.services.add(name, service)
}

// Extents lists the stretches of this copy of the log, oldest first. Only the oldest
// can be reclaimed, so a state machine that finds little in it still needed should
// append that again. Where the stretches end differs from one replica to the next.
func (r *Replica) Extents() []Extent {
	if !r.readers.enter() {
		return nil
	}
	defer r.readers.leave()
	var extents []Extent
	for _, extent := range r.store.Extents() {
		extents = append(extents, Extent(extent))
	}
	return extents
}

// size is that of the log and the checkpoint.
func (r *Replica) size() (bytes int64) {
	if !r.readers.enter() {
		return 0
	}
	defer r.readers.leave()
	for _, extent := range r.store.Extents() {
		bytes += extent.Bytes
	}
	return bytes + r.store.State().CheckpointSize
}

// Hold keeps the log from being reclaimed until release is called, so that a service
// can take its time to read what the state once referred to. A snapshot ends the hold.
func (r *Replica) Hold() (release func()) { return r.store.Hold() }
