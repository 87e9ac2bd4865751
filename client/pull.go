package client

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// FetchOptions are the settings of a fetch. The zero value asks for one message, if one is ready.
type FetchOptions struct {
	// Group is "default" unless given.
	Group string
	// Max is the most messages to return: 1 by default, and at most 100,000. They also stop at about 8 MiB.
	Max int
	// Wait is how long to wait for the first message.
	Wait time.Duration
}

// Fetch returns the messages that are ready for one of a queue's groups, or none once the wait is
// over. Answer each with [Client.Confirm] or [Client.Fail] within the group's AckWait, or it is
// delivered again. Unlike [Client.Consume], Fetch does not ask for more time: [Client.Extend] does.
//
// It goes on through a failover, so it may take longer than the wait. It returns messages or
// an error, never both.
func (c *Client) Fetch(ctx context.Context, queue string, options FetchOptions) ([]*Delivery, error) {
	p := &puller{caller: c.caller, queue: queue, group: cmp.Or(options.Group, wire.DefaultGroup), max: options.Max}
	if err := cmp.Or(ctx.Err(), request.CheckNames(queue, p.group)); err != nil {
		return nil, err
	}
	conn := c.caller.Conn
	p.subject, p.inbox = c.caller.Prefix.FetchBatch(queue, p.group), conn.NewInbox()+"."
	p.permissions, p.replies = request.WatchPermissions(conn), make(chan *nats.Msg, pullReplies)
	subscription, err := conn.ChanSubscribe(p.inbox+"*", p.replies)
	if errors.Is(err, nats.ErrConnectionClosed) {
		return nil, request.Closed(conn)
	}
	if err != nil {
		return nil, err
	}
	defer request.Unsubscribe(subscription)
	return p.run(ctx, time.Now().Add(options.Wait))
}

// pullReplies is more than the messages that answer one fetch, at the least max_payload that a node accepts.
const pullReplies = 1024

// puller is one call of Fetch. It makes one request at a time, each with a short wait, since one
// that waits at a primary is lost if that dies.
type puller struct {
	caller         request.Caller
	queue, group   string
	max            int
	subject, inbox string
	permissions    request.PermissionWatch
	replies        chan *nats.Msg
	requests       int
	deliveries     []*Delivery
}

func (p *puller) run(ctx context.Context, until time.Time) ([]*Delivery, error) {
	lookup := p.caller.QueueLookup(p.queue)
	defer lookup.Forget()
	for lastAnswer, grace := time.Now(), minFetchGrace; ; {
		wait := min(max(time.Until(until), 0), longestWait)
		err := lookup.Explain(p.ask(ctx, wait, grace))
		switch failingFor := time.Since(lastAnswer); {
		case len(p.deliveries) > 0:
			return p.deliveries, nil
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case err == nil && (wait < longestWait || !time.Now().Before(until)):
			return nil, nil
		case err == nil:
			lastAnswer = time.Now()
			lookup.Forget()
		case !request.Transient(err):
			return nil, err
		case failingFor >= p.caller.Patience+wait:
			return nil, request.GaveUp(err, p.caller.Patience)
		default:
			select {
			case <-time.After(request.RetryDelay(failingFor)):
			case <-ctx.Done():
				return nil, ctx.Err()
			}
			// A slow link must not have every request taken for lost.
			grace = min(max(failingFor/2, minFetchGrace), maxFetchGrace)
		}
	}
}

// ask makes one request, and gathers deliveries until it has ended. If ctx ends, it has the
// queue end the request, so that nothing is left on its way.
func (p *puller) ask(ctx context.Context, wait, grace time.Duration) error {
	p.requests++
	conn, reply := p.caller.Conn, p.inbox+strconv.Itoa(p.requests)
	asked := wire.FetchRequest{Batch: p.max, Wait: new(wire.Duration(wait))}
	if err := request.Publish(conn, p.subject, reply, wire.Encode(asked)); err != nil {
		return err
	}
	cancel := func() { _ = request.Publish(conn, p.subject, reply, wire.Encode(wire.BatchFetchRequest{Cancel: true})) }
	silence := time.NewTimer(wait + grace)
	defer silence.Stop()
	for cancelled := ctx.Done(); ; {
		select {
		case m := <-p.replies:
			before := len(p.deliveries)
			ended, err := p.take(m)
			switch {
			case m.Subject == reply && (ended || err != nil):
				return err
			case len(p.deliveries) > before && m.Subject != reply: // from a request that was taken for lost
				cancel()
				silence.Reset(grace)
			case len(p.deliveries) > before:
				silence.Reset(grace)
			}
		case <-cancelled:
			cancelled, grace = nil, minFetchGrace
			cancel()
			silence.Reset(grace)
		case <-silence.C:
			cancel()
			return cmp.Or(p.permissions.Check(p.subject, p.inbox+"*"), request.NoReply(p.subject))
		}
	}
}

// take adds a reply's deliveries, and gives back those beyond the most that were asked for.
func (p *puller) take(reply *nats.Msg) (ended bool, err error) {
	if err := request.Failure(reply); err != nil {
		return true, err
	}
	batch, err := wire.DecodeDeliveryBatch(reply.Data)
	if err != nil {
		return true, err
	}
	from := fetchSource{queue: p.queue, group: p.group, token: string(batch.Group)}
	putSubject := p.caller.Prefix.Put(p.queue)
	var surplus []wire.Confirm
	for d := range batch.Deliveries() {
		if len(p.deliveries) >= max(p.max, 1) {
			surplus = append(surplus, wire.Confirm{Action: wire.ActionRelease, Seq: d.Seq, Attempt: d.Attempt})
			continue
		}
		delivery := deliveryOf(d, putSubject)
		delivery.fetched = &fetched{from, d.Seq, d.Attempt}
		p.deliveries = append(p.deliveries, &delivery)
	}
	for len(surplus) > 0 {
		data, count := encodeConfirms(nil, p.caller.Conn, batch.Group, surplus)
		_ = p.caller.Conn.Publish(p.caller.Prefix.AckBatch(p.queue, p.group), data) // if it is lost, they time out
		surplus = surplus[count:]
	}
	return batch.Last, nil
}

// fetchSource is the group that a delivery is from.
type fetchSource struct{ queue, group, token string }

// fetched is what is needed to answer a delivery of Fetch's.
type fetched struct {
	fetchSource
	seq, attempt uint64
}

// Confirm says that deliveries from [Client.Fetch] are done, and returns once that is committed.
// Repeating it does no harm.
func (c *Client) Confirm(ctx context.Context, deliveries ...*Delivery) error {
	_, err := c.answer(ctx, wire.Confirm{Action: wire.ActionAck}, deliveries)
	return err
}

// Fail does to deliveries from [Client.Fetch] what a [Handler] does by returning cause, which may
// be from [RetryAfter], [Defer] or [Reject]. It returns once that is committed.
func (c *Client) Fail(ctx context.Context, cause error, deliveries ...*Delivery) error {
	confirm := wire.Confirm{Action: wire.ActionNak}
	if cause != nil {
		confirm = confirmOf(context.Background(), cause)
	}
	_, err := c.answer(ctx, confirm, deliveries)
	return err
}

// Extend gives deliveries from [Client.Fetch] another AckWait. It returns [ErrDeliveryLost] if any
// of their messages has been delivered again since. The others are extended all the same.
func (c *Client) Extend(ctx context.Context, deliveries ...*Delivery) error {
	superseded, err := c.answer(ctx, wire.Confirm{Action: wire.ActionRenew}, deliveries)
	if err == nil && superseded > 0 {
		return ErrDeliveryLost
	}
	return err
}

// answer says the same of each delivery, and counts the renewals that came too late.
func (c *Client) answer(ctx context.Context, confirm wire.Confirm, deliveries []*Delivery) (superseded int, err error) {
	if slices.ContainsFunc(deliveries, func(d *Delivery) bool { return d == nil || d.fetched == nil }) {
		return 0, errors.New("a delivery is not from Fetch; those of Consume are answered by the handler's result")
	}
	bySource := map[fetchSource][]wire.Confirm{}
	for _, d := range deliveries {
		confirm.Seq, confirm.Attempt = d.fetched.seq, d.fetched.attempt
		bySource[d.fetched.fetchSource] = append(bySource[d.fetched.fetchSource], confirm)
	}
	for from, confirms := range bySource {
		count, failure := c.sendConfirms(ctx, from, confirms)
		superseded, err = superseded+count, errors.Join(err, failure)
	}
	return superseded, err
}

func (c *Client) sendConfirms(ctx context.Context, to fetchSource, confirms []wire.Confirm) (superseded int, err error) {
	for shortened := false; len(confirms) > 0; {
		data, count := encodeConfirms(nil, c.caller.Conn, wire.GroupToken(to.token), confirms)
		reply, err := c.caller.Confirm(ctx, to.queue, to.group, data)
		if errors.Is(err, wire.CodeBadRequest) && !shortened {
			for i, confirm := range confirms {
				confirms[i] = confirm.ForFirstRelease()
			}
			shortened = true
			continue
		}
		if err != nil {
			return superseded, err
		}
		late, err := wire.DecodeConfirmed(reply)
		if err != nil {
			return superseded, err
		}
		superseded, confirms = superseded+len(late), confirms[count:]
	}
	return superseded, nil
}
