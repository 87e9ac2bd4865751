package engine

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/binread"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// managerLink carries calls as the storage manager's requests. A call and its reply are each
//
//	JSON { raw field }...
//
// with a uvarint length before each part. The raw fields are those that can be large. As
// JSON they would be a third larger, and the largest message would not fit in a reply.
type managerLink struct{ manager Requester }

// reply is an Answer, or why there is none.
type reply struct {
	Answer
	Refusal *refusal.Error `json:"refusal,omitempty"`
}

// linkMessage is a *Call, a *reply, or a pointer to an operation's request or reply that has raw
// fields. How many it has must follow from its JSON.
type linkMessage interface{ rawFields() []*[]byte }

func (c *Call) rawFields() []*[]byte {
	return append([]*[]byte{&c.Page.Items}, rawFieldsOf(c.Request)...)
}

// UnmarshalJSON gives the Request the type that goes with the Op.
func (c *Call) UnmarshalJSON(data []byte) error {
	type plain Call
	var request json.RawMessage
	c.Request = &request
	err := json.Unmarshal(data, (*plain)(c))
	c.Request = nil
	if served, found := operations[c.Op]; found && err == nil {
		c.Request = served.newRequest()
		err = json.Unmarshal(request, c.Request)
	}
	return err
}

func rawFieldsOf(part any) []*[]byte {
	if message, ok := part.(linkMessage); ok {
		return message.rawFields()
	}
	return nil
}

func (r *reply) rawFields() []*[]byte {
	if r.Refusal != nil {
		return nil
	}
	return slices.Concat([]*[]byte{&r.Page.Items}, r.Messages.rawFields(), rawFieldsOf(r.Reply))
}

func (m *Messages) rawFields() []*[]byte { return rawFieldsOfList(m.List) }

func rawFieldsOfList(list []Message) (fields []*[]byte) {
	for i := range list {
		fields = append(fields, &list[i].Headers, &list[i].Body)
	}
	return fields
}

var errMalformedCall = refusal.Internal.Errorf("a message between nodes is malformed")

// Call implements Link.
func (l managerLink) Call(ctx context.Context, lease cluster.LeaseID, call Call) (Answer, error) {
	// A primary that has just died cannot be told from one that did the work and then died.
	// So what must not be repeated is sent only to one that has just been heard from.
	if !call.Op.repeatable() {
		if _, err := l.Call(ctx, lease, Call{Op: OpPing, Partition: call.Partition, Revision: call.Revision}); err != nil {
			return Answer{}, notDone(err)
		}
	}
	encoded, err := l.manager.RequestInLease(ctx, call.Partition, lease, encodeMessage(&call))
	switch {
	case errors.Is(err, storagemgr.ErrOutcomeUnknown), errors.Is(err, storagemgr.ErrBusy), errors.Is(err, storagemgr.ErrTooLarge):
		return Answer{}, explain(err)
	case err != nil:
		// Respond's refusals are replies, so the request has not reached a Primary.
		return Answer{}, ErrMoved
	}
	var r reply
	if served, found := operations[call.Op]; found {
		r.Reply = served.newReply()
	}
	switch err := decodeMessage(encoded, &r); {
	case err != nil:
		return Answer{}, err
	case r.Refusal != nil:
		return Answer{}, r.Refusal
	}
	return r.Answer, nil
}

func notDone(err error) error {
	if errors.Is(err, refusal.OutcomeUnknown) {
		return ErrMoved
	}
	return err
}

// respond is the primary's end of a managerLink.
func respond(ctx context.Context, request []byte, answer func(context.Context, Call) (Answer, error)) []byte {
	var call Call
	var r reply
	err := decodeMessage(request, &call)
	if err == nil {
		r.Answer, err = answer(ctx, call)
	}
	if err != nil {
		r = reply{Refusal: refusalFrom(err)}
	}
	return encodeMessage(&r)
}

func encodeMessage(message linkMessage) []byte {
	text := plainjson.Encode(message)
	var parts [][]byte
	for _, field := range append([]*[]byte{&text}, message.rawFields()...) {
		parts = append(parts, binary.AppendUvarint(nil, uint64(len(*field))), *field)
	}
	return slices.Concat(parts...)
}

// decodeMessage leaves the raw fields pointing into data.
func decodeMessage(data []byte, into linkMessage) error {
	r := binread.Reader{Rest: data}
	r.Require(json.Unmarshal(r.Field(), into) == nil)
	for _, field := range into.rawFields() {
		*field = r.Field()
	}
	if r.Failed {
		return errMalformedCall
	}
	return nil
}
