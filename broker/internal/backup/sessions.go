package backup

import (
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// maxSessions is how many a partition has at once. A further one ends the one that
	// has been left alone for longest.
	maxSessions = 8
	// maxIdle is how long a session is kept unused. It keeps the log from being reclaimed.
	maxIdle = time.Minute
)

var errSessionOver = refusal.Conflict.Errorf("the backup's session is over; open the partition again")

// Partition is what Sessions needs of its partition's primary.
type Partition interface {
	// Hold keeps the log from being reclaimed until release is called.
	Hold() (release func())
	// Inspect calls look with the state, under its lock, unless the replica is no longer primary.
	Inspect(look func(*queue.State)) error
	// Read calls each with the messages in order, and returns how many calls returned nil.
	Read(messages []queue.Ref, each func(i int, m *queue.Message) error) (int, error)
}

// SessionID names a session. It is random.
type SessionID string

// Contents describes what a session has captured.
type Contents struct {
	Session  SessionID `json:"session"`
	Queues   int       `json:"queues"`
	Messages uint64    `json:"messages"`
	Bytes    uint64    `json:"bytes"`
}

// Sessions is the backups that are being taken of one partition. Its methods are safe
// for concurrent use.
type Sessions struct {
	partition Partition

	mu   sync.Mutex
	open map[SessionID]*session
}

// session gives out a partition as it was at one moment.
type session struct {
	// used is guarded by the Sessions' lock.
	used    time.Time
	release func()

	mu    sync.Mutex
	pager pager
	// latest is page number next-1.
	next   uint64
	latest Page
}

// NewSessions returns a partition's sessions, of which there are none yet.
func NewSessions(partition Partition) *Sessions {
	return &Sessions{partition: partition, open: map[SessionID]*session{}}
}

// Open captures the partition as it is now.
func (ss *Sessions) Open() (Contents, error) {
	// The hold comes first, so that it covers all that the capture refers to.
	s := &session{release: ss.partition.Hold(), pager: pager{partition: ss.partition}}
	if err := ss.partition.Inspect(func(state *queue.State) { s.pager.exports = state.Capture().Exports() }); err != nil {
		s.release()
		return Contents{}, err
	}
	contents := Contents{Session: SessionID(rand.Text()), Queues: len(s.pager.exports)}
	for _, x := range s.pager.exports {
		contents.Messages += uint64(x.Messages)
		contents.Bytes += uint64(x.Bytes)
	}
	ss.add(contents.Session, s)
	return contents, nil
}

func (ss *Sessions) add(id SessionID, s *session) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	if len(ss.open) >= maxSessions {
		ss.remove(slices.MinFunc(slices.Collect(maps.Keys(ss.open)), func(a, b SessionID) int {
			return ss.open[a].used.Compare(ss.open[b].used)
		}))
	}
	s.used, ss.open[id] = time.Now(), s
}

func (ss *Sessions) remove(id SessionID) {
	if s := ss.open[id]; s != nil {
		s.release()
		delete(ss.open, id)
	}
}

func (ss *Sessions) use(id SessionID) *session {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	s := ss.open[id]
	if s != nil {
		s.used = time.Now()
	}
	return s
}

// Read returns a session's next page, or its latest again. Pages are numbered from zero.
// One takes at most maxBytes, unless a single message is larger.
func (ss *Sessions) Read(id SessionID, number uint64, maxBytes int) (Page, error) {
	s := ss.use(id)
	if s == nil {
		return Page{}, errSessionOver
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next > 0 && number == s.next-1 {
		return s.latest, nil
	}
	if number != s.next {
		return Page{}, refusal.OutOfOrder.Errorf("the next page of the backup is number %d", s.next)
	}
	page, err := s.pager.next(maxBytes)
	if errors.Is(err, storagemgr.ErrReclaimed) {
		ss.Close(id)
		return Page{}, errSessionOver
	}
	if err != nil {
		return Page{}, err
	}
	s.latest, s.next = page, s.next+1
	return page, nil
}

// Close ends a session, if it is open.
func (ss *Sessions) Close(id SessionID) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	ss.remove(id)
}

// CloseIdle ends the sessions that have been left alone for too long.
func (ss *Sessions) CloseIdle(now time.Time) {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for id, s := range ss.open {
		if now.Sub(s.used) > maxIdle {
			ss.remove(id)
		}
	}
}

// CloseAll ends every session.
func (ss *Sessions) CloseAll() {
	ss.mu.Lock()
	defer ss.mu.Unlock()
	for id := range ss.open {
		ss.remove(id)
	}
}
