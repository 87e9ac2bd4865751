package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"iter"
	"time"

	"github.com/holdfast/holdfast/internal/duration"
)

// Action is what a consumer says of a delivery.
type Action uint8

// The actions. All but ActionAck do nothing for a superseded delivery.
const (
	ActionAck      Action = iota + 1 // +ACK
	ActionNak                        // -NAK: again after Delay, or if that is zero after the group's backoff
	ActionProgress                   // +WPI: another ack_wait
	ActionTerm                       // +TERM: dead at once, with Reason
	// ActionRelease gives back a message that was never looked at. It is offered
	// again at once, in its old place, and this delivery is not counted.
	ActionRelease
)

// Confirm is a consumer's word on one delivery.
type Confirm struct {
	Action  Action
	Seq     uint64
	Attempt uint64
	Delay   time.Duration
	Reason  string
}

// ParseConfirm reads the body of a message sent to a delivery's reply subject.
// Seq and Attempt are left for the caller to take from the subject. An empty body
// is no confirm.
func ParseConfirm(body []byte) (Confirm, bool) {
	word, rest, _ := bytes.Cut(bytes.TrimSpace(body), []byte(" "))
	rest = bytes.TrimSpace(rest)
	switch string(word) {
	case "+ACK":
		return Confirm{Action: ActionAck}, len(rest) == 0
	case "+WPI":
		return Confirm{Action: ActionProgress}, len(rest) == 0
	case "+TERM":
		return Confirm{Action: ActionTerm, Reason: string(rest[:min(len(rest), MaxReason)])}, true
	case "-NAK":
		var options struct {
			Delay time.Duration `json:"delay"`
		}
		if len(rest) > 0 && json.Unmarshal(rest, &options) != nil {
			return Confirm{}, false
		}
		return Confirm{Action: ActionNak, Delay: min(max(options.Delay, 0), duration.Max)}, true
	}
	return Confirm{}, false
}

// MaxBatchConfirms is the most confirms in one batch.
const MaxBatchConfirms = 8192

// ConfirmBatch is many confirms in one request. Sending it twice does no harm.
// The reply is the one byte BatchVersion once all of it is committed, or an error
// reply: CodeNoGroup if the token fits no group any more.
//
//	version:1 group:field { action:1 seq:uvarint attempt:uvarint [nak: delay:uvarint] [term: reason:field] }…
type ConfirmBatch struct {
	Group GroupToken

	// Count is the number of confirms. DecodeConfirmBatch sets it.
	Count    int
	confirms []byte
}

// AppendHeader starts the batch's encoding. AppendConfirm continues it.
func (b ConfirmBatch) AppendHeader(out []byte) []byte {
	return appendField(append(out, BatchVersion), b.Group)
}

// AppendConfirm adds one confirm to an encoded batch, with its delay and reason cut to their limits.
func AppendConfirm(out []byte, c Confirm) []byte {
	out = binary.AppendUvarint(binary.AppendUvarint(append(out, byte(c.Action)), c.Seq), c.Attempt)
	switch c.Action {
	case ActionNak:
		return binary.AppendUvarint(out, uint64(min(max(c.Delay, 0), duration.Max)))
	case ActionTerm:
		return appendField(out, c.Reason[:min(len(c.Reason), MaxReason)])
	default:
		return out
	}
}

func (r *reader) confirm() Confirm {
	c := Confirm{Action: Action(r.Byte()), Seq: r.Uvarint(), Attempt: r.Uvarint()}
	switch c.Action {
	case ActionAck, ActionProgress, ActionRelease:
	case ActionNak:
		c.Delay = time.Duration(r.UpTo(uint64(duration.Max)))
	case ActionTerm:
		c.Reason = string(r.Take(int(r.UpTo(MaxReason))))
	default:
		r.Fail()
	}
	return c
}

// DecodeConfirmBatch checks the structure of all of data. The result points into it.
func DecodeConfirmBatch(data []byte) (ConfirmBatch, error) {
	r, err := open(data, "confirm batch")
	if err != nil {
		return ConfirmBatch{}, err
	}
	b := ConfirmBatch{Group: r.Field()}
	for b.confirms = r.Rest; r.More(); b.Count++ {
		r.confirm()
	}
	switch {
	case r.Failed || len(b.Group) > MaxGroupToken:
		return ConfirmBatch{}, malformed("confirm batch")
	case b.Count > MaxBatchConfirms:
		return ConfirmBatch{}, Errorf(CodeLimit, "the batch has %d confirms, and the limit is %d", b.Count, MaxBatchConfirms)
	}
	return b, nil
}

// Confirms yields each confirm of a decoded batch.
func (b ConfirmBatch) Confirms() iter.Seq[Confirm] {
	return func(yield func(Confirm) bool) {
		for r := readerOf(b.confirms); r.More(); {
			if !yield(r.confirm()) {
				return
			}
		}
	}
}

// DecodeConfirmed reads the reply to a ConfirmBatch. It returns nil if the batch is committed.
func DecodeConfirmed(data []byte) error {
	if err := ReplyError(data); err != nil {
		return err
	}
	r, err := open(data, "confirm batch's reply")
	if err == nil && r.More() {
		return malformed("confirm batch's reply")
	}
	return err
}
