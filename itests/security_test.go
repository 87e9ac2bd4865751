package itests

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/ports"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

func (s site) start() *Cluster {
	return Start(s.t, 3, s.configure(), Login(s.login("admin")...))
}

func (s site) users(c *Cluster, user, urls string, options ...nats.Option) *Users {
	return &Users{t: s.t, Conn: Connect(s.t, urls, append(s.login(user), options...)...), history: c.history}
}

func TestSecuredClusterIsAvailableOnlyWhenEveryPrimaryIsActive(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.write("permissions.conf", strings.ReplaceAll(s.read("permissions.conf"), "orders", "*"))
	c := s.start()
	queues := c.QueuePerPartition("")
	producer := s.users(c, "producer", c.URLs())
	for _, queue := range queues {
		producer.Put(queue, "before")
	}
	c.Stop(c.Nodes...)

	for _, n := range c.Nodes {
		n.OnSend(when(func(p memnet.Packet) bool {
			return is[logStatusMessage](p) && partitionOf(p) == 2
		}, memnet.Drop))
	}
	c.Start(c.Nodes...)
	producer.Put(queues[0], "active partitions serve meanwhile")
	var producers []*Users
	for _, n := range c.Nodes {
		Eventually(t, func() error {
			code, why := httpGet(t, "http://"+n.HTTP+"/readyz")
			require.Equal(t, http.StatusServiceUnavailable, code, "%s is available while a primary is not active", n.Name)
			return Unless(strings.Contains(why, "partition 2") && strings.Count(why, "partition ") <= 2, "%s waits for more: %s", n.Name, why)
		})
		producers = append(producers, s.users(c, "producer", n.URL(), nats.IgnoreDiscoveredServers()))
	}
	for _, n := range c.Nodes {
		n.OnSend(nil)
	}
	putAsSoonAsAvailable(t, c, producers, queues)

	consumer := s.users(c, "consumer", c.URLs())
	for _, queue := range queues {
		consumer.Drain(queue, wire.DefaultGroup)
		c.history.audit(queue, c.history.queues[queue])
	}
	require.Equal(t, 4*len(queues)+1, c.Acknowledged())
	require.Empty(t, c.history.violations)
}

func TestSecuredClusterRefusesStrangers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.issue("foreign-ca", "foreign")
	c := s.start()
	n := c.Nodes[0]

	trust := nats.RootCAs(s.path("ca.pem"))
	_, err := nats.Connect(n.URL(), trust, nats.UserInfo("producer", secretMark+"-wrong"))
	require.ErrorIs(t, err, nats.ErrAuthorization)
	_, err = nats.Connect(n.URL(), trust)
	require.ErrorIs(t, err, nats.ErrAuthorization)
	_, err = nats.Connect(n.URL(), append(s.login("producer"), nats.RootCAs(s.path("foreign-ca.pem")))...)
	require.ErrorAs(t, err, new(*tls.CertificateVerificationError))

	for path, open := range map[string]bool{"/healthz": true, "/readyz": true, "/": false, "/metrics": false, "/status.json": false, "/queues.json": false} {
		code, _ := httpGet(t, "http://any:wrong@"+n.HTTP+path)
		require.Equal(t, open, code == http.StatusOK, path)
		code, body := httpGet(t, "http://any:"+secretMark+"-http@"+n.HTTP+path)
		require.Equal(t, http.StatusOK, code, path)
		require.NotContains(t, body, secretMark)
	}

	// The node comes back trusting the cluster's authority, but showing another's certificate.
	c.Stop(n)
	own := s.read("nats.conf")
	s.write("nats.conf", strings.ReplaceAll(own, "/node.", "/foreign."))
	c.Start(n)
	Eventually(t, func() error {
		refused := slices.ContainsFunc(strings.Split(c.Log(), "\n"), func(line string) bool {
			return !strings.Contains(line, "node=n1") && strings.Contains(line, "route handshake error") && strings.Contains(line, "certificate")
		})
		return Unless(refused, "no peer has refused the certificate")
	})
	require.Error(t, n.Ready())
	require.False(t, n.View().Started)

	c.Stop(n)
	s.write("nats.conf", own)
	c.RestartAll()
	require.NotContains(t, c.Log(), secretMark)
}

func TestClientCertificatesMayNotPassForPeers(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.issue("clients-ca", "client")
	own := s.read("nats.conf")
	verifying := func(authority string) string {
		return strings.Replace(own, "tls {", fmt.Sprintf("tls {\nverify: true\nca_file: %q", s.path(authority)), 1)
	}
	s.write("nats.conf", verifying("ca.pem"))
	config := broker.Config{Name: "n1", Dir: "unused", Members: []broker.Member{{Name: "n1", Address: "127.0.0.1:6222"}}, NATSConfig: s.path("nats.conf")}
	require.ErrorContains(t, config.Check(), "a client could pass for a peer")

	s.write("nats.conf", verifying("clients-ca.pem"))
	c := Start(t, 1, s.configure(), Login(append(s.login("admin"), nats.ClientCert(s.path("client.pem"), s.path("client.key")))...))
	c.CreateQueue("orders", "")
	_, err := nats.Connect(c.URLs(), append(s.login("admin"), nats.ClientCert(s.path("node.pem"), s.path("node.key")))...)
	require.ErrorContains(t, err, "tls")
}

func TestPermissionsOnTheEmbeddedServer(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	// Real processes read the file. Flags replace its name, folder and addresses.
	flags := []string{"--config", s.path("holdfast.yaml"), "--peer-listen="}
	nodes := startProcesses(t, 3, procs.Config{Flags: flags}, s.login("admin")...)
	for password, want := range map[string]int{"wrong": http.StatusUnauthorized, secretMark + "-http": http.StatusOK} {
		code, _ := httpGet(t, "http://any:"+password+"@"+nodes.Nodes[0].HTTP+"/status.json")
		require.Equal(t, want, code)
	}
	s.requirePermissions(nodes.URLs())
}

// requirePermissions has each user do its job with the holdfast command, and nothing else.
func (s site) requirePermissions(url string) {
	t := s.t
	run := func(user string, args ...string) (string, int) {
		return runHoldfast(t, append(args, s.as(user, url)...)...)
	}
	for _, step := range []struct {
		user, command, output string
		status                int
	}{
		{"admin", "queue create orders", "orders", 0},
		{"admin", "queue create other", "other", 0},
		{"producer", "put orders hello", "seq 1", 0},
		{"consumer", "put orders forged", "ermission", 1},
		{"producer", "put other hello", "ermission", 1},
		{"producer", "get orders", "ermission", 1},
		{"consumer", "queue purge orders --yes", "ermission", 1},
		{"admin", "put orders hello", "ermission", 1},
		{"admin", "backup " + s.path("backup"), "backup", 0},
		{"admin", "status --json", `"partitions"`, 0},
		{"consumer", "get orders --count 1 --wait 1m", "hello\n", 0},
	} {
		output, status := run(step.user, strings.Fields(step.command)...)
		require.Contains(t, output, step.output, step)
		require.Equal(t, step.status, status, "%v: %s", step, output)
	}

	for _, user := range []string{"producer", "consumer", "admin"} {
		denials := make(chan error, 16)
		conn := Connect(t, url, append(s.login(user), nats.ErrorHandler(func(_ *nats.Conn, _ *nats.Subscription, err error) { denials <- err }))...)
		denied := func(subject string, err error) {
			require.NoError(t, err)
			Eventually(t, func() error { return Unless(len(denials) > 0, "%s may use %s", user, subject) })
			require.ErrorIs(t, <-denials, nats.ErrPermissionViolation)
		}
		for _, subject := range []string{">", "hf.>", "hf.peer.>", "*.peer.bulk.>", "hf.node.>", "hf.put.orders", "_INBOX.>"} {
			_, err := conn.SubscribeSync(subject)
			denied(subject, err)
		}
		for _, subject := range []string{peerSubject, "hf.peer.bulk.n1.chunk.n2", "hf.node.n1"} {
			denied(subject, conn.Publish(subject, nil))
		}
	}

	// Nor will a node publish there for a client.
	admin := &Users{t: t, Conn: Connect(t, url, s.login("admin")...)}
	for _, reply := range []string{peerSubject, "hf.put.orders"} {
		for _, subject := range []string{"hf.admin.status", "hf.admin.partition.rebalance", "hf.admin.queue.info.orders"} {
			require.NoError(t, admin.Conn.PublishRequest(subject, reply, nil))
		}
	}
	admin.Status()
	admin.Info("orders")
	output, _ := run("producer", "put", "orders", "last")
	require.Contains(t, output, "seq 2", "only the producer's puts were stored")
}

const peerSubject = "hf.peer.control.n1.chunk.n2"

// existingNATS starts a server that is no part of any node.
func (s site) existingNATS() (url string) {
	s.addPassword("node")
	s.write("server.conf", fmt.Sprintf("listen: 127.0.0.1:-1\ntls {cert_file: %q, key_file: %q}\ninclude \"holdfast.conf\"\n", s.path("node.pem"), s.path("node.key")))
	options, err := server.ProcessConfigFile(s.path("server.conf"))
	require.NoError(s.t, err)
	options.NoSigs, options.NoLog = true, true
	existing, err := server.NewServer(options)
	require.NoError(s.t, err)
	existing.Start()
	s.t.Cleanup(existing.Shutdown)
	require.True(s.t, existing.ReadyForConnections(Patience))
	return existing.ClientURL()
}

func TestPermissionsOnAnExistingNATS(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	url := s.existingNATS()
	block, err := ports.Claim()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, block.Close()) })
	node := func(name, user, password string) *procs.Node {
		n := &procs.Node{Process: procs.Process{Binary: Binary(t), Log: s.path(name + ".log")}}
		require.NoError(t, block.Addresses(&n.HTTP))
		n.Args = []string{
			"node", "--name", name, "--dir", s.path(name), "--members", "n1,n2,n3", "--http", n.HTTP, "--log-level", "debug",
			"--nats", url, "--tls-ca", s.path("ca.pem"), "--user", user, "--password-file", s.path(password + ".password"),
		}
		t.Cleanup(n.Kill)
		require.NoError(t, n.Start())
		return n
	}

	for why, login := range map[string][2]string{"authorization violation": {"node", "admin"}, "lacks a permission": {"admin", "admin"}} {
		n := node("n1", login[0], login[1])
		Eventually(t, func() error { return mentions(n.Ready(), why) })
		require.NoError(t, n.Stop())
	}
	nodes := []*procs.Node{node("n1", "node", "node"), node("n2", "node", "node"), node("n3", "node", "node")}
	for _, n := range nodes {
		Eventually(t, n.Ready)
	}
	s.requirePermissions(url)
	refused := func() float64 { return scrape(t, nodes[0].HTTP)[`holdfast_peer_refused_messages_total{node="n1"}`] }
	require.Zero(t, refused())

	// The nodes' own user does get through, so a client's attempt would have been counted.
	peer := Connect(t, url, s.login("node")...)
	for _, malformed := range [][]byte{nil, {1}, {1, 200, 0}, {1, 2, 255, 255}} {
		require.NoError(t, peer.Publish(peerSubject, malformed))
	}
	Eventually(t, func() error { return Unless(refused() == 4, "%v were refused", refused()) })
	Eventually(t, func() error {
		require.NoError(t, peer.Publish("hf.peer.control.n1.chunk.n9", []byte{2, 0}))
		_, status := httpGet(t, "http://"+nodes[0].HTTP+"/status.json")
		return mentions(fmt.Errorf("%s", status), "refusing node n9: unknown peer protocol version 2: this node speaks version 1")
	})
	output, _ := runHoldfast(t, append([]string{"get", "orders", "--count", "1", "--wait", "1m"}, s.as("consumer", url)...)...)
	require.Equal(t, "last\n", output)

	for _, n := range nodes {
		require.NoError(t, n.Stop())
		log, err := os.ReadFile(n.Log)
		require.NoError(t, err)
		require.NotContains(t, string(log), secretMark)
	}
	require.Contains(t, s.read("n1.log"), "malformed message")
}

func TestUnrestrictedClientCannotReachEmbeddedPeerTraffic(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	overheard, err := c.Conn.SubscribeSync("hf.peer.>")
	require.NoError(t, err)
	require.NoError(t, c.Conn.Publish(peerSubject, []byte("from a client")))
	c.CreateQueue("orders", "")
	c.Put("orders", "replicated")
	c.Audit()

	own, err := overheard.NextMsg(Patience)
	require.NoError(t, err)
	require.Equal(t, "from a client", string(own.Data))
	more, _, err := overheard.Pending()
	require.NoError(t, err)
	require.Zero(t, more)
	require.Zero(t, scrape(t, c.Nodes[0].HTTP)[`holdfast_peer_refused_messages_total{node="n1"}`])
}
