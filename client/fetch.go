package client

import (
	"bytes"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// longestWait is short because a fetch that waits at a primary is lost if that dies,
	// and the consumer finds out only when no reply comes.
	longestWait = time.Second
	// A fetch is taken for lost when it is this far past its wait: the least, unless answers
	// have been coming later than that.
	minFetchGrace = time.Second
	maxFetchGrace = 20 * time.Second
	// rememberedFetches is how many unanswered fetches are kept, to learn how late answers are.
	rememberedFetches = 16
	// prefetchBytes bounds the bodies that wait for a handler.
	prefetchBytes = wire.DefaultFetchBytes
)

// fetchState is a consumer's one fetch at a time.
type fetchState struct {
	// fetchID is zero while there is none.
	fetchID   requestID
	fetchSent time.Time
	fetchWait time.Duration
	// fetchAt is when the fetch is taken for lost or, with none, when the next may go.
	fetchAt time.Time
	// fetchCancelled is set once the queue has been asked to end the fetch.
	fetchCancelled bool
	// idleSince is when the consumer last held a message or had an error.
	idleSince time.Time

	// unanswered has the latest fetches that have had no reply, and lateness follows how far
	// past its wait a reply comes.
	unanswered []sentFetch
	lateness   answerTime
}

type sentFetch struct {
	id requestID
	// waitEnds is when the primary would answer at the latest, if nothing took any time.
	waitEnds time.Time
}

// fetchGrace is short for a consumer that is stopping, which makes no further fetch.
func (k *consumer) fetchGrace() time.Duration {
	if k.stopping {
		return minFetchGrace
	}
	return min(max(k.lateness.overdue(), minFetchGrace), maxFetchGrace)
}

// noteLateness learns from a fetch's first reply. Earlier fetches will have none now.
func (k *consumer) noteLateness(id requestID, now time.Time) {
	if i := slices.IndexFunc(k.unanswered, func(f sentFetch) bool { return f.id == id }); i >= 0 {
		k.lateness.note(max(now.Sub(k.unanswered[i].waitEnds), 0))
		k.unanswered = slices.Delete(k.unanswered, 0, i+1)
	}
}

// fetch sends the next fetch if it is due, and returns when to look again.
func (k *consumer) fetch(now time.Time) time.Time {
	if k.failure != nil {
		return time.Time{}
	}
	if k.fetchID != 0 && k.stopping {
		k.cancelFetch()
		k.fetchAt = earliest(k.fetchAt, now.Add(k.fetchWait+minFetchGrace))
	}
	if now.Before(k.fetchAt) {
		return k.fetchAt
	}
	subject := k.caller.Prefix.FetchBatch(k.queue, k.options.Group)
	if k.fetchID != 0 {
		k.cancelFetch()
		k.fetchID, k.idleSince = 0, now
	}
	count := k.fetchSize()
	if count <= 0 || k.stopping {
		return time.Time{}
	}
	k.fetchSent, k.fetchWait, k.fetchCancelled = now, k.nextWait(now), false
	ask := wire.FetchRequest{Batch: count, MaxBytes: prefetchBytes, Wait: new(wire.Duration(k.fetchWait))}
	k.fetchID = k.send(fetchRequest, subject, wire.Encode(ask), now)
	if k.fetchID == 0 {
		k.postponeFetch(now)
	} else {
		k.fetchAt = now.Add(k.fetchWait + k.fetchGrace())
		k.unanswered = appendLatest(k.unanswered, sentFetch{k.fetchID, now.Add(k.fetchWait)}, rememberedFetches)
	}
	return k.fetchAt
}

// fetchSize is how many messages to ask for now. It is zero until a fetch is worth making.
func (k *consumer) fetchSize() int {
	ahead := min(k.options.Prefetch, k.recentlyHandled)
	count := min(k.options.Concurrency+ahead-k.working, wire.MaxFetchBatch)
	backlog := len(k.confirms) > 2*wire.MaxBatchConfirms
	if count < (ahead+1)/2 || backlog || k.givingBack > 0 || k.working >= k.options.Concurrency && k.workingBytes >= prefetchBytes {
		return 0
	}
	if k.options.Limit > 0 {
		count = min(count, k.options.Limit-k.taken)
	}
	return count
}

func (k *consumer) nextWait(now time.Time) time.Duration {
	switch idle := k.options.Idle; {
	case idle <= 0:
		return longestWait
	case k.hasPendingWork():
		return min(max(idle, 10*time.Millisecond), longestWait)
	default:
		return min(max(idle-now.Sub(k.idleSince), 0), longestWait)
	}
}

// hasPendingWork reports whether the consumer still owes confirms, which may free more messages.
func (k *consumer) hasPendingWork() bool { return k.working > 0 || len(k.confirms) > 0 }

// cancelFetch asks the queue to end the fetch now. If that is lost, its wait ends it.
func (k *consumer) cancelFetch() {
	if !k.fetchCancelled {
		k.fetchCancelled = true
		subject := k.caller.Prefix.FetchBatch(k.queue, k.options.Group)
		_ = request.Publish(k.caller.Conn, subject, k.replySubject(k.fetchID), wire.Encode(wire.BatchFetchRequest{Cancel: true}))
	}
}

func (k *consumer) postponeFetch(now time.Time) {
	k.fetchID, k.fetchAt, k.idleSince = 0, now.Add(request.RetryDelay(now.Sub(k.failingSince))), now
}

// handleFetchReply accepts deliveries even from a fetch that was taken for lost.
func (k *consumer) handleFetchReply(id requestID, reply *nats.Msg, now time.Time) {
	err := request.Failure(reply)
	var batch wire.DeliveryBatch
	if err == nil {
		batch, err = wire.DecodeDeliveryBatch(reply.Data)
	}
	if err == nil && batch.Count > 0 && len(k.group) > 0 && !bytes.Equal(batch.Group, k.group) {
		err = wire.Errorf(wire.CodeNoGroup, "group %q of queue %q was deleted while it was being consumed; start again to use the new one", k.options.Group, k.queue)
	}
	if err != nil {
		k.noteFailure(err, now)
		k.postponeFetch(now)
		return
	}
	k.noteAnswer(now)
	k.noteLateness(id, now)
	if k.group == nil || batch.Count > 0 {
		k.group = append(wire.GroupToken{}, batch.Group...)
	}
	if batch.Count > 0 {
		k.hold(batch, id <= k.stalledAfter || k.waitedTooLong(id, batch.AckWait, now), now)
	}
	switch {
	case id != k.fetchID:
	case !batch.Last:
		k.fetchAt = now.Add(k.fetchGrace())
	default:
		k.fetchID, k.fetchAt = 0, now
		if idle := k.options.Idle; idle > 0 && !k.hasPendingWork() && k.fetchSent.Add(k.fetchWait).Sub(k.idleSince) >= idle {
			k.stop(now)
		}
	}
}

// hold passes deliveries to the handlers, or gives them back if they are stale.
func (k *consumer) hold(batch wire.DeliveryBatch, stale bool, now time.Time) {
	k.ackWait.Set(batch.AckWait)
	putSubject := k.caller.Prefix.Put(k.queue)
	memory, jobs := make([]job, batch.Count), make([]*job, 0, batch.Count)
	times := &holdTimes{ackWait: batch.AckWait, received: now, renewAsked: now, renewed: now}
	for d := range batch.Deliveries() {
		// A new primary may not know of a delivery that this consumer still holds.
		if j := k.held[d.Seq]; j != nil {
			j.attempt, j.hold = d.Attempt, times
			continue
		}
		if stale || k.stopping || k.options.Limit > 0 && k.taken >= k.options.Limit {
			k.say(wire.Confirm{Action: wire.ActionRelease, Seq: d.Seq, Attempt: d.Attempt})
			continue
		}
		j := &memory[len(jobs)]
		*j = job{Delivery: deliveryOf(d, putSubject), seq: d.Seq, attempt: d.Attempt, hold: times, size: len(d.Body) + len(d.Headers)}
		k.held[d.Seq], jobs = j, append(jobs, j)
		k.taken++
		k.working++
		k.workingBytes += j.size
	}
	k.pool.add(jobs)
	k.idleSince = now
	k.checkAt = earliest(now.Add(times.checkInterval()), k.checkAt)
}
