package itests

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
)

// clientQueue is a queue of one subtest's own.
type clientQueue struct {
	*client.Client
	t    *testing.T
	name string
}

func (q clientQueue) put(bodies ...string) {
	q.t.Helper()
	producer, err := q.Producer(q.name, client.ProducerOptions{})
	require.NoError(q.t, err)
	for _, body := range bodies {
		_, err := producer.PutAsync(q.t.Context(), client.Message{Body: []byte(body)})
		require.NoError(q.t, err)
	}
	require.NoError(q.t, producer.Flush(q.t.Context()))
}

// take answers so many of a group's deliveries with the result, and returns them.
func (q clientQueue) take(group string, count int, result error) (taken []client.Delivery) {
	q.t.Helper()
	require.NoError(q.t, q.Consume(q.t.Context(), q.name, func(_ context.Context, d *client.Delivery) error {
		taken = append(taken, *d)
		return result
	}, client.ConsumeOptions{Group: group, Limit: count, Idle: Patience}))
	require.Len(q.t, taken, count)
	return taken
}

func (q clientQueue) info() client.QueueInfo {
	q.t.Helper()
	info, err := q.QueueInfo(q.t.Context(), q.name)
	require.NoError(q.t, err)
	return info
}

func (q clientQueue) list(messages iter.Seq2[client.StoredMessage, error]) (all []client.StoredMessage) {
	q.t.Helper()
	for m, err := range messages {
		require.NoError(q.t, err)
		all = append(all, m)
	}
	return all
}

func TestClient(t *testing.T) {
	cluster := Start(t, 3, Partitions(2), NATSConfig("max_payload: 65536"))
	c := newClient(t, cluster.Conn)
	story := func(name string, settings client.Settings, tell func(*testing.T, clientQueue)) {
		t.Run(name, func(t *testing.T) {
			require.NoError(t, c.CreateQueue(t.Context(), name, settings))
			tell(t, clientQueue{c, t, name})
		})
	}

	story("all-of-a-message-arrives", client.Settings{Subjects: []string{"events.>"}}, func(t *testing.T, q clientQueue) {
		m := client.Message{Body: []byte{0, 0xff}, Header: nats.Header{"Trace": {"1", "2"}}, ID: "id", Key: "key", Delay: time.Millisecond}
		for _, want := range []client.Receipt{{Seq: 1}, {Seq: 1, Duplicate: true}} {
			receipt, err := q.Put(t.Context(), q.name, m)
			require.NoError(t, err)
			require.Equal(t, want, receipt)
		}
		first := q.take("", 1, nil)[0]
		require.WithinDuration(t, time.Now(), first.Time, Patience)
		require.Equal(t, client.Delivery{
			Seq: 1, Body: m.Body, Key: "key", Subject: "hf.put." + q.name, Time: first.Time, Deliveries: 1,
			Header: nats.Header{"Trace": {"1", "2"}, wire.HeaderID: {"id"}, wire.HeaderKey: {"key"}, wire.HeaderDelay: {"1ms"}},
		}, first)

		_, err := cluster.Conn.Request("events.eu", nil, Patience)
		require.NoError(t, err)
		require.Equal(t, "events.eu", q.take("", 1, nil)[0].Subject)
	})

	story("the-largest-messages-pass", client.Settings{}, func(t *testing.T, q clientQueue) {
		largest := bytes.Repeat([]byte("x"), 65536-wire.Headroom)
		q.put("small", string(largest), string(largest), "small")
		require.Equal(t, largest, q.take("", 4, nil)[2].Body)
		_, err := q.Put(t.Context(), q.name, client.Message{Body: append(largest, 'x')})
		require.ErrorIs(t, err, client.ErrTooLarge)
	})

	story("a-zero-setting-is-the-clusters-default", client.Settings{}, func(t *testing.T, q clientQueue) {
		defaults := q.info().Settings
		changed := client.Settings{
			Subjects: []string{"changed"}, DedupWindow: -1, MaxAge: time.Hour, MaxMessages: 1, MaxBytes: 2,
			Policy: client.Policy{AckWait: time.Second, Backoff: []time.Duration{time.Minute}, MaxUnconfirmed: 3, MaxDeliveries: 4},
		}
		update := func(settings client.Settings) client.Settings {
			require.NoError(t, q.UpdateQueue(t.Context(), q.name, func(s *client.Settings) { *s = settings }))
			return q.info().Settings
		}
		require.Equal(t, changed, update(changed))
		require.Equal(t, defaults, update(client.Settings{}))
	})

	story("a-full-queue-refuses", client.Settings{MaxMessages: 1}, func(t *testing.T, q clientQueue) {
		q.put("a")
		_, err := q.Put(t.Context(), q.name, client.Message{})
		require.ErrorIs(t, err, client.ErrQueueFull)
		require.NotErrorIs(t, err, client.ErrOutcomeUnknown)
		require.NoError(t, q.UpdateQueue(t.Context(), q.name, func(s *client.Settings) { s.MaxMessages = 0 }))
		q.put("b")
		purged, err := q.PurgeQueue(t.Context(), q.name)
		require.NoError(t, err)
		require.Equal(t, uint64(2), purged)
	})

	story("failures-end-among-the-dead", client.Settings{Policy: client.Policy{MaxDeliveries: 2}}, func(t *testing.T, q clientQueue) {
		q.put("fails")
		require.Equal(t, 2, q.take("", 2, errors.New("failed"))[1].Deliveries)
		q.put("rejected")
		q.take("", 1, client.Reject("no such user"))
		q.put("later")
		q.take("", 1, client.RetryAfter(time.Hour))
		require.Equal(t, uint64(1), q.info().Groups[0].Delayed)

		dead := q.list(q.Dead(t.Context(), q.name, "default"))
		require.Len(t, dead, 2)
		require.Equal(t, []any{"fails", 2, "no such user"}, []any{string(dead[0].Body), dead[0].Deliveries, dead[1].Reason})
		retried, err := q.RetryDead(t.Context(), q.name, "default", 2, 3)
		require.NoError(t, err)
		discarded, err := q.DiscardDead(t.Context(), q.name, "default", 1)
		require.NoError(t, err)
		require.Equal(t, []uint64{1, 1}, []uint64{retried, discarded})
		require.Equal(t, "rejected", string(q.take("", 1, nil)[0].Body))
	})

	story("a-stopped-consumer-leaves-nothing-in-flight", client.Settings{}, func(t *testing.T, q clientQueue) {
		q.put(make([]string, 1500)...)
		ctx, stop := context.WithCancel(t.Context())
		require.NoError(t, q.Consume(ctx, q.name, func(ctx context.Context, d *client.Delivery) error {
			if d.Seq > 300 {
				stop()
			}
			return ctx.Err()
		}, client.ConsumeOptions{}))
		require.Equal(t, uint64(1200), q.info().Groups[0].Ready)
		require.Len(t, q.list(q.Peek(t.Context(), q.name, "default")), 1200)
		next := q.take("", 1, nil)[0]
		require.Equal(t, []int{301, 1}, []int{int(next.Seq), next.Deliveries})
	})

	story("groups-come-and-go", client.Settings{}, func(t *testing.T, q clientQueue) {
		ctx := t.Context()
		q.put("old")
		require.NoError(t, q.AddGroup(ctx, q.name, client.Group{Name: "all"}, client.FromOldest))
		require.NoError(t, q.AddGroup(ctx, q.name, client.Group{Name: "new"}, client.FromNow))
		q.put("new")
		require.Equal(t, "old", string(q.take("all", 1, nil)[0].Body))

		overriding := client.Group{Name: "new", Policy: client.Policy{AckWait: time.Hour}}
		require.ErrorIs(t, q.AddGroup(ctx, q.name, overriding, client.FromNow), client.ErrGroupExists)
		require.NoError(t, errors.Join(q.UpdateGroup(ctx, q.name, overriding), q.PauseGroup(ctx, q.name, "new")))
		paused := q.info().Groups[2]
		require.Equal(t, client.GroupInfo{Group: overriding, Ready: 1, Paused: true, OldestAge: paused.OldestAge}, paused)
		require.NoError(t, q.ResumeGroup(ctx, q.name, "new"))
		require.Equal(t, "new", string(q.take("new", 1, nil)[0].Body))

		err := q.Consume(ctx, q.name, func(context.Context, *client.Delivery) error {
			return q.RemoveGroup(ctx, q.name, "all")
		}, client.ConsumeOptions{Group: "all"})
		require.ErrorIs(t, err, client.ErrNoGroup)
	})

	story("a-deleted-queue-is-missing", client.Settings{}, func(t *testing.T, q clientQueue) {
		ctx := t.Context()
		require.ErrorIs(t, q.CreateQueue(ctx, q.name, client.Settings{MaxAge: time.Hour}), client.ErrQueueExists)
		put := func() (client.Receipt, error) { return q.Put(ctx, q.name, client.Message{}) }
		_, err := put()
		require.NoError(t, err)
		require.ErrorIs(t, q.Consume(ctx, q.name, func(context.Context, *client.Delivery) error {
			return q.DeleteQueue(context.WithoutCancel(ctx), q.name)
		}, client.ConsumeOptions{}), client.ErrNoQueue)
		_, err = put()
		require.ErrorIs(t, err, client.ErrNoQueue)
		require.NotErrorIs(t, err, client.ErrOutcomeUnknown)
		names, err := q.Queues(ctx)
		require.NoError(t, err)
		require.NotContains(t, names, q.name)

		require.NoError(t, q.CreateQueue(ctx, q.name, client.Settings{}))
		receipt, err := put()
		require.NoError(t, err)
		require.Equal(t, uint64(1), receipt.Seq)
	})
}
