package itests

import (
	"context"
	"iter"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
)

// century is the longest delay and window. Nothing else in a sample waits for a time.
const century = 100 * 365 * 24 * time.Hour

var (
	orderSettings = client.Settings{
		DedupWindow: century, MaxMessages: 1000,
		Policy: client.Policy{AckWait: time.Hour, Backoff: []time.Duration{time.Second}, MaxUnconfirmed: 50, MaxDeliveries: 9},
	}
	orderGroups = []client.Group{{Name: "billing", Policy: client.Policy{MaxDeliveries: 3}}, {Name: "shipping"}}
	orders      = []client.Message{
		{Body: []byte("confirmed by both"), ID: "remembered"},
		{Body: []byte("dead for billing")},
		{Body: []byte("\x00with headers\xff"), Header: nats.Header{"Trace": {"a", "b"}}},
		{Body: []byte("first of its key"), Key: "customer"},
		{Body: []byte("second of its key"), Key: "customer"},
		{Body: []byte("delayed"), Delay: century},
	}
)

// sample is a set of queues that holds some of everything that the first release can
// store. One build writes it, and another checks it.
type sample struct {
	*client.Client
	conn *nats.Conn
	t    *testing.T
	name string
}

func newSample(t *testing.T, conn *nats.Conn, name string) sample {
	hf, err := client.New(conn, client.WithPatience(Patience))
	require.NoError(t, err)
	return sample{hf, conn, t, name}
}

func (s sample) queue(kind string) string { return s.name + "-" + kind }

func (s sample) put(kind string, m client.Message) client.Receipt {
	receipt, err := s.Put(s.t.Context(), s.queue(kind), m)
	require.NoError(s.t, err)
	return receipt
}

func (s sample) take(kind, group string, count int, result error) (taken []client.Delivery) {
	require.NoError(s.t, s.Consume(s.t.Context(), s.queue(kind), func(_ context.Context, d *client.Delivery) error {
		taken = append(taken, *d)
		return result
	}, client.ConsumeOptions{Group: group, Limit: count, Idle: Patience}))
	require.Len(s.t, taken, count)
	return taken
}

func (s sample) info(kind string) client.QueueInfo {
	info, err := s.QueueInfo(s.t.Context(), s.queue(kind))
	require.NoError(s.t, err)
	return info
}

func (s sample) only(messages iter.Seq2[client.StoredMessage, error]) client.StoredMessage {
	var all []client.StoredMessage
	for m, err := range messages {
		require.NoError(s.t, err)
		all = append(all, m)
	}
	require.Len(s.t, all, 1)
	return all[0]
}

func (s sample) write() {
	t, ctx := s.t, s.t.Context()
	require.NoError(t, s.CreateQueue(ctx, s.queue("orders"), orderSettings, orderGroups...))
	for _, m := range orders {
		s.put("orders", m)
	}
	s.take("orders", "billing", 1, nil)
	s.take("orders", "billing", 1, client.Reject("no such card"))
	s.take("orders", "shipping", 1, nil)

	require.NoError(t, s.CreateQueue(ctx, s.queue("events"), client.Settings{Subjects: []string{s.name + ".>"}}))
	s.put("events", client.Message{Body: []byte("purged")})
	_, err := s.PurgeQueue(ctx, s.queue("events"))
	require.NoError(t, err)
	_, err = s.conn.Request(s.name+".login", []byte("captured"), Patience)
	require.NoError(t, err)
	require.NoError(t, s.PauseGroup(ctx, s.queue("events"), "default"))

	require.NoError(t, s.CreateQueue(ctx, s.queue("deleted"), client.Settings{}))
	s.put("deleted", client.Message{Body: []byte("gone")})
	require.NoError(t, s.DeleteQueue(ctx, s.queue("deleted")))
}

// check requires all that write left. It consumes the orders, so it passes only once.
func (s sample) check() {
	s.checkOrders()
	s.checkEvents()
}

func (s sample) checkOrders() {
	t, info := s.t, s.info("orders")
	require.Equal(t, orderSettings.Policy, info.Settings.Policy)
	require.Equal(t, century, info.Settings.DedupWindow)
	require.EqualValues(t, 1000, info.Settings.MaxMessages)
	require.EqualValues(t, 5, info.Messages)
	for i := range info.Groups {
		info.Groups[i].OldestAge = 0
	}
	require.Equal(t, []client.GroupInfo{
		{Group: orderGroups[0], Ready: 2, Blocked: 1, Delayed: 1, Dead: 1},
		{Group: orderGroups[1], Ready: 3, Blocked: 1, Delayed: 1},
	}, info.Groups)

	dead := s.only(s.Dead(t.Context(), s.queue("orders"), "billing"))
	require.Equal(t, orders[1].Body, dead.Body)
	require.Contains(t, dead.Reason, "no such card")
	require.Equal(t, 1, dead.Deliveries)

	for group, first := range map[string]int{"billing": 2, "shipping": 1} {
		for i, d := range s.take("orders", group, 5-first, nil) {
			want := orders[first+i]
			require.EqualValues(t, first+i+1, d.Seq)
			require.Equal(t, want.Body, d.Body)
			require.Equal(t, want.Key, d.Key)
			require.Equal(t, want.Header["Trace"], d.Header["Trace"])
			require.Equal(t, 1, d.Deliveries)
		}
	}
	require.Equal(t, client.Receipt{Seq: 1, Duplicate: true}, s.put("orders", orders[0]))
	require.Equal(t, client.Receipt{Seq: 7}, s.put("orders", client.Message{Body: []byte("new")}))
}

func (s sample) checkEvents() {
	t := s.t
	require.True(t, s.info("events").Groups[0].Paused)
	kept := s.only(s.Peek(t.Context(), s.queue("events"), "default"))
	require.EqualValues(t, 2, kept.Seq)
	require.Equal(t, "captured", string(kept.Body))
	require.Equal(t, s.name+".login", kept.Subject)
}

func (s sample) remove() {
	require.NoError(s.t, s.DeleteQueue(s.t.Context(), s.queue("orders")))
	require.NoError(s.t, s.DeleteQueue(s.t.Context(), s.queue("events")))
}
