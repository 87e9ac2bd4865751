package itests

import (
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

// history is what a cluster's users have sent and been told.
type history struct {
	began time.Time

	mu     sync.Mutex
	queues map[string]*queueHistory
	// violations are the broken promises seen so far.
	violations []string
}

type queueHistory struct {
	partition cluster.PartitionID
	groups    []string
	byID      map[string]*message
	bySeq     map[uint64]*message
}

type message struct {
	id       string
	checksum uint32
	// attempts counts the puts that were not refused with a 4xx.
	attempts int
	// sent is when it was first sent, and acked when it was first acknowledged, or zero.
	sent, acked time.Duration
	// seq is zero until an acknowledgement or a delivery has shown it.
	seq    uint64
	groups map[string]*groupHistory
}

// groupHistory is what one group has done with a message.
type groupHistory struct {
	// confirming is set once a confirm has been sent.
	confirming bool
	// confirmed is when a confirm was answered, or zero.
	confirmed time.Duration
}

func newHistory() *history {
	return &history{began: time.Now(), queues: make(map[string]*queueHistory)}
}

func (h *history) now() time.Duration { return time.Since(h.began) }

// idOf returns the part of a body that names it.
func idOf(body string) string {
	id, _, _ := strings.Cut(body, "\n")
	return id
}

func (h *history) violated(format string, args ...any) {
	if len(h.violations) < 20 {
		h.violations = append(h.violations, fmt.Sprintf(format, args...))
	}
}

func (h *history) created(info wire.QueueInfo) {
	q := &queueHistory{partition: cluster.PartitionID(info.Partition), byID: make(map[string]*message), bySeq: make(map[uint64]*message)}
	for _, group := range info.Groups {
		q.groups = append(q.groups, group.Name)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.queues[info.Name] = q
}

func (h *history) partitionOf(queue string) cluster.PartitionID {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.queues[queue].partition
}

// with calls use on a message, which is new if it has not been sent.
func (h *history) with(queue, body string, use func(*queueHistory, *message)) {
	h.mu.Lock()
	defer h.mu.Unlock()
	q, id := h.queues[queue], idOf(body)
	if q == nil {
		return
	}
	if q.byID[id] == nil {
		id = strings.Clone(id)
		q.byID[id] = &message{id: id, checksum: crc32.ChecksumIEEE([]byte(body)), sent: h.now(), groups: make(map[string]*groupHistory)}
	}
	use(q, q.byID[id])
}

func (m *message) in(group string) *groupHistory {
	if m.groups[group] == nil {
		m.groups[group] = &groupHistory{}
	}
	return m.groups[group]
}

func (h *history) sending(queue, body string) {
	h.with(queue, body, func(_ *queueHistory, m *message) { m.attempts++ })
}

func (h *history) refused(queue, body string) {
	h.with(queue, body, func(_ *queueHistory, m *message) {
		m.attempts--
		if m.attempts == 0 && m.seq != 0 {
			h.violated("%s: %q was refused, and yet delivered", queue, m.id)
		}
	})
}

func (h *history) acknowledged(queue, body string, seq uint64) {
	h.with(queue, body, func(q *queueHistory, m *message) {
		h.number(queue, q, m, seq)
		if m.acked == 0 {
			m.acked = h.now()
		}
	})
}

func (h *history) number(queue string, q *queueHistory, m *message, seq uint64) {
	if other := q.bySeq[seq]; other != nil && other != m {
		h.violated("%s: seq %d names both %q and %q", queue, seq, other.id, m.id)
	}
	if m.seq != 0 && m.seq != seq || seq == 0 {
		h.violated("%s: %q has both seq %d and seq %d", queue, m.id, m.seq, seq)
	}
	m.seq, q.bySeq[seq] = seq, m
}

// delivered notes a delivery in answer to a fetch made at the given time.
func (h *history) delivered(d Delivery, asked time.Duration) {
	h.with(d.Queue, d.Body, func(q *queueHistory, m *message) {
		r := m.in(d.Group)
		switch {
		case m.attempts == 0:
			h.violated("%s: %.60q was delivered, but refused or never put", d.Queue, m.id)
		case m.checksum != crc32.ChecksumIEEE([]byte(d.Body)):
			h.violated("%s: %q was delivered with another body", d.Queue, m.id)
		case r.confirmed != 0 && r.confirmed < asked:
			h.violated("%s: %q was delivered to %s %v after it was confirmed", d.Queue, m.id, d.Group, asked-r.confirmed)
		}
		h.number(d.Queue, q, m, d.Seq)
	})
}

func (h *history) confirming(d Delivery) {
	h.with(d.Queue, d.Body, func(_ *queueHistory, m *message) { m.in(d.Group).confirming = true })
}

func (h *history) confirmed(d Delivery) {
	h.with(d.Queue, d.Body, func(_ *queueHistory, m *message) {
		if r := m.in(d.Group); r.confirmed == 0 {
			r.confirmed = h.now()
		}
	})
}

// Acknowledged counts the acknowledged messages.
func (u *Users) Acknowledged() (count int) {
	h := u.history
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, q := range h.queues {
		for _, m := range q.byID {
			if m.acked != 0 {
				count++
			}
		}
	}
	return count
}

// AuditQueues ends a story. Puts work; each acknowledged one is delivered, intact and
// at its seq, unless it was confirmed; nothing else is delivered but what may have been
// stored; and sequence numbers follow real time, with no gap and no repeat.
//
// It knows only of what went through Users, and it drains every queue.
func (u *Users) AuditQueues() {
	u.t.Helper()
	h := u.history
	h.mu.Lock()
	queues := maps.Clone(h.queues)
	h.mu.Unlock()
	for name, q := range queues {
		u.Put(name, fmt.Sprint("audit at ", h.now()))
		for _, group := range q.groups {
			u.Drain(name, group)
		}
	}

	h.mu.Lock()
	defer h.mu.Unlock()
	for name, q := range queues {
		h.audit(name, q)
	}
	require.Empty(u.t, h.violations, "broken promises")
}

func (h *history) audit(queue string, q *queueHistory) {
	var latest *message // the last to be sent, of those with a lower seq
	for _, seq := range slices.Sorted(maps.Keys(q.bySeq)) {
		m := q.bySeq[seq]
		for _, group := range q.groups {
			// The drain confirms all that it gets, so nothing else can leave this unset.
			if !m.in(group).confirming {
				h.violated("%s: %q, seq %d, is lost to %s", queue, m.id, seq, group)
			}
		}
		if seq > 1 && q.bySeq[seq-1] == nil {
			h.violated("%s: nothing has seq %d", queue, seq-1)
		}
		if latest != nil && m.acked != 0 && m.acked < latest.sent {
			h.violated("%s: %q was acknowledged before %q was sent, and comes after it", queue, m.id, latest.id)
		}
		if latest == nil || m.sent > latest.sent {
			latest = m
		}
	}
}
