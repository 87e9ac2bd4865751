package itests

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// Patience is how long a test waits for what must happen.
	Patience = 60 * time.Second
	// attempt is how long one try of a repeatable request waits.
	attempt = 2 * time.Second
	poll    = 10 * time.Millisecond
)

// Eventually waits until check returns nil, and otherwise fails with its last error.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	require.NoError(t, until(ctx, check))
}

func until(ctx context.Context, check func() error) error {
	ticker := time.NewTicker(poll)
	defer ticker.Stop()
	for {
		err := check()
		if err == nil {
			return nil
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return err
		}
	}
}

// Unless returns nil if ok, and otherwise the error described. It is for Eventually.
func Unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// Connect opens a connection that keeps reconnecting, and closes with the test.
func Connect(t testing.TB, urls string, options ...nats.Option) *nats.Conn {
	t.Helper()
	var conn *nats.Conn
	options = append([]nats.Option{
		nats.MaxReconnects(-1), nats.ReconnectWait(20 * time.Millisecond), nats.ReconnectJitter(0, 0),
		nats.PingInterval(time.Second), nats.MaxPingsOutstanding(4), nats.FlusherTimeout(attempt),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	}, options...)
	Eventually(t, func() (err error) {
		conn, err = nats.Connect(urls, options...)
		return err
	})
	t.Cleanup(conn.Close)
	return conn
}

// Users acts as a cluster's clients, with stock nats.go alone, and remembers what
// they were told for the audit.
type Users struct {
	t testing.TB
	// Conn moves to another node when its own goes.
	Conn    *nats.Conn
	history *history
}

// Via returns the same users on a connection to one node.
func (u *Users) Via(url string) *Users {
	return &Users{t: u.t, Conn: Connect(u.t, url, nats.IgnoreDiscoveredServers()), history: u.history}
}

// Admin makes one admin request. The reply, which may be nil, is decoded from JSON.
func (u *Users) Admin(op wire.Op, request string, reply any, names ...string) error {
	answer, err := u.Conn.Request(wire.DefaultPrefix.Admin(op, names...), []byte(request), 5*attempt)
	if err != nil {
		return err
	}
	if err := wire.ReplyError(answer.Data); err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(answer.Data, reply)
}

// MustAdmin repeats an admin request until it succeeds.
func (u *Users) MustAdmin(op wire.Op, request string, reply any, names ...string) {
	u.t.Helper()
	Eventually(u.t, func() error { return u.Admin(op, request, reply, names...) })
}

// CreateQueue makes a queue with settings in JSON, which may be empty.
func (u *Users) CreateQueue(name, settings string) (info wire.QueueInfo) {
	u.t.Helper()
	u.MustAdmin(wire.OpQueueCreate, cmp.Or(settings, "{}"), &info, name)
	u.history.created(info)
	return info
}

// QueuePerPartition makes queues until each partition has one, and returns those,
// indexed by partition.
func (u *Users) QueuePerPartition(settings string) []string {
	u.t.Helper()
	queues := make([]string, len(u.Status().Partitions))
	for i, missing := 0, len(queues); missing > 0; i++ {
		require.Less(u.t, i, 20*len(queues), "queues are not spread over the partitions")
		if info := u.CreateQueue(fmt.Sprintf("q%d", i), settings); queues[info.Partition] == "" {
			queues[info.Partition] = info.Name
			missing--
		}
	}
	return queues
}

// Info describes a queue.
func (u *Users) Info(queue string) (info wire.QueueInfo) {
	u.t.Helper()
	u.MustAdmin(wire.OpQueueInfo, "", &info, queue)
	return info
}

// Status is some node's view of the cluster.
func (u *Users) Status() (status wire.Status) {
	u.t.Helper()
	u.MustAdmin(wire.OpStatus, "", &status)
	return status
}

// PartitionOf returns the partition of a queue that CreateQueue made.
func (u *Users) PartitionOf(queue string) cluster.PartitionID { return u.history.partitionOf(queue) }

// Put is one attempt to store a message.
type Put struct {
	done chan struct{}
	// Seq and Duplicate are set once Wait has returned nil.
	Seq       uint64 `json:"seq"`
	Duplicate bool   `json:"duplicate"`
	err       error
}

// Wait returns the put's outcome: nil, a *wire.Error, or an error of NATS.
func (p *Put) Wait() error {
	<-p.done
	return p.err
}

// Pending reports whether there is no outcome yet.
func (p *Put) Pending() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}

// PutAsync sends a message once, and does not wait. A body names its message for
// the audit, so its first line must be unique in its queue. That is also its Nats-Msg-Id.
func (u *Users) PutAsync(queue, body string) *Put {
	put := &Put{done: make(chan struct{})}
	ctx, cancel := context.WithTimeout(u.t.Context(), Patience)
	go func() {
		defer close(put.done)
		defer cancel()
		put.err = u.send(ctx, queue, body, put)
	}()
	return put
}

// TryPut sends a message once, and waits.
func (u *Users) TryPut(queue, body string) error { return u.PutAsync(queue, body).Wait() }

// BrieflyTryPut gives up soon, as NATS drops a put that meets a change of primary.
func (u *Users) BrieflyTryPut(queue, body string) error {
	ctx, cancel := context.WithTimeout(u.t.Context(), attempt)
	defer cancel()
	return u.send(ctx, queue, body, new(Put))
}

// Put sends a message until it is acknowledged, and returns its sequence number.
func (u *Users) Put(queue, body string) uint64 {
	u.t.Helper()
	var put Put
	Eventually(u.t, func() error {
		ctx, cancel := context.WithTimeout(u.t.Context(), attempt)
		defer cancel()
		return u.send(ctx, queue, body, &put)
	})
	return put.Seq
}

func (u *Users) send(ctx context.Context, queue, body string, put *Put) error {
	message := &nats.Msg{Subject: wire.DefaultPrefix.Put(queue), Data: []byte(body), Header: nats.Header{nats.MsgIdHdr: {idOf(body)}}}
	u.history.sending(queue, body)
	answer, err := u.Conn.RequestMsgWithContext(ctx, message)
	if err == nil {
		err = cmp.Or(wire.ReplyError(answer.Data), json.Unmarshal(answer.Data, put))
	}
	if err == nil && put.Seq == 0 {
		u.t.Errorf("a put to %s was answered with %q", queue, answer.Data)
	}
	refusal, _ := errors.AsType[*wire.Error](err)
	switch {
	case err == nil:
		u.history.acknowledged(queue, body, put.Seq)
	case refusal != nil && refusal.Status < 500:
		u.history.refused(queue, body)
	}
	return err
}

// Delivery is a fetched message.
type Delivery struct {
	Queue, Group, Body string
	Seq                uint64
	Deliveries         int
	Msg                *nats.Msg
}

// Fetch makes one fetch, and returns what came. It fails only if it could not ask.
func (u *Users) Fetch(queue, group string, batch int, wait time.Duration) (deliveries []Delivery, err error) {
	inbox, err := u.Conn.SubscribeSync(u.Conn.NewInbox())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, inbox.Unsubscribe()) }()
	asked := u.history.now()
	request := fmt.Appendf(nil, `{"batch":%d,"wait":%q}`, batch, wait)
	if err := u.Conn.PublishRequest(wire.DefaultPrefix.Fetch(queue, group), inbox.Subject, request); err != nil {
		return nil, err
	}
	for len(deliveries) < batch {
		message, err := inbox.NextMsg(wait + attempt)
		if err != nil || message.Header.Get("Holdfast-End") != "" {
			break
		}
		d := Delivery{Queue: queue, Group: group, Body: string(message.Data), Msg: message}
		var seqErr, countErr error
		d.Seq, seqErr = strconv.ParseUint(message.Header.Get("Holdfast-Seq"), 10, 64)
		d.Deliveries, countErr = strconv.Atoi(message.Header.Get("Holdfast-Deliveries"))
		if err := errors.Join(seqErr, countErr); err != nil {
			return deliveries, err
		}
		u.history.delivered(d, asked)
		deliveries = append(deliveries, d)
	}
	return deliveries, nil
}

// Take fetches until count messages have come, and confirms none.
func (u *Users) Take(queue, group string, count int) (deliveries []Delivery) {
	u.t.Helper()
	Eventually(u.t, func() error {
		more, err := u.Fetch(queue, group, count-len(deliveries), 200*time.Millisecond)
		deliveries = append(deliveries, more...)
		return errors.Join(err, Unless(len(deliveries) == count, "%d of %d messages came", len(deliveries), count))
	})
	return deliveries
}

// Confirm confirms deliveries once each, and fails unless all are answered.
func (u *Users) Confirm(deliveries ...Delivery) error { return u.confirm(Patience, deliveries) }

// TryConfirm gives up soon, for a caller who expects faults and will try again.
func (u *Users) TryConfirm(deliveries ...Delivery) error { return u.confirm(attempt, deliveries) }

func (u *Users) confirm(patience time.Duration, deliveries []Delivery) (err error) {
	prefix := u.Conn.NewInbox() + "."
	inbox, err := u.Conn.SubscribeSync(prefix + "*")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, inbox.Unsubscribe()) }()
	for i, d := range deliveries {
		u.history.confirming(d)
		if err := u.Conn.PublishRequest(d.Msg.Reply, prefix+strconv.Itoa(i), []byte("+ACK")); err != nil {
			return err
		}
	}
	for range deliveries {
		answer, err := inbox.NextMsg(patience)
		if err != nil {
			return err
		}
		i, err := strconv.Atoi(answer.Subject[len(prefix):])
		if err != nil {
			return err
		}
		u.history.confirmed(deliveries[i])
	}
	return nil
}

// Drain fetches and confirms until a group has nothing left, and returns the bodies
// in the order of their deliveries.
func (u *Users) Drain(queue, group string) (bodies []string) {
	u.t.Helper()
	for {
		var deliveries []Delivery
		Eventually(u.t, func() (err error) {
			deliveries, err = u.Fetch(queue, group, 1000, poll)
			if err != nil || len(deliveries) > 0 {
				return err
			}
			for _, g := range u.Info(queue).Groups {
				if g.Name == group && g.Ready+g.Delayed+g.InFlight+g.Blocked > 0 {
					return fmt.Errorf("queue %s still holds %+v", queue, g)
				}
			}
			return nil
		})
		if len(deliveries) == 0 {
			return bodies
		}
		for _, d := range deliveries {
			bodies = append(bodies, d.Body)
		}
		Eventually(u.t, func() error { return u.TryConfirm(deliveries...) })
	}
}
