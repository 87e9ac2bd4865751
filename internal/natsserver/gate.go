package natsserver

import (
	"sync/atomic"
	"time"
)

// gatePosition says whose bytes the server may take.
type gatePosition int32

const (
	gateOpen gatePosition = iota
	gateLightOnly
	gateShut
)

const (
	// A client is light while it sends less than lightRate bytes a second, and lightBurst at once.
	lightRate, lightBurst = 128 << 10, 32 << 10
	// greetingBytes of a connection always pass. NATS may read them with the connection's lock
	// held, and a look needs that.
	greetingBytes = 1 << 10
	// fullRead is the most that NATS reads at once.
	fullRead = 64 << 10
)

// gate slows publishers by keeping what they sent from the server, so that TCP holds back the
// rest. Heavy ones pass in the order in which they came, one read at a time.
type gate struct {
	meter    *meter
	position atomic.Int32
	// first is held by the heavy reader at the head of the line, and queued counts the line.
	first  chan struct{}
	queued atomic.Int32
}

func newGate(meter *meter) *gate { return &gate{meter: meter, first: make(chan struct{}, 1)} }

func (g *gate) set(position gatePosition) { g.position.Store(int32(position)) }

func (g *gate) admitsLight() bool { return gatePosition(g.position.Load()) != gateShut }

func (g *gate) admitsHeavy() bool {
	return gatePosition(g.position.Load()) == gateOpen && g.meter.current()
}

// pass returns when the server may have bytes that were read from a client.
func (g *gate) pass(from *sendRate, bytes int) {
	greeting := from.total < greetingBytes
	switch light := from.add(bytes); {
	case greeting:
	case light:
		g.meter.await(g.admitsLight)
	case g.queued.Load() > 0 || !g.admitsHeavy():
		g.queued.Add(1)
		g.first <- struct{}{}
		defer func() {
			<-g.first
			g.queued.Add(-1)
		}()
		g.meter.await(g.admitsHeavy)
		from.at = time.Now() // the wait was no pause of the client's
		// Even a short read may complete a large message, and many clients may be at that point.
		bytes = max(bytes, fullRead)
	}
	g.meter.add(bytes)
}

// sendRate tells whether one client is light.
type sendRate struct {
	total int64
	// recent is what it had sent beyond lightRate, at the time at.
	recent int
	at     time.Time
}

func (r *sendRate) add(bytes int) (light bool) {
	now := time.Now()
	forgiven := int(min(now.Sub(r.at), time.Second).Seconds() * lightRate)
	recent := max(r.recent-forgiven, 0) + bytes
	r.total, r.recent, r.at = r.total+int64(bytes), min(recent, lightBurst), now
	return recent <= lightBurst
}

const (
	// A backlog that takes longer than slowDrain to be taken is too large, and there may be more
	// of one that takes less than quickDrain.
	slowDrain, quickDrain = 200 * time.Millisecond, 40 * time.Millisecond
	maxHalvings           = 3
)

// intake fits the backlog of the node's own connection to the speed at which the node takes it,
// since a light client's request waits behind all of it.
type intake struct {
	halvings int
	// over is whether the backlog is over its limit, as it has been or not been since then.
	over  bool
	since time.Time
}

func (i *intake) scale(bytes int) int { return bytes >> i.halvings }

// behind takes in one look, and reports whether the backlog is over its limit.
func (i *intake) behind(backlog, limit int, now time.Time) bool {
	over, lasted := backlog > i.scale(limit), now.Sub(i.since)
	switch {
	case i.over && over && lasted > slowDrain:
		i.halvings = min(i.halvings+1, maxHalvings)
	case i.over && !over && lasted < quickDrain, !i.over && !over && lasted > slowDrain:
		i.halvings = max(i.halvings-1, 0)
	case i.over == over:
		return over
	}
	i.over, i.since = over, now
	return over
}
