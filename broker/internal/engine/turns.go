package engine

import (
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

const (
	// turnBytes is about how much a group is sent before others have their turns.
	turnBytes = 256 << 10
	// smallTurn is the size up to which a turn's buffers are not worth counting.
	smallTurn = 32 << 10
	// deliveryOverhead is about what a delivery takes beyond its headers and body.
	deliveryOverhead = 32
)

// outgoing is a batch, and how far it has got.
type outgoing struct {
	batch *queue.DeliveryBatch
	// sent counts the deliveries that have left.
	sent int
	// heldSince is when its sink first had no room for the next, or zero.
	heldSince time.Time
}

// turn is the part of a batch that is sent in one go.
type turn struct {
	outgoing
	// end is the index after the turn's last delivery.
	end   int
	bytes int
	// err, if not nil, ends the fetch instead.
	err error
}

// nextTurn takes about turnBytes of a batch, or all of it if its sink cannot take parts.
// It never ends inside a record, which the next turn would have to read again.
func (o outgoing) nextTurn() turn {
	_, inParts := o.batch.Sink.(queue.PacedSink)
	t, all := turn{outgoing: o, end: o.sent}, o.batch.Deliveries
	for ; t.end < len(all); t.end++ {
		if inParts && t.bytes >= turnBytes && all[t.end].Address != all[t.end-1].Address {
			break
		}
		t.bytes += int(all[t.end].Size) + deliveryOverhead
	}
	return t
}

type groupKey struct {
	queue queue.ID
	group queue.GroupID
}

// line is one group's batches, in the order in which they were chosen.
type line struct {
	key groupKey
	// held have sinks with no room, and are all older than ready. They are tried again
	// when one of waits is closed.
	held, ready []outgoing
	waits       []<-chan struct{}
	// active is set while the line has a sender, or waits for one.
	active bool
}

// unhold makes the held batches the first that are ready.
func (l *line) unhold() {
	if len(l.held) > 0 {
		l.ready, l.held, l.waits = append(l.held, l.ready...), nil, nil
	}
}

// waitIsOver reports whether a held batch may have room now.
func (l *line) waitIsOver() bool {
	for _, wait := range l.waits {
		select {
		case <-wait:
			return true
		default:
		}
	}
	return false
}

// rotation is the lines that wait for a sender. Queues take turns, and so do the groups of
// each, so a queue gets no more for having many groups.
type rotation struct {
	queues []queue.ID
	lines  map[queue.ID][]*line
	count  int
}

func (r *rotation) add(l *line) {
	id := l.key.queue
	if len(r.lines[id]) == 0 {
		r.queues = append(r.queues, id)
	}
	r.lines[id] = append(r.lines[id], l)
	r.count++
}

// next returns nil if no line waits.
func (r *rotation) next() *line {
	if r.count == 0 {
		return nil
	}
	id := r.queues[0]
	lines := r.lines[id]
	first := lines[0]
	lines[0], r.queues = nil, r.queues[1:]
	r.count--
	if len(lines) == 1 {
		delete(r.lines, id)
	} else {
		r.lines[id], r.queues = lines[1:], append(r.queues, id)
	}
	return first
}
