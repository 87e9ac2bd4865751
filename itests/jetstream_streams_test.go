package itests

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestOneNodeAnswersForAStreamAndNeverFromOldState(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	bucketVia := func(n *Node) jetstream.KeyValue {
		js, err := jetstream.New(Connect(t, n.URL()), jetstream.WithDefaultTimeout(Patience))
		require.NoError(t, err)
		kv, err := js.CreateKeyValue(t.Context(), jetstream.KeyValueConfig{Bucket: "b", Replicas: 3})
		require.NoError(t, err)
		return kv
	}
	// Each node's client reads what the one before has written.
	for _, n := range c.Nodes {
		kv := bucketVia(n)
		_, err := kv.PutString(t.Context(), "key", string(n.Name))
		require.NoError(t, err)
		entry, err := bucketVia(c.Except(n)[0]).Get(t.Context(), "key")
		require.NoError(t, err)
		require.Equal(t, string(n.Name), string(entry.Value()))
	}

	status, err := bucketVia(c.Nodes[0]).Status(t.Context())
	require.NoError(t, err)
	replicas := status.(*jetstream.KeyValueBucketStatus).StreamInfo().Cluster
	require.Len(t, replicas.Replicas, 2)
	require.Positive(t, replicas.Replicas[0].Active)

	// STREAM.INFO and STREAM.NAMES each match several of every node's subscriptions.
	old := c.Node(cluster.NodeID(replicas.Leader))
	conn := Connect(t, old.URL())
	inbox, heard := nats.NewInbox(), map[string]int{}
	replies, err := conn.SubscribeSync(inbox + ".>")
	require.NoError(t, err)
	endings := []string{"STREAM.INFO.KV_b", "STREAM.NAMES", "DIRECT.GET.KV_b.$KV.b.key", "CONSUMER.NAMES.KV_b", "INFO"}
	for range 10 {
		for _, ending := range endings {
			require.NoError(t, conn.PublishRequest("$JS.API."+ending, inbox+"."+ending, nil))
			reply, err := replies.NextMsg(Patience)
			require.NoError(t, err)
			heard[reply.Subject]++
		}
	}
	for _, ending := range endings {
		require.Equal(t, 10, heard[inbox+"."+ending], ending)
	}

	// Clients still reach a primary that is cut off, and it must not say what it has.
	kv := bucketVia(old)
	c.Isolate(old)
	briefly := func() context.Context {
		ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
		t.Cleanup(cancel)
		return ctx
	}
	Eventually(t, func() error {
		_, err := kv.PutString(briefly(), "key", "after the cut")
		return err
	})
	require.NoError(t, conn.PublishRequest("$JS.API.DIRECT.GET.KV_b.$KV.b.key", inbox+".cut", nil))
	for answered := false; !answered; {
		reply, err := replies.NextMsg(Patience)
		if answered = err == nil && reply.Header.Get("Status") == ""; answered {
			require.Equal(t, "after the cut", string(reply.Data))
		} else if err != nil {
			require.ErrorIs(t, err, nats.ErrNoResponders)
		}
	}

	// Whatever else it answers is new too. The last put is the fourth or a later one.
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	if stream, err := js.Stream(briefly(), "KV_b"); err == nil {
		require.Greater(t, stream.CachedInfo().State.LastSeq, uint64(len(c.Nodes)))
	}
	if history, err := kv.History(briefly(), "key"); err == nil {
		require.Equal(t, "after the cut", string(history[len(history)-1].Value()))
	}
	if reply, err := conn.RequestWithContext(briefly(), "$JS.API.STREAM.MSG.GET.KV_b", []byte(`{"seq":3}`)); err == nil {
		require.Contains(t, string(reply.Data), `"error"`, "the third put has been replaced")
	}
}

// A stream with no_ack hears requests that are another's to answer.
func TestAChangeOfPrimaryLeavesNoAckSilent(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Partitions(1))
	conn := Connect(t, c.URLs())
	_, err := stockClient(t, conn).CreateStream(t.Context(), jetstream.StreamConfig{Name: "silent", NoAck: true})
	require.NoError(t, err)
	var wrong atomic.Value
	for subject, isWrong := range map[string]func(*nats.Msg) bool{
		"silent":        func(*nats.Msg) bool { return false },
		"_INBOX.silent": func(*nats.Msg) bool { return true },
	} {
		_, err := conn.Subscribe(subject, func(m *nats.Msg) {
			if isWrong(m) {
				wrong.Store(fmt.Sprintf("%s %v %s", subject, m.Header, m.Data))
			}
		})
		require.NoError(t, err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var publishing sync.WaitGroup
	publishing.Go(func() {
		for sent := 0; sent < 100_000 && ctx.Err() == nil; sent++ {
			assert.NoError(t, errors.Join(conn.PublishRequest("silent", "_INBOX.silent", nil), conn.FlushTimeout(Patience)))
		}
	})
	defer publishing.Wait()
	defer stop()
	for _, n := range c.Nodes {
		c.transfer(0, n)
	}
	require.Nil(t, wrong.Load())
}

// deposedMachine calls deposed when its replica ceases to be the primary.
type deposedMachine struct {
	*auditedMachine
	deposed func()
}

func (m deposedMachine) RoleChanged(role storagemgr.Role) {
	if !role.Active {
		m.deposed()
	}
	m.auditedMachine.RoleChanged(role)
}

func TestANodeLeavesTheAPIToOthersBeforeItsReplicasStop(t *testing.T) {
	t.Parallel()
	var asker atomic.Pointer[nats.Conn]
	outcome := make(chan error, 1)
	ask := func() {
		if conn := asker.Swap(nil); conn != nil {
			_, err := conn.Request("$JS.API.STREAM.NAMES", nil, Patience)
			outcome <- err
		}
	}
	c := Start(t, 1, Partitions(1), Configure(func(c *broker.Config) {
		wrap := c.Hooks.WrapMachine
		c.Hooks.WrapMachine = func(id cluster.PartitionID, inner storagemgr.StateMachine) storagemgr.StateMachine {
			return deposedMachine{wrap(id, inner).(*auditedMachine), ask}
		}
	}))
	createOrders(t, stockClient(t, c.Conn))
	asker.Store(c.Conn)
	c.Stop(c.Nodes...)
	require.ErrorIs(t, <-outcome, nats.ErrNoResponders)
}

func TestAStreamIsAQueue(t *testing.T) {
	t.Parallel()
	source, target := Start(t, 1, Partitions(1)), Start(t, 1, Partitions(2))
	ctx, from, to := t.Context(), newShell(t, source.URLs()), newShell(t, target.URLs())
	jetStreamOf := func(c *Cluster) jetstream.JetStream {
		js, err := jetstream.New(Connect(t, c.URLs()), jetstream.WithDefaultTimeout(Patience))
		require.NoError(t, err)
		return js
	}
	const name = "orders<é"
	js := jetStreamOf(source)
	stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
		Name: name, Subjects: []string{"orders.*"}, FirstSeq: 10, MaxMsgsPerSubject: 2, AllowDirect: true, Description: "kept",
	})
	require.NoError(t, err)
	for _, subject := range []string{"orders.a", "orders.b", "orders.b", "orders.b"} {
		_, err := js.PublishMsg(ctx, &nats.Msg{Subject: subject, Header: nats.Header{"Colour": {"red"}}, Data: []byte("body")})
		require.NoError(t, err)
	}
	before, err := stream.Info(ctx, jetstream.WithDeletedDetails(true), jetstream.WithSubjectFilter(">"))
	require.NoError(t, err)
	last, err := stream.GetLastMsgForSubject(ctx, "orders.b")
	require.NoError(t, err)

	require.Contains(t, from.run("queue list"), name)
	require.Contains(t, from.run("peek "+name), "body")
	address := source.Nodes[0].HTTP
	Eventually(t, func() error {
		var page struct{ Queues []struct{ Name string } }
		_, body := httpGet(t, "http://"+address+"/page/queues.json")
		err := json.Unmarshal([]byte(body), &page)
		return errors.Join(err, Unless(len(page.Queues) == 1 && page.Queues[0].Name == name, "the status page lacks the stream: %s", body))
	})
	Eventually(t, func() error {
		for series, value := range scrape(t, address) {
			if strings.HasPrefix(series, "holdfast_queue_messages{") && strings.Contains(series, name) && value == 3 {
				return nil
			}
		}
		return errors.New("the metrics lack the stream")
	})

	path := filepath.Join(t.TempDir(), "backup")
	from.run("backup", path)
	to.run("restore", path)
	restored, err := jetStreamOf(target).Stream(ctx, name)
	require.NoError(t, err)
	after, err := restored.Info(ctx, jetstream.WithDeletedDetails(true), jetstream.WithSubjectFilter(">"))
	require.NoError(t, err)
	require.Equal(t, before.Config, after.Config)
	require.Equal(t, before.State, after.State)
	again, err := restored.GetLastMsgForSubject(ctx, "orders.b")
	require.NoError(t, err)
	require.Equal(t, last, again)
}
