package delivery

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/consumerconf"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wake"
)

// maxReaderBytes bounds the configurations of one primary's readers, whose metadata may be large.
const maxReaderBytes = 64 << 20

var errReadersTooLarge = refusal.Limit.Errorf("the configurations of a partition's ordered consumers may take at most %d MiB", maxReaderBytes>>20)

// Reader is a consumer that is kept only in its primary's memory. Its methods are safe for
// concurrent use.
type Reader struct{ r *reader }

// OpenReader adds a reader, and returns its state from before it has sent anything. It is refused
// if the name is taken, or the stream would have more than maxConsumers and that is positive.
func (h *Host) OpenReader(ctx context.Context, q *catalog.Listing, config *server.ConsumerConfig, maxConsumers int) (State, error) {
	spec := engine.ReaderSpec{
		Subjects: consumerconf.Filters(config), From: engine.Point{Seq: consumerconf.StartSeq(config), Now: config.DeliverPolicy == server.DeliverNew},
		Last: config.DeliverPolicy == server.DeliverLast, LastPerSubject: config.DeliverPolicy == server.DeliverLastPerSubject,
	}
	if config.OptStartTime != nil {
		spec.From.Time = queue.At(consumerconf.StartTime(config))
	}
	cursor, err := h.primary.OpenReader(ctx, q, spec)
	if err != nil {
		return State{}, err
	}
	now := time.Now()
	r := &reader{
		host: h, created: now.UTC(), lastUsed: now, wake: wake.New(), busy: make(chan struct{}, 1), cursor: cursor, at: position{seq: cursor.Start() - 1},
	}
	state, err := r.state(config)
	if err == nil {
		err = h.addReader(q, r, config, maxConsumers)
	}
	if err != nil {
		cursor.Close()
		return State{}, err
	}
	h.subscriptions.settle(ctx) // an answer to flow control must not beat the subscription to it
	h.primary.Go(r.run)
	return state, nil
}

func (h *Host) addReader(q *catalog.Listing, r *reader, config *server.ConsumerConfig, maxConsumers int) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.byID[q.ID]
	switch {
	case h.closed:
		return engine.ErrMoved
	case s == nil:
		return refusal.NoSuchQueue(q.Name)
	case !s.listing.OnlyGroupsDiffer(q) && !keepsAll(s.listing):
		return engine.ErrMoved // the call is made again, and makes a group
	case s.consumers[config.Name] != nil || s.listing.Group(config.Name) != nil:
		return server.NewJSConsumerAlreadyExistsError()
	case maxConsumers > 0 && s.readers+s.listing.GroupCount() >= maxConsumers:
		return server.NewJSMaximumConsumersLimitError()
	}
	if err := r.account(config); err != nil {
		return err
	}
	c := s.addConsumer(config.Name)
	r.consumer, c.reader, c.source, c.last, c.lastKnown = c, r, r, r.at, true
	s.readers++
	c.configure(config)
	return nil
}

// account counts the configuration that a reader is about to have. The caller holds the lock.
func (r *reader) account(config *server.ConsumerConfig) error {
	size := len(plainjson.Encode(config))
	total := r.host.readerBytes - r.configBytes + size
	if total > maxReaderBytes {
		return errReadersTooLarge
	}
	r.host.readerBytes, r.configBytes = total, size
	return nil
}

// Reader finds a stream's reader by name.
func (h *Host) Reader(streamName, name string) (Reader, bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.streams[streamName]; s != nil && s.consumers[name] != nil {
		return Reader{s.consumers[name].reader}, s.consumers[name].reader != nil
	}
	return Reader{}, false
}

// ReaderNames returns those of a stream's readers, in no order.
func (h *Host) ReaderNames(streamName string) (all []string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.streams[streamName]; s != nil && s.readers > 0 {
		for name, c := range s.consumers {
			if c.reader != nil {
				all = append(all, name)
			}
		}
	}
	return all
}

// state is called with the token of busy, or before the reader runs.
func (r *reader) state(config *server.ConsumerConfig) (State, error) {
	pending, err := r.cursor.Pending()
	state := State{Config: config, Created: r.created}
	state.Delivered, state.DeliveredSeq, state.Pending = r.at.number, r.at.seq, pending
	if state.FloorNumber, state.FloorSeq = r.at.number, r.at.seq; !r.lastRead.IsZero() {
		state.LastDelivery = queue.At(r.lastRead)
	}
	return state, err
}

// Config returns the reader's configuration, which is shared and must not be changed.
func (r Reader) Config() *server.ConsumerConfig {
	r.r.host.mu.Lock()
	defer r.r.host.mu.Unlock()
	return r.r.consumer.config
}

// State describes the reader at a moment when it has sent all that it has read.
func (r Reader) State(ctx context.Context) (State, error) {
	if !r.r.hold(ctx) {
		return State{}, engine.ErrMoved
	}
	defer r.r.release()
	return r.r.state(r.Config())
}

// Configure changes what may be updated. New filters apply from the last message that was read.
func (r Reader) Configure(ctx context.Context, q *catalog.Listing, config *server.ConsumerConfig) error {
	if !r.r.hold(ctx) {
		return engine.ErrMoved
	}
	defer r.r.release()
	if !slices.Equal(consumerconf.Filters(config), consumerconf.Filters(r.Config())) {
		return r.r.reopen(ctx, q, config, r.r.at)
	}
	return r.r.reconfigure(config, func() {})
}

// Seek moves the reader to a sequence number, and numbers its deliveries from 1 again.
func (r Reader) Seek(ctx context.Context, q *catalog.Listing, to queue.Seq) error {
	if !r.r.hold(ctx) {
		return engine.ErrMoved
	}
	defer r.r.release()
	return r.r.reopen(ctx, q, r.Config(), position{seq: to - 1})
}

// reopen goes on after a position. The caller has the token of busy.
func (r *reader) reopen(ctx context.Context, q *catalog.Listing, config *server.ConsumerConfig, after position) error {
	cursor, err := r.host.primary.OpenReader(ctx, q, engine.ReaderSpec{Subjects: consumerconf.Filters(config), From: engine.Point{Seq: after.seq + 1}})
	if err != nil {
		return err
	}
	err = r.reconfigure(config, func() {
		r.cursor, cursor = cursor, r.cursor
		r.at, r.consumer.last = after, after
	})
	cursor.Close()
	return err
}

// reconfigure calls first, under the Host's lock, if the configuration is taken.
func (r *reader) reconfigure(config *server.ConsumerConfig, first func()) error {
	return r.change(func() error {
		err := r.account(config)
		if err == nil {
			first()
			r.consumer.configure(config)
		}
		return err
	})
}

// change is made under the Host's lock, unless the reader has ended.
func (r *reader) change(apply func() error) error {
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	switch {
	case r.host.closed:
		return engine.ErrMoved
	case r.stopped:
		return server.NewJSConsumerNotFoundError()
	}
	r.wake.Raise()
	return apply()
}

// Remove deletes the reader.
func (r Reader) Remove() error {
	err := r.r.change(func() error {
		r.r.consumer.remove()
		return nil
	})
	if err != nil {
		return err
	}
	// The engine counts a stream's readers, and the reply to a delete must not come before that has changed.
	r.r.busy <- struct{}{}
	defer r.r.release()
	r.r.cursor.Close()
	return nil
}
