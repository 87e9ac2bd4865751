package natsnet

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
	"github.com/holdfast/holdfast/internal/timing"
)

// What follows a node's name in a subject, and is followed by the other node's.
const (
	// verbChunk carries a chunk.
	verbChunk = "chunk"
	// verbAskCredit asks for credit, and carries nothing.
	verbAskCredit = "probe"
	// verbCredit is the reply subject of a message that asks for credit.
	// The lane's run and a byte count end it. NATS's own answer that nobody listens
	// counts as credit too, since it then holds nothing for the peer.
	verbCredit = "credit"
	// verbAbsent is the reply subject of a heartbeat. Only NATS answers it.
	verbAbsent = "absent"
)

const (
	askCreditInterval = 200 * time.Millisecond
	// closeGrace is how long a closing lane goes on sending.
	closeGrace = 200 * time.Millisecond
	// maxPending bounds what has arrived and is not yet handled. Honest peers'
	// windows keep it far lower.
	maxPending = 128 << 20
)

// lane is one connection's traffic. One goroutine sends, because Publish can
// block. Handlers run straight from the subscription's goroutine.
type lane struct {
	transport *Transport
	conn      *nats.Conn
	// root starts every node's subjects in this lane, and own starts this node's.
	root, own string
	// run keeps credit meant for an earlier process from counting.
	run          string
	outbox       *outbox
	assembler    *assembler
	subscription *nats.Subscription
	buffer       []byte

	closeOnce     sync.Once
	stop, stopped chan struct{}
	receiving     sync.Mutex
	closed        bool
}

func openLane(t *Transport, conn *nats.Conn, root string, limits limits) (*lane, error) {
	l := &lane{
		transport: t,
		conn:      conn,
		root:      root,
		own:       root + string(t.self) + ".",
		run:       strconv.FormatUint(rand.Uint64(), 36),
		outbox:    newOutbox(limits),
		assembler: newAssembler(maxPartialBytes),
		stop:      make(chan struct{}),
		stopped:   make(chan struct{}),
	}
	var err error
	l.subscription, err = conn.Subscribe(l.own+">", l.receive)
	if err == nil {
		err = l.subscription.SetPendingLimits(maxPending/messageCost, maxPending)
	}
	if err != nil {
		return nil, fmt.Errorf("subscribe to %s>: %w", l.own, err)
	}
	go l.sendLoop()
	return l, nil
}

func (l *lane) close() {
	l.closeOnce.Do(func() {
		l.outbox.close()
		close(l.stop)
		<-l.stopped
		// This fails only on a closed connection, which has no subscriptions.
		_ = l.subscription.Unsubscribe()
		l.receiving.Lock()
		defer l.receiving.Unlock()
		l.closed = true
	})
}

func (l *lane) sendLoop() {
	defer close(l.stopped)
	ticker := timing.NewTicker(askCreditInterval)
	defer ticker.Stop()
	for {
		select {
		case <-l.outbox.wake:
			if l.sendUntil(time.Now().Add(askCreditInterval)) {
				l.outbox.wake.Raise()
			}
		case now := <-ticker.C:
			l.askCredit(now)
			l.assembler.expire(now)
		case <-l.stop:
			l.sendUntil(time.Now().Add(closeGrace))
			return
		}
	}
}

// sendUntil sends chunks, and reports whether the deadline came before it ran out of them.
func (l *lane) sendUntil(deadline time.Time) bool {
	for time.Now().Before(deadline) {
		t, ok := l.outbox.next(l.chunkCapacity())
		if !ok {
			return false
		}
		if err := l.send(t); err != nil && t.chunk.offset == 0 {
			l.transport.drop(t.to, 1, err)
		}
	}
	return true
}

// chunkCapacity is how much data fits a chunk. It can change with each reconnection.
func (l *lane) chunkCapacity() int {
	limit := min(l.conn.MaxPayload(), maxChunk)
	if limit <= maxOverhead { // not connected yet, so the chunk will be dropped anyway
		limit = maxChunk
	}
	return int(limit) - maxOverhead
}

func (l *lane) send(t turn) (err error) {
	t.chunk.from = l.transport.self
	l.buffer, err = t.chunk.appendTo(l.buffer[:0])
	if err != nil {
		return err
	}
	var reply string
	if t.credit != 0 {
		reply = l.creditSubject(t.to, t.credit)
	} else if t.chunk.topic == cluster.TopicHeartbeat {
		reply = l.own + verbAbsent + "." + string(t.to)
	}
	return l.publish(l.subject(t.to, verbChunk), reply, l.buffer)
}

func (l *lane) askCredit(now time.Time) {
	for _, s := range l.outbox.stalls(now) {
		if s.dropped > 0 {
			l.transport.drop(s.node, s.dropped, errStalled)
		}
		// A question that fails is sent again at the next tick.
		_ = l.publish(l.subject(s.node, verbAskCredit), l.creditSubject(s.node, s.credit), nil)
	}
}

func (l *lane) publish(subject, reply string, data []byte) (err error) {
	if reply == "" {
		err = l.conn.Publish(subject, data)
	} else {
		err = l.conn.PublishRequest(subject, reply, data)
	}
	if errors.Is(err, nats.ErrReconnectBufExceeded) || errors.Is(err, nats.ErrConnectionClosed) {
		return errDisconnected
	}
	if err == nil {
		l.transport.sentBytes.Add(uint64(len(data)))
	}
	return err
}

func (l *lane) subject(to cluster.NodeID, verb string) string {
	return l.root + string(to) + "." + verb + "." + string(l.transport.self)
}

func (l *lane) creditSubject(peer cluster.NodeID, count uint64) string {
	return l.own + verbCredit + "." + string(peer) + "." + l.run + "." + strconv.FormatUint(count, 10)
}

func (l *lane) receive(m *nats.Msg) {
	l.receiving.Lock()
	defer l.receiving.Unlock()
	if l.closed {
		return
	}
	verb, rest, _ := strings.Cut(strings.TrimPrefix(m.Subject, l.own), ".")
	name, rest, _ := strings.Cut(rest, ".")
	peer := cluster.NodeID(name)
	switch verb {
	case verbChunk:
		if err := l.receiveChunk(m.Data); err != nil {
			l.transport.refuse(peer, err)
		}
		l.grantCredit(m.Reply)
	case verbAskCredit:
		l.grantCredit(m.Reply)
	case verbCredit:
		run, number, _ := strings.Cut(rest, ".")
		if count, err := strconv.ParseUint(number, 10, 64); err == nil && run == l.run {
			l.outbox.credit(peer, count)
		}
	case verbAbsent:
		if handler := l.transport.unreachable.Load(); handler != nil && *handler != nil {
			(*handler)(peer)
		}
	default:
		l.transport.refuse(peer, fmt.Errorf("%w: subject %q", errMalformed, m.Subject))
	}
}

func (l *lane) grantCredit(reply string) {
	rest, ours := strings.CutPrefix(reply, l.root)
	_, rest, _ = strings.Cut(rest, ".")
	if ours && strings.HasPrefix(rest, verbCredit+".") {
		// If this is lost, the peer asks again.
		_ = l.publish(reply, "", nil)
	}
}

func (l *lane) receiveChunk(raw []byte) error {
	t := l.transport
	t.receivedBytes.Add(uint64(len(raw)))
	c, payload, err := parseChunk(raw)
	if err != nil {
		return err
	}
	if c.topic != cluster.TopicDiscovery {
		bound := cluster.ID(t.cluster.Load())
		if bound == 0 || c.cluster == 0 { // usual while one of the two is joining
			return nil
		}
		if c.cluster != bound {
			return fmt.Errorf("%w: it is of %v and this node of %v; check --members and --dir, and give clusters that share a NATS different prefixes",
				errForeign, c.cluster, bound)
		}
	}
	if c.size != 0 {
		payload, err = l.assembler.add(c, payload, time.Now())
		if payload == nil {
			return err
		}
	}
	if handler := t.handlers[c.topic].Load(); handler != nil && *handler != nil {
		(*handler)(cluster.Message{From: c.from, Cluster: c.cluster, Payload: payload})
	}
	return nil
}
