package csl

import (
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// storage gives Raft a snapshot of the present whenever it wants one. So none is
// kept in memory, and each knows the member that it is made for.
type storage struct {
	*raft.MemoryStorage
	seat *seat
}

func (s storage) Snapshot() (*raftpb.Snapshot, error) {
	state, err := s.seat.state.Encode()
	return &raftpb.Snapshot{Data: state, Metadata: s.seat.metadata()}, err
}

func (s *seat) metadata() *raftpb.SnapshotMetadata {
	return &raftpb.SnapshotMetadata{Index: new(s.applied), Term: new(s.appliedTerm), ConfState: confState(s.state)}
}

func (s *seat) snapshot() (journal.Snapshot, error) {
	state, err := s.state.Encode()
	return journal.Snapshot{Index: s.applied, Term: s.appliedTerm, State: state}, err
}

// install replaces the state and the log with the leader's snapshot and what follows it.
func (s *seat) install(snapshot *raftpb.Snapshot, entries []*raftpb.Entry) error {
	state, err := ledgerstate.DecodeState(snapshot.GetData())
	if err != nil {
		return asFormat(err)
	}
	at := journal.Snapshot{Index: snapshot.GetMetadata().GetIndex(), Term: snapshot.GetMetadata().GetTerm(), State: snapshot.GetData()}
	if err := s.driver.checkLevel(state.Level, "the cluster"); err != nil {
		return err
	}
	if err := s.rewrite(state.Level, at, entries); err != nil {
		return err
	}
	s.state, s.applied, s.appliedTerm = state, at.Index, at.Term
	s.watchMembers()
	return s.entries.ApplySnapshot(&raftpb.Snapshot{Metadata: s.metadata()})
}

func (s *seat) rewrite(level cluster.Level, at journal.Snapshot, entries []*raftpb.Entry) error {
	s.savedCommit, s.compacted = s.promise.Commit, at.Index
	return s.driver.journal.Rewrite(journal.Contents{
		Level: level, Identity: s.driver.identity, Snapshot: at, Promise: s.promise, Entries: entries,
	})
}

func (s *seat) compactIfDue() error {
	every, grown := uint64(s.driver.config.Tuning.CompactAfter), s.applied-s.compacted
	if grown == 0 || grown < every && !s.driver.journal.Overgrown(compactSlack) {
		return nil
	}
	if err := s.saveSnapshot(); err != nil {
		return err
	}
	// The newest entries stay in memory, for followers that are only a moment behind.
	return s.entries.Compact(s.applied - grown/8)
}

// saveSnapshot writes the journal again, as the present state and the entries after it.
func (s *seat) saveSnapshot() error {
	at, err := s.snapshot()
	if err != nil {
		return err
	}
	tail, err := s.unapplied()
	if err != nil {
		return err
	}
	return s.rewrite(s.state.Level, at, tail)
}

// unapplied returns the entries that have been synced and not yet applied.
func (s *seat) unapplied() ([]*raftpb.Entry, error) {
	last := s.lastIndex()
	if last <= s.applied {
		return nil, nil
	}
	return s.entries.Entries(s.applied+1, last+1, math.MaxUint64)
}

// lastIndex is that of the last entry that has been synced.
func (s *seat) lastIndex() uint64 {
	last, _ := s.entries.LastIndex() // a MemoryStorage always knows
	return last
}

// expireSnapshots lets Raft try again when a snapshot has had its time. For one that
// arrived, the receiver's answer has long settled the matter.
func (s *seat) expireSnapshots() {
	for _, l := range s.links {
		if l.snapshotDue != 0 && s.driver.clock.Now() >= l.snapshotDue {
			l.snapshotDue = 0
			s.raft.ReportSnapshot(uint64(l.id), raft.SnapshotFailure)
		}
	}
}
