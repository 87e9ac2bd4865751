package nodesim

import (
	"bytes"
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/memnet"
)

// network is memnet's, with faults that can overlap and end one by one.
type network struct {
	*memnet.Network
	dice dice
	// unreliable counts the faults that lose, repeat and reorder messages.
	unreliable atomic.Int32

	mu sync.Mutex
	// cuts counts the faults that cut each link.
	cuts map[link]int
	// carriedAt is when each link last took a message.
	carriedAt map[link]time.Time
	began     time.Time
}

// link is one direction between two nodes.
type link struct{ from, to cluster.NodeID }

func newNetwork(latency time.Duration, d dice) *network {
	return &network{Network: memnet.NewWithLatency(latency), dice: d, cuts: map[link]int{}, carriedAt: map[link]time.Time{}, began: time.Now()}
}

func (n *network) cut(links ...link) (mend func()) {
	add := func(change int) {
		n.mu.Lock()
		defer n.mu.Unlock()
		for _, l := range links {
			n.cuts[l] += change
		}
	}
	add(1)
	return func() { add(-1) }
}

// carry reports whether a link takes a message now.
func (n *network) carry(l link) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.cuts[l] > 0 {
		return false
	}
	n.carriedAt[l] = time.Now()
	return true
}

// silence returns how long a link has taken no message.
func (n *network) silence(l link) time.Duration {
	n.mu.Lock()
	defer n.mu.Unlock()
	return time.Since(cmp.Or(n.carriedAt[l], n.began))
}

// transport is one process's way into the network.
type transport struct {
	*memnet.Endpoint
	network *network
	alive   context.Context
}

// Send implements cluster.Transport.
func (t transport) Send(to cluster.NodeID, topic cluster.Topic, parts ...[]byte) {
	if t.alive.Err() != nil || !t.network.carry(link{t.Self(), to}) {
		return
	}
	if d := t.network.dice; t.network.unreliable.Load() > 0 && to != t.Self() {
		// A late copy repeats the message, or reorders it if the first is lost.
		if d.chance(10) {
			payload := bytes.Join(parts, nil)
			time.AfterFunc(d.upTo(3*time.Second), func() { t.Endpoint.Send(to, topic, payload) })
		}
		if d.chance(15) {
			return
		}
	}
	t.Endpoint.Send(to, topic, parts...)
}
