// Package memnet is an in-memory network for tests, and a Filter that lets a
// test take control of the messages on any transport.
package memnet

import (
	"sync"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// Network connects Endpoints. It is safe for concurrent use.
type Network struct {
	mu        sync.RWMutex
	endpoints map[cluster.NodeID]*Endpoint
	blocked   map[link]bool
	isolated  map[cluster.NodeID]bool
	latency   time.Duration
}

type link struct{ from, to cluster.NodeID }

// New returns a network with no nodes and no splits.
func New() *Network { return NewWithLatency(0) }

// NewWithLatency is New for a network on which each message takes that long. They keep their order.
func NewWithLatency(latency time.Duration) *Network {
	return &Network{
		latency:   latency,
		endpoints: map[cluster.NodeID]*Endpoint{},
		blocked:   map[link]bool{},
		isolated:  map[cluster.NodeID]bool{},
	}
}

// Attach connects a node, in place of any earlier endpoint of that name.
// The caller must close the endpoint.
func (n *Network) Attach(node cluster.NodeID) *Endpoint {
	e := newEndpoint(n, node)
	n.mu.Lock()
	defer n.mu.Unlock()
	n.endpoints[node] = e
	return e
}

// Block silently loses what one node sends to another, in that direction only.
func (n *Network) Block(from, to cluster.NodeID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.blocked[link{from, to}] = true
}

// Split silently loses everything between the two sides, in both directions.
func (n *Network) Split(left, right []cluster.NodeID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, l := range left {
		for _, r := range right {
			n.blocked[link{l, r}] = true
			n.blocked[link{r, l}] = true
		}
	}
}

// Isolate splits a node from all others, present and future.
func (n *Network) Isolate(node cluster.NodeID) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.isolated[node] = true
}

// Heal undoes every Block, Split and Isolate.
func (n *Network) Heal() {
	n.mu.Lock()
	defer n.mu.Unlock()
	clear(n.blocked)
	clear(n.isolated)
}

// route finds the receiver, which is nil when nobody listens. A link that is
// not open tells the sender nothing, not even that.
func (n *Network) route(from *Endpoint, to cluster.NodeID) (receiver *Endpoint, open bool) {
	n.mu.RLock()
	defer n.mu.RUnlock()
	if n.endpoints[from.self] != from {
		return nil, false
	}
	if to != from.self && (n.blocked[link{from.self, to}] || n.isolated[from.self] || n.isolated[to]) {
		return nil, false
	}
	return n.endpoints[to], true
}

func (n *Network) detach(e *Endpoint) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.endpoints[e.self] == e {
		delete(n.endpoints, e.self)
	}
}
