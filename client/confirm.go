package client

import (
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// A batch of confirms that has no reply is sent again after between minConfirmAfter and
// maxConfirmAfter. The longer the batch has waited, the longer the interval.
const (
	minConfirmAfter = 100 * time.Millisecond
	maxConfirmAfter = 2 * time.Second
	// confirmCopies is how many copies of a batch are listened for.
	confirmCopies = 16
)

// confirmState is the confirms that a consumer has to send. One batch of them is on its way
// at a time, and those that come meanwhile make the next.
type confirmState struct {
	// confirms is oldest first. The first batched of them are in confirmData.
	confirms    []wire.Confirm
	batched     int
	confirmData []byte
	// renewing counts the requests for more time among confirms.
	renewing int

	// confirmIDs names the latest copies of the batch, the newest last.
	confirmIDs   []requestID
	confirmBegan time.Time
	confirmAt    time.Time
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
	if id := k.send(k.caller.Prefix.AckBatch(k.queue, k.options.Group), k.confirmData, now); id == 0 {
		k.confirmAt, k.interrupted = now.Add(request.RetryDelay(waited)), true
	} else {
		k.confirmIDs = append(k.confirmIDs[max(len(k.confirmIDs)-confirmCopies, 0):], id)
		k.confirmAt = now.Add(min(max(waited/2, minConfirmAfter), maxConfirmAfter))
	}
	return k.confirmAt
}

func (k *consumer) awaitsConfirm(id requestID) bool { return slices.Contains(k.confirmIDs, id) }

// handleConfirmReply takes the reply to a copy of the batch.
func (k *consumer) handleConfirmReply(id requestID, reply *nats.Msg, now time.Time) {
	err := request.Failure(reply)
	if err == nil {
		err = wire.DecodeConfirmed(reply.Data)
	}
	if err != nil {
		if id == k.confirmIDs[len(k.confirmIDs)-1] {
			k.noteFailure(err, now)
			k.confirmAt, k.interrupted = now.Add(request.RetryDelay(now.Sub(k.confirmBegan))), true
		}
		return
	}
	k.noteAnswer(now)
	for _, confirm := range k.confirms[:k.batched] {
		switch confirm.Action {
		case wire.ActionAck:
			delete(k.held, confirm.Seq)
		case wire.ActionProgress:
			k.renewing--
		default:
		}
	}
	if k.interrupted && k.fetchID != 0 && k.fetchSent.Before(k.confirmBegan) {
		k.fetchAt = now // the primary that had the fetch is probably gone
	}
	k.confirms = slices.Delete(k.confirms, 0, k.batched)
	k.batched, k.confirmIDs, k.interrupted, k.idleSince = 0, k.confirmIDs[:0], false, now
}
