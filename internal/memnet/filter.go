package memnet

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/holdfast/holdfast/cluster"
)

// Packet is a message as a Filter sees it.
type Packet struct {
	From, To cluster.NodeID
	Cluster  cluster.ID
	Topic    cluster.Topic
	Payload  []byte
}

// Verdict is what becomes of a packet.
type Verdict int

// The verdicts.
const (
	Pass Verdict = iota
	Drop
	Hold
)

// Rule judges a packet. It may be called from several goroutines at once, and
// must not block.
type Rule func(Packet) Verdict

// Match picks packets. A nil Match picks them all. It must not call the Filter.
type Match func(Packet) bool

func (m Match) picks(p Packet) bool { return m == nil || m(p) }

// maxHeld bounds the held packets. Beyond it they are lost.
const maxHeld = 1 << 16

// Filter is a cluster.Transport that shows a test everything one node sends
// and receives. The test can drop packets, hold them, release them in any
// order, and inject its own. With no rules it changes nothing.
type Filter struct {
	inner cluster.Transport

	mu                 sync.Mutex
	cluster            cluster.ID
	incoming, outgoing Rule
	handlers           map[cluster.Topic]func(cluster.Message)
	held               []Packet
	heldGrew           chan struct{}
	hintsMuted         bool
}

var _ cluster.Transport = (*Filter)(nil)

// NewFilter wraps a transport. From then on use only the Filter.
func NewFilter(inner cluster.Transport) *Filter {
	return &Filter{
		inner:    inner,
		handlers: map[cluster.Topic]func(cluster.Message){},
		heldGrew: make(chan struct{}),
	}
}

// Incoming sets the rule for what the node receives. Nil passes everything.
func (f *Filter) Incoming(rule Rule) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.incoming = rule
}

// Outgoing sets the rule for what the node sends. Nil passes everything.
func (f *Filter) Outgoing(rule Rule) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.outgoing = rule
}

// MuteHints hides the transport's unreachable hints, so that a death looks like silence.
func (f *Filter) MuteHints(muted bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.hintsMuted = muted
}

// Held lists the matching held packets, oldest first, and keeps holding them.
func (f *Filter) Held(match Match) []Packet {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(f.held), func(p Packet) bool { return !match.picks(p) })
}

// Await waits until a matching packet is held, returns the oldest, and keeps holding it.
func (f *Filter) Await(ctx context.Context, match Match) (Packet, error) {
	for {
		f.mu.Lock()
		grew := f.heldGrew
		f.mu.Unlock()
		if held := f.Held(match); len(held) > 0 {
			return held[0], nil
		}
		select {
		case <-grew:
		case <-ctx.Done():
			return Packet{}, fmt.Errorf("node %s holds no matching packet: %w", f.Self(), ctx.Err())
		}
	}
}

// Take removes the matching held packets and returns them, oldest first. They
// are lost unless the test injects them.
func (f *Filter) Take(match Match) []Packet {
	f.mu.Lock()
	defer f.mu.Unlock()
	var taken []Packet
	f.held = slices.DeleteFunc(f.held, func(p Packet) bool {
		picked := match.picks(p)
		if picked {
			taken = append(taken, p)
		}
		return picked
	})
	return taken
}

// Release injects the matching held packets, oldest first, and counts them.
func (f *Filter) Release(match Match) int {
	taken := f.Take(match)
	f.Inject(taken...)
	return len(taken)
}

// Inject passes packets on in the order given, past the rules. One addressed to
// this node, or to nobody, has reached its handler when Inject returns. Any
// other is sent.
func (f *Filter) Inject(packets ...Packet) {
	for _, p := range packets {
		if p.To != "" && p.To != f.Self() {
			f.inner.Send(p.To, p.Topic, p.Payload)
			continue
		}
		f.mu.Lock()
		handler := f.handlers[p.Topic]
		if p.Cluster == 0 && p.Topic != cluster.TopicDiscovery {
			p.Cluster = f.cluster
		}
		f.mu.Unlock()
		if handler != nil {
			handler(cluster.Message{From: p.From, Cluster: p.Cluster, Payload: p.Payload})
		}
	}
}

// Self implements cluster.Transport.
func (f *Filter) Self() cluster.NodeID { return f.inner.Self() }

// Bind implements cluster.Transport.
func (f *Filter) Bind(id cluster.ID) {
	f.mu.Lock()
	f.cluster = id
	f.mu.Unlock()
	f.inner.Bind(id)
}

// Send implements cluster.Transport.
func (f *Filter) Send(to cluster.NodeID, topic cluster.Topic, parts ...[]byte) {
	f.mu.Lock()
	rule, id := f.outgoing, f.cluster
	f.mu.Unlock()
	if rule == nil || f.passes(rule, Packet{From: f.Self(), To: to, Cluster: id, Topic: topic, Payload: bytes.Join(parts, nil)}) {
		f.inner.Send(to, topic, parts...)
	}
}

// Handle implements cluster.Transport.
func (f *Filter) Handle(topic cluster.Topic, handler func(cluster.Message)) {
	f.mu.Lock()
	f.handlers[topic] = handler
	f.mu.Unlock()
	if handler == nil {
		f.inner.Handle(topic, nil)
		return
	}
	f.inner.Handle(topic, func(m cluster.Message) {
		f.mu.Lock()
		rule := f.incoming
		f.mu.Unlock()
		if rule == nil || f.passes(rule, Packet{From: m.From, To: f.Self(), Cluster: m.Cluster, Topic: topic, Payload: m.Payload}) {
			handler(m)
		}
	})
}

// HandleUnreachable implements cluster.Transport.
func (f *Filter) HandleUnreachable(handler func(cluster.NodeID)) {
	f.inner.HandleUnreachable(func(node cluster.NodeID) {
		f.mu.Lock()
		muted := f.hintsMuted
		f.mu.Unlock()
		if handler != nil && !muted {
			handler(node)
		}
	})
}

func (f *Filter) passes(rule Rule, p Packet) bool {
	verdict := rule(p)
	if verdict == Hold {
		f.hold(p)
	}
	return verdict == Pass
}

func (f *Filter) hold(p Packet) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.held) < maxHeld {
		f.held = append(f.held, p)
		close(f.heldGrew)
		f.heldGrew = make(chan struct{})
	}
}
