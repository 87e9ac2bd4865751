package sim

import (
	"bytes"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// network carries messages between nodes, as badly as the mix says.
type network struct {
	w *world
	// links is indexed by sender and then receiver.
	links [][]link
	// intercept, unless nil, is shown each message sent, and keeps those that it wants.
	intercept func(packet) bool
}

type link struct {
	cutUntil    time.Duration
	lastArrival time.Duration
}

type packet struct {
	from, to *node
	fsm.Envelope
}

func (p packet) String() string {
	return fmt.Sprintf("%s>%s lease %d %s", p.from.id, p.to.id, p.Lease, summary(p.Message))
}

func newNetwork(w *world) network {
	links := make([][]link, len(w.nodes))
	for i := range links {
		links[i] = make([]link, len(w.nodes))
	}
	return network{w: w, links: links}
}

// cut loses what one node sends to another, for a while.
func (n *network) cut(from, to *node, span time.Duration) {
	l := &n.links[from.index][to.index]
	l.cutUntil = max(l.cutUntil, n.w.now+span)
}

func (n *network) restoreLinks() {
	for _, links := range n.links {
		for i := range links {
			links[i].cutUntil = 0
		}
	}
}

func (n *network) send(p packet) {
	w, l := n.w, &n.links[p.from.index][p.to.index]
	if w.mix.encode {
		_, parts := p.Encode()
		decoded, err := fsm.Decode(bytes.Join(parts, nil))
		if err != nil {
			w.violate("undecodable message: %v: %v", p, err)
			return
		}
		p.Envelope = decoded
	}
	if n.intercept != nil && n.intercept(p) || w.now < l.cutUntil || w.faulting && w.chance(w.mix.lose) {
		return
	}
	arrival := w.now + w.between(w.mix.latency/4, w.mix.latency)
	if !w.faulting || !w.mix.reorder {
		arrival = max(arrival, l.lastArrival)
	}
	l.lastArrival = arrival
	deliver := func() { n.deliver(p) }
	if w.faulting && w.chance(w.mix.repeat) {
		w.at(arrival+w.upTo(w.mix.outage), nil, deliver)
	}
	if w.faulting && w.chance(w.mix.delay) {
		arrival += w.upTo(w.mix.outage)
	}
	w.at(arrival, nil, deliver)
}

// deliver gives a message to whichever process the node is running by now.
func (n *network) deliver(p packet) {
	switch receiver := p.to.process; {
	case receiver == nil:
	case receiver.pausedUntil > n.w.now:
		n.w.at(receiver.pausedUntil, receiver, func() { receiver.receive(p) })
	default:
		receiver.receive(p)
	}
}
