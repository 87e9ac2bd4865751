package peernet

import (
	"bytes"
	"sync"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

const (
	maxPartialBytes = 2 * cluster.MaxMessage
	// partialLifetime is how long a message waits for its next chunk.
	partialLifetime = 30 * time.Second
	// pieceCost is charged for each chunk, so that tiny ones are bounded too.
	pieceCost = 512
)

// assembler joins chunks. A sender finishes one message of a queue before it
// starts the next, so each queue has at most one partial message here, and a gap means
// that NATS lost a chunk. Memory follows the bytes received, not the size claimed.
type assembler struct {
	mu       sync.Mutex
	partials map[source]*partial
	cost     int
	limit    int
}

// source names one of a sender's two queues.
type source struct {
	node     cluster.NodeID
	requests bool
}

type partial struct {
	first    chunk
	pieces   [][]byte
	received int
	cost     int
	touched  time.Time
}

func newAssembler(limit int) *assembler {
	return &assembler{partials: map[source]*partial{}, limit: limit}
}

// add takes a chunk of a longer message, and returns the message if that completes it.
func (a *assembler) add(c chunk, data []byte, now time.Time) ([]byte, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	from := source{c.from, isRequest(c.topic)}
	if c.offset == 0 {
		a.discard(from)
		a.partials[from] = &partial{first: c}
	}
	p := a.partials[from]
	if p == nil || !p.continuedBy(c) {
		a.discard(from)
		return nil, nil
	}
	cost := len(data) + pieceCost
	if a.cost+cost > a.limit {
		a.discard(from)
		return nil, errNoRoom
	}
	a.cost += cost
	p.cost += cost
	p.pieces = append(p.pieces, data)
	p.received += len(data)
	p.touched = now
	if p.received < p.first.size {
		return nil, nil
	}
	a.discard(from)
	return bytes.Join(p.pieces, nil), nil
}

func (p *partial) continuedBy(c chunk) bool {
	f := p.first
	return c.message == f.message && c.cluster == f.cluster && c.topic == f.topic && c.size == f.size && c.offset == p.received
}

// expire forgets the messages whose senders have gone quiet.
func (a *assembler) expire(now time.Time) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for from, p := range a.partials {
		if now.Sub(p.touched) > partialLifetime {
			a.discard(from)
		}
	}
}

func (a *assembler) discard(from source) {
	if p := a.partials[from]; p != nil {
		a.cost -= p.cost
		delete(a.partials, from)
	}
}
