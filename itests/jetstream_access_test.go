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
	"github.com/holdfast/holdfast/itests/internal/ports"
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
			Eventually(t, func() error { return Unless(dropped() != before, "%s with the reply subject %s is not dropped", subject, to) })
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

func claimAddress(t testing.TB) (address string) {
	block, err := ports.Claim()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, block.Close()) })
	require.NoError(t, block.Addresses(&address))
	return address
}

func TestJetStreamPermissionsOnAnExistingNATS(t *testing.T) {
	t.Parallel()
	s, leafPort := newStockSite(t, "node", "leaf"), claimAddress(t)
	file := fmt.Sprintf("tls {cert_file: %q, key_file: %q}\n", s.path("node.pem"), s.path("node.key")) + strings.NewReplacer(
		"0.0.0.0:7422", leafPort, `include "passwords.conf"`, s.read("passwords.conf"), `include "jetstream.conf"`, s.read("jetstream.conf"),
	).Replace(s.read("holdfast-jetstream.conf"))
	existing := natstest.Start(t, file)
	leafAs := func(user string) func(*broker.Config) {
		return func(c *broker.Config) {
			c.NATSOptions, c.LeafURL, c.LeafOptions = s.login("node"), "tls://"+leafPort, []nats.Option{nats.UserInfo(user, secretMark+"-"+user)}
		}
	}
	c := Start(t, 1, ExternalNATS(existing.ClientURL()), Login(s.login("operator")...), Configure(leafAs("leaf")))
	n := c.Nodes[0]
	require.ErrorContains(t, n.reloadWith(leafAs("operator")), "Authorization Violation", "a client's credentials opened the leaf port")
	require.NoError(t, n.reloadWith(leafAs("leaf")))
	s.requireStockPermissions(c.URLs())

	for why, changed := range map[string]string{
		"no leaf connection":  strings.Replace(file, "user: leaf,", "user: other,", 1),
		"in the same account": strings.Replace(file, ", account: HOLDFAST", "", 1),
	} {
		existing.Stop()
		existing.Restart(changed)
		Eventually(t, func() error { return mentions(n.Ready(), why) })
		_, status := httpGet(t, "http://"+n.HTTP+"/status.json")
		require.Contains(t, status, `"healthy":false`)
	}
	existing.Stop()
	existing.Restart(file)
	c.AwaitAvailable(n)
	passOrder(t, s.stock("publisher", c.URLs()), s.stock("worker", c.URLs()), "third")
	require.NotContains(t, c.Log(), secretMark)
}

// The leaf connections are to another server than the nodes' others, and the client is on a third.
func TestJetStreamOnAnExistingCluster(t *testing.T) {
	t.Parallel()
	leafPort, routes := claimAddress(t), claimAddress(t)
	routed := func(listen string) string {
		return fmt.Sprintf("cluster {name: c, listen: %q, routes: [\"nats://%s\"], no_advertise: true}\n", listen, routes)
	}
	natstest.Start(t, routed(routes)+fmt.Sprintf("leafnodes {listen: %q}", leafPort))
	ofNodes, ofClient := natstest.Start(t, routed("127.0.0.1:-1")), natstest.Start(t, routed("127.0.0.1:-1"))
	c := Start(t, 3, ExternalNATS(ofNodes.ClientURL()), Configure(func(c *broker.Config) { c.LeafURL = leafPort }))
	js := stockClient(t, Connect(t, ofClient.ClientURL()))
	Eventually(t, func() error {
		_, err := js.AccountInfo(t.Context())
		return err
	})
	createOrders(t, js)
	Eventually(t, func() error {
		return Unless(ofClient.GlobalAccount().SubscriptionInterest("orders.new"), "the stream's subject has not crossed the route")
	})
	for i := range 10 {
		passOrder(t, js, js, fmt.Sprint(i))
	}
	require.True(t, c.Status().Healthy)
}

func TestJetStreamBesideARealOne(t *testing.T) {
	t.Parallel()
	leafPort, mode := claimAddress(t), broker.JetStreamMapped
	mappings := regexp.MustCompile("(?s)```conf\n(mappings .*?)```").FindAllStringSubmatch(readText(t, "../docs/jetstream.md"), -1)
	require.Len(t, mappings, 2)
	file := fmt.Sprintf("jetstream {store_dir: %q}\nleafnodes {listen: %q}\n", t.TempDir(), leafPort)
	existing := natstest.Start(t, file+mappings[1][1])
	c := Start(t, 1, ExternalNATS(existing.ClientURL()), Configure(func(c *broker.Config) { c.LeafURL, c.JetStream = leafPort, mode }))
	js := stockClient(t, c.Conn)

	createOrders(t, js)
	passOrder(t, js, js, "moved")
	_, err := js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "STAYS", Subjects: []string{"stays"}})
	require.NoError(t, err)
	require.EqualValues(t, 1, c.Info("ORDERS").Messages)
	theirs, err := existing.Jsz(&server.JSzOptions{Accounts: true, Streams: true})
	require.NoError(t, err)
	require.Equal(t, 1, theirs.Streams)
	require.Equal(t, "STAYS", theirs.AccountDetails[0].Streams[0].Name)

	existing.Reconfigure(file + mappings[0][1])
	require.Equal(t, "ORDERS", <-js.StreamNames(t.Context()).Name())
	passOrder(t, js, js, "all moved")
	require.True(t, c.Status().Healthy)

	mode = broker.JetStreamOn
	c.Stop(c.Nodes...)
	c.Start(c.Nodes...)
	Eventually(t, func() error { return mentions(c.Nodes[0].Ready(), "--jetstream=mapped") })
}
