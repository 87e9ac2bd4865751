package client

import (
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// confirmRequests is how many copies of a batch are listened for, and how many probes.
const confirmRequests = 64

// confirmState is the confirms that a consumer has to send. One batch of them is on its way
// at a time, and those that come meanwhile make the next.
type confirmState struct {
	// confirms is oldest first. The first batched of them are in confirmData.
	confirms    []wire.Confirm
	batched     int
	confirmData []byte
	// shortened is set once the batch has been put in the form that the first release reads.
	shortened bool

	// confirmIDs names the latest copies of the batch, the newest last, and confirmProbes
	// the probes that have followed the newest.
	confirmIDs, confirmProbes []requestID
	// confirmSent is when the newest copy was sent. It is zero if another has to be.
	confirmBegan, confirmSent time.Time
	// confirmAt is when the next copy or probe is due.
	confirmAt   time.Time
	confirmTime answerTime
	// interrupted is set if a copy of the batch met an error, or was lost.
	interrupted bool
}

// say adds a confirm to those that are to be sent.
func (k *consumer) say(confirm wire.Confirm) {
	if confirm.Action == wire.ActionRelease {
		k.givingBack++
	}
	k.confirms = append(k.confirms, confirm)
}

// confirm sends a batch or a probe if one is due, and returns when to look again.
func (k *consumer) confirm(now time.Time) time.Time {
	if len(k.confirms) == 0 || k.failure != nil {
		return time.Time{}
	}
	if k.batched == 0 {
		k.batched, k.shortened = k.encodeConfirms(k.confirms), false
		k.confirmBegan, k.confirmAt = now, now
	}
	if now.Before(k.confirmAt) {
		return k.confirmAt
	}
	probing, data := !k.confirmSent.IsZero(), k.confirmData
	if probing {
		data = wire.ConfirmBatch{Group: k.group}.AppendHeader(nil)
	}
	switch id := k.send(confirmRequest, k.caller.Prefix.AckBatch(k.queue, k.options.Group), data, now); {
	case id == 0:
		k.confirmAgain(now)
		return k.confirmAt
	case probing:
		k.confirmProbes = appendLatest(k.confirmProbes, id, confirmRequests)
	default:
		k.confirmIDs, k.confirmSent = appendLatest(k.confirmIDs, id, confirmRequests), now
	}
	k.confirmAt = k.confirmTime.nextProbe(k.confirmBegan, now, now.Sub(k.confirmBegan))
	return k.confirmAt
}

// encodeConfirms puts in confirmData as many as fit in a batch, and returns how many that is.
func (k *consumer) encodeConfirms(confirms []wire.Confirm) (count int) {
	k.confirmData, count = encodeConfirms(k.confirmData[:0], k.caller.Conn, k.group, confirms)
	return count
}

func encodeConfirms(out []byte, conn *nats.Conn, group wire.GroupToken, confirms []wire.Confirm) (_ []byte, count int) {
	limit := int(maxPayload(conn)) - wire.Headroom
	out = wire.ConfirmBatch{Group: group}.AppendHeader(out)
	for ; count < min(len(confirms), wire.MaxBatchConfirms) && (count == 0 || len(out) < limit); count++ {
		out = wire.AppendConfirm(out, confirms[count])
	}
	return out, count
}

// shorten has the batch sent again at once, in the form that a node of the first release reads.
func (k *consumer) shorten(now time.Time) {
	k.confirmData = wire.ConfirmBatch{Group: k.group}.AppendHeader(k.confirmData[:0])
	for _, confirm := range k.confirms[:k.batched] {
		k.confirmData = wire.AppendConfirm(k.confirmData, confirm.ForFirstRelease())
	}
	k.shortened, k.confirmSent, k.confirmProbes, k.confirmAt = true, time.Time{}, nil, now
}

// confirmUnawaited sends, once, what a consumer that has failed still had to say. If that
// arrives, the messages that it held need not time out.
func (k *consumer) confirmUnawaited() {
	for len(k.confirms) > 0 {
		k.confirms = k.confirms[k.encodeConfirms(k.confirms):]
		_ = k.caller.Conn.Publish(k.caller.Prefix.AckBatch(k.queue, k.options.Group), k.confirmData)
	}
}

// appendLatest appends an item, and drops the oldest that are then past the limit.
func appendLatest[Item any](items []Item, item Item, limit int) []Item {
	return append(items[max(len(items)+1-limit, 0):], item)
}

// confirmAgain has another copy of the batch sent soon.
func (k *consumer) confirmAgain(now time.Time) {
	k.confirmSent, k.confirmProbes, k.interrupted = time.Time{}, nil, true
	k.confirmAt = now.Add(request.RetryDelay(now.Sub(k.confirmBegan)))
}

func readConfirmReply(reply *nats.Msg) (superseded []uint64, err error) {
	if err := request.Failure(reply); err != nil {
		return nil, err
	}
	return wire.DecodeConfirmed(reply.Data)
}

// handleConfirmProbeReply takes the reply to a probe, which has overtaken the batch's.
func (k *consumer) handleConfirmProbeReply(reply *nats.Msg, now time.Time) {
	switch _, err := readConfirmReply(reply); {
	case err == nil:
		k.confirmAgain(now)
		k.confirmAt = now
	case !errors.Is(err, wire.CodeBusy): // a busy primary is there, and will answer
		k.noteFailure(err, now)
		k.confirmAgain(now)
	}
}

// handleConfirmReply takes the reply to a copy of the batch.
func (k *consumer) handleConfirmReply(id requestID, reply *nats.Msg, now time.Time) {
	awaited := id == k.confirmIDs[len(k.confirmIDs)-1] && !k.confirmSent.IsZero()
	superseded, err := readConfirmReply(reply)
	sent := k.confirmBegan
	switch {
	case err != nil && !awaited:
		return
	case errors.Is(err, wire.CodeBadRequest) && !k.shortened:
		k.shorten(now)
		return
	case err != nil:
		k.noteFailure(err, now)
		k.confirmAgain(now)
		return
	case awaited:
		sent = k.confirmSent
		k.confirmTime.note(now.Sub(sent))
	}
	k.noteAnswer(now)
	for _, confirm := range k.confirms[:k.batched] {
		switch confirm.Action {
		case wire.ActionAck:
			delete(k.held, confirm.Seq)
		case wire.ActionRelease:
			k.givingBack--
		default:
		}
	}
	k.noteRenewals(k.confirms[:k.batched], superseded, sent)
	if k.interrupted && k.fetchID != 0 && k.fetchSent.Before(k.confirmBegan) {
		k.fetchAt = now // the primary that had the fetch is probably gone
	}
	k.confirms = slices.Delete(k.confirms, 0, k.batched)
	k.batched, k.confirmIDs, k.interrupted, k.idleSince = 0, k.confirmIDs[:0], false, now
	k.confirmProbes, k.confirmSent = nil, time.Time{}
}
