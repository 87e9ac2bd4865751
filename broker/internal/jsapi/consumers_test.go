package jsapi_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/brokertest"
)

// streamUser has a stream of its own, on the subjects under its name.
type streamUser struct {
	user
	stream string
}

func TestConsumers(t *testing.T) {
	t.Parallel()
	url, count := brokertest.Start(t).URL(), 0
	for name, story := range map[string]func(streamUser){
		"backoff replaces ack_wait, and deaths are advised": backoffEndsInAdvisedDeath,
		"a terminated message is dead, and can be retried":  terminatedMessageIsDead,
		"an old ack fits no later consumer":                 oldAckFitsNoLaterConsumer,
		"no old ack of many fits the next consumer":         noOldAckOfManyFits,
		"a delivery's timestamp is a start that has it":     timestampIsAStart,
		"a reader ends when its stream stops keeping all":   readerEndsWithLimitsRetention,
		"a stream's limits may equal a consumer's":          streamLimitsMayEqualConsumers,
		"extreme times are taken or refused":                extremeTimesAreTakenOrRefused,
		"an ack makes room for the pull behind it":          ackMakesRoomForNextPull,
		"an ack can pull, and a malformed one does nothing": ackCanPull,
		"pulls wait, and end with a status":                 pullsWaitAndEnd,
		"the pulls of one inbox take turns":                 pullsOfOneInboxTakeTurns,
		"an info follows the deliveries that it counts":     infoFollowsDeliveries,
		"a pause ends by itself":                            pauseEndsByItself,
		"unused consumers are removed":                      unusedConsumersAreRemoved,
		"what is unsupported is refused by name":            unsupportedConsumerIsRefused,
		"no delivery goes into a queue":                     noDeliveryGoesIntoQueue,
		"either API consumes either kind":                   eitherAPIConsumesEitherKind,
		"many are made at once":                             manyConsumersAtOnce,
		"a queue group shares the messages":                 queueGroupSharesMessages,
		"a new push consumer is described, and then sends":  newPushConsumerIsDescribedFirst,
		"a push consumer waits for its subscriber":          pushWaitsForSubscriber,
		"flow control holds a subscriber's messages back":   flowControlHoldsBack,
		"a rate limit holds messages back":                  rateLimitHoldsBack,
		"the older API works":                               olderAPIWorks,
	} {
		count++
		stream := fmt.Sprint("s", count)
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			u := streamUser{newUser(t, url), stream}
			u.create(jetstream.StreamConfig{Name: stream, Subjects: []string{stream + ".>"}})
			story(u)
		})
	}
}

func (u streamUser) fill(bodies ...string) {
	for _, body := range bodies {
		u.publish(u.stream+".x", body)
	}
}

func (u streamUser) creation(name, fields string) (subject, body string) {
	return "$JS.API.CONSUMER.CREATE." + u.stream + "." + name, fmt.Sprintf(`{"stream_name":%q,"config":{%s}}`, u.stream, fields)
}

// durable makes a consumer with explicit acks, and with more fields if they begin with a comma.
func (u streamUser) durable(name, more string) {
	u.Helper()
	u.must(u.creation(name, fmt.Sprintf(`"durable_name":%q,"ack_policy":"explicit"%s`, name, more)))
}

func (u streamUser) consumerInfo(name string) *jetstream.ConsumerInfo {
	u.Helper()
	info, err := u.js.Consumer(u.Context(), u.stream, name)
	if err == nil {
		return info.CachedInfo()
	}
	pushed, err := u.js.PushConsumer(u.Context(), u.stream, name)
	require.NoError(u, err)
	return pushed.CachedInfo()
}

func (u streamUser) subscribe(subject string) *nats.Subscription {
	sub, err := u.conn.SubscribeSync(subject)
	require.NoError(u, err)
	return sub
}

func (u streamUser) pull(name, body string) *nats.Subscription {
	sub := u.subscribe(nats.NewInbox())
	require.NoError(u, u.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+u.stream+"."+name, sub.Subject, []byte(body)))
	return sub
}

func (u streamUser) next(sub *nats.Subscription) *nats.Msg {
	u.Helper()
	m, err := sub.NextMsg(patience)
	require.NoError(u, err)
	return m
}

func (u streamUser) answer(m *nats.Msg, body string) {
	u.Helper()
	_, err := u.conn.Request(m.Reply, []byte(body), patience)
	require.NoError(u, err)
}

func statusOf(m *nats.Msg) string { return m.Header.Get("Status") + " " + m.Header.Get("Description") }

func backoffEndsInAdvisedDeath(u streamUser) {
	advisory := "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES." + u.stream + ".c"
	advised := streamUser{u.user, u.stream + "-advised"}
	u.create(jetstream.StreamConfig{Name: advised.stream, Subjects: []string{advisory}})
	advised.durable("c", "")
	u.durable("c", `,"ack_wait":3600000000000,"backoff":[1000000,20000000],"max_deliver":3`)
	u.fill("poison")
	deliveries := u.pull("c", "10")
	for count := 1; count <= 3; count++ {
		require.Contains(u, u.next(deliveries).Reply, fmt.Sprintf(".c.%d.1.%d.", count, count))
	}
	kept := u.next(advised.pull("c", "1"))
	require.Equal(u, advisory, kept.Subject)
	require.Contains(u, string(kept.Data), `"consumer":"c","stream_seq":1,"deliveries":3`)
	require.Zero(u, u.consumerInfo("c").NumAckPending)
}

func terminatedMessageIsDead(u streamUser) {
	advisories := u.subscribe("$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED." + u.stream + ".c")
	u.durable("c", "")
	u.fill("bad")
	deliveries := u.pull("c", "2")
	u.answer(u.next(deliveries), "+TERM no such order")
	require.Contains(u, string(u.next(advisories).Data), `"consumer_seq":1,"stream_seq":1,"deliveries":1,"reason":"no such order"`)
	require.Contains(u, fmt.Sprint(u.must("hf.admin.dead.list."+u.stream+".c", "")), "no such order")
	u.must("hf.admin.dead.retry."+u.stream+".c", `{"seqs":[1]}`)
	u.answer(u.next(deliveries), "")
	require.EqualValues(u, 1, u.consumerInfo("c").AckFloor.Stream)
}

func oldAckFitsNoLaterConsumer(u streamUser) {
	u.fill("one")
	u.durable("c", "")
	old := u.next(u.pull("c", "1"))
	u.must("$JS.API.CONSUMER.DELETE."+u.stream+".c", "")
	_, err := u.conn.Request(old.Reply, nil, patience)
	require.ErrorIs(u, err, nats.ErrNoResponders)
	for _, again := range []func(){
		func() { u.durable("c", "") },
		func() { u.must("$JS.API.CONSUMER.RESET."+u.stream+".c", "") },
		func() {
			require.NoError(u, u.js.DeleteStream(u.Context(), u.stream))
			u.create(jetstream.StreamConfig{Name: u.stream, Subjects: []string{u.stream + ".>"}})
			u.fill("another")
			u.durable("c", "")
		},
	} {
		again()
		m := u.next(u.pull("c", "1"))
		require.NoError(u, old.Respond(nil))
		require.Equal(u, 1, u.consumerInfo("c").NumAckPending)
		old = m
	}
}

func noOldAckOfManyFits(u streamUser) {
	const count = 3000
	for range count {
		_, err := u.js.PublishAsync(u.stream+".x", nil)
		require.NoError(u, err)
	}
	<-u.js.PublishAsyncComplete()
	takeAll := func() (all []*nats.Msg) {
		u.durable("c", `,"max_ack_pending":-1,"ack_wait":3600000000000`)
		for deliveries := u.pull("c", fmt.Sprint(count)); len(all) < count; {
			all = append(all, u.next(deliveries))
		}
		return all
	}
	old := takeAll()
	u.must("$JS.API.CONSUMER.DELETE."+u.stream+".c", "")
	takeAll()
	for _, m := range old {
		require.NoError(u, m.Respond(nil))
	}
	require.Equal(u, count, u.consumerInfo("c").NumAckPending)
}

func timestampIsAStart(u streamUser) {
	u.fill("one", "two", "three")
	u.durable("c", "")
	u.must("$JS.API.CONSUMER.RESET."+u.stream+".c", "")
	for deliveries, i := u.pull("c", "3"), 0; i < 3; i++ {
		m, name := u.next(deliveries), fmt.Sprint("from", i)
		meta, err := m.Metadata()
		require.NoError(u, err)
		u.durable(name, fmt.Sprintf(`,"deliver_policy":"by_start_time","opt_start_time":%q`, meta.Timestamp.Format(time.RFC3339Nano)))
		require.Equal(u, string(m.Data), string(u.next(u.pull(name, `{"no_wait":true}`)).Data))
	}
}

func readerEndsWithLimitsRetention(u streamUser) {
	const fields = `"mem_storage":true,"inactive_threshold":3600000000000`
	u.must(u.creation("reader", fields))
	waiting := u.pull("reader", "")
	require.Equal(u, 1, u.consumerInfo("reader").NumWaiting)
	_, err := u.js.UpdateStream(u.Context(), jetstream.StreamConfig{Name: u.stream, Subjects: []string{u.stream + ".>"}, Retention: jetstream.InterestPolicy})
	require.NoError(u, err)
	require.Equal(u, "409 Consumer Deleted", statusOf(u.next(waiting)))
	u.must(u.creation("reader", fields))
	u.fill("one")
	require.Equal(u, "one", string(u.next(u.pull("reader", "")).Data))
}

func streamLimitsMayEqualConsumers(u streamUser) {
	u.durable("c", `,"inactive_threshold":60000000000`)
	limit := func(threshold time.Duration) error {
		_, err := u.js.UpdateStream(u.Context(), jetstream.StreamConfig{
			Name: u.stream, ConsumerLimits: jetstream.StreamConsumerLimits{InactiveThreshold: threshold},
		})
		return err
	}
	require.NoError(u, limit(time.Minute))
	require.ErrorContains(u, limit(time.Minute-1), "violates consumers: c")
}

func extremeTimesAreTakenOrRefused(u streamUser) {
	u.fill("one")
	for at, want := range map[string]string{
		"0000-01-01T00:00:00Z": "one", "1600-01-01T00:00:00Z": "one", "1969-12-31T23:59:59Z": "one",
		"2262-04-12T00:00:00Z": "", "9999-12-31T23:59:59.999999999Z": "",
		"0000-01-01T00:00:00+23:59": "one", "9999-12-31T23:59:59-23:59": "", "2000-01-01T00:00:00+24:00": "one",
	} {
		for _, kind := range []string{`"durable_name":"c"`, `"mem_storage":true,"inactive_threshold":9223372036854775807`} {
			check := func(reply object) {
				if reply["error"] != nil {
					require.NotContains(u, at, "Z", "%v", reply)
				} else {
					require.Equal(u, want, string(u.next(u.pull("c", `{"no_wait":true}`)).Data), "%v", reply)
					u.must("$JS.API.CONSUMER.LIST."+u.stream, "")
				}
				u.ask("$JS.API.CONSUMER.DELETE."+u.stream+".c", "")
			}
			check(u.ask(u.creation("c", fmt.Sprintf(`%s,"pause_until":%q`, kind, at))))
			u.must(u.creation("c", kind))
			check(u.ask("$JS.API.CONSUMER.PAUSE."+u.stream+".c", fmt.Sprintf(`{"pause_until":%q}`, at)))
			check(u.ask(u.creation("c", fmt.Sprintf(`%s,"deliver_policy":"by_start_time","opt_start_time":%q`, kind, at))))
		}
	}
}

func ackMakesRoomForNextPull(u streamUser) {
	u.durable("c", `,"max_ack_pending":1`)
	bodies := strings.Fields("a b c d e f g h")
	u.fill(bodies...)
	m := u.next(u.pull("c", `{"no_wait":true}`))
	require.Equal(u, "404 No Messages", statusOf(u.next(u.pull("c", `{"no_wait":true}`))))
	for _, body := range bodies[1:] {
		require.NoError(u, m.Respond(nil))
		m = u.next(u.pull("c", `{"no_wait":true}`))
		require.Equal(u, body, string(m.Data), statusOf(m))
	}
}

func ackCanPull(u streamUser) {
	u.durable("c", "")
	u.fill("one", "two")
	first := u.next(u.pull("c", ""))
	for _, body := range []string{"ack", "+ACK!", "-NAK soon"} {
		require.NoError(u, first.Respond([]byte(body)))
	}
	require.NoError(u, u.conn.Publish(first.Reply+".1", nil))
	require.Equal(u, "400 Bad Request - a pull must be a number or JSON", statusOf(u.next(u.pull("c", "more"))))
	require.Equal(u, 1, u.consumerInfo("c").NumAckPending)
	second, err := u.conn.Request(first.Reply, []byte("+NXT"), patience)
	require.NoError(u, err)
	require.Equal(u, "two", string(second.Data))
	require.EqualValues(u, 1, u.consumerInfo("c").AckFloor.Stream)
}

func pullsWaitAndEnd(u streamUser) {
	u.durable("c", `,"max_waiting":2`)
	u.must(u.creation("reader", `"mem_storage":true,"max_waiting":2,"inactive_threshold":3600000000000`))
	u.fill("one")
	for _, name := range []string{"c", "reader"} {
		short := u.pull(name, `{"batch":3,"no_wait":true,"expires":3600000000000}`)
		require.Equal(u, "one", string(u.next(short).Data))
		require.Equal(u, "404 No Messages", statusOf(u.next(short)))
		expired := u.next(u.pull(name, `{"batch":2,"expires":1000000}`))
		require.Equal(u, "408 Request Timeout", statusOf(expired))
		require.Equal(u, "2", expired.Header.Get("Nats-Pending-Messages"))

		beating, leaving := u.pull(name, `{"expires":3600000000000,"idle_heartbeat":10000000}`), u.pull(name, "")
		require.Equal(u, 2, u.consumerInfo(name).NumWaiting)
		require.Equal(u, "409 Exceeded MaxWaiting", statusOf(u.next(u.pull(name, ""))))
		require.Equal(u, "1", u.next(beating).Header.Get("Nats-Last-Consumer"))
		require.NoError(u, leaving.Unsubscribe())
		require.Equal(u, 1, u.consumerInfo(name).NumWaiting)

		u.must("$JS.API.CONSUMER.DELETE."+u.stream+"."+name, "")
		for status := ""; status != "409 Consumer Deleted"; {
			status = statusOf(u.next(beating))
		}
		_, err := u.pull(name, "").NextMsg(patience)
		require.ErrorIs(u, err, nats.ErrNoResponders)
	}
	_, err := streamUser{u.user, "missing"}.pull("c", "").NextMsg(patience)
	require.ErrorIs(u, err, nats.ErrNoResponders)
}

func pullsOfOneInboxTakeTurns(u streamUser) {
	u.durable("c", "")
	inbox := u.pull("c", `{"batch":5,"max_bytes":1000}`)
	require.NoError(u, u.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+u.stream+".c", inbox.Subject, []byte(`{"batch":9,"max_bytes":1000}`)))
	require.Equal(u, 2, u.consumerInfo("c").NumWaiting)
	for range 2 {
		u.fill("small")
		u.next(inbox)
	}
	u.fill(strings.Repeat("x", 1000))
	for _, left := range []string{"4", "8"} {
		require.Equal(u, left, u.next(inbox).Header.Get("Nats-Pending-Messages"))
	}
}

func infoFollowsDeliveries(u streamUser) {
	// They take several turns, and all have room: an info does not wait for those that have none.
	const count = 1000
	for range count {
		_, err := u.js.PublishAsync(u.stream+".x", make([]byte, 768))
		require.NoError(u, err)
	}
	<-u.js.PublishAsyncComplete()
	u.durable("c", "")
	inbox := u.pull("c", fmt.Sprint(count))
	for delivered := uint64(0); delivered < count; {
		delivered = u.consumerInfo("c").Delivered.Consumer
		arrived, _, err := inbox.Pending()
		require.NoError(u, err)
		require.GreaterOrEqual(u, uint64(arrived), delivered)
	}
}

func pauseEndsByItself(u streamUser) {
	u.fill("one")
	for name, fields := range map[string]string{"c": `"durable_name":"c"`, "reader": `"mem_storage":true,"inactive_threshold":3600000000000`} {
		u.must(u.creation(name, fields+`,"pause_until":"9999-01-01T00:00:00Z"`))
		require.Equal(u, "404 No Messages", statusOf(u.next(u.pull(name, `{"no_wait":true}`))))
		waiting, until := u.pull(name, ""), time.Now().Add(50*time.Millisecond)
		_, err := u.js.PauseConsumer(u.Context(), u.stream, name, until)
		require.NoError(u, err)
		require.Equal(u, "one", string(u.next(waiting).Data))
		require.False(u, time.Now().Before(until))
	}
}

func unusedConsumersAreRemoved(u streamUser) {
	const brief = `"inactive_threshold":50000000`
	names := func() any { return u.must("$JS.API.CONSUMER.NAMES."+u.stream, "")["consumers"] }
	u.fill("one")
	// These are in use before they are given a threshold.
	var subs []*nats.Subscription
	for name, fields := range map[string]string{
		"pull": `"ack_policy":"none"`, "pull-reader": `"mem_storage":true`,
		"push": `"deliver_subject":"to.%s","ack_policy":"explicit","ack_wait":3600000000000`, "push-reader": `"deliver_subject":"to.%s","mem_storage":true`,
	} {
		fields = strings.ReplaceAll(fields, "%s", u.stream+name)
		u.must(u.creation(name, fields+`,"inactive_threshold":3600000000000`))
		sub := u.subscribe("to." + u.stream + name)
		if strings.HasPrefix(name, "pull") {
			sub = u.pull(name, "2")
		}
		u.next(sub)
		u.must(u.creation(name, fields+","+brief))
		subs = append(subs, sub)
	}
	used := names()
	require.Len(u, used, 4)
	_ = u.ask(u.creation("unused", `"inactive_threshold":300000000`)) // it may be gone before it is described
	require.Eventually(u, func() bool { return assert.ObjectsAreEqual(used, names()) }, patience, 10*time.Millisecond)
	for _, sub := range subs {
		require.NoError(u, sub.Unsubscribe())
	}
	require.Eventually(u, func() bool { return len(names().([]any)) == 0 }, patience, 10*time.Millisecond)
}

func unsupportedConsumerIsRefused(u streamUser) {
	for fields, named := range map[string]string{
		`"priority_groups":["a"],"priority_policy":"overflow"`: "priority_groups",
		`"replay_policy":"original"`:                           "replay_policy",
		`"sample_freq":"10%"`:                                  "sample_freq",
		`"ack_policy":"flow_control"`:                          "ack_policy",
		`"direct":true`:                                        "direct",
		`"sourcing":true`:                                      "sourcing",
		`"colour":"red"`:                                       "colour",
		`"pause_until":"9999-12-31T23:59:59-01:00"`:            "year",
		`"backoff":[` + strings.Repeat("1,", 64) + `1]`:        "backoff",
	} {
		require.Contains(u, u.refusal(u.creation("c", fields)), named)
	}
	require.Zero(u, u.info(u.stream).State.Consumers)
}

func noDeliveryGoesIntoQueue(u streamUser) {
	other := u.stream + "-other"
	u.create(jetstream.StreamConfig{Name: other, Subjects: []string{other + ".a"}})
	u.fill("one")
	u.durable("c", "")
	first := u.next(u.pull("c", "1"))
	u.fill("two")
	for _, subject := range []string{other + ".a", "hf.put." + other, "hf.admin.queue.delete." + other, "$JS.API.STREAM.DELETE." + other, "$KV.b.k"} {
		require.Contains(u, u.refusal(u.creation("push", fmt.Sprintf(`"deliver_subject":%q`, subject))), "invalid push consumer deliver subject")
		if strings.HasPrefix(subject, "$JS") {
			continue // NATS itself refuses it as a reply subject
		}
		require.NoError(u, u.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+u.stream+".c", subject, nil))
		require.NoError(u, u.conn.PublishRequest(first.Reply, subject, []byte("+NXT")))
	}
	require.EqualValues(u, 1, u.consumerInfo("c").NumPending)

	// A stream comes to capture a deliver subject, and an inbox that is waiting.
	later := u.subscribe(other + ".later")
	u.durable("push", fmt.Sprintf(`,"deliver_subject":%q,"deliver_policy":"new"`, later.Subject))
	u.durable("waits", `,"deliver_policy":"new"`)
	require.NoError(u, u.conn.PublishRequest("$JS.API.CONSUMER.MSG.NEXT."+u.stream+".waits", later.Subject, nil))
	require.Equal(u, 1, u.consumerInfo("waits").NumWaiting)
	_, err := u.js.UpdateStream(u.Context(), jetstream.StreamConfig{Name: other, Subjects: []string{other + ".*"}})
	require.NoError(u, err)
	u.fill("three")
	require.Eventually(u, func() bool {
		push, waits := u.consumerInfo("push"), u.consumerInfo("waits")
		return !push.PushBound && push.NumPending == 1 && waits.NumWaiting == 0 && waits.NumPending == 1
	}, patience, 10*time.Millisecond)
	require.Zero(u, u.info(other).State.LastSeq)

	require.NoError(u, u.js.DeleteStream(u.Context(), other))
	require.Equal(u, "three", string(u.nextDelivery(later).Data), "the push consumer goes on once nothing captures its subject")
}

func eitherAPIConsumesEitherKind(u streamUser) {
	native := streamUser{u.user, u.stream + "-native"}
	u.must("hf.admin.queue.create."+native.stream, `{"ack_wait":"1h"}`)
	for _, priority := range []string{"0", "9"} {
		_, err := u.js.PublishMsg(u.Context(), &nats.Msg{Subject: "hf.put." + native.stream, Data: []byte(priority), Header: nats.Header{"Holdfast-Priority": {priority}}})
		require.NoError(u, err)
	}
	require.Equal(u, time.Hour, native.consumerInfo("default").Config.AckWait)
	for _, priority := range []string{"9", "0"} {
		m := u.next(native.pull("default", "1"))
		require.Equal(u, "hf.put."+native.stream+" "+priority, m.Subject+" "+string(m.Data))
		u.answer(m, "+ACK")
	}
	require.Zero(u, u.info(native.stream).State.Msgs)

	u.durable("c", `,"filter_subject":"`+u.stream+`.x"`)
	u.publish(u.stream+".unmatched", "none")
	u.fill("one", "two")
	m, err := u.conn.Request("hf.fetch."+u.stream+".c", []byte(`{"wait":"20s"}`), patience)
	require.NoError(u, err)
	require.Equal(u, "one", string(m.Data))
	require.Eventually(u, func() bool { return u.consumerInfo("c").NumAckPending == 1 }, patience, time.Millisecond)
	u.answer(m, "+ACK")
	u.answer(u.next(u.pull("c", "1")), "+ACK")
	info := u.consumerInfo("c")
	require.Equal(u, []uint64{3, 0, 0}, []uint64{info.AckFloor.Stream, uint64(info.NumAckPending), info.NumPending})
}

func manyConsumersAtOnce(u streamUser) {
	const count = 300
	var creating sync.WaitGroup
	for i := range count {
		creating.Go(func() {
			config := jetstream.ConsumerConfig{Name: fmt.Sprint("c", i), InactiveThreshold: time.Hour, DeliverPolicy: jetstream.DeliverLastPolicy}
			if i%2 == 0 {
				config.MemoryStorage, config.AckPolicy = true, jetstream.AckNonePolicy
			}
			_, err := u.js.CreateConsumer(u.Context(), u.stream, config)
			assert.NoError(u, err)
		})
	}
	creating.Wait()
	stream, err := u.js.Stream(u.Context(), u.stream)
	require.NoError(u, err)
	listed, names := stream.ListConsumers(u.Context()), map[string]bool{}
	for info := range listed.Info() {
		names[info.Name] = true
	}
	require.NoError(u, listed.Err())
	require.Len(u, names, count)
}

func TestAStoppingNodeEndsThePullsThatNobodyWillTakeOver(t *testing.T) {
	t.Parallel()
	node := brokertest.Start(t)
	u := streamUser{newUser(t, node.URL()), "s"}
	u.create(jetstream.StreamConfig{Name: "s"})
	u.durable("c", "")
	waiting := u.pull("c", "")
	require.Equal(t, 1, u.consumerInfo("c").NumWaiting)
	require.NoError(t, node.Close(t.Context()))
	require.Equal(t, "409 Server Shutdown", statusOf(u.next(waiting)))
}
