package natsapi

import (
	"context"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
)

const (
	// maxHeldBytes bounds the puts that a node holds, for all of its partitions together.
	maxHeldBytes = 32 << 20
	// heldOverhead is about what a put takes in memory beyond its size on the wire.
	heldOverhead = 256
)

func heldSize(m *nats.Msg) int64 { return int64(m.Size() + heldOverhead) }

// viewSource is the ledger, as far as its partitions and feature level go.
type viewSource interface {
	Watch() (cluster.View, <-chan struct{})
}

// heldPuts is what a primary has heard since the ledger named its successor. It stores none of them.
type heldPuts struct {
	ledger    viewSource
	partition cluster.PartitionID
	lease     cluster.LeaseID
	// nodeBytes counts what the node holds.
	nodeBytes *atomic.Int64
	named     atomic.Bool

	// One goroutine at a time uses the rest.
	puts  []*nats.Msg
	bytes int64
	// ended is set once a put has been turned away, since a later one must not overtake it.
	ended bool
}

// handingOver reports whether the ledger has been seen to name a successor. Only a new lease undoes that.
func (h *heldPuts) handingOver() bool {
	if h.named.Load() {
		return true
	}
	// At level 1 the successor may be of a build that does not ask for the puts.
	view, _ := h.ledger.Watch()
	if view.Level == cluster.Level1 || int(h.partition) >= len(view.Partitions) {
		return false
	}
	if a := &view.Partitions[h.partition]; a.Lease != h.lease || a.Successor == "" {
		return false
	}
	h.named.Store(true)
	return true
}

// watch notices a hand-over while no put arrives, before the next lease takes it out of the ledger.
func (h *heldPuts) watch(ctx context.Context) {
	for {
		_, changed := h.ledger.Watch()
		if h.handingOver() {
			return
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// add reports whether there was room.
func (h *heldPuts) add(m *nats.Msg) bool {
	size := heldSize(m)
	if h.ended = h.ended || h.nodeBytes.Load()+size > maxHeldBytes; h.ended {
		return false
	}
	h.nodeBytes.Add(size)
	h.puts, h.bytes = append(h.puts, m), h.bytes+size
	return true
}

// end returns the puts. No more are added.
func (h *heldPuts) end() []*nats.Msg {
	puts := h.puts
	h.nodeBytes.Add(-h.bytes)
	h.puts, h.bytes, h.ended = nil, 0, true
	return puts
}
