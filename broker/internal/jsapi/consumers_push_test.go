package jsapi_test

import (
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

func queueGroupSharesMessages(u streamUser) {
	const count = 60
	to, heard := "to."+u.stream, make(chan *nats.Msg, 2*count)
	u.durable("c", fmt.Sprintf(`,"deliver_subject":%q,"deliver_group":"workers"`, to))
	u.fill(strings.Split(strings.Repeat("x", count), "")...)
	outsider := u.subscribe(to)
	require.False(u, u.consumerInfo("c").PushBound)
	require.NoError(u, outsider.Unsubscribe())
	u.must("$JS.API.CONSUMER.PAUSE."+u.stream+".c", `{"pause_until":"2200-01-01T00:00:00Z"}`)
	for range 2 {
		_, err := u.conn.ChanQueueSubscribe(to, "workers", heard)
		require.NoError(u, err)
	}
	u.must("$JS.API.CONSUMER.PAUSE."+u.stream+".c", "")
	members, replies := map[*nats.Subscription]bool{}, map[string]bool{}
	for range count {
		select {
		case m := <-heard:
			require.Equal(u, u.stream+".x", m.Subject)
			members[m.Sub], replies[m.Reply] = true, true
		case <-time.After(patience):
			require.FailNow(u, "a message is missing")
		}
	}
	require.Len(u, members, 2)
	require.Len(u, replies, count)
}

func newPushConsumerIsDescribedFirst(u streamUser) {
	u.fill("one", "two")
	sub := u.subscribe("to." + u.stream)
	info := u.must(u.creation("c", fmt.Sprintf(`"ack_policy":"explicit","deliver_subject":%q`, sub.Subject)))
	require.EqualValues(u, 2, info["num_pending"])
	require.Equal(u, "one", string(u.next(sub).Data))
}

func pushWaitsForSubscriber(u streamUser) {
	to := "to." + u.stream
	u.fill("one", "three")
	u.durable("c", fmt.Sprintf(`,"deliver_subject":%q,"idle_heartbeat":100000000,"max_ack_pending":1,"headers_only":true`, to))
	require.Equal(u, "409 Consumer is push based", statusOf(u.next(u.pull("c", ""))))
	require.EqualValues(u, 2, u.consumerInfo("c").NumPending)
	sub := u.subscribe(to)
	m := u.nextDelivery(sub)
	require.Equal(u, "3 ", m.Header.Get("Nats-Msg-Size")+" "+string(m.Data))
	beat := u.next(sub)
	require.Equal(u, "100 Idle Heartbeat", statusOf(beat))
	require.Equal(u, "1", beat.Header.Get("Nats-Last-Stream"))

	moved := fmt.Sprintf(`"durable_name":"c","ack_policy":"explicit","deliver_subject":"%s.moved","idle_heartbeat":100000000`, to)
	require.Contains(u, u.refusal(u.creation("c", moved)), "already in use")
	require.NoError(u, sub.Unsubscribe())
	require.False(u, u.consumerInfo("c").PushBound)
	u.answer(m, "+ACK")
	u.must(u.creation("c", moved))
	require.Equal(u, "three", string(u.nextDelivery(u.subscribe(to+".moved")).Data))
}

// nextDelivery passes over heartbeats.
func (u streamUser) nextDelivery(sub *nats.Subscription) *nats.Msg {
	for {
		if m := u.next(sub); m.Reply != "" {
			return m
		}
	}
}

func flowControlHoldsBack(u streamUser) {
	const count, size = 12, 512 << 10
	for range count {
		u.fill(strings.Repeat("x", size))
	}
	for name, fields := range map[string]string{"c": `"durable_name":"c"`, "reader": `"mem_storage":true`} {
		sub := u.subscribe("to." + u.stream + name)
		u.must(u.creation(name, fmt.Sprintf(`%s,"deliver_subject":%q,"flow_control":true,"idle_heartbeat":100000000`, fields, sub.Subject)))
		got, stalls := 0, 0
		for got < count {
			// The requests are not answered until a heartbeat repeats one.
			switch m := u.next(sub); {
			case len(m.Data) == size:
				got++
				require.Contains(u, m.Reply, fmt.Sprintf(".1.%d.%d.", got, got))
				require.True(u, stalls > 0 || got*size <= 2<<20+size, "%d messages came with no answer", got)
			case m.Header.Get("Nats-Consumer-Stalled") != "":
				stalls++
				require.NoError(u, u.conn.Publish(m.Header.Get("Nats-Consumer-Stalled"), nil))
			}
		}
	}
}

func rateLimitHoldsBack(u streamUser) {
	const count = 8
	for range count {
		u.fill(strings.Repeat("x", 512<<10))
	}
	sub := u.subscribe("to." + u.stream)
	limited := func(bits int) {
		u.durable("c", fmt.Sprintf(`,"deliver_subject":%q,"rate_limit_bps":%d`, sub.Subject, bits))
	}
	limited(8)
	u.next(sub)
	require.NotZero(u, u.consumerInfo("c").NumPending)
	limited(0)
	for range count - 1 {
		u.next(sub)
	}
}

func olderAPIWorks(u streamUser) {
	js, err := u.conn.JetStream(nats.MaxWait(patience))
	require.NoError(u, err)
	subject := u.stream + ".x"
	u.fill("one", "two")
	for name, subscribe := range map[string]func() (*nats.Subscription, error){
		"ephemeral": func() (*nats.Subscription, error) { return js.SubscribeSync(subject, nats.AckAll()) },
		"durable":   func() (*nats.Subscription, error) { return js.SubscribeSync(subject, nats.Durable("d")) },
		"queue":     func() (*nats.Subscription, error) { return js.QueueSubscribeSync(subject, "q") },
		"ordered":   func() (*nats.Subscription, error) { return js.SubscribeSync(subject, nats.OrderedConsumer()) },
		"pull":      func() (*nats.Subscription, error) { return js.PullSubscribe(subject, "p") },
	} {
		sub, err := subscribe()
		require.NoError(u, err, name)
		var got []*nats.Msg
		if name == "pull" {
			got, err = sub.Fetch(2, nats.MaxWait(patience))
			require.NoError(u, err)
		} else {
			got = []*nats.Msg{u.next(sub), u.next(sub)}
		}
		for i, body := range []string{"one", "two"} {
			require.Equal(u, subject+" "+body, got[i].Subject+" "+string(got[i].Data), name)
			if name != "ordered" && (name != "ephemeral" || i == 1) {
				require.NoError(u, got[i].AckSync(), name)
			}
		}
		info, err := sub.ConsumerInfo()
		require.NoError(u, err)
		require.EqualValues(u, 2, info.AckFloor.Stream, name)
		require.NoError(u, sub.Unsubscribe())
	}
	require.Zero(u, u.info(u.stream).State.Consumers)
}
