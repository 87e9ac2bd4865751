package itests

import (
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/certs/certstest"
	"github.com/holdfast/holdfast/itests/internal/ports"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// hangUp sends SIGHUP, and returns what the node has logged since, once that holds the given text.
func hangUp(t *testing.T, n *procs.Node, awaited string) (logged string) {
	t.Helper()
	before := len(readText(t, n.Log))
	n.Signal(syscall.SIGHUP)
	Eventually(t, func() error {
		logged = readText(t, n.Log)[before:]
		return Unless(strings.Contains(logged, awaited), "%q is not in: %s", awaited, logged)
	})
	return logged
}

// withCertificate gives the nodes one, which their clients need not ask for.
func withCertificate(t *testing.T) Option {
	pair := certstest.NewAuthority(t, t.TempDir(), "ca").Issue("node")
	return NATSConfig(fmt.Sprintf("tls {cert_file: %q, key_file: %q}\nallow_non_tls: true", pair.CertFile, pair.KeyFile))
}

func awaitLog(t *testing.T, n *procs.Node, text string) {
	t.Helper()
	Eventually(t, func() error { return mentions(fmt.Errorf("%s", readText(t, n.Log)), text) })
}

func TestExpiredCertificateIsNamedAndAReloadMendsIt(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	authority := certstest.NewAuthority(t, s.dir, "ca")
	authority.Issue("node", certstest.Valid(-2*time.Hour, -time.Hour))
	s.write("node.yaml", "nats-config: nats.conf\nreserve: 2MiB\npartitions: 1\n")
	p := layOutProcesses(t, 2, procs.Config{Flags: []string{"--config", s.path("node.yaml")}})
	p.Start(p.Nodes...)
	n := p.Nodes[0]
	Eventually(t, func() error {
		return mentions(n.Ready(), `the certificate for peers ("CN=node" in `+s.path("node.pem")+") expired on")
	})
	awaitLog(t, n, "a certificate is not valid")
	awaitLog(t, p.Nodes[1], "a certificate is not valid")

	require.Contains(t, hangUp(t, n, "the reload failed"), "expired on")
	s.write("node.yaml", s.read("node.yaml")+"log-levl: info\n")
	require.Contains(t, hangUp(t, n, "the reload failed"), "line 4: unknown key")

	authority.Issue("node", certstest.Valid(-100*time.Hour, time.Hour))
	s.write("node.yaml", "nats-config: nats.conf\nreserve: 3MiB\npartitions: 1\n")
	s.write("nats.conf", s.read("nats.conf")+"max_payload: 2MB\n")
	for _, n := range p.Nodes {
		logged := hangUp(t, n, "settings=reserve")
		require.Contains(t, logged, "settings=max_payload")
		require.Contains(t, logged, "expires soon")
	}
	p.AwaitAvailable(p.Nodes...)
	code, body := httpGet(t, "http://"+n.HTTP+"/readyz")
	require.Equal(t, http.StatusOK, code)
	require.NotContains(t, body, "certificate")
	require.NotContains(t, readText(t, n.Log), secretMark)
	require.NoError(t, n.Stop())
}

func TestNodeChangesItsUserOnAnExistingNATS(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	users := func(names ...string) *server.Options {
		text := fmt.Sprintf("listen: 127.0.0.1:-1\ntls {cert_file: %q, key_file: %q, handshake_first: true}\nauthorization { users: [\n", s.path("node.pem"), s.path("node.key"))
		for _, name := range append(names, "admin") {
			text += fmt.Sprintf("{user: %s, password: %s-%s}\n", name, secretMark, name)
		}
		s.write("server.conf", text+"]}")
		options, err := server.ProcessConfigFile(s.path("server.conf"))
		require.NoError(t, err)
		options.NoSigs, options.NoLog = true, true
		return options
	}
	existing, err := server.NewServer(users("old"))
	require.NoError(t, err)
	existing.Start()
	t.Cleanup(existing.Shutdown)
	require.True(t, existing.ReadyForConnections(Patience))
	connectionsOf := func(user string) int {
		found, err := existing.Connz(&server.ConnzOptions{Username: true, User: user})
		require.NoError(t, err)
		return len(found.Conns)
	}

	logInAs := func(user string) {
		s.addPassword(user)
		s.write("node.yaml", fmt.Sprintf("name: n1\nmembers: n1\ndir: data\nreserve: 2MiB\npartitions: 1\nnats: %s\ntls-ca: ca.pem\ntls-first: true\nuser: %s\npassword-file: %[2]s.password\n", existing.ClientURL(), user))
	}
	logInAs("old")
	block, err := ports.Claim()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, block.Close()) })
	n := &procs.Node{Process: procs.Process{Binary: Binary(t), Log: s.path("n1.log")}}
	require.NoError(t, block.Addresses(&n.HTTP))
	n.Args = []string{"node", "--config", s.path("node.yaml"), "--http", n.HTTP}
	t.Cleanup(n.Kill)
	require.NoError(t, n.Start())
	Eventually(t, n.Ready)
	admin := &Users{t: t, Conn: Connect(t, existing.ClientURL(), append(s.login("admin"), nats.TLSHandshakeFirst())...), history: newHistory()}
	admin.CreateQueue("orders", "")

	logInAs("new")
	require.Contains(t, hangUp(t, n, "the reload failed"), "Authorization Violation")
	require.NoError(t, existing.ReloadOptions(users("old", "new")))
	hangUp(t, n, "msg=reloaded")
	require.Equal(t, 3, connectionsOf("old"), "connections that work are kept")

	require.NoError(t, existing.ReloadOptions(users("new")))
	Eventually(t, func() error { return Unless(connectionsOf("new") == 3, "the node has not reconnected") })
	Eventually(t, n.Ready)
	admin.Put("orders", "after")
	require.NotContains(t, readText(t, n.Log), secretMark)
}
