package engine

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
)

// FrontEnd offers the queues to clients in one protocol.
type FrontEnd interface {
	// Admit refuses a queue's spec if this protocol could not serve it.
	Admit(spec *queue.Spec) error
	// Listen is called each time that a replica here becomes its partition's primary.
	Listen(primary *Primary) Listener
	// Announce returns once the clients of every live node can reach all that this
	// node's listeners have been told of, or soon in any case.
	Announce(ctx context.Context)
}

// Listener takes clients' puts, fetches and confirms for one Primary. One goroutine
// calls its methods.
type Listener interface {
	// Update starts listening for the changed queues, as they are now, and stops for the
	// removed ones. A change to one of a queue's groups is a change to the queue. After an error it is called again with the same changes.
	Update(ctx context.Context, changed []*catalog.Listing, removed []queue.ID) error
	// Close stops listening, and refuses what has arrived too late. The context of Primary.Go has ended.
	Close()
}

type frontEnds []FrontEnd

func (fs *frontEnds) admit(spec *queue.Spec) error {
	for _, f := range *fs {
		if err := f.Admit(spec); err != nil {
			return err
		}
	}
	return nil
}

// listen returns all who follow a primary's queues: the front ends, and the remover of idle groups.
func (fs *frontEnds) listen(primary *Primary) (all listeners) {
	remover := newIdleRemover(primary.partition, primary.reconciler.catalog)
	primary.Go(remover.run)
	all = listeners{remover}
	for _, f := range *fs {
		all = append(all, f.Listen(primary))
	}
	return all
}

func (fs *frontEnds) announce(ctx context.Context) {
	for _, f := range *fs {
		f.Announce(ctx)
	}
}

type listeners []Listener

func (ls listeners) update(ctx context.Context, changed []*catalog.Listing, removed []queue.ID) (err error) {
	for _, l := range ls {
		err = errors.Join(err, l.Update(ctx, changed, removed))
	}
	return err
}

func (ls listeners) close() {
	for _, l := range ls {
		l.Close()
	}
}
