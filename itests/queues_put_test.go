package itests

import (
	"bufio"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/internal/wire"
)

func TestQueuesTakePuts(t *testing.T) {
	t.Parallel()
	plainCases(t, map[string]func(*testing.T, *Cluster){
		"from JetStream's publish calls":    jetStreamPublishes,
		"in order, over several subjects":   putsKeepTheirOrder,
		"with their headers":                headersAreKept,
		"once for each ID":                  idsAreStoredOnce,
		"on their terms":                    termsAreKept,
		"each under its own subject":        batchesNameTheirSubjects,
		"unless a header is forbidden":      badHeadersAreRefused,
		"unless no Go client could send it": unsendableHeadersAreRefused,
		"until the queue is full":           quotasRefuse,
		"unless the reply would loop":       loopingRepliesAreDropped,
	}, Partitions(2))
}

func jetStreamPublishes(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"max_messages":1001}`)
	js, err := jetstream.New(c.Conn)
	require.NoError(t, err)
	subject := "hf.put." + q.name
	for _, duplicate := range []bool{false, true} {
		ack, err := js.Publish(t.Context(), subject, []byte("0"), jetstream.WithMsgID("id"), jetstream.WithExpectStream(q.name))
		require.NoError(t, err)
		require.Equal(t, &jetstream.PubAck{Stream: q.name, Sequence: 1, Duplicate: duplicate}, ack)
	}
	var futures []jetstream.PubAckFuture
	for i := range 1000 {
		future, err := js.PublishAsync(subject, fmt.Append(nil, i+1))
		require.NoError(t, err)
		futures = append(futures, future)
	}
	for i, future := range futures {
		select {
		case ack := <-future.Ok():
			require.Equal(t, uint64(i+2), ack.Sequence)
		case err := <-future.Err():
			require.NoError(t, err)
		}
	}
	_, err = js.Publish(t.Context(), subject, nil)
	var refusal *jetstream.APIError
	require.ErrorAs(t, err, &refusal)
	require.Equal(t, 429, refusal.Code)
	require.Equal(t, jetstream.ErrorCode(wire.CodeQueueFull), refusal.ErrorCode)

	_, err = c.Conn.Request("hf.put.nonesuch", nil, Patience)
	require.ErrorIs(t, err, nats.ErrNoResponders)
}

func putsKeepTheirOrder(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"subjects":["ordered.*.new","ordered.all"]}`)
	subjects := []string{"hf.put." + q.name, "ordered.eu.new", "ordered.all"}
	for i := range 600 {
		require.NoError(t, c.Conn.Publish(subjects[i%3], fmt.Append(nil, i)))
	}
	require.Equal(t, uint64(601), q.put("600").Seq)
	for i, m := range q.ready("default") {
		require.Equal(t, fmt.Sprint(i), string(m.Data))
		require.Equal(t, fmt.Sprint(i+1), m.Header.Get("Holdfast-Seq"))
		require.Equal(t, subjects[i%3], m.Header.Get("Holdfast-Subject"))
	}
	long := &nats.Msg{Subject: "ordered." + strings.Repeat("x", 3000) + ".new"}
	requireRefusal(t, plainRequest(c.Conn, long, nil), wire.CodeTooLarge, "subject")
}

func headersAreKept(t *testing.T, c *Cluster) {
	q, before := newPlainQueue(t, c.Conn, ""), time.Now()
	q.put("\x00\xff\r\n", "Trace", "a", "Trace", "b", "lower-case", "é", "Status", "fine", "holdfast-seq", "99", "Holdfast-Ack", "x")
	q.put("")
	got := q.ready("default")
	require.Equal(t, []string{"\x00\xff\r\n", ""}, plainBodies(got))

	at, err := time.Parse(time.RFC3339Nano, got[0].Header.Get("Holdfast-Time"))
	require.NoError(t, err)
	require.WithinRange(t, at, before, time.Now())
	require.True(t, strings.HasPrefix(got[0].Reply, "hf.ack."+q.name+".default."), got[0].Reply)
	require.Equal(t, nats.Header{
		"Trace": {"a", "b"}, "lower-case": {"é"}, "Status": {"fine"},
		"Holdfast-Seq": {"1"}, "Holdfast-Deliveries": {"1"}, "Holdfast-Time": got[0].Header["Holdfast-Time"],
		"Holdfast-Subject": {"hf.put." + q.name}, "Holdfast-Ack": {got[0].Reply},
	}, got[0].Header)
	require.Len(t, got[1].Header, 5)

	// A delivery can be put again as it is.
	require.NoError(t, plainRequest(c.Conn, &nats.Msg{Subject: "hf.put." + q.name, Header: got[0].Header, Data: got[0].Data}, nil))
	require.Equal(t, []string{"3"}, q.next("default").Header["Holdfast-Seq"])
}

func idsAreStoredOnce(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, "")
	q.put("first", "Nats-Msg-Id", "a")
	q.say(q.next("default"), "+ACK")
	require.Equal(t, wire.PutReply{Queue: q.name, Seq: 1, Duplicate: true}, q.put("second", "NATS-MSG-ID", "a"))
	require.Equal(t, wire.PutReply{Queue: q.name, Seq: 2}, q.put("third", "Nats-Msg-Id", "A"))

	require.NoError(t, q.admin("queue.update", `{"dedup_window":"50ms"}`, nil))
	Eventually(t, func() error {
		return Unless(!q.put("later", "Nats-Msg-Id", "a").Duplicate, "the ID is still remembered")
	})
	require.Equal(t, []string{"third", "later"}, plainBodies(q.ready("default")))
}

func termsAreKept(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"subjects":["terms.>"],"max_age":"1h"}`)
	js, err := jetstream.New(c.Conn)
	require.NoError(t, err)
	q.put("bulk")
	q.put("urgent", "holdfast-priority", "9", "Nats-Expected-Last-Sequence", "1")
	q.put("later", "Holdfast-At", time.Now().Add(time.Minute).Format(time.RFC3339))
	_, err = js.Publish(t.Context(), "terms.a", nil, jetstream.WithExpectLastSequence(2))
	require.ErrorIs(t, err, jetstream.ErrKeyExists)
	require.ErrorContains(t, err, "wrong last sequence: 3")
	_, err = q.tryPut("", "Holdfast-At", time.Now().Add(2*time.Hour).Format(time.RFC3339))
	requireRefusal(t, err, wire.CodeBadHeader, "max_age")
	_, err = q.tryPut("", "Holdfast-Delay", "1m", "Nats-TTL", "30s")
	requireRefusal(t, err, wire.CodeBadHeader, "TTL")
	require.Equal(t, []string{"urgent", "bulk"}, plainBodies(q.ready("default")))

	schedule := &nats.Msg{Subject: "terms.plan", Header: nats.Header{"nats-schedule": {"61 * * * *"}, "nats-schedule-target": {"terms.out"}}}
	requireRefusal(t, plainRequest(c.Conn, schedule, nil), wire.CodeBadHeader, "61")
	schedule.Header["nats-schedule"] = []string{"@at 2020-01-01T00:00:00Z"}
	require.NoError(t, plainRequest(c.Conn, schedule, nil))
	Eventually(t, func() error {
		fired := func(m *nats.Msg) bool { return m.Header.Get(wire.HeaderSubject) == "terms.out" }
		return Unless(slices.ContainsFunc(q.ready("default"), fired), "the schedule has not fired")
	})
}

func batchesNameTheirSubjects(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"subjects":["named.*"]}`)
	batch := wire.PutBatch{Producer: wire.ProducerID{1}}.AppendHeader(nil)
	for _, subject := range []string{"named.a", "other.a", "named.*", "hf.put." + q.name} {
		batch = wire.AppendPut(batch, wire.Headers{}.Add(wire.HeaderSubject, subject), nil)
	}
	reply, err := c.Conn.Request("hf.putbatch."+q.name, batch, Patience)
	require.NoError(t, err)
	outcomes, err := wire.DecodeOutcomes(reply.Data, 4)
	require.NoError(t, err)
	require.Len(t, outcomes, 4)
	require.Contains(t, outcomes[1].Detail, "not among the subjects")
	require.Contains(t, outcomes[2].Detail, "no wildcard")
	var subjects []string
	for _, m := range q.ready("default") {
		subjects = append(subjects, m.Header[wire.HeaderSubject]...)
	}
	require.Equal(t, []string{"named.a", "hf.put." + q.name}, subjects)
}

func badHeadersAreRefused(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, "")
	for name, value := range map[string]string{
		"Holdfast-Priority": "10", "holdfast-end": "empty", "Holdfast-Delay": "soon", "holdfast-delay": "-1s",
		"Nats-Expected-Last-Sequence": "none", "Nats-TTL": "0s", "Nats-Schedule": "@every 1s", "Nats-Schedule-Target": "x",
		"Nats-Batch-Id": "1", "Nats-Rollup": "some", "Status": "503", "Holdfast-Key": strings.Repeat("k", 2000),
	} {
		_, err := q.tryPut("", name, value)
		requireRefusal(t, err, wire.CodeBadHeader, name)
	}
	_, err := q.tryPut("", "Nats-Expected-Stream", "another")
	requireRefusal(t, err, wire.CodeWrongQueue, "another")
	_, err = q.tryPut("", "Long", strings.Repeat("x", 70_000))
	requireRefusal(t, err, wire.CodeTooLarge, "headers")
	requireRefusal(t, plainRequest(c.Conn, &nats.Msg{Subject: "hf.put." + q.name + ".x"}, nil), wire.CodeBadName, q.name+".x")
	requireRefusal(t, plainRequest(c.Conn, &nats.Msg{Subject: "hf.putbatch." + q.name, Data: []byte{1, 2}}, nil), wire.CodeBadRequest, "batch")
	require.Equal(t, uint64(1), q.put("").Seq)
}

// Clients in other languages send headers that nats.go can neither parse nor deliver.
func unsendableHeadersAreRefused(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, "")
	socket, err := net.Dial("tcp", strings.TrimPrefix(c.Conn.ConnectedUrl(), "nats://"))
	require.NoError(t, err)
	defer func() { require.NoError(t, socket.Close()) }()
	require.NoError(t, socket.SetDeadline(time.Now().Add(Patience)))
	fmt.Fprintf(socket, "CONNECT {\"headers\":true,\"verbose\":false}\r\nSUB %s_reply 1\r\n", q.name)
	lines := bufio.NewScanner(socket)
	for _, block := range []string{"NATS/1.0\r\nno colon\r\n\r\n", "NATS/1.0\r\ncontent/type: x\r\n\r\n"} {
		fmt.Fprintf(socket, "HPUB hf.put.%s %[1]s_reply %[2]d %[2]d\r\n%[3]s\r\n", q.name, len(block), block)
		for lines.Scan() && !strings.HasPrefix(lines.Text(), "{") {
			require.NotContains(t, lines.Text(), "-ERR")
		}
		requireRefusal(t, wire.ReplyError(lines.Bytes()), wire.CodeBadHeader, "header")
	}
	require.Zero(t, q.info().Messages)
}

func quotasRefuse(t *testing.T, c *Cluster) {
	q := newPlainQueue(t, c.Conn, `{"max_messages":2,"max_bytes":10}`)
	q.put("12345678")
	_, err := q.tryPut("123")
	requireRefusal(t, err, wire.CodeQueueFull, "max_bytes")
	q.put("12")
	_, err = q.tryPut("")
	requireRefusal(t, err, wire.CodeQueueFull, "max_messages")

	q.say(q.next("default"), "+ACK")
	require.Equal(t, uint64(3), q.put("123").Seq)
	require.Equal(t, []string{"12", "123"}, plainBodies(q.ready("default")))
}

func loopingRepliesAreDropped(t *testing.T, c *Cluster) {
	q, other := newPlainQueue(t, c.Conn, ""), newPlainQueue(t, c.Conn, `{"subjects":["looping.>"]}`)
	// The node that leads q hears of the other queue from its own copy of the ledger.
	require.NoError(t, q.admin("queue.update", `{"max_messages":100}`, nil))
	q.put("kept")
	for _, reply := range []string{"hf.put." + other.name, "looping.x", "_INBOX." + strings.Repeat("x", 3900)} {
		require.NoError(t, c.Conn.PublishRequest("hf.put."+q.name, reply, []byte("dropped")))
		require.NoError(t, c.Conn.PublishRequest("hf.fetch."+q.name+".default", reply, nil))
		require.NoError(t, c.Conn.PublishRequest("hf.admin.queue.purge."+q.name, reply, nil))
	}
	q.put("kept too")
	require.Equal(t, []string{"kept", "kept too"}, plainBodies(q.ready("default")))
	require.Equal(t, uint64(1), other.put("").Seq)
}

func TestWhatIsTakenAtTheLimitOfMaxPayloadIsReplicatedAndDelivered(t *testing.T) {
	t.Parallel()
	for _, maxPayload := range []int{64 << 10, 1 << 20, 8 << 20} {
		t.Run(fmt.Sprint(maxPayload), func(t *testing.T) {
			c := Start(t, 3, NATSConfig(fmt.Sprint("max_payload: ", maxPayload)))
			// The longest names and subject make the longest delivery.
			q, group := plainQueue{t, c.Conn, strings.Repeat("q", 128)}, strings.Repeat("g", 128)
			c.CreateQueue(q.name, fmt.Sprintf(`{"groups":[%q],"subjects":["big.>"]}`, group))
			absent := c.Replicas(q.name)[0]
			c.Kill(absent)
			q.conn = c.Via(c.Primary(q.name).URL()).Conn

			const header = len("NATS/1.0\r\nA: b\r\n\r\n")
			body := strings.Repeat("x", maxPayload-4096-header)
			m := &nats.Msg{Subject: "big." + strings.Repeat("s", 2044), Header: nats.Header{"A": {"b"}}, Data: []byte(body)}
			require.NoError(t, plainRequest(q.conn, m, nil))
			_, err := q.tryPut(body+"x", "A", "b")
			requireRefusal(t, err, wire.CodeTooLarge, fmt.Sprint(maxPayload-4096))

			page := q.page("queue.peek", "")
			require.Equal(t, len(body), page.Messages[0].Size)
			require.True(t, strings.HasPrefix(body, string(page.Messages[0].Body)))

			c.RestartAll()
			c.MustAdmin(wire.OpPartitionTransfer, fmt.Sprintf(`{"partition":0,"to":%q}`, absent.Name), nil)
			Eventually(t, func() error { return Unless(c.Info(q.name).Primary == string(absent.Name), "it has not moved") })
			q.conn = c.Via(absent.URL()).Conn
			got := q.ready(group)
			require.Len(t, got, 1)
			require.True(t, body == string(got[0].Data), "the body has changed")
			require.Equal(t, m.Subject, got[0].Header.Get("Holdfast-Subject"))
			c.AwaitWhole(0)
		})
	}
}

func TestALedgerSnapshotLargerThanMaxPayloadReachesANode(t *testing.T) {
	t.Parallel()
	const maxPayload, queues = 64 << 10, 24
	c := Start(t, 3, NATSConfig(fmt.Sprint("max_payload: ", maxPayload)),
		Configure(func(config *broker.Config) { config.LedgerTuning.CompactAfter = 8 }))
	c.CreateQueue("orders", "")
	absent := c.Replicas("orders")[0]
	c.Kill(absent)
	for i := range queues {
		var subjects []string
		for j := range 32 {
			subjects = append(subjects, fmt.Sprintf(`"s%d.%0240d"`, i, j))
		}
		c.CreateQueue(fmt.Sprint("wide", i), `{"subjects":[`+strings.Join(subjects, ",")+`]}`)
	}
	var large atomic.Bool
	absent.OnReceive(func(p memnet.Packet) memnet.Verdict {
		if p.Topic == cluster.TopicLedgerBulk && len(p.Payload) > maxPayload {
			large.Store(true)
		}
		return memnet.Pass
	})
	c.Start(absent)
	c.AwaitAvailable(absent)
	require.True(t, large.Load(), "the node caught up without a large snapshot")

	c.transfer(0, absent)
	c.Put("wide0", "to a queue that its primary knows from the snapshot")
	c.Audit()
}
