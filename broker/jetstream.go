package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/jsapi"
	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/natsserver"
	"github.com/holdfast/holdfast/internal/setting"
	"github.com/holdfast/holdfast/internal/wire"
)

// JetStreamMode says whether a node serves JetStream's API. Give every member the same.
type JetStreamMode string

// The modes.
const (
	// JetStreamDefault serves it on an embedded server that has no users, accounts or limits on
	// subscriptions, and on an existing NATS if Config.LeafURL is set.
	JetStreamDefault JetStreamMode = ""
	JetStreamOn      JetStreamMode = "on"
	JetStreamOff     JetStreamMode = "off"
	// JetStreamMapped is for an existing NATS that has JetStream. The node answers only the
	// requests that NATS maps from $JS.API to $JS.<Prefix>.API.
	JetStreamMapped JetStreamMode = "mapped"
)

const (
	// jetStreamSubjects starts every subject to which the API subscribes.
	jetStreamSubjects = "$JS."
	// usualRoot starts those of its requests, unless they are mapped.
	usualRoot = "$JS.API."
)

func (c Config) checkJetStream() error {
	switch {
	case !slices.Contains([]JetStreamMode{JetStreamDefault, JetStreamOn, JetStreamOff, JetStreamMapped}, c.JetStream):
		return setting.Errorf("%s is %.40q, and must be on, off or mapped", setting.JetStream, c.JetStream)
	case c.LeafURL == "" && c.LeafOptions != nil:
		return setting.Errorf("there are credentials for a leaf connection, and no %s", setting.LeafURL)
	case c.NATS == "" && c.LeafURL != "":
		return setting.Errorf("%s is for an existing NATS; leave it out, or %s", setting.LeafURL, setting.Set(setting.NATS))
	case c.NATS == "" && c.JetStream == JetStreamMapped:
		return setting.Errorf("%s is mapped, which is for an existing NATS that has JetStream; make it on, or %s", setting.JetStream, setting.Set(setting.NATS))
	case c.NATS != "" && c.LeafURL == "" && c.JetStream != JetStreamDefault && c.JetStream != JetStreamOff:
		return setting.Errorf("%s on an existing NATS needs %s, the address in the server's leafnodes block", setting.JetStream, setting.LeafURL)
	case c.LeafURL == "":
		return nil
	}
	if _, err := applied(c.LeafOptions); err != nil {
		return setting.Errorf("the credentials for %s: %w", setting.LeafURL, err)
	}
	_, err := parseLeafURLs(c.LeafURL)
	return err
}

// parseLeafURLs never quotes a URL, which can hold a password.
func parseLeafURLs(list string) (urls []*url.URL, err error) {
	for i, text := range strings.Split(list, ",") {
		// NATS's own files spell the scheme this way.
		server, ok := parseURL(strings.Replace(text, "nats-leaf://", "nats://", 1))
		if !ok || strings.HasPrefix(server.Scheme, "ws") {
			return nil, setting.Errorf("%s: entry %d is not a URL such as nats://127.0.0.1:7422", setting.LeafURL, i+1)
		}
		urls = append(urls, server)
	}
	return urls, nil
}

// newLeafLogin takes a Config that has passed its checks. The leaf has the TLS settings of the
// node's other connections, and their credentials unless it is given its own.
func newLeafLogin(config Config, others *login) leaf.Login {
	urls, _ := parseLeafURLs(config.LeafURL)
	options, _ := applied(others.options) // if a file has gone since the check, connecting says so
	if config.LeafOptions != nil {
		options.User, options.Password, options.Token, options.Nkey = "", "", "", ""
		options.UserInfo, options.TokenHandler, options.UserJWT, options.SignatureCB = nil, nil, nil, nil
		for _, option := range config.LeafOptions {
			if option != nil {
				_ = option(&options) // as above
			}
		}
		return leaf.Login{URLs: urls, Options: options}
	}
	first, _, _ := strings.Cut(config.NATS, ",")
	server, _ := parseURL(first)
	options.Secure = options.Secure || server.Scheme == "tls"
	for _, u := range urls {
		u.User = cmp.Or(u.User, server.User)
	}
	return leaf.Login{URLs: urls, Options: options}
}

// jetStreamLink is the node's leaf connection, and what decides whether it will do for the API.
type jetStreamLink struct {
	config leaf.Config
	conn   *leaf.Conn
	queues *natsconn.Conn
	// embedded is nil on an existing NATS.
	embedded *natsserver.Server
	login    atomic.Pointer[leaf.Login]
	// apiRoot is what root returns while the API is on.
	apiRoot string
	// started is set once the API takes requests, and ended once a reload has turned it off.
	started, ended atomic.Bool
}

// openJetStreamLink returns nil if the node does not serve the API.
func (n *network) openJetStreamLink(config Config) *jetStreamLink {
	l := &jetStreamLink{queues: n.queues, embedded: n.embedded, apiRoot: usualRoot}
	if config.JetStream == JetStreamMapped {
		l.apiRoot = "$JS." + config.Prefix + ".API."
	}
	l.config = leaf.Config{
		Name: "holdfast-" + string(config.Name), Login: func() leaf.Login { return *l.login.Load() },
		AccountPayload: n.queues.ServerMaxPayload, Logger: config.Logger,
		// Advisories go to $JS.EVENT, so that is not among these.
		Barred: []string{config.Prefix + ".", l.apiRoot, "$JS.ACK.", "$JS.FC."},
	}
	switch {
	case config.JetStream == JetStreamOff:
		return nil
	case config.LeafURL != "":
		l.config.Distant = true
		l.login.Store(new(newLeafLogin(config, n.login.Load())))
	case n.embedded != nil && n.embedded.Leaf() != nil:
		port := n.embedded.Leaf()
		l.config.Pacer, l.config.MaxControlLine = n.embedded, port.MaxControlLine
		l.login.Store(&leaf.Login{URLs: []*url.URL{port.URL}})
	default:
		return nil
	}
	l.conn = leaf.Open(l.config)
	if n.embedded != nil {
		n.embedded.OnLeafWithdrawn(l.end)
	}
	return l
}

// root returns the start of the subjects of the API's requests, or "" if it is off. The link may be nil.
func (l *jetStreamLink) root() string {
	if l == nil || l.ended.Load() {
		return ""
	}
	return l.apiRoot
}

// usable returns nil if deliveries would reach clients, and no JetStream would answer beside the node.
func (l *jetStreamLink) usable() error {
	if err := l.conn.Serving(); err != nil {
		return fmt.Errorf("no leaf connection to NATS, which JetStream's API needs: %w", err)
	}
	switch {
	case l.embedded != nil:
	case l.conn.ServerHasJetStream() && l.apiRoot == usualRoot:
		return errors.New("the NATS server has JetStream, which would answer the same requests as this node; restart the node with --jetstream=mapped, or in Go with JetStreamMapped")
	case !l.conn.Reaches(l.queues.OwnInbox()):
		return errors.New("the leaf connection to NATS does not reach the node's own inbox; it must be in the same account, and may publish to _INBOX.>")
	}
	return nil
}

// serving never waits. The link may be nil.
func (l *jetStreamLink) serving() error {
	if l.root() == "" {
		return nil
	}
	if err := l.usable(); err != nil || l.started.Load() {
		return err
	}
	return errors.New("JetStream's API is starting")
}

// renew tries new credentials for an existing NATS, and has the next connection use them.
func (l *jetStreamLink) renew(next leaf.Login) error {
	if err := leaf.Try(l.config, next); err != nil {
		return fmt.Errorf("make a leaf connection to NATS with the new credentials: %w", err)
	}
	l.login.Store(&next)
	return nil
}

// end leaves the node as if it had started without the API.
func (l *jetStreamLink) end() {
	l.ended.Store(true)
	l.queues.Withdraw(jetStreamSubjects)
	l.queues.FlushFor(time.Second)
	l.conn.Close()
	l.config.Logger.Warn("NATS has users now, so JetStream's API is off; to serve it, give them permissions for it and restart with --jetstream, or in Go with JetStreamOn")
}

// flush gives NATS a moment to take the last deliveries and statuses.
func (l *jetStreamLink) flush(patience time.Duration) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_ = l.conn.Settle(ctx) // every consumer allows for lost messages
}

// startJetStream attaches the front end. On an existing NATS that takes requests only once the
// leaf has shown that no JetStream takes them too.
func (n *Node) startJetStream() {
	c, link := n.config, n.network.jetStream
	if link == nil {
		return
	}
	n.jetStream = jsapi.New(jsapi.Config{
		Node: c.Name, Conn: n.network.queues, Leaf: link.conn, Valve: n.network.valve, Prefix: wire.Prefix(c.Prefix),
		Root: link.root(), Engine: n.engine, Ledger: n.storage.Ledger(), Logger: n.logger,
	})
	n.jetStreamStarting.Go(func() {
		poll := time.NewTicker(usablePoll)
		defer poll.Stop()
		for link.embedded == nil && link.usable() != nil {
			select {
			case <-poll.C:
			case <-n.stopping:
				return
			}
		}
		n.jetStream.Start()
		link.started.Store(true)
	})
}

// jsz returns nil if the API is off.
func (n *Node) jsz() http.Handler {
	if n.jetStream == nil {
		return nil
	}
	page := n.jetStream.Jsz()
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if n.network.jetStream.root() == "" {
			http.NotFound(w, r)
			return
		}
		page.ServeHTTP(w, r)
	})
}

const usablePoll = 20 * time.Millisecond

// leaveJetStream has the other nodes take the API's requests. Its clients do not ask again after an error.
func (n *Node) leaveJetStream(ctx context.Context) {
	n.jetStreamStarting.Wait()
	if n.jetStream != nil {
		n.jetStream.Leave(ctx)
	}
}
