package broker

import (
	"crypto/tls"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/certs"
	"github.com/holdfast/holdfast/internal/setting"
)

// login is how a node connects to an existing NATS.
type login struct {
	urls    string
	options []nats.Option
	// readCertificate is nil if the node shows none.
	readCertificate func() (tls.Certificate, error)
	shown           atomic.Pointer[certs.List]
}

// newLogin takes a Config that checkLogin has passed.
func newLogin(config Config) *login {
	given, _ := applied(config.NATSOptions) // if a file has gone since the check, connecting says so
	l := &login{urls: config.NATS, readCertificate: orLastGood(given.TLSCertCB)}
	readAuthorities := orLastGood(given.RootCAsCB)
	l.options = append(slices.Clone(config.NATSOptions), func(o *nats.Options) error {
		o.TLSCertCB, o.RootCAsCB = l.readCertificate, readAuthorities
		return nil
	})
	var shown certs.List
	if given.TLSConfig != nil {
		for _, pair := range given.TLSConfig.Certificates {
			shown = append(shown, certs.ChainOf(pair).Describe(certs.NATS, "")...)
		}
	}
	l.shown.Store(&shown)
	l.refresh()
	return l
}

// orLastGood wraps a function by which nats.go reads a file at each handshake, so that a file that
// is damaged later does not keep the node from reconnecting.
func orLastGood[T any](read func() (T, error)) func() (T, error) {
	if read == nil {
		return nil
	}
	var last atomic.Pointer[T]
	wrapped := func() (T, error) {
		value, err := read()
		if err == nil {
			last.Store(&value)
		} else if good := last.Load(); good != nil {
			return *good, nil
		}
		return value, err
	}
	_, _ = wrapped() // to have a first value
	return wrapped
}

// refresh looks at the certificate that the next handshake would show.
func (l *login) refresh() {
	if l.readCertificate == nil {
		return
	}
	if pair, err := l.readCertificate(); err == nil {
		shown := certs.ChainOf(pair).Describe(certs.NATS, "")
		l.shown.Store(&shown)
	}
}

func (l *login) certificates() certs.List { return *l.shown.Load() }

func (l *login) connect(options ...nats.Option) (*nats.Conn, error) {
	return nats.Connect(l.urls, slices.Concat(l.options, options)...)
}

func applied(options []nats.Option) (nats.Options, error) {
	all := nats.GetDefaultOptions()
	for _, option := range options {
		if option == nil {
			continue
		}
		if err := option(&all); err != nil {
			return all, err
		}
	}
	return all, nil
}

// checkLogin never quotes a URL, nor the parser's complaint: both can hold a password.
func checkLogin(config Config) error {
	options, err := applied(config.NATSOptions)
	switch {
	case err != nil:
		return setting.Errorf("the credentials for %s: %w", setting.NATS, err)
	case options.UserJWT != nil && options.Nkey != "":
		return setting.Errorf("the credentials for %s have both a user JWT and an nkey; keep one", setting.NATS)
	}
	var firstIsWebSocket bool
	for i, text := range strings.Split(config.NATS, ",") {
		server, ok := parseURL(text)
		if !ok {
			return setting.Errorf("%s: entry %d is not a URL such as nats://127.0.0.1:4222", setting.NATS, i+1)
		}
		if webSocket := strings.HasPrefix(server.Scheme, "ws"); i == 0 {
			firstIsWebSocket = webSocket
		} else if webSocket != firstIsWebSocket {
			return setting.Errorf("%s mixes WebSocket URLs with others; keep one kind", setting.NATS)
		}
		if _, hasPassword := server.User.Password(); server.User != nil && !hasPassword && options.TokenHandler != nil {
			return setting.Errorf("%s: entry %d has a token, and so have the credentials; keep one", setting.NATS, i+1)
		}
	}
	return nil
}

func parseURL(text string) (*url.URL, bool) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "nats://" + text
	}
	server, err := url.Parse(text)
	if err != nil {
		return nil, false
	}
	_, err = strconv.ParseUint("0"+server.Port(), 10, 16)
	return server, err == nil && server.Hostname() != "" && slices.Contains([]string{"nats", "tls", "ws", "wss"}, server.Scheme)
}

// sameServers reports whether two lists of URLs differ in nothing but credentials.
func sameServers(a, b string) bool {
	return slices.EqualFunc(strings.Split(a, ","), strings.Split(b, ","), func(a, b string) bool {
		first, firstOK := parseURL(a)
		second, secondOK := parseURL(b)
		return firstOK && secondOK && first.Scheme == second.Scheme && first.Host == second.Host
	})
}
