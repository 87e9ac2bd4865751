package itests

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/internal/natstest"
	"github.com/holdfast/holdfast/itests/internal/ports"
)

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

func TestJetStreamWithAnOperatorsCredentials(t *testing.T) {
	t.Parallel()
	newKey := func(create func() (nkeys.KeyPair, error)) (nkeys.KeyPair, string) {
		key, err := create()
		require.NoError(t, err)
		public, err := key.PublicKey()
		require.NoError(t, err)
		return key, public
	}
	signed := func(claims jwt.Claims, by nkeys.KeyPair) string {
		token, err := claims.Encode(by)
		require.NoError(t, err)
		return token
	}
	operator, operatorID := newKey(nkeys.CreateOperator)
	account, accountID := newKey(nkeys.CreateAccount)
	user, userID := newKey(nkeys.CreateUser)
	userToken, leafPort := signed(jwt.NewUserClaims(userID), account), claimAddress(t)
	login := nats.UserJWT(func() (string, error) { return userToken, nil }, user.Sign)
	existing := natstest.Start(t, fmt.Sprintf("operator: %q\nresolver: MEMORY\nresolver_preload {%s: %q}\nleafnodes {listen: %q}",
		signed(jwt.NewOperatorClaims(operatorID), operator), accountID, signed(jwt.NewAccountClaims(accountID), operator), leafPort))
	c := Start(t, 1, ExternalNATS(existing.ClientURL()), Login(login), Configure(func(c *broker.Config) {
		c.NATSOptions, c.LeafURL = []nats.Option{login}, leafPort
	}))
	js := stockClient(t, c.Conn)
	createOrders(t, js)
	passOrder(t, js, js, "signed")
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

	// While a stream is being imported both sides have it, and both hear its acks.
	copied, err := jetstream.NewWithAPIPrefix(c.Conn, "$JS.hf.API", jetstream.WithDefaultTimeout(Patience))
	require.NoError(t, err)
	_, err = copied.CreateStream(t.Context(), jetstream.StreamConfig{Name: "STAYS", Subjects: []string{"copy"}})
	require.NoError(t, err)
	_, err = copied.CreateConsumer(t.Context(), "STAYS", jetstream.ConsumerConfig{Durable: "carried"})
	require.NoError(t, err)
	answers, err := c.Conn.SubscribeSync(c.Conn.NewInbox())
	require.NoError(t, err)
	require.NoError(t, c.Conn.PublishRequest("$JS.ACK.STAYS.theirs.1.1.1.1700000000000000000.0", answers.Subject, []byte("+ACK")))
	_, err = copied.Consumer(t.Context(), "STAYS", "carried")
	require.NoError(t, err)
	require.NoError(t, c.Conn.PublishRequest("$JS.hf.API.CONSUMER.MSG.NEXT.STAYS.carried", answers.Subject, []byte(`{"no_wait":true}`)))
	first, err := answers.NextMsg(Patience)
	require.NoError(t, err, "Holdfast answered an ack for JetStream's consumer")
	require.Equal(t, "404", first.Header.Get("Status"))

	existing.Reconfigure(file + mappings[0][1])
	require.Equal(t, "ORDERS", <-js.StreamNames(t.Context()).Name())
	passOrder(t, js, js, "all moved")
	require.True(t, c.Status().Healthy)

	mode = broker.JetStreamOn
	c.Stop(c.Nodes...)
	c.Start(c.Nodes...)
	Eventually(t, func() error { return mentions(c.Nodes[0].Ready(), "--jetstream=mapped") })
}
