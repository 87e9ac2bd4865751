package wire

import (
	"encoding/binary"
	"iter"
	"math"
	"time"

	"github.com/holdfast/holdfast/internal/duration"
)

// BatchFetchRequest is a fetch whose deliveries are packed into DeliveryBatch
// messages, each within max_payload. Exactly one message ends the fetch, full or
// not: a DeliveryBatch with Last set, or an error reply (CodeNotPrimary when the
// queue has moved).
type BatchFetchRequest struct {
	FetchRequest
	// Cancel starts no fetch, but ends the waiting one that has the same reply
	// subject, so that a consumer can stop with nothing on its way to it. If there
	// is no such fetch, the request is not answered.
	Cancel bool `json:"cancel,omitempty"`
}

// MaxGroupToken is the most bytes in a GroupToken.
const MaxGroupToken = 64

// GroupToken is the server's own name for a group. It stays valid across a
// failover, and never fits a later queue or group of the same name.
type GroupToken []byte

// DeliveryBatch is many deliveries in one NATS message.
//
//	version:1 last:1 group:field ackwait:uvarint
//	{ seq:uvarint attempt:uvarint deliveries:uvarint time:8 subject:field headers:field body:field }…
type DeliveryBatch struct {
	Last    bool
	Group   GroupToken
	AckWait time.Duration

	// Count is the number of deliveries. DecodeDeliveryBatch sets it.
	Count      int
	deliveries []byte
}

// Delivery is one message of a DeliveryBatch.
type Delivery struct {
	Seq uint64
	// Attempt is the server's own number for this delivery of the message. A
	// Confirm repeats it, so that one for a superseded delivery can be told.
	Attempt    uint64
	Deliveries uint32
	// Time is when the message was put, in nanoseconds since 1970.
	Time int64
	// Subject is empty for the queue's own put subject.
	Subject []byte
	Headers Headers
	Body    []byte
}

// DeliveryOverhead is the most that a Delivery takes beyond its subject, headers and body.
const DeliveryOverhead = 48

// AppendHeader starts the batch's encoding. AppendDelivery continues it.
func (b DeliveryBatch) AppendHeader(out []byte) []byte {
	var last byte
	if b.Last {
		last = 1
	}
	return binary.AppendUvarint(appendField(append(out, BatchVersion, last), b.Group), uint64(b.AckWait))
}

// MarkLast sets Last in an encoded DeliveryBatch.
func MarkLast(encoded []byte) { encoded[1] = 1 }

// AppendDelivery adds one delivery to an encoded batch.
func AppendDelivery(out []byte, d Delivery) []byte {
	out = binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(out, d.Seq), d.Attempt), uint64(d.Deliveries))
	out = binary.LittleEndian.AppendUint64(out, uint64(d.Time))
	return appendField(appendField(appendField(out, d.Subject), d.Headers), d.Body)
}

func (r *reader) delivery() Delivery {
	return Delivery{
		Seq: r.Uvarint(), Attempt: r.Uvarint(), Deliveries: uint32(r.UpTo(math.MaxUint32)), Time: int64(r.Fixed()),
		Subject: r.Field(), Headers: r.headers(), Body: r.Field(),
	}
}

// DecodeDeliveryBatch checks the structure of all of data, or returns the *Error
// that it holds. The result points into data.
func DecodeDeliveryBatch(data []byte) (DeliveryBatch, error) {
	if err := ReplyError(data); err != nil {
		return DeliveryBatch{}, err
	}
	r, err := open(data, "delivery batch")
	if err != nil {
		return DeliveryBatch{}, err
	}
	b := DeliveryBatch{Last: r.UpTo(1) == 1, Group: r.Field(), AckWait: time.Duration(r.UpTo(uint64(duration.Max)))}
	for b.deliveries = r.Rest; r.More(); b.Count++ {
		r.delivery()
	}
	if r.Failed || len(b.Group) > MaxGroupToken {
		return DeliveryBatch{}, malformed("delivery batch")
	}
	return b, nil
}

// Deliveries yields each delivery of a decoded batch.
func (b DeliveryBatch) Deliveries() iter.Seq[Delivery] {
	return func(yield func(Delivery) bool) {
		for r := readerOf(b.deliveries); r.More(); {
			if !yield(r.delivery()) {
				return
			}
		}
	}
}
