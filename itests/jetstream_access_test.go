package itests

import (
	"context"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/natstest"
)

var stockRoles = map[string]string{"publisher": "JS_PUBLISHER", "worker": "JS_WORKER", "bucket": "JS_BUCKET", "operator": "JS_ADMIN"}

// stockClient gives a connection JetStream's client, which waits as long as a test does.
func stockClient(t testing.TB, conn *nats.Conn) jetstream.JetStream {
	js, err := jetstream.New(conn, jetstream.WithDefaultTimeout(Patience))
	require.NoError(t, err)
	return js
}

// createOrders makes the stream and the consumer that the docs name.
func createOrders(t testing.TB, js jetstream.JetStream) {
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}})
	require.NoError(t, err)
	_, err = js.CreateConsumer(t.Context(), "ORDERS", jetstream.ConsumerConfig{Durable: "workers"})
	require.NoError(t, err)
}

// passOrder requires that a message which one client publishes is the next that another gets.
func passOrder(t testing.TB, publisher, worker jetstream.JetStream, body string) {
	t.Helper()
	_, err := publisher.Publish(t.Context(), "orders.new", []byte(body))
	require.NoError(t, err)
	consumer, err := worker.Consumer(t.Context(), "ORDERS", "workers")
	require.NoError(t, err)
	m, err := consumer.Next(jetstream.FetchMaxWait(Patience))
	require.NoError(t, err)
	require.Equal(t, "orders.new", m.Subject())
	require.True(t, body == string(m.Data()), "got %.40q", m.Data())
	require.NoError(t, m.DoubleAck(t.Context()))
}

func requireNobodyAnswers(t testing.TB, conn *nats.Conn, subjects ...string) {
	t.Helper()
	for _, subject := range subjects {
		_, err := conn.Request(subject, nil, Patience)
		require.ErrorIs(t, err, nats.ErrNoResponders, subject)
	}
}

// requireNoJetStream requires a node that works, and shows no sign of the API.
func requireNoJetStream(t testing.TB, n *Node, conn *nats.Conn) {
	t.Helper()
	requireNobodyAnswers(t, conn, "$JS.API.STREAM.PURGE.ORDERS", "$JS.hf.API.STREAM.DELETE.ORDERS", "$JS.API.CONSUMER.MSG.NEXT.ORDERS.workers")
	require.NoError(t, n.Ready())
	code, _ := httpGet(t, "http://"+n.HTTP+"/jsz")
	require.Equal(t, http.StatusNotFound, code)
}

func (n *Node) reloadWith(settings func(*broker.Config)) error {
	return n.run.Load().node.Reload(func() (broker.Config, error) {
		config := broker.Config{Name: n.Name, Members: n.members, Dir: n.Dir, NATS: n.cluster.setup.external}
		if config.NATS == "" {
			config.Listen = n.listen
		}
		settings(&config)
		return config, nil
	})
}

func TestJetStreamIsOnByDefaultOnlyWithoutUsers(t *testing.T) {
	t.Parallel()
	s, mode := site{t, t.TempDir()}, broker.JetStreamDefault
	s.write("nats.conf", "")
	settings := func(c *broker.Config) { c.NATSConfig, c.JetStream = s.path("nats.conf"), mode }
	c := Start(t, 1, Configure(settings))
	n, open := c.Nodes[0], stockClient(t, c.Conn)
	reload := func(file string) {
		s.write("nats.conf", file)
		require.NoError(t, n.reloadWith(settings))
	}
	createOrders(t, open)
	reload("# nothing new")
	passOrder(t, open, open, strings.Repeat("x", server.MAX_PAYLOAD_SIZE))

	const users = `authorization { users: [{user: u, password: p, permissions: {publish: {deny: ["hf.admin.>", "$JS.API.STREAM.DELETE.>"]}}}] }`
	requireOff := func() { requireNoJetStream(t, n, Connect(t, n.URL(), nats.UserInfo("u", "p"))) }
	reload(users)
	requireOff()
	c.Stop(n)
	c.RestartAll()
	requireOff()

	mode = broker.JetStreamOn
	c.Stop(n)
	c.RestartAll()
	reload(users + "\n# nothing new")
	conn := Connect(t, n.URL(), nats.UserInfo("u", "p"))
	passOrder(t, stockClient(t, conn), stockClient(t, conn), "with the setting")
	requireNobodyAnswers(t, conn, "$JS.hf.API.STREAM.DELETE.ORDERS")
	require.NotContains(t, c.Log(), "trouble with the leaf connection")
}

func TestJetStreamIsOffOnAnExistingNATSWithNoLeafURL(t *testing.T) {
	t.Parallel()
	c := Start(t, 1, ExternalNATS(natstest.Start(t, "leafnodes {listen: 127.0.0.1:-1}").ClientURL()))
	requireNoJetStream(t, c.Nodes[0], c.Conn)
	require.Empty(t, c.Status().JetStream)
}

func TestJetStreamWaitsForTheFeatureLevel(t *testing.T) {
	t.Parallel()
	hold := true
	dir, _ := fixtures[0].unpackChecked(t)
	c := Start(t, 3, inFolder(dir), Configure(func(c *broker.Config) { c.HoldLevel = hold }))
	js := stockClient(t, c.Conn)
	c.CreateQueue("ORDERS", `{"subjects": ["orders.>"], "groups": ["workers"]}`)
	c.Put("ORDERS", "kept")
	require.ErrorIs(t, js.DeleteStream(t.Context(), "ORDERS"), jetstream.ErrJetStreamNotEnabled)
	pulled, err := c.Conn.Request("$JS.API.CONSUMER.MSG.NEXT.ORDERS.workers", nil, Patience)
	require.NoError(t, err)
	require.Contains(t, pulled.Header.Get("Description"), "feature level 2")
	code, _ := httpGet(t, "http://"+c.Nodes[0].HTTP+"/jsz")
	require.Equal(t, http.StatusNotFound, code)
	require.Equal(t, []string{"kept"}, c.Drain("ORDERS", "workers"))

	hold = false
	c.Stop(c.Nodes...)
	c.RestartAll()
	for _, n := range c.Nodes {
		Eventually(t, func() error { return Unless(n.View().Level == cluster.NewestLevel, "%s has not risen", n.Name) })
	}
	js = stockClient(t, Connect(t, c.URLs()))
	passOrder(t, js, js, "risen")
}

func TestJetStreamSendsNothingIntoAQueue(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	js, ctx := stockClient(t, c.Conn), t.Context()
	createOrders(t, js)
	_, err := js.UpdateStream(ctx, jetstream.StreamConfig{Name: "ORDERS", Subjects: []string{"orders.>"}, AllowDirect: true})
	require.NoError(t, err)
	// A queue captures this consumer's subject only after the consumer has been made.
	_, err = js.CreatePushConsumer(ctx, "ORDERS", jetstream.ConsumerConfig{Durable: "pusher", DeliverSubject: "target"})
	require.NoError(t, err)
	c.CreateQueue("target", `{"subjects": ["target"]}`)
	_, err = js.Publish(ctx, "orders.new", []byte("held"))
	require.NoError(t, err)
	held, err := c.Conn.Request("$JS.API.CONSUMER.MSG.NEXT.ORDERS.workers", nil, Patience)
	require.NoError(t, err)

	dropped := func() string {
		_, metrics := httpGet(t, "http://"+c.Nodes[0].HTTP+"/metrics")
		return regexp.MustCompile(`(?m)^holdfast_dropped_requests_total.*`).FindString(metrics)
	}
	for subject, body := range map[string]string{
		"$JS.API.INFO": "", "$JS.API.CONSUMER.MSG.NEXT.ORDERS.workers": "", "$JS.API.DIRECT.GET.ORDERS.orders.new": "", held.Reply: "+NXT",
	} {
		for _, to := range []string{"target", "hf.put.target", "hf.admin.queue.delete.target"} {
			before := dropped()
			require.NoError(t, c.Conn.PublishRequest(subject, to, []byte(body)))
			Eventually(t, func() error {
				return Unless(dropped() != before, "%s with the reply subject %s is not dropped", subject, to)
			})
		}
	}
	passOrder(t, js, js, "next")
	pusher, err := js.PushConsumer(ctx, "ORDERS", "pusher")
	require.NoError(t, err)
	require.Zero(t, pusher.CachedInfo().Delivered.Consumer)
	require.EqualValues(t, 1, c.Put("target", "first"))
}

// newStockSite has passwords for the roles of JetStream's API, and for no others but those given.
func newStockSite(t *testing.T, others ...string) site {
	s := newSite(t)
	s.write("passwords.conf", "")
	for user := range stockRoles {
		s.addPassword(user)
	}
	for _, user := range others {
		s.addPassword(user)
	}
	return s
}

func TestJetStreamPermissionsOnTheEmbeddedServer(t *testing.T) {
	t.Parallel()
	s := newStockSite(t)
	var users string
	for user, role := range stockRoles {
		users += fmt.Sprintf("{user: %s, password: $%[1]s_password, permissions: $%s}\n", user, role)
	}
	s.write("nats.conf", fmt.Sprintf("include \"passwords.conf\"\ninclude \"jetstream.conf\"\ntls {cert_file: %q, key_file: %q}\naccounts { HOLDFAST { users: [%s] } }",
		s.path("node.pem"), s.path("node.key"), users))
	c := Start(t, 1, Login(s.login("operator")...), Configure(func(c *broker.Config) {
		c.NATSConfig, c.JetStream, c.HTTPPassword = s.path("nats.conf"), broker.JetStreamOn, "hush"
	}))
	s.requireStockPermissions(c.URLs())

	code, _ := httpGet(t, "http://"+c.Nodes[0].HTTP+"/jsz")
	require.Equal(t, http.StatusUnauthorized, code)
	code, _ = httpGet(t, "http://any:hush@"+c.Nodes[0].HTTP+"/jsz")
	require.Equal(t, http.StatusOK, code)
}

func (s site) stock(user, url string) jetstream.JetStream {
	return stockClient(s.t, Connect(s.t, url, s.login(user)...))
}

// requireStockPermissions has each role do its job with JetStream's client, and nothing else.
func (s site) requireStockPermissions(url string) {
	t, ctx := s.t, s.t.Context()
	operator, publisher, worker := s.stock("operator", url), s.stock("publisher", url), s.stock("worker", url)
	createOrders(t, operator)
	passOrder(t, publisher, worker, "first")

	_, err := operator.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "settings"})
	require.NoError(t, err)
	bucket, err := s.stock("bucket", url).KeyValue(ctx, "settings")
	require.NoError(t, err)
	_, err = bucket.PutString(ctx, "colour", "blue")
	require.NoError(t, err)
	entry, err := bucket.Get(ctx, "colour")
	require.NoError(t, err)
	require.Equal(t, "blue", string(entry.Value()))
	patient, cancel := context.WithTimeout(ctx, Patience)
	defer cancel()
	watcher, err := bucket.WatchAll(patient)
	require.NoError(t, err)
	require.Equal(t, "colour", (<-watcher.Updates()).Key())
	require.NoError(t, watcher.Stop())

	for user, subjects := range map[string][]string{
		"publisher": {"$JS.API.CONSUMER.MSG.NEXT.ORDERS.workers", "$JS.API.STREAM.DELETE.ORDERS", "$KV.settings.colour"},
		"worker":    {"orders.new", "$JS.API.CONSUMER.CREATE.ORDERS.mine", "$JS.hf.API.STREAM.PURGE.ORDERS", "hf.admin.status"},
		"bucket":    {"$JS.API.DIRECT.GET.ORDERS", "$JS.API.STREAM.DELETE.KV_settings"},
	} {
		conn := Connect(t, url, s.login(user)...)
		for _, subject := range subjects {
			require.NoError(t, conn.Publish(subject, nil))
			require.NoError(t, conn.FlushTimeout(Patience))
			require.ErrorContains(t, conn.LastError(), fmt.Sprintf("Publish to %q", subject))
		}
	}

	// Nor will a node publish into a queue for a client.
	for _, to := range []string{"orders.forged", "hf.put.ORDERS", "$KV.settings.colour"} {
		require.NoError(t, worker.Conn().PublishRequest("$JS.API.CONSUMER.INFO.ORDERS.workers", to, nil))
		require.NoError(t, worker.Conn().PublishRequest("$JS.API.CONSUMER.MSG.NEXT.ORDERS.workers", to, nil))
		_, err := operator.CreatePushConsumer(ctx, "KV_settings", jetstream.ConsumerConfig{Durable: "forger", DeliverSubject: to})
		require.ErrorAs(t, err, new(*jetstream.APIError), to)
	}
	passOrder(t, publisher, worker, "second")
	for name, count := range map[string]uint64{"ORDERS": 2, "KV_settings": 1} {
		stream, err := operator.Stream(ctx, name)
		require.NoError(t, err)
		require.Equal(t, count, stream.CachedInfo().State.LastSeq)
	}
}
