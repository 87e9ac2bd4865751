package itests

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func TestQueuesDeliver(t *testing.T) {
	t.Parallel()
	plainCases(t, map[string]func(*testing.T, *Cluster){
		"as much as a fetch asks for":          fetchesHaveLimits,
		"an error for a bad fetch":             badFetchesEndInAnError,
		"to every group, and share in one":     groupsEachGetEverything,
		"until a stock Ack":                    stockConfirmsWork,
		"again after ack_wait and back-off":    unconfirmedMessagesComeBack,
		"for longer after InProgress":          progressBuysTime,
		"whatever is said of an old delivery":  supersededWordsDoNothing,
		"until +ACK, and nothing but":          onlyAckConfirms,
		"after a delay":                        delaysHoldBack,
		"in order for each key":                keysTakeTurns,
		"no more than max_unconfirmed":         unconfirmedAreLimited,
		"nothing that is older than max_age":   oldMessagesExpire,
		"from queues named like other tokens":  awkwardNamesWork,
		"packed, and take back what is unsent": packedFetchesWork,
	}, Partitions(2))
}

func fetchesHaveLimits(t *testing.T, c *Cluster) {
	q, began := newPlainQueue(t, c.Conn, ""), time.Now()
	none, end := q.collect(q.ask("default", ""), 1)
	require.Empty(t, none)
	require.Equal(t, "empty", end.Header.Get("Holdfast-End"))
	require.GreaterOrEqual(t, time.Since(began), 500*time.Millisecond)

	q.putAll("a", "b", "c", "0123456789", "d", "e", "f")
	// Each fetch has the inbox of the one before, so a message too many would show.
	inbox := q.ask("default", "")
	expect := func(batch int, short bool, bodies ...string) {
		t.Helper()
		got, end := q.collect(inbox, batch)
		require.Equal(t, bodies, plainBodies(got))
		require.Equal(t, short, end != nil)
	}
	again := func(request string) {
		require.NoError(t, c.Conn.PublishRequest("hf.fetch."+q.name+".default", inbox.Subject, []byte(request)))
	}
	expect(1, false, "a")
	again(`{"batch":2}`)
	expect(2, false, "b", "c")
	again(`{"batch":9,"max_bytes":2}`)
	expect(9, true, "0123456789")
	again(`{"batch":9,"max_bytes":2}`)
	expect(9, true, "d", "e")
	again(`{"batch":9,"wait":"1h"}`)
	expect(9, true, "f")
	again(`{"batch":9,"wait":"1h"}`)
	q.put("awaited")
	expect(9, true, "awaited")
}

func badFetchesEndInAnError(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, "")
	q.put("a")
	for _, bad := range []struct {
		group, request string
		code           wire.Code
		mention        string
	}{
		{"nonesuch", "", wire.CodeNoGroup, "nonesuch"},
		{"default.x", "", wire.CodeBadName, "default.x"},
		{"default", `{"batchsize":1}`, wire.CodeBadRequest, "batchsize"},
		{"default", `{"cancel":true}`, wire.CodeBadRequest, "cancel"},
		{"default", `{"wait":5}`, wire.CodeBadRequest, "wait"},
		{"default", `{"batch":-1}`, wire.CodeBadRequest, "batch"},
		{"default", `{"batch":100001}`, wire.CodeLimit, "100000"},
		{"default", `10`, wire.CodeBadRequest, "JSON"},
	} {
		_, end := q.collect(q.ask(bad.group, bad.request), 1)
		require.Equal(t, "error", end.Header.Get("Holdfast-End"))
		requireRefusal(t, wire.ReplyError(end.Data), bad.code, bad.mention)
	}
	requireRefusal(t, plainRequest(c.Conn, &nats.Msg{Subject: "hf.get." + q.name + ".default"}, nil), wire.CodeUnknownOperation, "get")
	require.NoError(t, c.Conn.Publish("hf.fetch."+q.name+".default", nil))
	require.Equal(t, 1, plainCount(q.next("default")))
}

func groupsEachGetEverything(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"groups":["mail","audit"]}`)
	q.putAll("a", "b")
	first, second := q.next("mail"), q.next("mail")
	require.Equal(t, []string{"a", "b"}, plainBodies([]*nats.Msg{first, second}))
	q.say(first, "+ACK")
	q.say(second, "+ACK")
	require.Equal(t, uint64(2), q.info().Messages)

	audit := q.ready("audit")
	require.Equal(t, []string{"a", "b"}, plainBodies(audit))
	q.say(audit[1], "+ACK")
	q.say(audit[1], "+ACK")
	info := q.info()
	require.Equal(t, []uint64{1, 1, 2}, []uint64{info.Messages, info.Bytes, info.LastSeq})
}

func stockConfirmsWork(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"ack_wait":"1h"}`)
	q.putAll("ack", "sync", "nak", "later", "term", "reason")
	m := q.ready("default")
	require.NoError(t, m[0].Ack())
	require.NoError(t, m[2].Nak())
	require.NoError(t, m[3].NakWithDelay(time.Hour))
	require.NoError(t, m[4].Term())
	require.NoError(t, m[5].Respond([]byte("+TERM no such customer")))
	require.NoError(t, m[1].AckSync(nats.AckWait(Patience)))
	require.Equal(t, uint64(4), q.info().Messages, "AckSync returned before the commit")
	q.awaitGroup(wire.GroupInfo{Name: "default", Ready: 1, Delayed: 1, Dead: 2})

	again := q.ready("default")
	require.Equal(t, []string{"nak"}, plainBodies(again))
	require.Equal(t, 2, plainCount(again[0]))
	began := time.Now()
	require.NoError(t, again[0].NakWithDelay(200*time.Millisecond))
	require.Equal(t, 3, plainCount(q.next("default")))
	require.GreaterOrEqual(t, time.Since(began), 200*time.Millisecond)

	dead := q.page("dead.list", "", "default").Messages
	require.Equal(t, []string{"terminated", "no such customer"}, []string{dead[0].Reason, dead[1].Reason})
}

func unconfirmedMessagesComeBack(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"ack_wait":"1h","groups":["patient",
		{"name":"hasty","ack_wait":"100ms","backoff":["50ms","200ms"],"max_deliveries":4}]}`)
	q.put("a")
	q.next("patient")
	began, least := time.Now(), time.Duration(0)
	for i, wait := range []time.Duration{0, 150, 300, 300} {
		require.Equal(t, i+1, plainCount(q.next("hasty")))
		least += wait * time.Millisecond
		require.GreaterOrEqual(t, time.Since(began), least)
	}
	q.awaitGroup(wire.GroupInfo{Name: "hasty", Dead: 1})
	q.awaitGroup(wire.GroupInfo{Name: "patient", InFlight: 1})
}

func progressBuysTime(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"ack_wait":"2s"}`)
	q.putAll("slow", "forgotten")
	m := q.ready("default")
	require.NoError(t, q.admin("queue.update", `{"ack_wait":"1h"}`, nil))
	require.NoError(t, m[0].InProgress())
	require.Equal(t, "forgotten", string(q.next("default").Data))
	require.Empty(t, q.ready("default"))
}

func supersededWordsDoNothing(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"ack_wait":"1h"}`)
	q.put("a")
	old := q.next("default")
	q.say(old, "-NAK")
	require.Equal(t, 2, plainCount(q.next("default")))
	for _, word := range []string{"-NAK", "+TERM", "+WPI"} {
		require.NoError(t, old.Respond([]byte(word)))
	}
	require.Empty(t, q.ready("default"))
	q.awaitGroup(wire.GroupInfo{Name: "default", InFlight: 1})

	q.say(old, "+ACK") // the work was done, however late
	require.Zero(t, q.info().Messages)
}

func onlyAckConfirms(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"ack_wait":"1h"}`)
	q.putAll("a", "b")
	m := q.ready("default")
	answers, err := c.Conn.SubscribeSync(c.Conn.NewInbox() + ".*")
	require.NoError(t, err)
	to := func(name string) string { return answers.Subject[:len(answers.Subject)-1] + name }
	for _, word := range []string{"", "ok", "+ack", "+ACK now", "+NXT", `-NAK {"delay":"x"}`} {
		require.NoError(t, c.Conn.PublishRequest(m[0].Reply, to("wrong"), []byte(word)))
	}
	for _, tail := range []string{"default", "default.1.1.1", "default.x.y", "other.1.1.1", "default.1.2.3.4.5.6"} {
		require.NoError(t, c.Conn.PublishRequest("hf.ack."+q.name+"."+tail, to("wrong"), []byte("+ACK")))
	}
	require.NoError(t, c.Conn.PublishRequest(m[1].Reply, to("right"), []byte("+ACK")))
	first, err := answers.NextMsg(Patience)
	require.NoError(t, err)
	require.Equal(t, to("right"), first.Subject)
	q.awaitGroup(wire.GroupInfo{Name: "default", InFlight: 1})
}

func delaysHoldBack(t *testing.T, c *Cluster) {
	q, began := newPlainQueue(t, c.Conn, ""), time.Now()
	q.put("tomorrow", "Holdfast-Delay", "24h")
	q.put("soon", "holdfast-delay", "300ms")
	require.Equal(t, "soon", string(q.next("default").Data))
	require.GreaterOrEqual(t, time.Since(began), 300*time.Millisecond)
	q.put("now")
	require.Equal(t, []string{"now"}, plainBodies(q.ready("default")))
	q.awaitGroup(wire.GroupInfo{Name: "default", Delayed: 1, InFlight: 2})
	age := q.info().Groups[0].OldestAge
	require.LessOrEqual(t, age, wire.Duration(time.Since(began)-299*time.Millisecond), "it counts from the end of the delay")
}

func keysTakeTurns(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"groups":["g","h"],"ack_wait":"1h"}`)
	for _, body := range []string{"a1", "a2", "b1", "a3", "b2"} {
		q.put(body, "Holdfast-Key", body[:1])
	}
	q.put("free")
	m := q.ready("g")
	require.Equal(t, []string{"a1", "b1", "free"}, plainBodies(m))
	q.awaitGroup(wire.GroupInfo{Name: "g", InFlight: 3, Blocked: 3})

	q.say(m[0], "-NAK")
	q.say(m[1], "+TERM")
	m = q.ready("g")
	require.Equal(t, []string{"a1", "b2"}, plainBodies(m))
	q.say(m[0], "+ACK")
	require.Equal(t, []string{"a2"}, plainBodies(q.ready("g")))
	require.Equal(t, []string{"a1", "b1", "free"}, plainBodies(q.ready("h")))
}

func unconfirmedAreLimited(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"max_unconfirmed":2,"backoff":["1h"],"ack_wait":"1h"}`)
	q.put("delayed", "Holdfast-Delay", "1h")
	q.putAll("a", "b", "c", "d", "e")
	m := q.ready("default")
	require.Equal(t, []string{"a", "b"}, plainBodies(m))
	require.Empty(t, q.ready("default"))
	q.say(m[0], "+ACK")
	q.say(m[1], "-NAK")
	require.Equal(t, []string{"c", "d"}, plainBodies(q.ready("default")))
}

func oldMessagesExpire(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"ack_wait":"1h"}`)
	q.putAll("dead", "in flight", "ready")
	q.say(q.next("default"), "+TERM")
	q.next("default")
	require.NoError(t, q.admin("queue.update", `{"max_age":"200ms"}`, nil))
	q.put("later")
	q.awaitGroup(wire.GroupInfo{Name: "default"})
	require.Zero(t, q.info().Messages)
	require.Empty(t, q.ready("default"))
}

func awkwardNamesWork(t *testing.T, c *Cluster) {
	for _, name := range []string{"queue", "status", "admin", "put", "bulk", "call", "ping", "-"} {
		q := plainQueue{t, c.Conn, name}
		require.NoError(t, q.admin("queue.create", fmt.Sprintf(`{"groups":[%q]}`, name), nil))
		q.put(name)
		q.say(q.next(name), "+TERM")
		require.Equal(t, 1, q.count("dead.discard", `{"all":true}`, name))
	}
}

func packedFetchesWork(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"ack_wait":"1h"}`)
	puts := wire.PutBatch{Producer: wire.ProducerID{1}}.AppendHeader(nil)
	for i := range 700 {
		puts = wire.AppendPut(puts, nil, fmt.Appendf(nil, "%1000d", i))
	}
	for range 2 {
		reply, err := c.Conn.Request("hf.putbatch."+q.name, puts, Patience)
		require.NoError(t, err)
		require.Equal(t, wire.AppendOutcomes(nil, []wire.Outcome{{Count: 700, Seq: 1}}), reply.Data)
	}
	// Nobody listens for the first fetch's answer.
	subject := "hf.fetchbatch." + q.name + ".default"
	require.NoError(t, c.Conn.PublishRequest(subject, c.Conn.NewInbox(), []byte(`{"batch":1000}`)))
	require.NoError(t, plainRequest(c.Conn, &nats.Msg{Subject: "hf.putbatch." + q.name, Data: puts[:wire.PutBatchHeaderSize]}, nil))

	inbox, err := c.Conn.SubscribeSync(c.Conn.NewInbox())
	require.NoError(t, err)
	var confirms []byte
	for seen, last := map[uint64]bool{}, true; len(seen) < 700 || !last; {
		if last {
			require.NoError(t, c.Conn.PublishRequest(subject, inbox.Subject, []byte(`{"batch":1000,"wait":"50s"}`)))
		}
		m, err := inbox.NextMsg(Patience)
		require.NoError(t, err)
		batch, err := wire.DecodeDeliveryBatch(m.Data)
		require.NoError(t, err)
		last = batch.Last
		if confirms == nil {
			confirms = wire.ConfirmBatch{Group: batch.Group}.AppendHeader(nil)
		}
		for d := range batch.Deliveries() {
			require.Equal(t, fmt.Sprintf("%1000d", d.Seq-1), string(d.Body))
			require.Equal(t, uint32(1), d.Deliveries)
			require.False(t, seen[d.Seq])
			seen[d.Seq], confirms = true, wire.AppendConfirm(confirms, wire.Confirm{Action: wire.ActionAck, Seq: d.Seq, Attempt: d.Attempt})
		}
	}
	require.NoError(t, plainRequest(c.Conn, &nats.Msg{Subject: "hf.ackbatch." + q.name + ".default", Data: confirms}, nil))
	require.Zero(t, q.info().Messages)
}

func TestAConsumerDisconnectsWhileItsFetchWaits(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	// With a limit on deliveries, one that was counted would kill the message.
	for _, settings := range []string{`{"ack_wait":"1h"}`, `{"ack_wait":"1h","max_deliveries":1}`} {
		for _, n := range c.Nodes {
			q := newPlainQueue(t, c.Via(n.URL()).Conn, settings)
			gone := plainQueue{t, c.Via(n.URL()).Conn, q.name}
			inbox := gone.ask("default", `{"batch":10,"wait":"1h"}`)
			require.Empty(t, gone.ready("default")) // so the first fetch has arrived
			gone.conn.Close()
			awaitNoInterest(t, c, inbox.Subject)

			q.putAll("a", "b")
			for _, m := range []*nats.Msg{q.next("default"), q.next("default")} {
				require.Equal(t, 1, plainCount(m))
				q.say(m, "+ACK")
			}
			require.Zero(t, q.info().Messages)
		}
	}
}

// awaitNoInterest waits until every NATS server knows that nobody listens on a subject.
func awaitNoInterest(t *testing.T, c *Cluster, subject string) {
	for _, n := range c.Nodes {
		conn := c.Via(n.URL()).Conn
		Eventually(t, func() error {
			_, err := conn.Request(subject, nil, poll)
			return Unless(errors.Is(err, nats.ErrNoResponders), "%s answers %v", n.Name, err)
		})
	}
}
