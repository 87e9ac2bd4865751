package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"iter"
	"strings"
	"time"
	"unicode/utf8"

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
	// actionLongNak is the encoding of an ActionNak that has a reason or is uncounted.
	actionLongNak
	// ActionRenew is ActionProgress, and asks to be told if the delivery is superseded.
	ActionRenew
)

// Confirm is a consumer's word on one delivery.
type Confirm struct {
	Action Action
	// Uncounted keeps an ActionNak from using up a delivery.
	Uncounted bool
	Seq       uint64
	Attempt   uint64
	Delay     time.Duration
	Reason    string
}

// ForFirstRelease returns as much of c as a node of the first release can read.
func (c Confirm) ForFirstRelease() Confirm {
	switch c.Action {
	case ActionNak:
		c.Reason, c.Uncounted = "", false
	case ActionRenew:
		c.Action = ActionProgress
	default:
	}
	return c
}

// CutReason returns the part of a reason that is kept: at most MaxReason bytes of valid UTF-8.
func CutReason(reason string) string {
	reason = strings.ToValidUTF8(reason[:min(len(reason), MaxReason+utf8.UTFMax)], "\ufffd")
	// A copy, so that the rest of a long text can be freed.
	return strings.Clone(strings.ToValidUTF8(reason[:min(len(reason), MaxReason)], ""))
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
		return Confirm{Action: ActionTerm, Reason: CutReason(string(rest))}, true
	case "-NAK":
		var options struct {
			Delay     time.Duration `json:"delay"`
			Reason    string        `json:"reason"`
			Uncounted bool          `json:"uncounted"`
		}
		if len(rest) > 0 && json.Unmarshal(rest, &options) != nil {
			return Confirm{}, false
		}
		delay := min(max(options.Delay, 0), duration.Max)
		return Confirm{Action: ActionNak, Delay: delay, Reason: CutReason(options.Reason), Uncounted: options.Uncounted}, true
	}
	return Confirm{}, false
}

// MaxBatchConfirms is the most confirms in one batch.
const MaxBatchConfirms = 8192

// ConfirmBatch is many confirms in one request. Sending it twice does no harm.
// The reply comes once all of it is committed, and lists the messages whose ActionRenew was
// for a superseded delivery. Or it is an error: CodeNoGroup if the token fits no group any more.
//
//	request  version:1 group:field { action:1 seq:uvarint attempt:uvarint [delay:uvarint] [uncounted:1] [reason:field] }…
//	reply    version:1 { seq:uvarint }…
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
	if c.Action == ActionNak && (c.Reason != "" || c.Uncounted) {
		c.Action = actionLongNak
	}
	out = binary.AppendUvarint(binary.AppendUvarint(append(out, byte(c.Action)), c.Seq), c.Attempt)
	if c.Action == ActionNak || c.Action == actionLongNak {
		out = binary.AppendUvarint(out, uint64(min(max(c.Delay, 0), duration.Max)))
	}
	if c.Action == actionLongNak {
		var uncounted byte
		if c.Uncounted {
			uncounted = 1
		}
		out = append(out, uncounted)
	}
	if c.Action == ActionTerm || c.Action == actionLongNak {
		out = appendField(out, c.Reason[:min(len(c.Reason), MaxReason)])
	}
	return out
}

func (r *reader) confirm() Confirm {
	c := Confirm{Action: Action(r.Byte()), Seq: r.Uvarint(), Attempt: r.Uvarint()}
	switch c.Action {
	case ActionAck, ActionProgress, ActionRelease, ActionRenew:
	case ActionNak:
		c.Delay = r.delay()
	case actionLongNak:
		c.Action, c.Delay, c.Uncounted, c.Reason = ActionNak, r.delay(), r.UpTo(1) == 1, r.reason()
	case ActionTerm:
		c.Reason = r.reason()
	default:
		r.Fail()
	}
	return c
}

func (r *reader) delay() time.Duration { return time.Duration(r.UpTo(uint64(duration.Max))) }
func (r *reader) reason() string       { return CutReason(string(r.Take(int(r.UpTo(MaxReason))))) }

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

// AppendConfirmed encodes the reply to a ConfirmBatch.
func AppendConfirmed(out []byte, superseded []uint64) []byte {
	out = append(out, BatchVersion)
	for _, seq := range superseded {
		out = binary.AppendUvarint(out, seq)
	}
	return out
}

// DecodeConfirmed reads the reply to a ConfirmBatch. It returns no error if the batch is committed.
func DecodeConfirmed(data []byte) (superseded []uint64, err error) {
	if err := ReplyError(data); err != nil {
		return nil, err
	}
	r, err := open(data, "confirm batch's reply")
	if err != nil {
		return nil, err
	}
	for r.More() {
		superseded = append(superseded, r.Uvarint())
	}
	if r.Failed {
		return nil, malformed("confirm batch's reply")
	}
	return superseded, nil
}
