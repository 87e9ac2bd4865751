package natsapi

import (
	"errors"
	"iter"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// packedSize is how large a NATS message of many deliveries grows, so that the
	// consumer can start on one while the next is read. Most of the engine's turns fit in one.
	packedSize = 320 << 10
	// keptScratch is how large a scratch buffer may be and still be used again.
	keptScratch = 2 << 20
)

var deliveryHeaders = [...]string{wire.HeaderAck, wire.HeaderSeq, wire.HeaderDeliveries, wire.HeaderTime, wire.HeaderSubject}

// scratch is what a sink works in. One message and one set of headers serve for every
// plain delivery.
type scratch struct {
	buffer  []byte
	message nats.Msg
	values  [len(deliveryHeaders)]string
}

var scratches = sync.Pool{New: func() any { return &scratch{} }}

func (s *scratch) release() {
	s.message.Data = nil
	if cap(s.buffer) <= keptScratch {
		scratches.Put(s)
	}
}

// publishError words NATS's refusal of the delivery of a message.
func publishError(err error, seq queue.Seq) error {
	if errors.Is(err, nats.ErrMaxPayload) {
		return refusal.TooLarge.Errorf("message %d does not fit in NATS's max_payload; raise that to what it was", seq)
	}
	return refusal.Unavailable.Errorf("NATS did not take a delivery: %v", err)
}

// recipient is where a fetch is answered.
type recipient struct {
	replies *replier
	// pacer may be nil.
	pacer Pacer
	inbox string
}

func (r *recipient) Reserve(bytes int) <-chan struct{} {
	if r.pacer == nil {
		return nil
	}
	return r.pacer.Reserve(r.inbox, bytes)
}

func (r *recipient) published(bytes int) {
	if r.pacer != nil {
		r.pacer.Published(bytes)
	}
}

// plainSink answers a fetch with one NATS message for each delivery. It implements queue.PacedSink.
type plainSink struct {
	recipient
	// sent counts the deliveries of all parts.
	sent int
}

func (s *plainSink) Deliver(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (sent int, err error) {
	sent, err = s.DeliverPart(batch, messages)
	if err == nil && sent > 0 && s.sent < batch.Batch {
		s.Empty(batch)
	}
	return sent, err
}

func (s *plainSink) DeliverPart(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (sent int, err error) {
	w, bytes := scratches.Get().(*scratch), 0
	defer func() {
		w.release()
		s.sent += sent
		s.published(bytes)
	}()
	ack, own := s.replies.prefix.Ack(batch.QueueName, batch.GroupName), s.replies.prefix.Put(batch.QueueName)
	for d, m := range messages {
		// The headers' values are cut from one string, which is the one allocation.
		var ends [len(deliveryHeaders)]int
		text := deliveryRef{batch.Group, d.Seq, d.Seq, d.Attempt}.append(append(w.buffer[:0], ack...))
		ends[0], text = len(text), strconv.AppendUint(text, uint64(d.Seq), 10)
		ends[1], text = len(text), strconv.AppendUint(text, uint64(d.Count), 10)
		ends[2], text = len(text), m.Time.Time().AppendFormat(text, time.RFC3339Nano)
		ends[3], text = len(text), append(text, m.Subject...)
		ends[4], w.buffer = len(text), text
		all, start := string(text), 0
		for i, end := range ends {
			w.values[i], start = all[start:end], end
		}
		if len(m.Subject) == 0 {
			w.values[4] = own
		}
		w.message = nats.Msg{Subject: s.inbox, Reply: w.values[0], Header: w.header(m.Headers, s.replies.conn), Data: m.Body}
		if err := s.replies.conn.PublishMsg(&w.message); err != nil {
			return sent, publishError(err, d.Seq)
		}
		sent, bytes = sent+1, bytes+len(all)+len(m.Headers)+len(m.Body)
	}
	return sent, nil
}

// header returns the headers of the next plain delivery: the put's own, and values.
func (s *scratch) header(own wire.Headers, conn *natsconn.Conn) nats.Header {
	header := s.message.Header
	if len(header) == len(deliveryHeaders) && len(own) == 0 {
		return header
	}
	if header == nil {
		header = nats.Header{}
	}
	clear(header)
	own.AddToDelivery(header, conn.ConnectedServerVersion)
	for i, name := range deliveryHeaders {
		header[name] = s.values[i : i+1]
	}
	return header
}

func (s *plainSink) Empty(*queue.DeliveryBatch) {
	_ = publish(s.replies.conn, s.inbox, wire.EndEmpty, nil) // if it is lost, the consumer's own wait ends the fetch
}

func (s *plainSink) Fail(err error) {
	if errors.Is(err, refusal.NotPrimary) {
		s.replies.outbox.add(s.inbox, wire.EndMoved, nil)
	} else {
		s.replies.outbox.add(s.inbox, wire.EndError, wire.ErrorReply(err))
	}
}

// packedSink answers a fetch with wire.DeliveryBatch messages. It implements queue.PacedSink.
type packedSink struct{ recipient }

func packedHeading(batch *queue.DeliveryBatch) wire.DeliveryBatch {
	return wire.DeliveryBatch{Group: groupToken(batch.Group), AckWait: batch.AckWait}
}

func (s *packedSink) Deliver(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (sent int, err error) {
	return s.deliver(batch, messages, true)
}

func (s *packedSink) DeliverPart(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message]) (sent int, err error) {
	return s.deliver(batch, messages, false)
}

func (s *packedSink) deliver(batch *queue.DeliveryBatch, messages iter.Seq2[*queue.Delivery, *queue.Message], ends bool) (sent int, err error) {
	w := scratches.Get().(*scratch)
	defer w.release()
	limit := int(min(s.replies.conn.MaxPayload(), packedSize))
	w.buffer = packedHeading(batch).AppendHeader(w.buffer[:0])
	heading, packed := len(w.buffer), 0
	// first and last are the deliveries in the buffer.
	var first, last *queue.Delivery
	flush := func() error {
		// The reply subject is only for NATS to say that nobody is subscribed.
		reply := deliveryRef{batch.Group, first.Seq, last.Seq, first.Attempt}.append([]byte(s.replies.prefix.Ack(batch.QueueName, batch.GroupName)))
		if err := s.replies.conn.PublishRequest(s.inbox, string(reply), w.buffer); err != nil {
			return publishError(err, first.Seq)
		}
		s.published(len(w.buffer))
		sent, w.buffer = packed, w.buffer[:heading]
		return nil
	}
	for d, m := range messages {
		if size := wire.DeliveryOverhead + len(m.Subject) + len(m.Headers) + len(m.Body); packed > sent && len(w.buffer)+size > limit {
			if err := flush(); err != nil {
				return sent, err
			}
		}
		w.buffer = wire.AppendDelivery(w.buffer, wire.Delivery{
			Seq: uint64(d.Seq), Attempt: uint64(d.Attempt), Deliveries: d.Count, Time: int64(m.Time),
			Subject: m.Subject, Headers: wire.Headers(m.Headers).WithoutTracing(), Body: m.Body,
		})
		if packed == sent {
			first = d
		}
		last, packed = d, packed+1
	}
	if packed == 0 {
		return 0, nil
	}
	if ends {
		wire.MarkLast(w.buffer)
	}
	err = flush()
	return sent, err
}

func (s *packedSink) Empty(batch *queue.DeliveryBatch) {
	heading := packedHeading(batch)
	heading.Last = true
	_ = s.replies.conn.Publish(s.inbox, heading.AppendHeader(nil)) // if it is lost, the consumer's own wait ends the fetch
}

func (s *packedSink) Fail(err error) { s.replies.refuse(s.inbox, err) }
