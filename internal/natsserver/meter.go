package natsserver

import (
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/internal/wake"
)

const usualStride = 1 << 20

// strideFor is after how many bytes a look is due. That costs more with more connections, so the
// stride is then longer.
func strideFor(connections int) int { return min(usualStride+connections*(4<<10), 16*usualStride) }

// meter counts the bytes that have entered the server since its backlogs were looked at.
type meter struct {
	// due is raised when a stride has entered.
	due            wake.Signal
	unseen, stride atomic.Int64

	mu sync.Mutex
	// next is closed after the next look. It is nil if nobody waits for that.
	next   chan struct{}
	closed bool
}

func newMeter() *meter {
	m := &meter{due: wake.New()}
	m.stride.Store(usualStride)
	return m
}

func (m *meter) add(bytes int) {
	if m.unseen.Add(int64(bytes)) >= m.stride.Load() {
		m.due.Raise()
	}
}

// current reports whether the last look is recent enough to go by.
func (m *meter) current() bool { return m.unseen.Load() < 2*m.stride.Load() }

// await returns when a condition that only a look can make true holds, or the meter is closed.
func (m *meter) await(holds func() bool) {
	for !holds() {
		m.mu.Lock()
		if m.next == nil {
			m.next = make(chan struct{})
		}
		next, closed := m.next, m.closed
		m.mu.Unlock()
		if closed || holds() {
			return
		}
		<-next
	}
}

// looked says that a look has taken so many of the unseen bytes into account.
func (m *meter) looked(seen int64, stride int) {
	m.stride.Store(int64(stride))
	m.add(int(-seen))
	m.mu.Lock()
	defer m.mu.Unlock()
	m.wakeAll()
}

func (m *meter) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.closed = true
	m.wakeAll()
}

func (m *meter) wakeAll() {
	if m.next != nil {
		close(m.next)
		m.next = nil
	}
}
