package natsapi

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/natsconn"
)

// NATS drops, with no word to its sender, a message that is on its way to a subscription that ends. So a
// primary that hands its partition over goes on listening for puts, and holds them, until its successor
// listens too:
//
//  1. The successor asks every live node whether it holds puts from the lease before.
//  2. It subscribes, and pings every node. From then on it hears all puts.
//  3. It asks for the held ones. The old primary pings every node, and so has all that only it was sent.
//  4. The successor pings every node again, and so has all its own copies of those.
//  5. It stores the held puts first, and then what it has heard itself, less the copies.
//
// Only the first listener of the very next lease asks, so no put is stored twice. If it does not ask in
// time, the puts are refused with an error which allows that they were stored.
//
// A request goes to <prefix>.node.call.held.<node>, and is "<partition> <lease> <page>". Page 0 is
// the question of step 1. A reply starts with one of the bytes below.
const (
	replyNoMore = iota
	replyMore
)

const (
	// holdLimit is how long puts are held after their primary has ended.
	holdLimit = time.Second
	// handOverPatience is how long either side waits for each step.
	handOverPatience = 500 * time.Millisecond
	// maxHeldRequests is how many may wait at a node. NATS drops the rest.
	maxHeldRequests = 4096
)

// handOvers is a node's part in passing puts from one primary to the next.
type handOvers struct {
	nodes   *nodes
	replies *replier
	// heldBytes counts the puts of all offers, and heardBytes those that successors keep while they ask.
	heldBytes, heardBytes atomic.Int64
	// running has the offers that are open.
	running sync.WaitGroup

	mu sync.Mutex
	// offers has that of each partition's latest listener.
	offers map[cluster.PartitionID]*offer
}

// offer is one listener's held puts, as its successor can ask for them.
type offer struct {
	held     heldPuts
	requests chan pageRequest
	// withdrawn ends when the puts are no longer to be had.
	withdrawn context.Context
	withdraw  context.CancelFunc
}

type pageRequest struct {
	page  int
	reply string
}

func (h *handOvers) subject(node cluster.NodeID) string {
	return fmt.Sprintf("%s.node.%s.held.%s", h.nodes.prefix, tokenCall, node)
}

// begin returns a new listener's offer, and whether that listener is its lease's first.
func (h *handOvers) begin(partition cluster.PartitionID, lease cluster.LeaseID) (_ *offer, first bool) {
	o := &offer{
		held:     heldPuts{ledger: h.nodes.ledger, partition: partition, lease: lease, nodeBytes: &h.heldBytes},
		requests: make(chan pageRequest, 1),
	}
	o.withdrawn, o.withdraw = context.WithCancel(context.Background())
	h.mu.Lock()
	defer h.mu.Unlock()
	earlier := h.offers[partition]
	if earlier != nil {
		earlier.withdraw() // this listener may hear the same puts
	}
	h.offers[partition] = o
	return o, earlier == nil || earlier.held.lease != lease
}

// close is for when every listener has closed.
func (h *handOvers) close() {
	h.mu.Lock()
	for _, o := range h.offers {
		o.withdraw()
	}
	h.mu.Unlock()
	h.running.Wait()
}

// serve passes other nodes' requests to the offers.
func (h *handOvers) serve(ctx context.Context) {
	inbox := make(chan *nats.Msg, maxHeldRequests)
	defer h.nodes.conn.Subscribe(natsconn.Interest{Subject: h.subject(h.nodes.self), Rank: natsconn.Shared, Inbox: inbox}).Unsubscribe()
	for {
		select {
		case m := <-inbox:
			if h.replies.admits(m) && !h.pass(m) {
				h.replies.send(m.Reply, []byte{replyNoMore})
			}
		case <-ctx.Done():
			return
		}
	}
}

func (h *handOvers) pass(m *nats.Msg) (passed bool) {
	var partition cluster.PartitionID
	var lease cluster.LeaseID
	asked := pageRequest{reply: m.Reply}
	if _, err := fmt.Sscanf(string(m.Data[:min(len(m.Data), 64)]), "%d %d %d", &partition, &lease, &asked.page); err != nil {
		return false
	}
	h.mu.Lock()
	o := h.offers[partition]
	h.mu.Unlock()
	if o == nil || o.held.lease != lease || !o.held.named.Load() || o.withdrawn.Err() != nil {
		return false
	}
	select {
	case o.requests <- asked:
		return true
	default:
		return false
	}
}

// give goes on taking the puts of a primary that has ended, and reports whether its successor has
// been sent them all. Otherwise it refuses them.
func (h *handOvers) give(o *offer, inbox chan *nats.Msg, taker *putTaker) (given bool) {
	ctx, cancel := context.WithTimeout(o.withdrawn, holdLimit)
	defer cancel()
	defer o.withdraw()
	var puts []*nats.Msg
	var rest []byte
	for page := 0; ; {
		select {
		case m := <-inbox:
			taker.take(ctx, m)
		case asked := <-o.requests:
			if asked.page != page {
				continue
			}
			if page == 1 {
				receiveDuring(inbox, func() { h.pingAll(ctx) }, func(m *nats.Msg) { taker.take(ctx, m) })
				puts = o.held.end()
				// The successor hears whatever comes later.
				rest, inbox = encodePuts(puts), nil
			}
			size := min(len(rest), int(h.replies.conn.MaxPayload()/2))
			if page > 0 && size == len(rest) {
				h.replies.send(asked.reply, append([]byte{replyNoMore}, rest...))
				return true
			}
			h.replies.send(asked.reply, append([]byte{replyMore}, rest[:size]...))
			page, rest = page+1, rest[size:]
		case <-ctx.Done():
			for _, m := range append(puts, o.held.end()...) {
				taker.refuseLate(m)
			}
			return false
		}
	}
}

// receiveDuring takes the messages that arrive before work ends.
func receiveDuring(inbox <-chan *nats.Msg, work func(), take func(*nats.Msg)) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case m := <-inbox:
			take(m)
		case <-done:
			for m := range arrived(inbox) {
				take(m)
			}
			return
		}
	}
}

// inheritance is the puts that a new primary starts with.
type inheritance struct {
	// held are the last primary's, and heard came from NATS meanwhile.
	held, heard []*nats.Msg
	// settled is set if heard has the copies of all that are held, as far as pings can tell.
	settled bool
}

// inherit gives up on the held puts if it hears more of its own than it has room for.
func (h *handOvers) inherit(ctx context.Context, primary *engine.Primary, subscribed <-chan struct{}, inbox <-chan *nats.Msg) (from inheritance) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var bytes int64
	receiveDuring(inbox, func() {
		from.held = h.fetch(ctx, primary.Partition(), primary.Lease(), subscribed)
		from.settled = len(from.held) > 0 && h.pingAll(ctx)
	}, func(m *nats.Msg) {
		from.heard, bytes = append(from.heard, m), bytes+heldSize(m)
		if h.heardBytes.Add(heldSize(m)) > maxHeldBytes {
			cancel()
		}
	})
	h.heardBytes.Add(-bytes)
	return from
}

// fetch returns the puts that were held in the lease before the given one. The caller closes
// subscribed once it listens for puts itself.
func (h *handOvers) fetch(ctx context.Context, partition cluster.PartitionID, lease cluster.LeaseID, subscribed <-chan struct{}) []*nats.Msg {
	ask := func(ctx context.Context, node cluster.NodeID, page int) (data []byte, more bool) {
		patience := handOverPatience
		if page > 0 {
			patience = holdLimit // the holder pings first
		}
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		reply, err := h.nodes.conn.RequestWithContext(ctx, h.subject(node), fmt.Appendf(nil, "%d %d %d", partition, lease-1, page))
		if err != nil || len(reply.Data) == 0 || reply.Data[0] > replyMore {
			return nil, false
		}
		return reply.Data[1:], reply.Data[0] == replyMore
	}
	holder := h.findHolder(ctx, func(ctx context.Context, node cluster.NodeID) bool {
		_, holds := ask(ctx, node, 0)
		return holds
	})
	if holder == "" {
		return nil
	}
	select {
	case <-subscribed:
	case <-ctx.Done():
		return nil
	}
	h.pingAll(ctx)
	var all []byte
	for page, more := 1, true; more && len(all) <= 2*maxHeldBytes; page++ {
		var data []byte
		data, more = ask(ctx, holder, page)
		all = append(all, data...)
	}
	return decodePuts(all)
}

// findHolder returns "" if no other node holds any. It waits for none that is taken for dead.
func (h *handOvers) findHolder(ctx context.Context, holds func(context.Context, cluster.NodeID) bool) cluster.NodeID {
	ledger := h.nodes.ledger
	view, changed := ledger.Watch()
	if view.Level == cluster.Level1 {
		return ""
	}
	var asking sync.WaitGroup
	defer asking.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	peers, awaited := ledger.Peers(), map[cluster.NodeID]bool{}
	holders, others := make(chan cluster.NodeID, len(peers)), make(chan cluster.NodeID, len(peers))
	for _, peer := range peers {
		if peer.Alive && peer.Node != h.nodes.self {
			awaited[peer.Node] = true
			asking.Go(func() {
				if holds(ctx, peer.Node) {
					holders <- peer.Node
				} else {
					others <- peer.Node
				}
			})
		}
	}
	for len(awaited) > 0 {
		select {
		case node := <-holders:
			return node
		case node := <-others:
			delete(awaited, node)
		case <-changed:
			_, changed = ledger.Watch()
			for _, peer := range ledger.Peers() {
				if !peer.Alive {
					delete(awaited, peer.Node)
				}
			}
		}
	}
	return ""
}

func (h *handOvers) pingAll(ctx context.Context) (inTime bool) {
	ctx, cancel := context.WithTimeout(ctx, handOverPatience)
	defer cancel()
	h.nodes.pingAll(ctx)
	return ctx.Err() == nil
}
