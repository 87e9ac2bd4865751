package filestore

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/cluster"
)

// Store is one copy of a partition.
//
// It has one writer, which calls Renew, SetActivePrimary, ClearActivePrimary,
// Append, Uncache, Receipt, SyncMark, Examine, Repair, Close and a Healer's methods. One
// other goroutine may look after checkpoints, reclaiming, scrubbing and snapshots,
// except during Close, Healer.Install and Healer.Empty. Any number may read.
//
// After a write or sync fails the store refuses every further write. Close it,
// and open it again with Options.After.
type Store struct {
	options    Options
	generation int
	current    atomic.Pointer[log]

	// Only the writer uses these.
	fence   cluster.LeaseID
	primary cluster.NodeID
	healer  *Healer
	failure error

	mu       sync.Mutex
	identity Identity

	// checkMu is held for a check of the disk, and guards erasing; see writeErasing.
	checkMu sync.Mutex
	erasing bool
}

// State is what a store holds at one moment. Every frame in it is synced.
type State struct {
	Identity Identity
	History  History
	// First is the oldest frame that can be read or repaired.
	First cluster.Index
	Holes Holes
	// Checkpoint is the last frame that the checkpoint includes, Needed the oldest
	// that it refers to, and CheckpointSize the length of its file.
	Checkpoint     cluster.Position
	Needed         cluster.Index
	CheckpointSize int64
	// Emptied is zero unless the store has no state; see Healer.Empty. It is then the
	// position of the oldest snapshot that the store will install, and Checkpoint only
	// says how far back the log can be cut.
	Emptied cluster.Position
}

// State returns what the store holds now.
func (s *Store) State() State {
	s.mu.Lock()
	state := State{Identity: s.identity}
	s.mu.Unlock()

	l := s.current.Load()
	l.mu.Lock()
	defer l.mu.Unlock()
	state.History, state.First = l.written, l.segments[0].first
	state.Checkpoint, state.Needed, state.CheckpointSize = l.checkpoint.history.Last, l.checkpoint.needed, l.checkpoint.size
	state.Emptied = l.checkpoint.emptied
	if starts := l.written.Starts; len(starts) > 0 && starts[0].Index > 1 {
		state.First = max(state.First, starts[0].Index+1)
	}
	// Damage to frames that nothing needs only moves the start of the log.
	for _, hole := range l.holes {
		if hole.First < state.Needed {
			state.First = max(state.First, min(hole.Last+1, state.Needed))
		}
	}
	state.Holes = l.holes.replace(Span{1, state.Needed - 1}, nil)
	return state
}

// Renew durably gives the store a new ID, under which it has never healed.
func (s *Store) Renew() error {
	id := Identity{Cluster: s.options.Cluster, Partition: s.options.Partition}
	for id.Store == 0 {
		id.Store = cluster.StoreID(s.options.Random())
	}
	return s.setIdentity(id)
}

// ClearTorn durably records that the log again has every committed frame that Open may have cut off.
func (s *Store) ClearTorn() error {
	id := s.State().Identity
	id.Torn = false
	return inOrder(s.SyncMark, func() error { return s.setIdentity(id) })
}

func (s *Store) setIdentity(id Identity) error {
	return s.write(func() error {
		if err := id.write(s.options.FS, s.options.Dir); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.identity = id
		return nil
	})
}

// write runs a change to the disk, unless one has failed before. A failed sync is
// never retried, because the retry can succeed without writing anything.
func (s *Store) write(change func() error) error {
	if s.failure == nil {
		s.failure = change()
	}
	return s.failure
}

// Uncache tells the store that what it has appended will not be read soon. Its memory
// is then used again at once, and does not push out what other stores are reading.
func (s *Store) Uncache() { s.current.Load().uncache() }

// SetActivePrimary lets one node append in one lease. The caller has seen that
// primary say that it is active; the store checks that it has healed in the lease.
func (s *Store) SetActivePrimary(node cluster.NodeID, lease cluster.LeaseID) error {
	switch {
	case s.healer != nil:
		return errInUse
	case lease < s.fence:
		return errStaleLease
	case s.current.Load().history().Last.Lease != lease || lease == 0:
		return errNotHealed
	}
	s.primary, s.fence = node, lease
	return nil
}

// ClearActivePrimary stops live frames and receipts, when the primary goes
// passive or the lease ends.
func (s *Store) ClearActivePrimary() { s.primary = "" }

func (s *Store) admit(node cluster.NodeID, lease cluster.LeaseID) error {
	if s.primary == "" || node != s.primary || lease != s.fence {
		return fmt.Errorf("%w: %s in lease %d", ErrNotActivePrimary, node, lease)
	}
	return nil
}

// Append writes and syncs the active primary's frames, and then writes the mark.
func (s *Store) Append(node cluster.NodeID, lease cluster.LeaseID, frames []Frame) error {
	if err := s.admit(node, lease); err != nil {
		return err
	}
	return s.append(lease, frames)
}

func (s *Store) append(lease cluster.LeaseID, frames []Frame) error {
	l := s.current.Load()
	if err := l.follows(frames); err != nil || len(frames) == 0 {
		return err
	}
	if last := frames[len(frames)-1].Position(); last.Lease > lease {
		return fmt.Errorf("%w: %v is from after lease %d", ErrOutOfOrder, last, lease)
	}
	return s.write(func() error { return l.append(frames) })
}

// Receipt returns, for the active primary only, the position through which
// everything is synced.
func (s *Store) Receipt(node cluster.NodeID, lease cluster.LeaseID) (cluster.Position, error) {
	if err := s.admit(node, lease); err != nil {
		return cluster.Position{}, err
	}
	if s.failure != nil {
		return cluster.Position{}, s.failure
	}
	return s.current.Load().history().Last, nil
}

// SyncMark makes the mark durable. Call it within a second of each append.
func (s *Store) SyncMark() error { return s.write(s.current.Load().mark.sync) }

// Close syncs the mark, if the store has not failed, and releases its files.
func (s *Store) Close() error {
	var err error
	if s.failure == nil {
		err = s.current.Load().mark.syncBoth()
	}
	s.failure, s.primary = errClosed, ""
	s.current.Load().close()
	return err
}
