package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	defaultPrefetch = 2048
	maxConcurrency  = 100_000
	// shutdownTimeout is the longest that a consumer whose context has ended waits for the cluster.
	shutdownTimeout = 5 * time.Second
)

// ConsumeOptions are the settings of a consumer. The zero value gives the defaults.
type ConsumeOptions struct {
	// Group is "default" unless given.
	Group string
	// Concurrency is how many handlers run at once. With the default, 1, they run
	// in the order of delivery.
	Concurrency int
	// Prefetch is the most messages that wait for a free handler: 2048 by default,
	// and none if negative. The consumer takes no more ahead than it has lately
	// handled in about a second, so a slow one leaves the rest to others.
	Prefetch int
	// Limit, if above zero, ends the consumer after that many deliveries.
	Limit int
	// Idle, if above zero, ends the consumer when the queue has had nothing for it for that long.
	Idle time.Duration
	// Drain lets running handlers finish when Consume's context ends. Their own contexts then end
	// only if a delivery is lost or the consumer fails.
	Drain bool
}

// Consume runs handler on the messages of one of a queue's groups, until ctx
// ends or the options' Limit or Idle is reached. It then gives back what it has
// not started, waits for the running handlers and for their confirms to be
// committed, and returns nil.
//
// Delivery is at least once: after a failover or a lost connection, a message
// that was handled may come again.
//
// Consume returns an error if the queue or group is missing or gets deleted, if
// the connection is closed, or if confirms could not be committed. An outage ends
// it, after the client's patience, only before its first answer or with Idle set.
func (c *Client) Consume(ctx context.Context, queue string, handler Handler, options ConsumeOptions) error {
	options.Group = cmp.Or(options.Group, wire.DefaultGroup)
	options.Concurrency = cmp.Or(options.Concurrency, 1)
	options.Prefetch = min(max(cmp.Or(options.Prefetch, defaultPrefetch), 0), wire.MaxFetchBatch)
	switch err := request.CheckNames(queue, options.Group); {
	case err != nil:
		return err
	case handler == nil:
		return errors.New("the handler is nil")
	case options.Concurrency < 0 || options.Concurrency > maxConcurrency:
		return fmt.Errorf("concurrency is %d, and must be from 1 to %d", options.Concurrency, maxConcurrency)
	}
	k := &consumer{
		caller: c.caller, queue: queue, options: options, inbox: c.caller.Conn.NewInbox() + ".",
		permissions: request.WatchPermissions(c.caller.Conn), lookup: c.caller.QueueLookup(queue), held: map[uint64]*job{},
		ackWait: request.AckWaitOf(ctx),
	}
	defer k.lookup.Forget()

	replies, ended := make(chan *nats.Msg), make(chan struct{})
	defer close(ended)
	subscription, err := c.caller.Conn.Subscribe(k.inbox+"*", func(reply *nats.Msg) {
		select {
		case replies <- reply:
		case <-ended:
		}
	})
	if err != nil {
		return err
	}
	defer request.Unsubscribe(subscription)

	handling := ctx
	if options.Drain {
		handling = context.WithoutCancel(ctx)
	}
	handling, k.interrupt = context.WithCancelCause(handling)
	k.pool = startWorkerPool(ctx, handling, options.Concurrency, handler)
	defer k.pool.workers.Wait()
	defer k.interrupt(nil)
	return k.run(ctx, replies)
}

// consumer is the loop behind Consume. One goroutine owns it.
type consumer struct {
	caller      request.Caller
	queue       string
	options     ConsumeOptions
	inbox       string
	lastRequest requestID
	permissions request.PermissionWatch
	lookup      *request.QueueLookup
	pool        *workerPool
	// interrupt ends the contexts of all handlers.
	interrupt context.CancelCauseFunc

	// group comes with the first answer.
	group wire.GroupToken

	held map[uint64]*job
	// working and workingBytes count the held jobs that wait or run.
	working, workingBytes int
	// taken counts toward the Limit.
	taken int

	fetchState
	confirmState
	renewState
	pauseState
	// ackWait is kept up to date for holdfast work.
	ackWait *request.AckWait

	// lastAnswer is when the queue last answered, and lastErr what has gone wrong since.
	lastAnswer, failingSince time.Time
	lastErr                  error
	// lastWork is when a job last ran.
	lastWork time.Time
	stopping bool
	// failure is what Consume will return.
	failure error
}

func (k *consumer) run(ctx context.Context, replies <-chan *nats.Msg) error {
	k.lastAnswer = time.Now()
	k.idleSince = k.lastAnswer
	timer := time.NewTimer(stallRound)
	defer timer.Stop()
	var finished []*job
	for cancelled := ctx.Done(); ; {
		now := time.Now()
		k.notePause(now)
		if ctx.Err() != nil || k.options.Limit > 0 && k.taken >= k.options.Limit && k.working == 0 {
			k.stop(now)
		}
		next := earliest(k.limitPrefetch(now), k.renew(now), k.confirm(now), k.fetch(now))
		if k.stopping && k.working == 0 && (k.failure != nil || k.fetchID == 0 && len(k.confirms) == 0) {
			k.confirmUnawaited()
			return k.failure
		}
		timer.Reset(next.Sub(now))
		select {
		case reply := <-replies:
			k.receive(reply, time.Now())
		case <-k.pool.hasFinished:
			finished = k.pool.collect(finished)
			k.finish(finished, time.Now())
		case <-cancelled:
			cancelled = nil
		case now := <-timer.C:
			k.checkSilence(now, ctx.Err() != nil)
		}
	}
}

// earliest returns the first of the times that are not zero.
func earliest(first time.Time, others ...time.Time) time.Time {
	for _, t := range others {
		if !t.IsZero() && t.Before(first) {
			first = t
		}
	}
	return first
}

// requestKind is the lowest bit of a request's ID, so that a late reply is known for what it is.
type requestKind requestID

const (
	fetchRequest requestKind = iota
	confirmRequest
)

// send makes a request. An ID of zero means that it could not be sent.
func (k *consumer) send(kind requestKind, subject string, body []byte, now time.Time) requestID {
	k.lastRequest = (k.lastRequest | 1) + 1 + requestID(kind)
	if err := request.Publish(k.caller.Conn, subject, k.replySubject(k.lastRequest), body); err != nil {
		k.noteFailure(err, now)
		return 0
	}
	return k.lastRequest
}

func (k *consumer) replySubject(id requestID) string {
	return k.inbox + strconv.FormatUint(uint64(id), 10)
}

func (k *consumer) receive(reply *nats.Msg, now time.Time) {
	number, err := strconv.ParseUint(strings.TrimPrefix(reply.Subject, k.inbox), 10, 64)
	if err != nil || k.failure != nil {
		return
	}
	switch id := requestID(number); {
	case slices.Contains(k.confirmIDs, id):
		k.handleConfirmReply(id, reply, now)
	case slices.Contains(k.confirmProbes, id):
		k.handleConfirmProbeReply(reply, now)
	case id == k.fetchID || requestKind(id&1) == fetchRequest && request.Failure(reply) == nil:
		k.handleFetchReply(id, reply, now)
	}
}

func (k *consumer) noteAnswer(now time.Time) {
	k.lastAnswer, k.lastErr = now, nil
	k.lookup.Forget()
}

// noteFailure ends the consumer unless the error is transient.
func (k *consumer) noteFailure(err error, now time.Time) {
	if k.lastErr == nil {
		k.failingSince = now
	}
	k.lastErr = k.lookup.Explain(err)
	if !request.Transient(k.lastErr) {
		k.fail(k.lastErr, now)
	}
}

// checkSilence looks for the failures that bring no reply: a refused permission, a
// closed connection, and an outage that has lasted too long.
func (k *consumer) checkSilence(now time.Time, cancelled bool) {
	prefix := k.caller.Prefix
	subject := prefix.FetchBatch(k.queue, k.options.Group)
	if err := k.permissions.Check(subject, prefix.AckBatch(k.queue, k.options.Group), k.inbox+"*"); err != nil {
		k.fail(err, now)
	}
	if k.caller.Conn.IsClosed() {
		k.fail(request.Closed(k.caller.Conn), now)
	}
	patience := k.caller.Patience
	if cancelled {
		patience = min(patience, shutdownTimeout)
	}
	// Running handlers are never given up on, and a healthy fetch may be silent for its whole wait.
	if k.working > 0 || now.Sub(k.lastWork) < patience || now.Sub(k.lastAnswer) < patience+k.fetchWait {
		return
	}
	if k.stopping || k.group == nil || k.options.Idle > 0 {
		k.fail(request.GaveUp(cmp.Or(k.lastErr, request.NoReply(subject)), patience), now)
	}
}

// finish turns the handlers' results into confirms.
func (k *consumer) finish(jobs []*job, now time.Time) {
	for _, j := range jobs {
		if j.result.Action == wire.ActionNak && (j.lost || k.failure != nil) {
			j.result = wire.Confirm{Action: wire.ActionRelease}
		}
		k.addConfirm(j, j.result)
		if !j.slow {
			k.recentlyHandled++
		}
	}
	k.lastWork = now
}

func (k *consumer) addConfirm(j *job, confirm wire.Confirm) {
	k.working--
	k.workingBytes -= j.size
	j.handled = true
	if confirm.Action != wire.ActionAck {
		delete(k.held, j.seq) // it may be delivered again before the confirm is answered
	}
	confirm.Seq, confirm.Attempt = j.seq, j.attempt
	k.say(confirm)
}

func (k *consumer) giveBack(jobs []*job) {
	for _, j := range jobs {
		k.addConfirm(j, wire.Confirm{Action: wire.ActionRelease})
	}
	k.taken -= len(jobs)
}

// stop lets no more jobs start.
func (k *consumer) stop(now time.Time) {
	if !k.stopping {
		k.stopping, k.lastWork = true, now
		k.giveBack(k.pool.close())
	}
}

// fail ends the consumer as soon as its handlers return, and tells them to.
func (k *consumer) fail(err error, now time.Time) {
	if k.failure != nil {
		return
	}
	if unconfirmed := len(k.held) - k.working; unconfirmed > 0 && !errors.Is(err, ErrNoQueue) && !errors.Is(err, ErrNoGroup) {
		err = fmt.Errorf("%d handled messages may be delivered again, because their confirms were not answered: %w", unconfirmed, err)
	}
	k.failure = err
	k.stop(now)
	k.interrupt(err)
}
