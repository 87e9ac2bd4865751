package itests

import (
	"context"
	"encoding/json"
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

func TestJetStreamIsOnByDefaultOnlyWithoutUsers(t *testing.T) {
	t.Parallel()
	s, mode := site{t, t.TempDir()}, broker.JetStreamDefault
	s.write("nats.conf", "")
	settings := func(c *broker.Config) { c.NATSConfig, c.JetStream = s.path("nats.conf"), mode }
	c := Start(t, 1, Configure(settings))
	n, open := c.Nodes[0], stockClient(t, c.Conn)
	reload := func(file string) {
		s.write("nats.conf", file)
		require.NoError(t, n.run.Load().node.Reload(func() (broker.Config, error) {
			config := broker.Config{Name: n.Name, Members: n.members, Dir: n.Dir, Listen: n.listen}
			settings(&config)
			return config, nil
		}))
	}
	createOrders(t, open)
	reload("# nothing new")
	passOrder(t, open, open, strings.Repeat("x", server.MAX_PAYLOAD_SIZE))

	const users = `authorization { users: [{user: u, password: p, permissions: {publish: {deny: ["hf.admin.>", "$JS.API.STREAM.DELETE.>"]}}}] }`
	requireOff := func() {
		conn := Connect(t, n.URL(), nats.UserInfo("u", "p"))
		requireNobodyAnswers(t, conn, "$JS.API.STREAM.PURGE.ORDERS", "$JS.hf.API.STREAM.DELETE.ORDERS", "$JS.API.CONSUMER.MSG.NEXT.ORDERS.workers")
		require.NoError(t, n.Ready())
		code, _ := httpGet(t, "http://"+n.HTTP+"/jsz")
		require.Equal(t, http.StatusNotFound, code)
	}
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

	t.Run("KEDA reads the consumer's lag, with the password", func(t *testing.T) {
		publisher, worker := s.stock("publisher", c.URLs()), s.stock("worker", c.URLs())
		for range 3 {
			_, err := publisher.Publish(t.Context(), "orders.new", nil)
			require.NoError(t, err)
		}
		consumer, err := worker.Consumer(t.Context(), "ORDERS", "workers")
		require.NoError(t, err)
		_, err = consumer.Next(jetstream.FetchMaxWait(Patience))
		require.NoError(t, err)

		page := c.Nodes[0].HTTP + "/jsz?acc=%24G&config=true&consumers=true"
		code, _ := httpGet(t, "http://"+page)
		require.Equal(t, http.StatusUnauthorized, code)
		code, body := httpGet(t, "http://any:hush@"+page)
		require.Equal(t, http.StatusOK, code, body)
		var info server.JSInfo
		require.NoError(t, json.Unmarshal([]byte(body), &info))
		require.Nil(t, info.Meta, "KEDA would search for a leader")
		require.Equal(t, "$G", info.AccountDetails[0].Name)
		orders := info.AccountDetails[0].Streams[1]
		require.Equal(t, []string{"orders.>"}, orders.Config.Subjects)
		require.Equal(t, "workers", orders.Consumer[0].Name)
		require.EqualValues(t, 2, orders.Consumer[0].NumPending)
		require.Equal(t, 1, orders.Consumer[0].NumAckPending)
	})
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
	leafLogin := []nats.Option{nats.UserInfo("leaf", secretMark+"-leaf")}
	c := Start(t, 1, ExternalNATS(existing.ClientURL()), Login(s.login("operator")...), Configure(func(c *broker.Config) {
		c.NATSOptions, c.LeafURL, c.LeafOptions = s.login("node"), "tls://"+leafPort, leafLogin
	}))
	s.requireStockPermissions(c.URLs())

	n := c.Nodes[0]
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
