package itests

import (
	"context"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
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

	// STREAM.INFO and STREAM.NAMES each match several of every node's subscriptions.
	old := c.Primary("KV_b")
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
}
