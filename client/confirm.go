package client

import (
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// The silence after which a batch of confirms is sent again. It grows with the time that the batch has waited.
const (
	minConfirmAfter = 100 * time.Millisecond
	maxConfirmAfter = 2 * time.Second
	// confirmCopies is how many copies of a batch are listened for.
	confirmCopies = 16
)

// confirming is a consumer's words for the queue. One batch of them is on its way
// at a time, and those that come meanwhile make the next.
type confirming struct {
	// confirms is oldest first. The first batched of them are in confirmData.
	confirms    []wire.Confirm
	batched     int
	confirmData []byte
	// renewing counts the requests for more time among confirms.
	renewing int

	// confirmTickets names the latest copies of the batch, the newest last.
	confirmTickets []ticket
	confirmBegan   time.Time
	confirmAt      time.Time
	// interrupted is set if a copy of the batch met an error.
	interrupted bool
}

// confirm sends a batch if one is due, and returns when to look again.
func (k *consumer) confirm(now time.Time) time.Time {
	if len(k.confirms) == 0 || k.failure != nil {
		return time.Time{}
	}
	if k.batched == 0 {
		limit := int(maxPayload(k.caller.Conn)) - wire.Headroom
		k.confirmData = wire.ConfirmBatch{Group: k.group}.AppendHeader(k.confirmData[:0])
		for k.batched < min(len(k.confirms), wire.MaxBatchConfirms) && (k.batched == 0 || len(k.confirmData) < limit) {
			k.confirmData = wire.AppendConfirm(k.confirmData, k.confirms[k.batched])
			k.batched++
		}
		k.confirmBegan, k.confirmAt = now, now
	}
	if now.Before(k.confirmAt) {
		return k.confirmAt
	}
	waited := now.Sub(k.confirmBegan)
	if t := k.send(k.caller.Prefix.AckBatch(k.queue, k.options.Group), k.confirmData, now); t == 0 {
		k.confirmAt, k.interrupted = now.Add(request.Pause(waited)), true
	} else {
		k.confirmTickets = append(k.confirmTickets[max(len(k.confirmTickets)-confirmCopies, 0):], t)
		k.confirmAt = now.Add(min(max(waited/2, minConfirmAfter), maxConfirmAfter))
	}
	return k.confirmAt
}

func (k *consumer) awaitsConfirm(t ticket) bool { return slices.Contains(k.confirmTickets, t) }

// confirmed takes the reply to a copy of the batch.
func (k *consumer) confirmed(t ticket, reply *nats.Msg, now time.Time) {
	err := request.Failure(reply)
	if err == nil {
		err = wire.DecodeConfirmed(reply.Data)
	}
	if err != nil {
		if t == k.confirmTickets[len(k.confirmTickets)-1] {
			k.meet(err, now)
			k.confirmAt, k.interrupted = now.Add(request.Pause(now.Sub(k.confirmBegan))), true
		}
		return
	}
	k.hear(now)
	for _, word := range k.confirms[:k.batched] {
		switch word.Action {
		case wire.ActionAck:
			delete(k.held, word.Seq)
		case wire.ActionProgress:
			k.renewing--
		default:
		}
	}
	if k.interrupted && k.fetchTicket != 0 && k.fetchSent.Before(k.confirmBegan) {
		k.fetchAt = now // the primary that had the fetch is probably gone
	}
	k.confirms = slices.Delete(k.confirms, 0, k.batched)
	k.batched, k.confirmTickets, k.interrupted, k.idleSince = 0, k.confirmTickets[:0], false, now
}
