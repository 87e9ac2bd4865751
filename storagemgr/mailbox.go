package storagemgr

import (
	"sync"

	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

const (
	// maxMailboxBytes bounds the bytes of peers' messages in a mailbox, where each counts
	// for at least mailOverhead.
	maxMailboxBytes = 32 << 20
	eventOverhead   = 512
)

// mailbox is a replica's event queue. Everything that happens to a replica passes
// through it, in order.
type mailbox struct {
	wake wake.Signal

	mu     sync.Mutex
	events []fsm.Event
	bytes  int
}

// post queues an event that must not be lost. These are few: each lane has one task
// out, and the rest follow changes in the ledger.
func (b *mailbox) post(event fsm.Event) {
	b.mu.Lock()
	b.events = append(b.events, event)
	b.mu.Unlock()
	b.wake.Raise()
}

// offer queues an event that will come again, unless the mailbox is full.
func (b *mailbox) offer(event fsm.Event, size int) {
	b.mu.Lock()
	if b.bytes < maxMailboxBytes {
		b.events, b.bytes = append(b.events, event), b.bytes+max(size, eventOverhead)
	}
	b.mu.Unlock()
	b.wake.Raise()
}

// take returns what is queued, and reuses the slice that it returned last time.
func (b *mailbox) take(used []fsm.Event) []fsm.Event {
	clear(used)
	b.mu.Lock()
	defer b.mu.Unlock()
	events := b.events
	b.events, b.bytes = used[:0], 0
	return events
}
