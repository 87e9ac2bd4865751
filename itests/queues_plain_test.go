package itests

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

// plainQueue uses one queue as a program in any language would: with a stock NATS
// client, and subjects and headers spelled out. It never tries anything twice.
type plainQueue struct {
	t    *testing.T
	conn *nats.Conn
	name string
}

var plainQueues atomic.Int64

// newPlainQueue creates a queue with a name of its own.
func newPlainQueue(t *testing.T, conn *nats.Conn, settings string) plainQueue {
	t.Helper()
	q := plainQueue{t, conn, fmt.Sprint("plain", plainQueues.Add(1))}
	require.NoError(t, q.admin("queue.create", settings, nil))
	return q
}

// plainCases runs cases side by side on one cluster.
func plainCases(t *testing.T, cases map[string]func(*testing.T, *Cluster), options ...Option) {
	c := Start(t, 3, options...)
	for name, run := range cases {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			run(t, c)
		})
	}
}

func plainRequest(conn *nats.Conn, m *nats.Msg, reply any) error {
	answer, err := conn.RequestMsg(m, Patience)
	if err != nil {
		return err
	}
	if err := wire.ReplyError(answer.Data); err != nil || reply == nil {
		return err
	}
	return json.Unmarshal(answer.Data, reply)
}

// requireRefusal checks an error reply's reason, and that it names the cause.
func requireRefusal(t *testing.T, err error, code wire.Code, mention string) {
	t.Helper()
	refusal, ok := errors.AsType[*wire.Error](err)
	require.True(t, ok, "got %v, and not %v", err, code)
	require.Equal(t, code, refusal.Code, refusal.Description)
	require.Equal(t, code.Status(), refusal.Status)
	require.True(t, strings.HasPrefix(refusal.Description, code.Error()+": "), refusal.Description)
	require.Contains(t, refusal.Description, mention)
}

func (q plainQueue) admin(op, request string, reply any, group ...string) error {
	subject := strings.Join(append([]string{"hf.admin", op, q.name}, group...), ".")
	return plainRequest(q.conn, &nats.Msg{Subject: subject, Data: []byte(request)}, reply)
}

func (q plainQueue) info() (info wire.QueueInfo) {
	q.t.Helper()
	require.NoError(q.t, q.admin("queue.info", "", &info))
	return info
}

// awaitGroup waits until a group's counts are as given.
func (q plainQueue) awaitGroup(want wire.GroupInfo) {
	q.t.Helper()
	Eventually(q.t, func() error {
		var info wire.QueueInfo
		err := q.admin("queue.info", "", &info)
		for _, g := range info.Groups {
			g.OldestAge, g.Policy, g.Filters = 0, wire.Policy{}, nil
			if reflect.DeepEqual(g, want) {
				return nil
			}
		}
		return errors.Join(err, fmt.Errorf("the groups are %+v, and none is %+v", info.Groups, want))
	})
}

func (q plainQueue) page(op, request string, group ...string) (page wire.MessagePage) {
	q.t.Helper()
	require.NoError(q.t, q.admin(op, request, &page, group...))
	return page
}

func (q plainQueue) count(op, request string, group ...string) int {
	q.t.Helper()
	var count wire.Count
	require.NoError(q.t, q.admin(op, request, &count, group...))
	return int(count.Count)
}

// tryPut takes headers as names and values in turn.
func (q plainQueue) tryPut(body string, headers ...string) (reply wire.PutReply, err error) {
	m := nats.NewMsg("hf.put." + q.name)
	m.Data = []byte(body)
	for ; len(headers) > 0; headers = headers[2:] {
		m.Header.Add(headers[0], headers[1])
	}
	return reply, plainRequest(q.conn, m, &reply)
}

func (q plainQueue) put(body string, headers ...string) wire.PutReply {
	q.t.Helper()
	reply, err := q.tryPut(body, headers...)
	require.NoError(q.t, err)
	return reply
}

func (q plainQueue) putAll(bodies ...string) {
	q.t.Helper()
	for _, body := range bodies {
		q.put(body)
	}
}

// ask sends a fetch, and returns the subscription that its answer comes to.
func (q plainQueue) ask(group, request string) *nats.Subscription {
	q.t.Helper()
	inbox, err := q.conn.SubscribeSync(q.conn.NewInbox())
	require.NoError(q.t, err)
	require.NoError(q.t, q.conn.PublishRequest("hf.fetch."+q.name+"."+group, inbox.Subject, []byte(request)))
	return inbox
}

// collect returns a fetch's deliveries, and the message that ends it if it is short.
func (q plainQueue) collect(inbox *nats.Subscription, batch int) (deliveries []*nats.Msg, end *nats.Msg) {
	q.t.Helper()
	for len(deliveries) < batch {
		m, err := inbox.NextMsg(Patience)
		require.NoError(q.t, err)
		if m.Header.Get("Holdfast-End") != "" {
			require.Empty(q.t, m.Reply)
			return deliveries, m
		}
		deliveries = append(deliveries, m)
	}
	return deliveries, nil
}

// ready returns what a group has ready now.
func (q plainQueue) ready(group string) []*nats.Msg {
	q.t.Helper()
	deliveries, end := q.collect(q.ask(group, `{"batch":1000,"wait":"0s"}`), 1000)
	require.Equal(q.t, "empty", end.Header.Get("Holdfast-End"), "%s", end.Data)
	return deliveries
}

// next waits for one message.
func (q plainQueue) next(group string) *nats.Msg {
	q.t.Helper()
	deliveries, end := q.collect(q.ask(group, `{"wait":"50s"}`), 1)
	require.Nil(q.t, end)
	return deliveries[0]
}

// say sends a word about a delivery, and waits until it is committed.
func (q plainQueue) say(m *nats.Msg, word string) {
	q.t.Helper()
	_, err := q.conn.Request(m.Reply, []byte(word), Patience)
	require.NoError(q.t, err)
}

func plainBodies(deliveries []*nats.Msg) (bodies []string) {
	for _, m := range deliveries {
		bodies = append(bodies, string(m.Data))
	}
	return bodies
}

func plainCount(m *nats.Msg) int {
	count, _ := strconv.Atoi(m.Header.Get("Holdfast-Deliveries"))
	return count
}
