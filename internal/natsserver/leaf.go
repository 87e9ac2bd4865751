package natsserver

import (
	"cmp"
	"crypto/rand"
	"errors"
	"net"
	"net/url"
	"strconv"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	leafUser = "holdfast"
	// defaultPayload has room for a message that JetStream takes at NATS's own default, in base64.
	defaultPayload = server.MAX_PAYLOAD_SIZE * 3 / 2
)

// LeafPolicy says whether the server has a leaf port, which the node needs for JetStream's API.
// Its values are those of broker.JetStreamMode.
type LeafPolicy string

// The policies.
const (
	// LeafIfHarmless gives it one unless the file has users, whose permissions may not allow for
	// that API, or limits that its subscriptions could exceed.
	LeafIfHarmless LeafPolicy = ""
	LeafAlways     LeafPolicy = "on"
	LeafNever      LeafPolicy = "off"
)

// LeafPort is where the node connects as a leaf node.
type LeafPort struct {
	// URL is on loopback, and has the only credentials that the port takes.
	URL *url.URL
	// MaxControlLine is the server's max_control_line.
	MaxControlLine int
}

// harmless reports whether serving JetStream's API would give nobody more than they have, and
// take nothing from the queues. An account's limits cannot be read, so any account rules it out.
func harmless(options *server.Options) bool {
	return isOpen(options) && len(options.Nkeys) == len(purposes) && !hasQueueAccount(options) && options.MaxSubs <= 0 && options.MaxSubTokens == 0
}

// addLeafPort replaces whatever the file says of leaf nodes, if the policy calls for a port. With a
// user of its own, the port does not take clients' credentials.
func addLeafPort(options *server.Options, policy LeafPolicy) error {
	if policy == LeafNever || policy == LeafIfHarmless && !harmless(options) {
		return nil
	}
	host, err := loopbackHost()
	if err != nil {
		if policy == LeafIfHarmless {
			return nil
		}
		return errors.Join(errors.New("JetStream's API needs a port on loopback"), err)
	}
	options.LeafNode = server.LeafNodeOpts{
		Host: host, Port: server.RANDOM_PORT, NoAdvertise: true, Username: leafUser, Password: rand.Text(),
		Compression: server.CompressionOpts{Mode: server.CompressionOff},
	}
	if hasQueueAccount(options) {
		options.LeafNode.Account = queueAccount
	}
	return nil
}

func loopbackHost() (host string, err error) {
	for _, host := range []string{"127.0.0.1", "::1"} {
		var listener net.Listener
		listener, err = net.Listen("tcp", net.JoinHostPort(host, "0"))
		if err == nil {
			return host, listener.Close()
		}
	}
	return "", err
}

// noteLeafPort takes the options of a server that has started, which has written the port there.
func (s *Server) noteLeafPort(options *server.Options) error {
	leaf := options.LeafNode
	switch leaf.Port {
	case 0:
		return nil
	case server.RANDOM_PORT:
		return errors.New("NATS cannot listen on loopback for the node's leaf connection")
	}
	s.leaf.Store(&LeafPort{
		URL:            &url.URL{Scheme: "nats", User: url.UserPassword(leaf.Username, leaf.Password), Host: net.JoinHostPort(leaf.Host, strconv.Itoa(leaf.Port))},
		MaxControlLine: int(options.MaxControlLine),
	})
	return nil
}

// Leaf returns nil if the node is not to serve JetStream's API. Under LeafIfHarmless that is so
// from the reload that adds users.
func (s *Server) Leaf() *LeafPort { return s.leaf.Load() }

// OnLeafWithdrawn has a reload call withdraw, before it returns, if it makes Leaf nil.
func (s *Server) OnLeafWithdrawn(withdraw func()) {
	s.reloading.Lock()
	defer s.reloading.Unlock()
	s.leafUsers = append(s.leafUsers, withdraw)
}

// reviewLeaf is called by a reload that has taken up the given options.
func (s *Server) reviewLeaf(taken *server.Options) {
	if s.config.Leaf == LeafIfHarmless && !harmless(taken) && s.leaf.Swap(nil) != nil {
		for _, withdraw := range s.leafUsers {
			withdraw()
		}
	}
}

// raisePayload puts the node's default for max_payload in place of NATS's. It returns the limit
// as it was.
func raisePayload(options *server.Options) (before int64) {
	if options.MaxPayload != 0 {
		return int64(options.MaxPayload)
	}
	options.MaxPayload = int32(min(defaultPayload, cmp.Or(options.MaxPending, defaultPayload)))
	return server.MAX_PAYLOAD_SIZE
}

// FirstPayload is the max_payload that the first release would have with the same file.
func (s *Server) FirstPayload() int64 { return s.firstPayload }
