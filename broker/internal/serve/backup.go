package serve

import (
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// maxBackups is how many sessions a partition has at once. A further one ends the
	// one that has been left alone for longest.
	maxBackups = 8
	// backupIdle is how long a session is kept unused. It holds the log in place.
	backupIdle = time.Minute
	// backupPageSize is what a page grows to, unless one message is larger. It is below
	// NATS's default max_payload, so that another cluster will take the page.
	backupPageSize = 512 << 10
	// pageHeading is the most that a page takes beyond its settings and items.
	pageHeading = wire.MaxName + 64
)

var errBackupOver = wire.Errorf(wire.CodeConflict, "the backup's session is over; open the partition again")

// passOnBackup has a partition's primary answer.
func (s *Server) passOnBackup(ctx context.Context, o order) ([]byte, error) {
	var asked wire.BackupRead
	c := call{op: o.op, body: o.body}
	if o.op == wire.OpBackupOpen {
		var open wire.BackupOpen
		if err := wire.Decode(o.body, &open); err != nil {
			return nil, err
		}
		d, err := s.current(ctx)
		if err != nil {
			return nil, err
		}
		asked.Partition, c.revision = open.Partition, d.revision
	} else if err := wire.Decode(o.body, &asked); err != nil {
		return nil, err
	}
	c.partition = cluster.PartitionID(asked.Partition)
	if view, _ := s.ledger.Watch(); view.Started && int(c.partition) >= len(view.Partitions) {
		return nil, wire.Errorf(wire.CodeNoPartition, "there is no partition %d; the cluster has %d, from 0", c.partition, len(view.Partitions))
	}
	return s.call(ctx, c)
}

// backups is a term's sessions.
type backups struct {
	mu       sync.Mutex
	sessions map[string]*session
}

// session gives out a partition as it was at one moment.
type session struct {
	// used is guarded by the backups' lock.
	used    time.Time
	release func()

	mu      sync.Mutex
	reader  reader
	exports []*queue.Export
	// begun is set once the first export has had a page.
	begun bool
	// latest is page number next-1.
	next   uint64
	latest []byte
}

func (b *backups) add(id string, s *session) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.sessions == nil {
		b.sessions = map[string]*session{}
	}
	if len(b.sessions) >= maxBackups {
		var idlest string
		for other, o := range b.sessions {
			if idlest == "" || o.used.Before(b.sessions[idlest].used) {
				idlest = other
			}
		}
		b.sessions[idlest].release()
		delete(b.sessions, idlest)
	}
	s.used, b.sessions[id] = time.Now(), s
}

func (b *backups) use(id string) *session {
	b.mu.Lock()
	defer b.mu.Unlock()
	s := b.sessions[id]
	if s != nil {
		s.used = time.Now()
	}
	return s
}

func (b *backups) close(chosen func(id string, s *session) bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for id, s := range b.sessions {
		if chosen(id, s) {
			s.release()
			delete(b.sessions, id)
		}
	}
}

func (b *backups) closeOne(id string) {
	b.close(func(other string, _ *session) bool { return other == id })
}
func (b *backups) closeAll() { b.close(func(string, *session) bool { return true }) }

func (b *backups) expire(now time.Time) {
	b.close(func(_ string, s *session) bool { return now.Sub(s.used) > backupIdle })
}

func (t *term) openBackup() ([]byte, error) {
	// The hold comes first, so that it covers all that the capture refers to.
	s := &session{release: t.replica.Hold(), reader: reader{replica: t.replica}}
	if err := t.locked(func(state *queue.State) error {
		s.exports = state.Capture().Exports()
		return nil
	}); err != nil {
		s.release()
		return nil, err
	}
	view, _ := t.server.ledger.Watch()
	opened := wire.BackupSession{Partitions: uint32(len(view.Partitions)), Session: rand.Text(), Queues: len(s.exports)}
	for _, x := range s.exports {
		opened.Messages += uint64(x.Messages)
		opened.Bytes += uint64(x.Bytes)
	}
	t.backups.add(opened.Session, s)
	return wire.Encode(opened), nil
}

func (t *term) continueBackup(c call) ([]byte, error) {
	var asked wire.BackupRead
	if err := wire.Decode(c.body, &asked); err != nil {
		return nil, err
	}
	if c.op == wire.OpBackupClose {
		t.backups.closeOne(asked.Session)
		return wire.Encode(wire.Done{OK: true}), nil
	}
	s := t.backups.use(asked.Session)
	if s == nil {
		return nil, errBackupOver
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.next > 0 && asked.Page == s.next-1 {
		return s.latest, nil
	}
	if asked.Page != s.next {
		return nil, wire.Errorf(wire.CodeOutOfOrder, "the next page of the backup is number %d", s.next)
	}
	page, err := t.nextPage(s)
	if errors.Is(err, storagemgr.ErrReclaimed) {
		t.backups.closeOne(asked.Session)
		return nil, errBackupOver
	} else if err != nil {
		return nil, err
	}
	s.latest, s.next = page.Append(nil), s.next+1
	return s.latest, nil
}

// nextPage moves the session on, unless it returns an error.
func (t *term) nextPage(s *session) (page wire.BackupPage, err error) {
	if len(s.exports) == 0 {
		return page, nil
	}
	x := s.exports[0]
	if page.Queue, page.First = x.Name, !s.begun; page.First {
		page.Settings = x.Source
	}
	room := int(min(t.server.conn.MaxPayload(), backupPageSize)) - pageHeading - len(page.Settings)
	for err == nil {
		pieces := x.Ahead()
		if page.Last = len(pieces) == 0; page.Last {
			break
		}
		var taken int
		taken, err = s.fill(&page, pieces, room)
		if err != nil && !errors.Is(err, errEnough) {
			t.unreadable(x.Straggler(taken), err)
		}
		x.Advance(taken)
	}
	// After an error the page ends where it has got to, and the next one tries again.
	if err != nil && !errors.Is(err, errEnough) && len(page.Items) == 0 {
		return page, err
	}
	if s.begun = !page.Last; page.Last {
		s.exports[0], s.exports = nil, s.exports[1:]
	}
	return page, nil
}

// fill adds some leading pieces to a page, and returns how many.
func (s *session) fill(page *wire.BackupPage, pieces []queue.Piece, room int) (int, error) {
	add := func(i int, m *queue.Message) error {
		// A piece that is too large for any page has one to itself.
		before := len(page.Items)
		if page.Items = pieces[i].Append(page.Items, *m); len(page.Items) > room && (before > 0 || page.First) {
			page.Items = page.Items[:before]
			return errEnough
		}
		return nil
	}
	if pieces[0].Location == (queue.Location{}) {
		if err := add(0, &queue.Message{}); err != nil {
			return 0, err
		}
		return 1, nil
	}
	var locations []queue.Location
	for i, left := 0, room-len(page.Items); i < len(pieces) && pieces[i].Location != (queue.Location{}) && (i == 0 || left > 0); i++ {
		locations, left = append(locations, pieces[i].Location), left-pieces[i].Size
	}
	return s.reader.read(locations, func(i int, m *queue.Message) error {
		if err := add(i, m); err != nil {
			return err
		}
		page.Messages++
		page.Bytes += uint64(pieces[i].Size)
		return nil
	})
}
