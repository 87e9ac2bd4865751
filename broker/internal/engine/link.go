package engine

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/binread"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// managerLink carries calls as the storage manager's requests. A call and its reply are each
//
//	| length of the JSON: uvarint | JSON | the items of a backup's page |
type managerLink struct{ manager Requester }

// reply is an Answer, or why there is none.
type reply struct {
	Answer
	Refusal *refusal.Error `json:"refusal,omitempty"`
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
	encoded, err := l.manager.RequestInLease(ctx, call.Partition, lease, encodeMessage(call, call.Page.Items))
	switch {
	case errors.Is(err, storagemgr.ErrOutcomeUnknown), errors.Is(err, storagemgr.ErrBusy), errors.Is(err, storagemgr.ErrTooLarge):
		return Answer{}, explain(err)
	case err != nil:
		// Respond's refusals are replies, so the request has not reached a Primary.
		return Answer{}, ErrMoved
	}
	var r reply
	items, err := decodeMessage(encoded, &r)
	switch {
	case err != nil:
		return Answer{}, err
	case r.Refusal != nil:
		return Answer{}, r.Refusal
	}
	r.Page.Items = items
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
	items, err := decodeMessage(request, &call)
	if err == nil {
		call.Page.Items = items
		r.Answer, err = answer(ctx, call)
	}
	if err != nil {
		r = reply{Refusal: refusalFrom(err)}
	}
	return encodeMessage(r, r.Page.Items)
}

func encodeMessage[Message Call | reply](message Message, items []byte) []byte {
	text, err := json.Marshal(message)
	if err != nil {
		panic(err) // these types have no value that JSON cannot hold
	}
	return slices.Concat(binary.AppendUvarint(nil, uint64(len(text))), text, items)
}

func decodeMessage[Message Call | reply](data []byte, into *Message) (items []byte, err error) {
	r := binread.Reader{Rest: data}
	if json.Unmarshal(r.Field(), into) != nil {
		return nil, errMalformedCall
	}
	return r.Rest, nil
}
