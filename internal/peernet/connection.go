package peernet

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/timing"
)

// What follows a node's name in a subject, and is followed by the other node's.
const (
	// verbChunk carries a chunk.
	verbChunk = "chunk"
	// verbAskCredit asks for credit, and carries nothing.
	verbAskCredit = "probe"
	// verbCredit is the reply subject of a message that asks for credit.
	// The connection's run and a byte count end it. NATS's own answer that nobody listens
	// counts as credit too, since it then holds nothing for the peer.
	verbCredit = "credit"
	// verbAbsent is the reply subject of a heartbeat. Only NATS answers it.
	verbAbsent = "absent"
)

const (
	askCreditInterval = 200 * time.Millisecond
	// closeGrace is how long a closing connection goes on sending.
	closeGrace = 200 * time.Millisecond
	// maxPending bounds what has arrived and is not yet handled. Honest peers'
	// windows keep it far lower.
	maxPending = 128 << 20
)

// connection is the traffic on one NATS connection. One goroutine sends, because Publish can
// block. Handlers run straight from the subscription's goroutine.
type connection struct {
	transport *Transport
	nats      Carrier
	// root starts every node's subjects on this connection, and own starts this node's.
	root, own string
	// run keeps credit meant for an earlier process from counting.
	run         string
	outbox      *outbox
	assembler   *assembler
	unsubscribe func()
	buffer      []byte

	closeOnce     sync.Once
	stop, stopped chan struct{}
	receiving     sync.Mutex
	closed        bool
}

func openConnection(t *Transport, conn Carrier, root string, limits limits) (*connection, error) {
	c := &connection{
		transport: t,
		nats:      conn,
		root:      root,
		own:       root + string(t.self) + ".",
		run:       strconv.FormatUint(rand.Uint64(), 36),
		outbox:    newOutbox(limits),
		assembler: newAssembler(maxPartialBytes),
		stop:      make(chan struct{}),
		stopped:   make(chan struct{}),
	}
	var err error
	c.unsubscribe, err = conn.subscribe(natsconn.Interest{
		Subject: c.own + ">", Handler: c.receive, MaxMessages: maxPending / messageCost, MaxBytes: maxPending,
	})
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s>: %w", c.own, err)
	}
	go c.sendLoop()
	return c, nil
}

func (c *connection) close() {
	c.closeOnce.Do(func() {
		c.outbox.close()
		close(c.stop)
		<-c.stopped
		c.unsubscribe()
		c.receiving.Lock()
		defer c.receiving.Unlock()
		c.closed = true
	})
}

func (c *connection) sendLoop() {
	defer close(c.stopped)
	ticker := timing.NewTicker(askCreditInterval)
	defer ticker.Stop()
	for {
		select {
		case <-c.outbox.wake:
			if c.sendUntil(time.Now().Add(askCreditInterval)) {
				c.outbox.wake.Raise()
			}
		case now := <-ticker.C:
			c.askCredit(now)
			c.assembler.expire(now)
		case <-c.stop:
			c.sendUntil(time.Now().Add(closeGrace))
			return
		}
	}
}

// sendUntil sends chunks, and reports whether the deadline came before it ran out of them.
func (c *connection) sendUntil(deadline time.Time) bool {
	for time.Now().Before(deadline) {
		t, ok := c.outbox.next(c.chunkCapacity())
		if !ok {
			return false
		}
		if err := c.send(t); err != nil && t.chunk.offset == 0 {
			c.transport.drop(t.to, 1, err)
		}
	}
	return true
}

// chunkCapacity is how much data fits a chunk. It can change with each reconnection.
func (c *connection) chunkCapacity() int {
	limit := min(c.nats.MaxPayload(), maxChunk)
	if limit <= maxOverhead { // not connected yet, so the chunk will be dropped anyway
		limit = maxChunk
	}
	return int(limit) - maxOverhead
}

func (c *connection) send(t turn) (err error) {
	t.chunk.from = c.transport.self
	c.buffer, err = t.chunk.appendTo(c.buffer[:0])
	if err != nil {
		return err
	}
	var reply string
	if t.credit != 0 {
		reply = c.creditSubject(t.to, t.credit)
	} else if t.chunk.topic == cluster.TopicHeartbeat {
		reply = c.own + verbAbsent + "." + string(t.to)
	}
	return c.publish(c.subject(t.to, verbChunk), reply, c.buffer)
}

func (c *connection) askCredit(now time.Time) {
	for _, s := range c.outbox.stalls(now) {
		if s.dropped > 0 {
			c.transport.drop(s.node, s.dropped, errStalled)
		}
		// A question that fails is sent again at the next tick.
		_ = c.publish(c.subject(s.node, verbAskCredit), c.creditSubject(s.node, s.credit), nil)
	}
}

func (c *connection) publish(subject, reply string, data []byte) (err error) {
	if reply == "" {
		err = c.nats.Publish(subject, data)
	} else {
		err = c.nats.PublishRequest(subject, reply, data)
	}
	if errors.Is(err, nats.ErrReconnectBufExceeded) || errors.Is(err, nats.ErrConnectionClosed) {
		return errDisconnected
	}
	if err == nil {
		c.transport.sentBytes.Add(uint64(len(data)))
	}
	return err
}

func (c *connection) subject(to cluster.NodeID, verb string) string {
	return c.root + string(to) + "." + verb + "." + string(c.transport.self)
}

func (c *connection) creditSubject(peer cluster.NodeID, count uint64) string {
	return c.own + verbCredit + "." + string(peer) + "." + c.run + "." + strconv.FormatUint(count, 10)
}

func (c *connection) receive(m *nats.Msg) {
	c.receiving.Lock()
	defer c.receiving.Unlock()
	if c.closed {
		return
	}
	verb, rest, _ := strings.Cut(strings.TrimPrefix(m.Subject, c.own), ".")
	name, rest, _ := strings.Cut(rest, ".")
	peer := cluster.NodeID(name)
	switch verb {
	case verbChunk:
		if err := c.receiveChunk(m.Data); err != nil {
			c.transport.refuse(peer, err)
		}
		c.grantCredit(m.Reply)
	case verbAskCredit:
		c.grantCredit(m.Reply)
	case verbCredit:
		run, number, _ := strings.Cut(rest, ".")
		if count, err := strconv.ParseUint(number, 10, 64); err == nil && run == c.run {
			c.outbox.credit(peer, count)
		}
	case verbAbsent:
		if handler := c.transport.unreachable.Load(); handler != nil && *handler != nil {
			(*handler)(peer)
		}
	default:
		c.transport.refuse(peer, fmt.Errorf("%w: subject %q", errMalformed, m.Subject))
	}
}

func (c *connection) grantCredit(reply string) {
	rest, ours := strings.CutPrefix(reply, c.root)
	_, rest, _ = strings.Cut(rest, ".")
	if ours && strings.HasPrefix(rest, verbCredit+".") {
		// If this is lost, the peer asks again.
		_ = c.publish(reply, "", nil)
	}
}

func (c *connection) receiveChunk(raw []byte) error {
	t := c.transport
	t.receivedBytes.Add(uint64(len(raw)))
	header, payload, err := parseChunk(raw)
	if err != nil {
		return err
	}
	if header.topic != cluster.TopicDiscovery {
		bound := cluster.ID(t.cluster.Load())
		if bound == 0 || header.cluster == 0 { // usual while one of the two is joining
			return nil
		}
		if header.cluster != bound {
			return fmt.Errorf("%w: it is of %v and this node of %v; check each node's members and folder, and give clusters that share a NATS different prefixes",
				errForeign, header.cluster, bound)
		}
	}
	if header.size != 0 {
		payload, err = c.assembler.add(header, payload, time.Now())
		if payload == nil {
			return err
		}
	}
	if handler := t.handlers[header.topic].Load(); handler != nil && *handler != nil {
		(*handler)(cluster.Message{From: header.from, Cluster: header.cluster, Payload: payload})
	}
	return nil
}
