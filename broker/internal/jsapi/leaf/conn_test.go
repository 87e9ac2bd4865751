package leaf

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/certs/certstest"
	"github.com/holdfast/holdfast/internal/natstest"
)

func TestInterestComesAndGoes(t *testing.T) {
	t.Parallel()
	ns := natstest.Start(t, anyPort)
	conn := client(t, ns.ClientURL())
	_, err := conn.SubscribeSync("early.*")
	require.NoError(t, err)
	require.NoError(t, conn.FlushTimeout(patience))
	c := open(t, loginAt(leafURL(t, ns), nats.Options{}))
	require.True(t, c.Reaches("early.one"))
	require.False(t, c.Listens("early.one", ""), "only an exact subscription counts")

	var changes atomic.Int32
	stop := c.Watch("push", "workers", func() { changes.Add(1) })
	first, second := subscribe(t, c, conn, "push", "workers"), subscribe(t, c, conn, "push", "workers")
	require.False(t, c.Listens("push", ""))
	for i, sub := range []*nats.Subscription{first, second} {
		require.True(t, c.Listens("push", "workers"))
		require.NoError(t, sub.Unsubscribe())
		subscribe(t, c, conn, "other", "")
		require.EqualValues(t, 1+i, changes.Load())
	}
	require.False(t, resolve(c, "push"))
	stop()
	subscribe(t, c, conn, "push", "workers")
	require.EqualValues(t, 2, changes.Load())
}

func TestResolveFindsTheInboxOfARequestThatCameFirst(t *testing.T) {
	t.Parallel()
	ns := natstest.Start(t, anyPort)
	c := open(t, loginAt(leafURL(t, ns), nats.Options{}))
	pulls, conn := subscribe(t, c, client(t, ns.ClientURL()), "pull", ""), client(t, ns.ClientURL())
	for range 200 {
		inbox := nats.NewInbox()
		_, err := conn.SubscribeSync(inbox)
		require.NoError(t, err)
		require.NoError(t, conn.PublishRequest("pull", inbox, nil))
		require.True(t, resolve(c, next(t, pulls).Reply))
	}
}

func TestConnectionComesBackWithTheServer(t *testing.T) {
	t.Parallel()
	ns := natstest.Start(t, anyPort)
	var port atomic.Pointer[url.URL]
	port.Store(leafURL(t, ns))
	c := open(t, Login{}, func(config *Config) { config.Login = func() Login { return loginAt(port.Load(), nats.Options{}) } })
	sub := subscribe(t, c, client(t, ns.ClientURL()), "push", "")
	var listens, lost atomic.Bool
	listens.Store(true)
	c.Watch("push", "", func() { listens.Store(c.Listens("push", "")) })
	c.WatchLoss(func() { lost.Store(true) })
	stale := c.Batch("push")
	require.NoError(t, stale.Add(delivery("stale")))

	ns.Stop()
	await(t, func() bool { return lost.Load() && !listens.Load() })
	require.Error(t, c.Serving())
	require.ErrorIs(t, c.Post("push", delivery("")), ErrDown)
	require.ErrorIs(t, c.Settle(t.Context()), ErrDown)
	require.False(t, resolve(c, "push"))

	ns.Restart(anyPort)
	port.Store(leafURL(t, ns))
	await(t, listens.Load)
	require.ErrorIs(t, stale.Send(), ErrDown)
	require.NoError(t, c.Post("push", delivery("fresh")))
	require.Equal(t, "fresh", string(next(t, sub).Data))
}

func TestLogins(t *testing.T) {
	t.Parallel()
	authority := certstest.NewAuthority(t, t.TempDir(), "ca")
	pair, roots := authority.Issue("node"), x509.NewCertPool()
	require.True(t, roots.AppendCertsFromPEM(authority.PEM()))
	secure := nats.Options{
		Secure: true, RootCAsCB: func() (*x509.CertPool, error) { return roots, nil },
		TLSCertCB: func() (tls.Certificate, error) { return tls.LoadX509KeyPair(pair.CertFile, pair.KeyFile) },
	}
	first, anonymous := secure, secure
	first.TLSHandshakeFirst, anonymous.TLSCertCB = true, nil
	withTLS := func(more string) string {
		return fmt.Sprintf("leafnodes { listen: 127.0.0.1:-1, tls { cert_file: %q, key_file: %q, ca_file: %q, verify: true, timeout: 60 %s } }",
			pair.CertFile, pair.KeyFile, authority.CertFile, more)
	}
	key, err := nkeys.CreateUser()
	require.NoError(t, err)
	public, err := key.PublicKey()
	require.NoError(t, err)
	const withPassword = "leafnodes { listen: 127.0.0.1:-1, authorization { user: u, password: p } }"

	for name, test := range map[string]struct {
		config  string
		inURL   *url.Userinfo
		options nats.Options
		refusal string
	}{
		"a password":            {config: withPassword, options: nats.Options{UserInfo: func() (string, string) { return "u", "p" }}},
		"a password in the URL": {config: withPassword, inURL: url.UserPassword("u", "p"), options: nats.Options{User: "other"}},
		"a wrong password":      {config: withPassword, inURL: url.UserPassword("u", "hush"), refusal: "Authorization Violation"},
		"a token":               {config: anyPort + "authorization { token: t }", inURL: url.User("t")},
		"an nkey":               {config: anyPort + "authorization { users: [{nkey: " + public + "}] }", options: nats.Options{Nkey: public, SignatureCB: key.Sign}},
		"mutual TLS":            {config: withTLS(""), options: secure},
		"TLS first":             {config: withTLS(", handshake_first: true"), options: first},
		"no certificate":        {config: withTLS(""), options: anonymous, refusal: "127.0.0.1"},
		"an unknown authority":  {config: withTLS(""), refusal: "certificate"},
		"no TLS on the port":    {config: anyPort, options: secure, refusal: "leafnodes block has none"},
	} {
		t.Run(name, func(t *testing.T) {
			to := leafURL(t, natstest.Start(t, test.config))
			to.User = test.inURL
			err := Try(Config{}, loginAt(to, test.options))
			if test.refusal == "" {
				require.NoError(t, err)
				return
			}
			require.ErrorContains(t, err, test.refusal)
			require.NotContains(t, err.Error(), "hush")
		})
	}
	t.Run("the clients' port", func(t *testing.T) {
		to := &url.URL{Host: natstest.Start(t, "").Addr().String()}
		require.ErrorContains(t, Try(Config{}, loginAt(to, nats.Options{})), "not a port for leaf nodes")
	})
}

func FuzzServerLines(f *testing.F) {
	f.Add("LS+ a.*\nLS+ a.b workers 2\nLS+ > all 1\nLS- a.b workers\nPING\n+OK")
	f.Add(`INFO {"max_payload":10,"export":{"allow":["a.>"],"deny":["a..b"]}}` + "\nLS+ a..b\nLS- a.>.c\nPONG")
	f.Add("-ERR 'Stale Connection'\nLMSG a 0")
	f.Fuzz(func(t *testing.T, text string) {
		s := newSession(nil, &Config{}, newWatchers())
		for line := range strings.SplitSeq(text, "\n") {
			op, err := parse(line)
			if err != nil || s.handle(op) != nil {
				break
			}
			if op.kind == opUnsubscribe {
				require.False(t, s.interest.has(op.subscription))
			}
			require.Less(t, len(s.interest.groupsOn(op.subscription.subject, 100)), 101)
		}
		require.Len(t, s.interest.exact, int(s.interest.byGroup.Count()))
		for each := range s.interest.exact {
			s.interest.set(each, false)
		}
		require.True(t, s.interest.empty())
	})
}
