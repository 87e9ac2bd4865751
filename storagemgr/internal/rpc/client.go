package rpc

import (
	"maps"
	"math/rand/v2"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wake"
)

// Target is the primary of one lease.
type Target struct {
	Node      cluster.NodeID
	Partition cluster.PartitionID
	Lease     cluster.LeaseID
}

// Ledger tells a Client when to stop waiting. Its methods must not block.
type Ledger interface {
	// IsCurrent reports whether the target's lease is still its partition's. The
	// channel is closed when that may have changed, or a node has come or gone.
	IsCurrent(Target) (bool, <-chan struct{})
	// IsAlive reports whether a node's heartbeats arrive.
	IsAlive(cluster.NodeID) bool
}

// Client is a node's side of the requests that it makes. It is safe for concurrent use.
type Client struct {
	ledger Ledger
	// send is never called with the lock held, so it may lead straight back to Receive.
	send   func(cluster.NodeID, Message)
	closed chan struct{}

	mu       sync.Mutex
	sessions map[Target]*clientSession
}

type clientSession struct {
	id sessionID
	// token is zero until the server has opened the session.
	token    token
	sequence sequence
	calls    map[tag]*call
	// free holds the tags that have been used and are not in use.
	free  []tag
	bytes int
}

// NewClient returns a client whose messages go to send, which must not block.
func NewClient(ledger Ledger, send func(cluster.NodeID, Message)) *Client {
	return &Client{ledger: ledger, send: send, closed: make(chan struct{}), sessions: make(map[Target]*clientSession)}
}

// Close ends every call, present and future. Call it once.
func (c *Client) Close() { close(c.closed) }

// begin gives a request a tag, or returns nil at the bounds.
func (c *Client) begin(to Target, size int) *call {
	c.mu.Lock()
	defer c.mu.Unlock()
	session := c.sessions[to]
	if session == nil {
		maps.DeleteFunc(c.sessions, func(t Target, s *clientSession) bool {
			return t.Partition == to.Partition && len(s.calls) == 0
		})
		session = &clientSession{id: sessionID(rand.Uint64()), calls: make(map[tag]*call)}
		c.sessions[to] = session
	}
	if len(session.calls) >= MaxRequests || session.bytes+size > MaxBytes {
		return nil
	}
	free := tag(len(session.calls))
	if last := len(session.free) - 1; last >= 0 {
		free, session.free = session.free[last], session.free[:last]
	}
	session.sequence++
	session.bytes += size
	begun := &call{
		client: c, to: to, session: session, size: size, wake: wake.New(),
		address: address{partition: to.Partition, lease: to.Lease, session: session.id, tag: free, sequence: session.sequence},
	}
	session.calls[free] = begun
	return begun
}

func (c *Client) end(ended *call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	session := ended.session
	delete(session.calls, ended.address.tag)
	session.free = append(session.free, ended.address.tag)
	session.bytes -= ended.size
}

// Receive takes a server's message. It does not block.
func (c *Client) Receive(from cluster.NodeID, m Message) {
	c.mu.Lock()
	defer c.mu.Unlock()
	target := Target{Node: from, Partition: m.partition, Lease: m.lease}
	session := c.sessions[target]
	if session == nil || session.id != m.session {
		return
	}
	switch {
	case m.kind == kindOpened && m.token != 0:
		if session.token == 0 {
			session.token = m.token
			for _, waiting := range session.calls {
				waiting.wake.Raise()
			}
		}
	case m.kind == kindForgotten:
		delete(c.sessions, target)
		for _, waiting := range session.calls {
			waiting.hear(m)
		}
	default:
		if waiting := session.calls[m.tag]; waiting != nil && waiting.address.sequence == m.sequence {
			waiting.hear(m)
		}
	}
}
