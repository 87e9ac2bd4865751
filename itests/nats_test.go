package itests

import (
	"errors"
	"fmt"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/internal/natstest"
	"github.com/holdfast/holdfast/internal/wire"
)

// nodesMay is a NATS configuration in which the nodes have these permissions, and clients all.
func nodesMay(permissions string) string {
	return fmt.Sprintf(`accounts { A { users: [{user: node, password: p, permissions: {%s}}, {user: client, password: p}] } }`, permissions)
}

func startOn(t *testing.T, server *natstest.Server, size int) *Cluster {
	return Start(t, size, ExternalNATS(server.ClientURL()), Login(nats.UserInfo("client", "p")),
		Configure(func(c *broker.Config) { c.NATSOptions = []nats.Option{nats.UserInfo("node", "p")} }))
}

// awaitProblem waits until the status of every node has a problem that holds the text.
func (c *Cluster) awaitProblem(text string) {
	c.t.Helper()
	for _, n := range c.Nodes {
		Eventually(c.t, func() error {
			_, status := httpGet(c.t, "http://"+n.HTTP+"/status.json")
			return errors.Join(mentions(errors.New(status), text), mentions(errors.New(status), `"healthy":false`))
		})
	}
}

func (c *Cluster) awaitNoProblem() {
	c.t.Helper()
	Eventually(c.t, func() error {
		status := c.Status()
		return Unless(status.Healthy, "%v", status.Problems)
	})
}

func TestNodesServeOnAfterMaxPayloadIsLowered(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t, nodesMay(""))
	c := startOn(t, server, 3)
	c.CreateQueue("old", `{"ack_wait": "100ms"}`)
	c.CreateQueue("new", "")
	c.Stop(c.Replicas("old")[0])
	reply, err := c.Conn.Request("hf.put.old", make([]byte, 100<<10), Patience)
	require.NoError(t, err)
	require.NoError(t, wire.ReplyError(reply.Data))

	// The replica's catching up ends a bulk connection, and the delivery one for queues.
	server.Reconfigure("max_payload: 64KB\n" + nodesMay(""))
	c.RestartAll()
	Eventually(t, func() error {
		_, _ = c.Fetch("old", wire.DefaultGroup, 1, 0) // the first gets no answer
		return mentions(errors.New(c.Log()), "does not fit in NATS's max_payload")
	})
	require.Contains(t, c.Log(), "Maximum Payload Violation")
	c.Put("new", "small")
	require.Equal(t, []string{"small"}, c.Drain("new", wire.DefaultGroup))
	c.awaitNoProblem()
}

func TestALoneNodeIsNotReadyWithoutNATSOrItsSubscriptions(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t, nodesMay(""))
	c := startOn(t, server, 1)
	c.CreateQueue("orders", "")
	awaitNotReady := func(why string) {
		Eventually(t, func() error { return mentions(c.Nodes[0].Ready(), why) })
		c.awaitProblem(why)
	}
	server.Stop()
	awaitNotReady("not connected to NATS")
	server.Restart(nodesMay(`subscribe: {deny: ["hf.admin.status"]}`))
	awaitNotReady("NATS refuses the subscription to hf.admin.status")
	server.Reconfigure(nodesMay(""))
	c.AwaitAvailable(c.Nodes...)
	c.Put("orders", "a")
	c.awaitNoProblem()
}

func TestARefusedSubscriptionDegradesOnlyItsQueue(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t, nodesMay(`subscribe: ["hf.>", "_INBOX.>"]`))
	c := startOn(t, server, 3)
	const settings, why = `{"subjects": ["events.>"]}`, "NATS refuses the subscription to events.>"
	// Whichever node takes the request knows.
	for range 6 {
		err := c.Admin(wire.OpQueueCreate, settings, &wire.QueueInfo{}, "events")
		require.ErrorIs(t, err, wire.CodeOutcomeUnknown)
		require.ErrorContains(t, err, why)
	}
	c.awaitProblem(`queue \"events\" is not ready`)
	require.Contains(t, c.Info("events").Problem, why)
	c.CreateQueue("orders", "")
	c.Put("orders", "a")
	require.Empty(t, c.Info("orders").Problem)
	for _, n := range c.Nodes {
		require.NoError(t, n.Ready())
	}

	server.Reconfigure(nodesMay(""))
	Eventually(t, func() error {
		_, err := c.Conn.Request("events.one", []byte("a"), attempt)
		return err
	})
	c.awaitNoProblem()
	c.CreateQueue("events", settings)
}

func TestAStreamThatWouldAcknowledgePutsIsRefusedOrNamed(t *testing.T) {
	t.Parallel()
	server := natstest.Start(t, fmt.Sprintf("jetstream { store_dir: %q }", t.TempDir()))
	c := startOn(t, server, 1)
	addStream := func(name, config string) {
		reply, err := c.Conn.Request("$JS.API.STREAM.CREATE."+name, fmt.Appendf(nil, `{"name": %q, "storage": "memory", %s}`, name, config), Patience)
		require.NoError(t, err)
		require.NotContains(t, string(reply.Data), `"error"`)
	}
	addStream("BILLS", `"subjects": ["bills.*.paid"]`)
	addStream("ARCHIVE", `"subjects": ["mail.>"], "no_ack": true`)
	err := c.Admin(wire.OpQueueCreate, `{"subjects": ["bills.eu.*"]}`, &wire.QueueInfo{}, "bills")
	require.ErrorIs(t, err, wire.CodeSubjectOverlap)
	require.ErrorContains(t, err, `stream "BILLS"`)
	const settings = `{"subjects": ["mail.>", "events.>"]}`
	c.CreateQueue("events", settings)

	// A node looks when it starts, and then at intervals.
	addStream("LATER", `"subjects": ["events.one"]`)
	c.Stop(c.Nodes...)
	c.RestartAll()
	c.awaitProblem(`stream \"LATER\" overlaps events.`)
	require.Contains(t, c.Log(), "would acknowledge puts")
	c.CreateQueue("events", settings)
	c.MustAdmin(wire.OpQueueUpdate, `{"subjects": ["mail.>"]}`, &wire.QueueInfo{}, "events")
	c.awaitNoProblem()
}

func TestTraceHeadersDoNotActAtDelivery(t *testing.T) {
	t.Parallel()
	// The nodes may not publish the account's traces, so NATS would drop a delivery that it traced.
	server := natstest.Start(t, `accounts { A { msg_trace: {dest: traces}, users: [
		{user: node, password: p, permissions: {publish: ["hf.>", "_INBOX.>"]}}, {user: client, password: p}] } }`)
	c := startOn(t, server, 1)
	c.CreateQueue("orders", "")
	c.CreateQueue("other", "")
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	puts := []wire.Headers{
		wire.Headers{}.Add("Nats-Trace-Dest", "hf.put.other").Add("Nats-Trace-Only", "true").Add("Kept", "yes"),
		wire.Headers{}.Add("TraceParent", parent),
	}
	batch := wire.PutBatch{Producer: wire.ProducerID{1}}.AppendHeader(nil)
	for _, headers := range puts {
		batch = wire.AppendPut(batch, headers, []byte("body"))
	}
	_, err := c.Conn.Request("hf.putbatch.orders", batch, Patience)
	require.NoError(t, err)

	inbox, err := c.Conn.SubscribeSync(nats.NewInbox())
	require.NoError(t, err)
	require.NoError(t, c.Conn.PublishRequest("hf.fetch.orders.default", inbox.Subject, []byte(`{"batch": 2}`)))
	for _, kept := range [][2]string{{"Kept", "yes"}, {"TraceParent", parent}} {
		m, err := inbox.NextMsg(Patience)
		require.NoError(t, err)
		require.Equal(t, kept[1], m.Header.Get(kept[0]))
		require.Empty(t, m.Header.Get("Nats-Trace-Only"))
	}
	require.Zero(t, c.Info("other").Messages)
}
