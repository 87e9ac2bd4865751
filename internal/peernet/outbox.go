package peernet

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wake"
)

const (
	maxPeers = 1024
	// messageCost is charged for each queued message, so that tiny ones are bounded too.
	messageCost = 256
	// stallLifetime is how long messages wait for a peer that takes none. By then
	// their senders have given up on them.
	stallLifetime = 5 * time.Second
)

// limits bounds what one connection holds for one peer, in bytes.
type limits struct {
	// queue bounds what waits in each of the peer's queues. One message may run over it.
	queue int
	// window bounds what NATS has been given and the peer has not credited.
	window uint64
}

func controlLimits() limits { return limits{queue: 16 << 20, window: 2 << 20} }
func bulkLimits() limits    { return limits{queue: 64 << 20, window: 8 << 20} }

// outgoing is a queued message.
type outgoing struct {
	cluster cluster.ID
	topic   cluster.Topic
	id      uint64
	// rest is what is still to be sent, from offset on.
	rest         [][]byte
	size, offset int
}

func newOutgoing(id cluster.ID, topic cluster.Topic, parts [][]byte) *outgoing {
	m := &outgoing{cluster: id, topic: topic, rest: slices.Clone(parts)}
	for _, part := range parts {
		m.size += len(part)
	}
	return m
}

// cut takes the next chunk, of at most capacity bytes, and says how many it holds.
func (m *outgoing) cut(capacity int) (chunk, int) {
	c := chunk{cluster: m.cluster, topic: m.topic}
	if m.offset == 0 {
		if m.size <= capacity {
			c.data, m.offset = m.rest, m.size
			return c, m.size
		}
		m.id = rand.Uint64()
	}
	c.message, c.size, c.offset = m.id, m.size, m.offset
	for capacity > 0 && len(m.rest) > 0 {
		n := min(capacity, len(m.rest[0]))
		c.data = append(c.data, m.rest[0][:n])
		m.rest[0] = m.rest[0][n:]
		if len(m.rest[0]) == 0 {
			m.rest = m.rest[1:]
		}
		capacity -= n
		m.offset += n
	}
	return c, m.offset - c.offset
}

// isRequest reports whether a topic's messages wait in a peer's queue for requests.
func isRequest(topic cluster.Topic) bool { return topic == cluster.TopicRequest }

// queue holds messages that are sent in order, each whole before the next.
type queue struct {
	messages []*outgoing
	bytes    int
}

func (q *queue) empty() bool { return len(q.messages) == 0 }

// cut takes the next chunk of the first message.
func (q *queue) cut(capacity int) (chunk, int) {
	m := q.messages[0]
	c, length := m.cut(capacity)
	if m.offset == m.size {
		q.bytes -= m.size + messageCost
		q.messages[0] = nil
		q.messages = q.messages[1:]
	}
	return c, length
}

// peer is the sending side of one connection to one node.
type peer struct {
	node cluster.NodeID
	// Requests and their replies have a queue to themselves. There can be far more of them
	// than a queue holds, and commits must not wait for them.
	requests, others queue
	// requestLead is how many more bytes of requests than of others have been sent, since
	// either queue was last empty.
	requestLead int
	// sent counts the bytes given to NATS. The peer was last asked for credit at
	// asked, and everything up to credited has left NATS, delivered or lost.
	sent, asked, credited uint64
	// stalled is when the full window was first noticed, or zero.
	stalled time.Time
}

func (p *peer) idle() bool { return p.requests.empty() && p.others.empty() }

// cut takes the next chunk, and says what it costs. The two queues get equal bytes.
func (p *peer) cut(capacity int) (chunk, int) {
	from, sign := &p.others, -1
	if p.others.empty() || !p.requests.empty() && p.requestLead < 0 {
		from, sign = &p.requests, 1
	}
	c, length := from.cut(capacity)
	cost := length + messageCost
	p.requestLead += sign * cost
	if p.requests.empty() || p.others.empty() {
		p.requestLead = 0
	}
	return c, cost
}

// turn is one NATS message to send.
type turn struct {
	to    cluster.NodeID
	chunk chunk
	// credit, unless zero, is the count that the peer is asked to send back.
	credit uint64
}

// outbox queues one connection's messages, and lets the peers with open windows take
// turns, a chunk at a time.
type outbox struct {
	limits limits
	// wake has a token whenever there may be a turn to take.
	wake wake.Signal

	mu      sync.Mutex
	peers   map[cluster.NodeID]*peer
	waiting []*peer // those with queued messages, longest without a turn first
	closed  bool
}

func newOutbox(limits limits) *outbox {
	return &outbox{limits: limits, wake: wake.New(), peers: map[cluster.NodeID]*peer{}}
}

func (o *outbox) add(to cluster.NodeID, m *outgoing) error {
	if m.size > cluster.MaxMessage {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", errTooLarge, m.size, cluster.MaxMessage)
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.closed {
		return errClosed
	}
	p, err := o.peer(to)
	if err != nil {
		return err
	}
	q := &p.others
	if isRequest(m.topic) {
		q = &p.requests
	}
	if q.bytes >= o.limits.queue {
		return errQueueFull
	}
	if p.idle() {
		o.waiting = append(o.waiting, p)
	}
	q.messages = append(q.messages, m)
	q.bytes += m.size + messageCost
	o.wake.Raise()
	return nil
}

func (o *outbox) peer(node cluster.NodeID) (*peer, error) {
	if p := o.peers[node]; p != nil {
		return p, nil
	}
	if err := node.Validate(); err != nil {
		return nil, err
	}
	if len(o.peers) >= maxPeers {
		maps.DeleteFunc(o.peers, func(_ cluster.NodeID, p *peer) bool { return p.idle() })
	}
	if len(o.peers) >= maxPeers {
		return nil, errQueueFull
	}
	o.peers[node] = &peer{node: node}
	return o.peers[node], nil
}

func (o *outbox) open(p *peer) bool { return p.sent-p.credited < o.limits.window }

// next takes a turn with at most capacity bytes of data, if any peer can have one.
func (o *outbox) next(capacity int) (turn, bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	i := slices.IndexFunc(o.waiting, o.open)
	if i < 0 {
		return turn{}, false
	}
	p := o.waiting[i]
	c, cost := p.cut(capacity)
	o.waiting = slices.Delete(o.waiting, i, i+1)
	if !p.idle() {
		o.waiting = append(o.waiting, p)
	}
	t := turn{to: p.node, chunk: c}
	p.sent += uint64(cost)
	if p.sent-p.asked >= o.limits.window/4 {
		p.asked, t.credit = p.sent, p.sent
	}
	return t, true
}

// credit notes that the first count bytes sent to a node are no longer in NATS.
func (o *outbox) credit(node cluster.NodeID, count uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if p := o.peers[node]; p != nil && count > p.credited && count <= p.sent {
		p.credited, p.stalled = count, time.Time{}
		if !p.idle() {
			o.wake.Raise()
		}
	}
}

// stall describes a peer whose window is full.
type stall struct {
	node cluster.NodeID
	// credit is the count to ask for again, since the question or its answer may be lost.
	credit uint64
	// dropped counts the messages just given up.
	dropped int
}

// stalls lists the peers whose windows are full, and empties the queues of those
// that have been for too long.
func (o *outbox) stalls(now time.Time) []stall {
	o.mu.Lock()
	defer o.mu.Unlock()
	var stalls []stall
	for _, p := range o.waiting {
		if o.open(p) {
			continue
		}
		s := stall{node: p.node, credit: p.sent}
		if p.stalled.IsZero() {
			p.stalled = now
		} else if now.Sub(p.stalled) > stallLifetime {
			s.dropped = len(p.requests.messages) + len(p.others.messages)
			p.requests, p.others, p.stalled = queue{}, queue{}, time.Time{}
		}
		stalls = append(stalls, s)
	}
	o.waiting = slices.DeleteFunc(o.waiting, func(p *peer) bool { return p.idle() })
	return stalls
}

func (o *outbox) close() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.closed = true
}
