package natsserver

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/certs"
	"github.com/holdfast/holdfast/internal/certs/certstest"
)

func tlsBlock(own, authority certstest.Pair, more string) string {
	return fmt.Sprintf("tls { cert_file: %q, key_file: %q, ca_file: %q\n%s\n}\n", own.CertFile, own.KeyFile, authority.CertFile, more)
}

func connect(t *testing.T, s *Server, options ...nats.Option) *nats.Conn {
	conn, err := nats.Connect(s.URL(), append(options, nats.NoReconnect(), nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func reload(t *testing.T, s *Server, text string) []string {
	needRestart, err := s.Reload(file(t, text))
	require.NoError(t, err)
	return needRestart
}

func TestReloadKeepsEveryKindOfConnectionThatIsStillAdmitted(t *testing.T) {
	for text, credentials := range map[string]nats.Option{
		`max_payload: 2MB`:                                                                       nats.Name("anonymous"),
		`authorization { token: "t0k" }`:                                                         nats.Token("t0k"),
		`authorization { user: u, password: p }`:                                                 nats.UserInfo("u", "p"),
		`authorization { users: [{user: u, password: p}] }`:                                      nats.UserInfo("u", "p"),
		`accounts { HOLDFAST { users: [{user: u, password: p}] } }`:                              nats.UserInfo("u", "p"),
		"accounts { HOLDFAST { users: [{user: u, password: p}] }, SYS {} }\nsystem_account: SYS": nats.UserInfo("u", "p"),
	} {
		a := start(t, Config{File: file(t, text), PeerAddress: "127.0.0.1:0", PeerSecret: "s"})
		b := start(t, Config{File: file(t, text), PeerAddress: "127.0.0.1:0", PeerSecret: "s", Peers: []string{a.server.ClusterAddr().String()}})
		askers := map[Purpose]*nats.Conn{Control: own(t, b, Control), Bulk: own(t, b, Bulk), Queues: connect(t, b, credentials)}
		for purpose, asker := range askers {
			answer(t, own(t, a, purpose), string(purpose))
			requireAnswer(t, asker, string(purpose))
		}
		for _, s := range []*Server{a, b, a} {
			require.Empty(t, reload(t, s, text), text)
			closed, err := s.server.Connz(&server.ConnzOptions{State: server.ConnClosed})
			require.NoError(t, err)
			require.Empty(t, closed.Conns, text)
		}
		for purpose, asker := range askers {
			reply, err := asker.Request("who", nil, patience)
			require.NoError(t, err, text)
			require.Equal(t, string(purpose), string(reply.Data))
		}
	}
}

func TestReloadChangesUsersAndPermissions(t *testing.T) {
	s := start(t, Config{})
	answer(t, own(t, s, Queues), "queues")
	anonymous := connect(t, s)
	reload(t, s, `authorization { users: [{user: old, password: p}, {user: kept, password: p}] }`)
	require.Eventually(t, anonymous.IsClosed, patience, time.Millisecond)

	old, kept := connect(t, s, nats.UserInfo("old", "p")), connect(t, s, nats.UserInfo("kept", "p"))
	reload(t, s, `authorization { users: [{user: new, password: p}, {user: kept, password: p, permissions: {publish: other}}] }`)
	require.Eventually(t, old.IsClosed, patience, time.Millisecond)
	requireAnswer(t, connect(t, s, nats.UserInfo("new", "p")), "queues")
	require.NoError(t, kept.Publish("who", nil))
	require.NoError(t, kept.Flush())
	require.ErrorIs(t, kept.LastError(), nats.ErrPermissionViolation)

	_, err := s.Reload("")
	require.ErrorContains(t, err, "clients with no credentials")
}

func TestReloadNamesWhatNeedsARestartAndKeepsTheNodesLimits(t *testing.T) {
	s := start(t, Config{File: file(t, "max_pending: 8MB"), PeerAddress: "127.0.0.1:0"})
	before, err := s.server.Varz(nil)
	require.NoError(t, err)
	changed := "max_pending: 9MB\nmax_payload: 2MB\nmax_connections: 10\ndebug: true\ncluster { ping_interval: 3s }\nauthorization { token: t }"
	for range 2 {
		require.ElementsMatch(t, []string{"max_pending", "max_payload", "max_connections", "debug", "cluster.ping_interval"}, reload(t, s, changed))
	}
	after, err := s.server.Varz(nil)
	require.NoError(t, err)
	require.EqualValues(t, serverMaxPending, after.MaxPending)
	require.Equal(t, []int{before.MaxConn, before.MaxPayload, before.Port}, []int{after.MaxConn, after.MaxPayload, after.Port})
	require.Same(t, s.log, s.server.Logger())

	connect(t, s, nats.Token("t"))
	s.flow.clients.mu.Lock()
	defer s.flow.clients.mu.Unlock()
	require.Len(t, s.flow.clients.byAddress, 1, "a new client still passes the gate")
}

func TestClientsThatConnectDuringAReloadAreAdmitted(t *testing.T) {
	const text = `authorization { users: [{user: u, password: p}] }`
	s := start(t, Config{File: file(t, text)})
	refusals := make(chan error, 4)
	var clients sync.WaitGroup
	for range cap(refusals) {
		clients.Go(func() {
			for range 100 {
				conn, err := nats.Connect(s.URL(), nats.UserInfo("u", "p"), nats.Timeout(patience))
				if err != nil {
					refusals <- err
					return
				}
				conn.Close()
			}
		})
	}
	for range 20 {
		reload(t, s, text)
	}
	clients.Wait()
	close(refusals)
	require.NoError(t, <-refusals)
}

func TestReloadRenewsCertificatesForClientsAndPeers(t *testing.T) {
	for _, handshake := range []string{"", "handshake_first: true", `handshake_first: "10ms"`} {
		dir := t.TempDir()
		text := func(authority certstest.Pair) string {
			pair := authority.Issue("node")
			return tlsBlock(pair, authority, handshake) + "cluster {" + tlsBlock(pair, authority, "") + "}"
		}
		trust := func(authority certstest.Pair) nats.Option {
			return func(o *nats.Options) error {
				o.TLSHandshakeFirst = handshake != ""
				return nats.RootCAs(authority.CertFile)(o)
			}
		}
		old, renewed := certstest.NewAuthority(t, dir, "old"), certstest.NewAuthority(t, dir, "new", certstest.Valid(-time.Hour, 48*time.Hour))
		s := start(t, Config{File: file(t, text(old)), PeerAddress: "127.0.0.1:0"})
		answer(t, own(t, s, Queues), "queues")
		before := connect(t, s, trust(old))

		require.Empty(t, reload(t, s, text(renewed)))
		require.Equal(t, renewed.Certificate.NotAfter, s.Certificates().Expiries()[certs.PeersAuthority])
		requireAnswer(t, before, "queues")
		requireAnswer(t, connect(t, s, trust(renewed)), "queues")
		peer := start(t, Config{File: file(t, text(renewed)), PeerAddress: "127.0.0.1:0", Peers: []string{s.server.ClusterAddr().String()}})
		requireAnswer(t, own(t, peer, Queues), "queues")
	}
}

func TestBadFileChangesNothing(t *testing.T) {
	dir := t.TempDir()
	authority := certstest.NewAuthority(t, dir, "ca")
	good := authority.Issue("node")
	const users = "authorization { users: [{user: other, password: hunter2}] }\n"
	with := func(clients, peers certstest.Pair) string {
		return tlsBlock(clients, authority, "") + "cluster {" + tlsBlock(peers, authority, "") + "}\n"
	}
	halfWritten := authority.Issue("half")
	halfWritten.KeyFile = good.KeyFile
	s := start(t, Config{File: file(t, with(good, good)+"authorization { users: [{user: u, password: p}] }"), PeerAddress: "127.0.0.1:0"})
	inForce := s.Certificates()

	for refusal, text := range map[string]string{
		"nats.conf":                   with(good, good) + users + "}{",
		"does not match":              with(halfWritten, good) + users,
		"old.pem) expired on":         with(authority.Issue("old", certstest.Valid(-2*time.Hour, -time.Hour)), good) + users,
		"is not valid until":          with(good, authority.Issue("early", certstest.Valid(time.Hour, 2*time.Hour))) + users,
		"not signed by":               with(good, certstest.NewAuthority(t, dir, "other").Issue("foreign")) + users,
		"does not name 127.0.0.1":     with(good, authority.Issue("nameless", func(c *x509.Certificate) { c.IPAddresses = nil })) + users,
		"serverAuth and clientAuth":   with(good, authority.Issue("server", func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[:1] })) + users,
		"whether clients use TLS":     users,
		"whether peers use TLS":       tlsBlock(good, authority, "") + users,
		"clients with no credentials": with(good, good),
		"which account holds":         with(good, good) + "accounts { HOLDFAST { users: [{user: other, password: hunter2}] } }",
		"above max_pending":           with(good, good) + users + "max_payload: 128MB",
	} {
		_, err := s.Reload(file(t, text))
		require.ErrorContains(t, err, refusal)
		require.NotContains(t, err.Error(), "hunter2")
		require.Equal(t, inForce, s.Certificates())
		connect(t, s, nats.RootCAs(authority.CertFile), nats.UserInfo("u", "p")).Close()
	}
}

func TestAuthorityThatMattersIsTheOneThatSigned(t *testing.T) {
	dir := t.TempDir()
	signer := certstest.NewAuthority(t, dir, "signer", certstest.Valid(-100*time.Hour, 2*time.Hour))
	bundle := signer.PEM()
	for name, dates := range map[string]certstest.Change{"retired": certstest.Valid(-2*time.Hour, -time.Hour), "next": certstest.Valid(0, 99*time.Hour)} {
		bundle = append(bundle, certstest.NewAuthority(t, dir, name, dates).PEM()...)
	}
	require.NoError(t, os.WriteFile(signer.CertFile, bundle, 0o600))
	list, err := Certificates(Config{File: file(t, "Cluster {"+tlsBlock(signer.Issue("node"), signer, "")+"}"), PeerAddress: "127.0.0.1:1"})
	require.NoError(t, err)
	require.Empty(t, append(list.Invalid(time.Now()), list.Mismatched()...))
	expiring := list.Expiring(time.Now())
	require.Len(t, expiring, 1)
	require.ErrorContains(t, expiring[0], `the authority of peers ("CN=signer" in `+filepath.Join(dir, "signer.pem")+") expires soon")
}

func TestRemovingEveryUserIsRefusedWhateverTheirNames(t *testing.T) {
	const guarded = `authorization { users: [{user: admin, password: p}, {user: anonymous, permissions: {publish: other}}] }
no_auth_user: anonymous`
	started, reloaded := start(t, Config{File: file(t, guarded)}), start(t, Config{})
	reload(t, reloaded, guarded)
	for _, s := range []*Server{started, reloaded} {
		_, err := s.Reload(file(t, "# emptied"))
		require.ErrorContains(t, err, "clients with no credentials")
		guest := connect(t, s)
		require.NoError(t, guest.Publish("who", nil))
		require.NoError(t, guest.Flush())
		require.ErrorIs(t, guest.LastError(), nats.ErrPermissionViolation)
	}
}

func TestReloadLeavesTheNodeItsPlaceInTheAccount(t *testing.T) {
	limited := func(connections int) string {
		return fmt.Sprintf("accounts { HOLDFAST { users: [{user: u, password: p}], limits: {max_connections: %d} } }", connections)
	}
	s := start(t, Config{File: file(t, limited(-1))})
	node, err := s.Connect(Queues, nats.NoReconnect())
	require.NoError(t, err)
	defer node.Close()
	connect(t, s, nats.UserInfo("u", "p"))
	connect(t, s, nats.UserInfo("u", "p"))

	_, err = s.Reload(file(t, limited(2)))
	require.ErrorContains(t, err, "max_connections")
	for _, connections := range []int{9, 3, -1} {
		reload(t, s, limited(connections))
		require.NoError(t, node.Flush())
	}
}

func TestProxyRequiredIsTakenAndKept(t *testing.T) {
	for credentials, login := range map[string]nats.Option{"token: t": nats.Token("t"), "user: u, password: p": nats.UserInfo("u", "p")} {
		direct, proxied := "authorization { "+credentials+" }", "authorization { "+credentials+", proxy_required: true }"
		require.NoError(t, Check(Config{Node: "n", Listen: "127.0.0.1:0", File: file(t, proxied)}))
		s := start(t, Config{File: file(t, proxied)})
		require.Empty(t, reload(t, s, proxied))
		require.NoError(t, own(t, s, Queues).Flush())
		_, err := nats.Connect(s.URL(), login)
		require.ErrorIs(t, err, nats.ErrAuthorization)

		_, err = start(t, Config{File: file(t, direct)}).Reload(file(t, proxied))
		require.ErrorContains(t, err, "changes proxy_required")
	}
}
