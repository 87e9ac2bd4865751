package serve

import (
	"errors"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// packedSize is how large a NATS message of many deliveries grows, so that the
// consumer can start on one while the next is read.
const packedSize = 256 << 10

// courier reads the messages of parcels from the log, and publishes them.
type courier struct {
	*term
	reader    reader
	locations []queue.Location
	scratch   []byte

	// One message and one set of headers serve for every plain delivery.
	message nats.Msg
	values  [len(deliveryHeaders)]string
}

var deliveryHeaders = [...]string{wire.HeaderAck, wire.HeaderSeq, wire.HeaderDeliveries, wire.HeaderTime, wire.HeaderSubject}

func newCourier(t *term) courier { return courier{term: t, reader: reader{replica: t.replica}} }

// unsendable is NATS's refusal of a delivery, as opposed to a failure to read it.
type unsendable struct{ error }

// deliver answers a fetch.
func (c *courier) deliver(p queue.Parcel) {
	if p.Err != nil {
		c.server.endFetch(p.Fetch, groupError(p.Err, p.QueueName, p.GroupName))
		return
	}
	c.locations = c.locations[:0]
	for i := range p.Deliveries {
		c.locations = append(c.locations, p.Deliveries[i].Location)
	}
	send := c.sendPlain
	if p.Packed {
		send = c.sendPacked
	}
	sent, err := send(&p)
	c.count(p.Deliveries[:sent])
	if cap(c.scratch) > keptScratch {
		c.scratch = nil
	}
	if refusal, ok := errors.AsType[unsendable](err); ok {
		c.refused(p, sent, refusal.error)
	} else if err != nil {
		c.failed(p, sent, err)
	}
}

func (c *courier) count(sent []queue.Delivery) {
	var again uint64
	for i := range sent {
		if sent[i].Count > 1 {
			again++
		}
	}
	c.server.counters.deliveries.Add(uint64(len(sent)))
	c.server.counters.redeliveries.Add(again)
}

// sendPlain publishes one NATS message for each delivery, and returns how many.
func (c *courier) sendPlain(p *queue.Parcel) (int, error) {
	s := c.server
	ack, own := s.prefix.Ack(p.QueueName, p.GroupName), s.prefix.Put(p.QueueName)
	sent, err := c.reader.read(c.locations, func(i int, m *queue.Message) error {
		d := &p.Deliveries[i]
		// The headers' values are cut from one string, which is the one allocation.
		var ends [len(deliveryHeaders)]int
		text := ticket{p.Group, d.Seq, d.Seq, d.Attempt}.append(append(c.scratch[:0], ack...))
		ends[0], text = len(text), strconv.AppendUint(text, uint64(d.Seq), 10)
		ends[1], text = len(text), strconv.AppendUint(text, uint64(d.Count), 10)
		ends[2], text = len(text), m.Time.Time().AppendFormat(text, time.RFC3339Nano)
		ends[3], text = len(text), append(text, m.Subject...)
		ends[4], c.scratch = len(text), text
		all, start := string(text), 0
		for i, end := range ends {
			c.values[i], start = all[start:end], end
		}
		if len(m.Subject) == 0 {
			c.values[4] = own
		}
		c.message = nats.Msg{Subject: p.Reply, Reply: c.values[0], Header: c.header(m.Headers), Data: m.Body}
		if err := s.conn.PublishMsg(&c.message); err != nil {
			return unsendable{err}
		}
		return nil
	})
	c.message.Data = nil
	if _, refused := errors.AsType[unsendable](err); !refused && sent < p.Batch && (sent > 0 || err == nil) {
		_ = publish(s.conn, p.Reply, wire.EndEmpty, nil) // if it is lost, the consumer's own wait ends the fetch
	}
	return sent, err
}

// header returns the headers of the next plain delivery: the put's own, and values.
func (c *courier) header(own wire.Headers) nats.Header {
	header := c.message.Header
	if len(header) != len(deliveryHeaders) || len(own) > 0 {
		if clear(header); header == nil {
			header = nats.Header{}
		}
		for name, value := range own.All() {
			key := string(name)
			header[key] = append(header[key], string(value))
		}
		for i, name := range deliveryHeaders {
			header[name] = c.values[i : i+1]
		}
	}
	return header
}

// sendPacked publishes deliveries as wire.DeliveryBatch messages, and returns how many.
func (c *courier) sendPacked(p *queue.Parcel) (sent int, err error) {
	s := c.server
	limit := int(min(s.conn.MaxPayload(), packedSize))
	c.scratch = wire.DeliveryBatch{Group: groupToken(p.Group), AckWait: p.AckWait}.AppendHeader(c.scratch[:0])
	heading := len(c.scratch)
	flush := func(through int) error {
		// The reply subject is for NATS's bounce alone.
		var reply []byte
		if through > sent {
			first, last := p.Deliveries[sent], p.Deliveries[through-1]
			reply = ticket{p.Group, first.Seq, last.Seq, first.Attempt}.append([]byte(s.prefix.Ack(p.QueueName, p.GroupName)))
		}
		if err := s.conn.PublishMsg(&nats.Msg{Subject: p.Reply, Reply: string(reply), Data: c.scratch}); err != nil {
			return unsendable{err}
		}
		sent, c.scratch = through, c.scratch[:heading]
		return nil
	}
	read, err := c.reader.read(c.locations, func(i int, m *queue.Message) error {
		size := wire.DeliveryOverhead + len(m.Subject) + len(m.Headers) + len(m.Body)
		if i > sent && len(c.scratch)+size > limit {
			if err := flush(i); err != nil {
				return err
			}
		}
		d := &p.Deliveries[i]
		c.scratch = wire.AppendDelivery(c.scratch, wire.Delivery{
			Seq: uint64(d.Seq), Attempt: uint64(d.Attempt), Deliveries: d.Count, Time: int64(m.Time),
			Subject: m.Subject, Headers: m.Headers, Body: m.Body,
		})
		return nil
	})
	if _, refused := errors.AsType[unsendable](err); refused || err != nil && read == 0 {
		return sent, err
	}
	wire.MarkLast(c.scratch)
	if refusal := flush(read); refusal != nil {
		return sent, refusal
	}
	return sent, err
}

// failed takes back the deliveries from one that could not be read. If some went
// before it the fetch has ended, and otherwise it waits again.
func (c *courier) failed(p queue.Parcel, sent int, err error) {
	d := p.Deliveries[sent]
	c.unreadable(queue.Straggler{Location: d.Location, Queue: p.Queue, Seq: d.Seq}, err)
	ended := c.locked(func(*queue.State) error {
		c.primary.Unreadable(p, sent, queue.At(time.Now()))
		return nil
	})
	if ended != nil && sent == 0 {
		c.server.endFetch(p.Fetch, ended)
	}
	signal(c.stirred)
}

// refused ends a fetch of which NATS would not take a delivery.
func (c *courier) refused(p queue.Parcel, sent int, err error) {
	if !errors.Is(err, nats.ErrMaxPayload) {
		c.recall(p, sent, wire.Errorf(wire.CodeUnavailable, "NATS did not take a delivery: %v", err))
		return
	}
	// The message stays in flight, as if it had been lost on the way, so that those
	// behind it can pass.
	seq := p.Deliveries[sent].Seq
	c.log.Error("a message is larger than NATS's max_payload, which must have been lowered", "queue", p.QueueName, "seq", seq)
	c.recall(p, sent+1, wire.Errorf(wire.CodeTooLarge, "message %d does not fit in NATS's max_payload; raise that to what it was", seq))
}

// recall takes back, uncounted, the deliveries after those sent, and ends the fetch.
func (c *courier) recall(p queue.Parcel, sent int, why error) {
	_ = c.locked(func(*queue.State) error { // after the term they time out instead
		consumer, err := c.primary.Consumer(p.Queue, p.GroupName, p.Group)
		if rest := p.Deliveries[sent:]; err == nil && len(rest) > 0 {
			consumer.Bounce(rest[0].Seq, rest[len(rest)-1].Seq, rest[0].Attempt, queue.At(time.Now()))
		}
		return nil
	})
	signal(c.stirred)
	c.server.endFetch(p.Fetch, why)
}
