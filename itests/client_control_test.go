package itests

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
)

// on is a subject that the queue captures.
func (q clientQueue) on(tail string) string { return q.name + "." + tail }

func (q clientQueue) send(messages ...client.Message) {
	q.t.Helper()
	for _, m := range messages {
		_, err := q.Put(q.t.Context(), q.name, m)
		require.NoError(q.t, err)
	}
}

// sendOn puts a message on each of the subjects, with the subject's tail as its body.
func (q clientQueue) sendOn(tails ...string) {
	q.t.Helper()
	for _, tail := range tails {
		q.send(client.Message{Subject: q.on(tail), Body: []byte(tail)})
	}
}

// ready fetches what a group has ready.
func (q clientQueue) ready(group string) []*client.Delivery {
	q.t.Helper()
	deliveries, err := q.Fetch(q.t.Context(), q.name, client.FetchOptions{Group: group, Max: 100})
	require.NoError(q.t, err)
	return deliveries
}

// drain confirms what a group has ready, and returns the bodies.
func (q clientQueue) drain(group string) (bodies []string) {
	q.t.Helper()
	for batch := q.ready(group); len(batch) > 0; batch = q.ready(group) {
		for _, d := range batch {
			bodies = append(bodies, string(d.Body))
		}
		require.NoError(q.t, q.Confirm(q.t.Context(), batch...))
	}
	return bodies
}

func (q clientQueue) bodies(messages iter.Seq2[client.StoredMessage, error]) (bodies []string) {
	q.t.Helper()
	for _, m := range q.list(messages) {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

func (q clientQueue) find(query client.Query) []string {
	q.t.Helper()
	return q.bodies(q.Find(q.t.Context(), q.name, query))
}

func (q clientQueue) replay(options client.ReplayOptions) []string {
	q.t.Helper()
	return q.bodies(q.Replay(q.t.Context(), q.name, options))
}

func errorOf(messages iter.Seq2[client.StoredMessage, error]) error {
	for _, err := range messages {
		return err
	}
	return nil
}

func TestTheGoClientControlsWhatIsKept(t *testing.T) {
	t.Parallel()
	c := Start(t, 1, NATSConfig("max_payload: 131072"))
	queues := 0
	story := func(name string, settings client.Settings, tell func(*testing.T, clientQueue)) {
		queues++
		queue := fmt.Sprint("q", queues)
		settings.Subjects = []string{queue + ".>"}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			q := clientQueue{newClient(t, c.Conn), t, queue}
			require.NoError(t, q.CreateQueue(t.Context(), queue, settings))
			tell(t, q)
		})
	}
	forever := client.Settings{Retain: client.Forever}

	story("a group seeks back and forth alone", forever, func(t *testing.T, q clientQueue) {
		ctx := t.Context()
		require.NoError(t, q.AddGroup(ctx, q.name, client.Group{Name: "eu", Filters: []string{q.on("eu.>")}}, client.FromOldest))
		q.sendOn("eu.1", "us.2", "eu.3")
		require.Equal(t, []string{"eu.1", "eu.3"}, q.drain("eu"))
		require.Len(t, q.drain(""), 3)
		info := q.info()
		require.Equal(t, []uint64{3, 3, 1}, []uint64{info.Messages, info.Retained, info.FirstSeq})
		require.Equal(t, []string{q.on("eu.>")}, info.Groups[1].Filters)
		require.Equal(t, client.Forever, info.Settings.Retain)

		seq, err := q.SeekGroup(ctx, q.name, "eu", client.Point{Ago: time.Hour})
		require.NoError(t, err)
		require.Equal(t, uint64(1), seq)
		require.Equal(t, []string{"eu.1", "eu.3"}, q.drain("eu"))
		require.Empty(t, q.ready(""))
		q.sendOn("eu.4")
		_, err = q.SeekGroup(ctx, q.name, "eu", client.Point{Now: true})
		require.NoError(t, err)
		require.Empty(t, q.ready("eu"))
		require.Equal(t, []string{"eu.4"}, q.drain(""))

		third := q.list(q.Peek(ctx, q.name, ""))[2]
		for name, start := range map[string]client.Point{"seq": {Seq: 3}, "time": {Time: third.Time}} {
			require.NoError(t, q.AddGroupAt(ctx, q.name, client.Group{Name: name}, start))
			require.Equal(t, []string{"eu.3", "eu.4"}, q.drain(name), name)
		}
		_, err = q.SeekGroup(ctx, q.name, "eu", client.Point{Now: true, Seq: 1})
		require.ErrorIs(t, err, client.ErrBadRequest)
		_, err = q.SeekGroup(ctx, q.name, "nobody", client.Point{})
		require.ErrorIs(t, err, client.ErrNoGroup)
	})

	story("filters stay until an update gives others", client.Settings{}, func(t *testing.T, q clientQueue) {
		ctx := t.Context()
		group := client.Group{Name: "default", Filters: []string{q.on("a")}}
		require.NoError(t, q.UpdateGroup(ctx, q.name, group))
		policy := client.Policy{Rate: client.Rate{Count: 6000, Per: time.Minute}, OnDead: client.HoldKey}
		require.NoError(t, q.UpdateGroup(ctx, q.name, client.Group{Name: "default", Policy: policy}))
		group.Policy = policy
		require.Equal(t, group, q.info().Groups[0].Group)
		require.NoError(t, q.UpdateGroup(ctx, q.name, client.Group{Name: "default", Filters: []string{}}))
		require.Equal(t, client.Group{Name: "default"}, q.info().Groups[0].Group)

		require.ErrorIs(t, q.UpdateGroup(ctx, q.name, client.Group{Name: "default", Filters: []string{"a..b"}}), client.ErrBadSettings)
		policy.Rate.Per = 5 * time.Second
		require.ErrorContains(t, q.UpdateGroup(ctx, q.name, client.Group{Name: "default", Policy: policy}), "second, minute or hour")
	})

	story("a replay gives whole bodies and follows", forever, func(t *testing.T, q clientQueue) {
		require.NoError(t, q.RemoveGroup(t.Context(), q.name, "default"))
		large := bytes.Repeat([]byte("0123456789\xff"), 11_000)
		q.sendOn("a", "b")
		q.send(client.Message{Subject: q.on("a"), Body: large})
		require.Equal(t, []string{"a", "b", string(large)}, q.replay(client.ReplayOptions{}))
		require.Equal(t, []string{string(large)}, q.replay(client.ReplayOptions{From: client.Point{Seq: 2}, Subject: q.on("a")}))
		require.Empty(t, q.replay(client.ReplayOptions{From: client.Point{Now: true}}))
		last, err := q.Last(t.Context(), q.name, q.on("*"))
		require.NoError(t, err)
		require.Equal(t, large, last.Body)

		ctx, cancel := context.WithTimeout(t.Context(), Patience)
		defer cancel()
		var followed []uint64
		for m, err := range q.Replay(ctx, q.name, client.ReplayOptions{Subject: q.on("b"), Follow: true}) {
			if err != nil {
				require.ErrorIs(t, err, context.Canceled)
			} else if followed = append(followed, m.Seq); len(followed) < 3 {
				q.sendOn("a", "b")
			} else {
				cancel()
			}
		}
		require.Equal(t, []uint64{2, 5, 7}, followed)
		require.ErrorIs(t, errorOf(q.Replay(t.Context(), q.name, client.ReplayOptions{Subject: "a.>.b"})), client.ErrBadRequest)
		require.ErrorIs(t, errorOf(q.Replay(t.Context(), "missing", client.ReplayOptions{Follow: true})), client.ErrNoQueue)
	})

	story("subjects are counted, limited, rolled up and purged", client.Settings{MaxPerSubject: 2}, func(t *testing.T, q clientQueue) {
		ctx := t.Context()
		counts := func() map[string]uint64 {
			counts, err := q.Subjects(ctx, q.name, ">")
			require.NoError(t, err)
			return counts
		}
		q.sendOn("a", "a", "a", "b", "b")
		q.put("own")
		require.Equal(t, map[string]uint64{q.on("a"): 2, q.on("b"): 2, "hf.put." + q.name: 1}, counts())

		_, err := q.Put(ctx, q.name, client.Message{Subject: q.on("b"), ExpectSubjectSeq: new(uint64(4))})
		require.ErrorIs(t, err, client.ErrConflict)
		_, err = q.Put(ctx, q.name, client.Message{ExpectLastSeq: new(uint64(0))})
		require.ErrorIs(t, err, client.ErrConflict)
		_, err = q.Put(ctx, q.name, client.Message{Subject: "elsewhere"})
		require.ErrorContains(t, err, "elsewhere")
		q.send(client.Message{Subject: q.on("b"), Rollup: true, ExpectSubjectSeq: new(uint64(5)), ExpectLastSeq: new(uint64(6))})

		_, err = q.PurgeSubject(ctx, q.name, "")
		require.ErrorIs(t, err, client.ErrBadRequest)
		purged, err := q.PurgeSubject(ctx, q.name, q.on("a"))
		require.NoError(t, err)
		require.Equal(t, uint64(2), purged)
		require.Equal(t, map[string]uint64{q.on("b"): 1, "hf.put." + q.name: 1}, counts())
		_, err = q.Last(ctx, q.name, q.on("a"))
		require.ErrorIs(t, err, client.ErrNotFound)
	})

	story("messages are found, released and deleted", client.Settings{}, func(t *testing.T, q clientQueue) {
		ctx, due := t.Context(), time.Now().Add(time.Hour).Truncate(time.Second)
		q.send(
			client.Message{Body: []byte("taken"), Key: "k"}, client.Message{Body: []byte("behind"), Key: "k"},
			client.Message{Body: []byte("cancelled"), ID: "job-7", Delay: time.Hour}, client.Message{Body: []byte("later"), At: due, Subject: q.on("x")},
		)
		require.Len(t, q.ready(""), 1)
		q.put("ready")
		for state, want := range map[client.State][]string{
			client.StateInFlight: {"taken"}, client.StateBlocked: {"behind"}, client.StateDelayed: {"cancelled", "later"},
			client.StateReady: {"ready"}, client.StateDead: nil, client.StateRetained: nil,
		} {
			require.Equal(t, want, q.find(client.Query{State: state}), state)
		}
		require.Equal(t, []string{"taken", "behind"}, q.find(client.Query{Key: "k"}))
		require.Equal(t, []string{"cancelled"}, q.find(client.Query{ID: "job-7"}))
		later := q.list(q.Find(ctx, q.name, client.Query{Group: "default", Subject: q.on("x")}))[0]
		require.Equal(t, client.StateDelayed, later.State)
		require.WithinDuration(t, due, later.Due, time.Second)
		require.ErrorIs(t, errorOf(q.Find(ctx, q.name, client.Query{State: "asleep"})), client.ErrBadRequest)

		deleted, err := q.DeleteMessages(ctx, q.name, 1, 3, 99)
		require.NoError(t, err)
		released, err := q.ReleaseMessages(ctx, q.name, 3, 4, 5)
		require.NoError(t, err)
		require.Equal(t, []uint64{2, 1}, []uint64{deleted, released})
		require.ElementsMatch(t, []string{"behind", "later", "ready"}, q.drain(""))
	})

	story("fetched messages are answered", client.Settings{}, func(t *testing.T, q clientQueue) {
		ctx := t.Context()
		q.send(client.Message{Body: []byte("bulk")}, client.Message{Body: []byte("urgent"), Priority: 9, Subject: q.on("x")})
		first, err := q.Fetch(ctx, q.name, client.FetchOptions{})
		require.NoError(t, err)
		require.Len(t, first, 1)
		require.Equal(t, []any{"urgent", 9, q.on("x")}, []any{string(first[0].Body), first[0].Priority, first[0].Subject})
		require.NoError(t, q.Extend(ctx, first...))
		require.NoError(t, q.Fail(ctx, errors.New("not yet"), first...))

		both := q.ready("")
		require.Len(t, both, 2)
		require.Equal(t, 2, both[0].Deliveries)
		require.ErrorIs(t, q.Extend(ctx, first...), client.ErrDeliveryLost)
		require.NoError(t, q.Fail(ctx, client.Reject("never"), both[0]))
		require.NoError(t, q.Confirm(ctx, both[1]))
		require.Equal(t, "never", q.list(q.Dead(ctx, q.name, "default"))[0].Reason)
		require.Equal(t, uint64(1), q.info().Messages)

		q.send(client.Message{Body: []byte("awaited"), Delay: 50 * time.Millisecond})
		awaited, err := q.Fetch(ctx, q.name, client.FetchOptions{Wait: 2 * time.Hour})
		require.NoError(t, err)
		require.Len(t, awaited, 1)
		brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
		defer cancel()
		_, err = q.Fetch(brief, q.name, client.FetchOptions{Wait: time.Hour})
		require.ErrorIs(t, err, context.DeadlineExceeded)

		_, err = q.Fetch(ctx, q.name, client.FetchOptions{Group: "nobody"})
		require.ErrorIs(t, err, client.ErrNoGroup)
		_, err = q.Fetch(ctx, q.name, client.FetchOptions{Max: wire.MaxFetchBatch + 1})
		require.ErrorIs(t, err, client.ErrLimit)
		require.ErrorContains(t, q.Confirm(ctx, &client.Delivery{Seq: 1}), "not from Fetch")
		require.NoError(t, q.DeleteQueue(ctx, q.name))
		require.ErrorIs(t, q.Confirm(ctx, awaited...), client.ErrNoQueue)
		_, err = q.Fetch(ctx, q.name, client.FetchOptions{})
		require.ErrorIs(t, err, client.ErrNoQueue)
	})

	story("schedules are added, listed, fired and deleted", client.Settings{}, func(t *testing.T, q clientQueue) {
		ctx := t.Context()
		nightly := client.Schedule{Name: "nightly", Cron: "30 2 * * *", TimeZone: "Asia/Tokyo", Message: client.Message{Body: make([]byte, 30<<10)}}
		// Together these are too large for one reply.
		for i := range 4 {
			nightly.Name = fmt.Sprint("nightly", i)
			require.NoError(t, q.AddSchedule(ctx, q.name, nightly))
		}
		tick := client.Schedule{Name: "tick", Every: time.Second, Message: client.Message{Body: []byte("tick"), Subject: q.on("tick"), Priority: 3, Key: "k"}}
		require.NoError(t, q.AddSchedule(ctx, q.name, tick))
		schedules, err := q.Schedules(ctx, q.name)
		require.NoError(t, err)
		require.Len(t, schedules, 5)
		require.Equal(t, "30 2 * * *", schedules[0].Cron)
		require.Equal(t, "17:30", schedules[0].Next.UTC().Format("15:04"))
		require.Equal(t, time.Second, schedules[4].Every)

		fired, err := q.Fetch(ctx, q.name, client.FetchOptions{Wait: Patience})
		require.NoError(t, err)
		require.Equal(t, []any{"tick", q.on("tick"), 3, "k"}, []any{string(fired[0].Body), fired[0].Subject, fired[0].Priority, fired[0].Key})
		require.NoError(t, q.DeleteSchedule(ctx, q.name, "tick"))
		require.ErrorIs(t, q.DeleteSchedule(ctx, q.name, "tick"), client.ErrNotFound)

		for mention, bad := range map[string]client.Schedule{
			"either":   {Name: "a"},
			"61":       {Name: "a", Cron: "61 * * * *"},
			"Mars":     {Name: "a", Cron: "@daily", TimeZone: "Mars/Base"},
			"name":     {Every: time.Minute},
			"faraway":  {Name: "a", Every: time.Minute, Message: client.Message{Subject: "faraway"}},
			"Priority": {Name: "a", Every: time.Minute, Message: client.Message{Priority: 10}},
			"Msg-Id":   {Name: "a", Every: time.Minute, Message: client.Message{ID: "one"}},
		} {
			require.ErrorContains(t, q.AddSchedule(ctx, q.name, bad), mention)
		}
	})

	story("groups and subjects that pass max_payload come in pages", client.Settings{}, func(t *testing.T, q clientQueue) {
		ctx, many := t.Context(), clientQueue{q.Client, t, "many"}
		groups := make([]client.Group, 10_000)
		for i := range groups {
			groups[i].Name = strconv.Itoa(10_000 + i)
		}
		require.NoError(t, q.CreateQueue(ctx, many.name, client.Settings{}, groups...))
		require.NoError(t, q.PauseGroup(ctx, many.name, "12499"))
		info := many.info()
		require.Len(t, info.Groups, len(groups))
		require.True(t, info.Groups[2499].Paused)
		var one wire.QueueInfo
		require.NoError(t, c.Admin(wire.OpQueueInfo, `{"group":"12499"}`, &one, many.name))
		require.Equal(t, []any{1, len(groups), ""}, []any{len(one.Groups), one.GroupCount, one.Next})
		require.ErrorIs(t, c.Admin(wire.OpQueueInfo, `{"group":"nobody"}`, nil, many.name), wire.CodeNoGroup)

		producer, err := q.Producer(q.name, client.ProducerOptions{})
		require.NoError(t, err)
		for i := range 5000 {
			_, err := producer.PutAsync(ctx, client.Message{Subject: q.on(strconv.Itoa(i))})
			require.NoError(t, err)
		}
		require.NoError(t, producer.Flush(ctx))
		counts, err := q.Subjects(ctx, q.name, q.on("*"))
		require.NoError(t, err)
		require.Len(t, counts, 5000)
		require.Len(t, q.replay(client.ReplayOptions{}), 5000)
	})
}
