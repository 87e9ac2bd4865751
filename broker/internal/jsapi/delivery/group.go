package delivery

import (
	"cmp"
	"iter"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
)

// labelBytes is the least that a label adds to a reply subject.
const labelBytes = len("1.1.1.1700000000000000000.0")

// groupSource serves each turn with one fetch. It implements source.
type groupSource struct{ c *consumer }

// requests returns where to add a request for the Host to submit, and the group to name in it.
func (s groupSource) requests() (*engine.Requests, engine.Group) {
	s.c.host.work.Raise()
	return s.c.host.fetches, engine.Group{Queue: s.c.stream.listing, Name: s.c.name, ID: s.c.group}
}

func (s groupSource) begin(t *turn) {
	requests, group := s.requests()
	requests.Fetch(group, queue.Fetch{
		ID: t.to.subject, Batch: t.maxMessages, MaxBytes: int64(t.maxBytes), Overhead: int64(len(s.c.ackPrefix) + labelBytes),
		Numbered: true, Deadline: t.deadline, Sink: (*sink)(t),
	})
}

func (s groupSource) withdraw(t *turn) {
	requests, group := s.requests()
	requests.Cancel(group, t.to.subject)
}

func (s groupSource) touch() {
	requests, group := s.requests()
	requests.Touch(group)
}

// sink is a turn as the engine sees it. It implements queue.PacedSink.
type sink turn

func (s *sink) Reserve(bytes int) <-chan struct{} {
	return s.to.host.service.config.Leaf.Reserve(s.to.subject, bytes)
}

func (s *sink) DeliverPart(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (sent int, err error) {
	if batch.Group != s.to.consumer.group {
		return 0, queue.ErrNoGroup // it has been made again, and the Host is about to hear of that
	}
	w := (*turn)(s).write()
	w.last.seq = batch.Latest.Seq // a retry does not take the position back
	for d, m := range messages {
		if err = w.add(label{position{d.Number, d.Seq}, d.Count, batch.Stamp(m.Time), d.Pending}, m); err != nil {
			break
		}
	}
	sent, flushErr := w.flush()
	return sent, cmp.Or(flushErr, err)
}

func (s *sink) Deliver(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (sent int, err error) {
	if sent, err = s.DeliverPart(batch, messages); sent > 0 && err == nil {
		(*turn)(s).finish(nil)
	}
	return sent, err
}

func (s *sink) Empty(batch *queue.DeliveryBatch) {
	r := s.to
	r.host.mu.Lock()
	defer r.host.mu.Unlock()
	if c := r.consumer; len(batch.Deliveries) == 0 && batch.Group == c.group {
		c.last, c.lastKnown = position{batch.Latest.Number, batch.Latest.Seq}, true
	}
	r.finish((*turn)(s), nil)
}

// Fail leaves the recipient to try again. Only the catalog says that a group is gone: the log may
// lack one that is new.
func (s *sink) Fail(err error) { (*turn)(s).finish(err) }
