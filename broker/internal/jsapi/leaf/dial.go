package leaf

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/url"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	defaultPort = "7422"
	// handshakePatience allows for the list of all the account's subscriptions.
	handshakePatience = 10 * time.Second
)

// hello is the argument of CONNECT. A lang would mark it as a client's, and a cluster or a
// compress_mode would make the server expect more of it.
type hello struct {
	Name     string `json:"name"`
	Version  string `json:"version"`
	Headers  bool   `json:"headers"`
	Verbose  bool   `json:"verbose"`
	User     string `json:"user,omitempty"`
	Password string `json:"pass,omitempty"`
	Token    string `json:"auth_token,omitempty"`
	JWT      string `json:"jwt,omitempty"`
	Nkey     string `json:"nkey,omitempty"`
	Sig      string `json:"sig,omitempty"`
}

// Try returns nil if any of a login's ports lets it in. It leaves no connection open.
func Try(config Config, login Login) (err error) {
	c := &Conn{config: config, watchers: newWatchers()}
	for _, to := range login.URLs {
		var s *session
		s, err = c.connect(context.Background(), to, login.Options)
		if err == nil {
			return s.socket.Close()
		}
	}
	return err
}

// connect returns a session that has logged in, and knows the account's subscriptions.
func (c *Conn) connect(ctx context.Context, to *url.URL, options nats.Options) (*session, error) {
	address := net.JoinHostPort(to.Hostname(), cmp.Or(to.Port(), defaultPort))
	socket, err := dial(ctx, address, options)
	if err != nil {
		return nil, err
	}
	// Closing fails only if it has been done.
	defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
	s := newSession(socket, &c.config, c.watchers)
	if err := s.handshake(to, options); err != nil {
		_ = socket.Close()
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return s, nil
}

func dial(ctx context.Context, address string, options nats.Options) (net.Conn, error) {
	if options.CustomDialer != nil {
		return options.CustomDialer.Dial("tcp", address)
	}
	dialer := cmp.Or(options.Dialer, &net.Dialer{Timeout: cmp.Or(options.Timeout, nats.DefaultTimeout)})
	return dialer.DialContext(ctx, "tcp", address)
}

func (s *session) handshake(to *url.URL, options nats.Options) error {
	if err := s.socket.SetDeadline(time.Now().Add(handshakePatience)); err != nil {
		return err
	}
	greeting, err := s.awaitGreeting(to, options)
	if err != nil {
		return err
	}
	h := hello{Name: s.config.Name, Version: server.VERSION, Headers: true}
	if err := h.identify(to.User, options, greeting.Nonce); err != nil {
		return err
	}
	text, err := json.Marshal(h)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(s.stream, "CONNECT %s\r\n%s", text, pingLine); err != nil {
		return err
	}
	for {
		op, err := s.next()
		if err != nil {
			return err
		}
		if op.kind == opPong {
			break
		}
		if err := s.handle(op); err != nil {
			return err
		}
	}
	// A server tells each leaf of at least the subscription by which it detects loops.
	if s.interest.empty() {
		return errors.New("it is not a port for leaf nodes; give the one in the server's leafnodes block")
	}
	s.limitPayload()
	return s.socket.SetDeadline(time.Time{})
}

// awaitGreeting reads the server's first line, and starts TLS before or after it. No credentials
// go over a connection that should have TLS and has none.
func (s *session) awaitGreeting(to *url.URL, options nats.Options) (*info, error) {
	if options.TLSHandshakeFirst {
		if err := s.startTLS(to.Hostname(), options); err != nil {
			return nil, err
		}
	}
	op, err := s.next()
	switch {
	case err != nil:
		return nil, err
	case op.kind != opInfo:
		return nil, errors.New("it does not greet as a NATS server does")
	case !op.info.Headers:
		return nil, errors.New("the server does not support headers")
	case options.TLSHandshakeFirst:
	case op.info.TLSRequired:
		err = s.startTLS(to.Hostname(), options)
	case options.Secure || to.Scheme == "tls":
		err = errors.New("the node is set up for TLS, and the server's leafnodes block has none")
	}
	return op.info, cmp.Or(err, s.handle(op))
}

func (s *session) startTLS(host string, options nats.Options) (err error) {
	if own, ok := options.CustomDialer.(interface{ SkipTLSHandshake() bool }); ok && own.SkipTLSHandshake() {
		return nil
	}
	config := cmp.Or(options.TLSConfig, &tls.Config{MinVersion: tls.VersionTLS12}).Clone()
	config.ServerName = cmp.Or(config.ServerName, host)
	if options.TLSCertCB != nil {
		pair, err := options.TLSCertCB()
		if err != nil {
			return err
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if options.RootCAsCB != nil {
		config.RootCAs, err = options.RootCAsCB()
		if err != nil {
			return err
		}
	}
	secured := tls.Client(s.socket, config)
	s.use(secured)
	return secured.Handshake()
}

// identify fills in the credentials.
func (h *hello) identify(inURL *url.Userinfo, options nats.Options, nonce string) (err error) {
	if inURL != nil {
		if password, has := inURL.Password(); has {
			h.User, h.Password = inURL.Username(), password
		} else {
			h.Token = inURL.Username()
		}
		return nil
	}
	h.User, h.Password, h.Token, h.Nkey = options.User, options.Password, options.Token, options.Nkey
	if options.UserInfo != nil {
		h.User, h.Password = options.UserInfo()
	}
	if options.TokenHandler != nil {
		h.Token = options.TokenHandler()
	}
	if options.UserJWT != nil {
		h.JWT, err = options.UserJWT()
		if err != nil {
			return err
		}
	}
	if options.SignatureCB != nil {
		var signature []byte
		signature, err = options.SignatureCB([]byte(nonce))
		h.Sig = base64.RawURLEncoding.EncodeToString(signature)
	}
	return err
}
