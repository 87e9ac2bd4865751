package csl

import (
	"math"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// storage gives Raft a snapshot of the present state whenever it wants one. So none is
// kept in memory, and each includes the member that it is sent to.
type storage struct {
	*raft.MemoryStorage
	raftNode *raftNode
}

func (s storage) Snapshot() (*raftpb.Snapshot, error) {
	state, err := s.raftNode.state.Encode()
	return &raftpb.Snapshot{Data: state, Metadata: s.raftNode.metadata()}, err
}

func (rn *raftNode) metadata() *raftpb.SnapshotMetadata {
	return &raftpb.SnapshotMetadata{Index: new(rn.applied), Term: new(rn.appliedTerm), ConfState: confState(rn.state)}
}

func (rn *raftNode) snapshot() (journal.Snapshot, error) {
	state, err := rn.state.Encode()
	return journal.Snapshot{Index: rn.applied, Term: rn.appliedTerm, State: state}, err
}

// install replaces the state and the log with the leader's snapshot and what follows it.
func (rn *raftNode) install(snapshot *raftpb.Snapshot, entries []*raftpb.Entry) error {
	state, err := ledgerstate.DecodeState(snapshot.GetData())
	if err != nil {
		return asFormat(err)
	}
	at := journal.Snapshot{Index: snapshot.GetMetadata().GetIndex(), Term: snapshot.GetMetadata().GetTerm(), State: snapshot.GetData()}
	if err := rn.driver.checkLevel(state.Level, "the cluster"); err != nil {
		return err
	}
	if err := rn.rewrite(state.Level, at, entries); err != nil {
		return err
	}
	rn.state, rn.applied, rn.appliedTerm = state, at.Index, at.Term
	rn.watchMembers()
	return rn.entries.ApplySnapshot(&raftpb.Snapshot{Metadata: rn.metadata()})
}

func (rn *raftNode) rewrite(level cluster.Level, at journal.Snapshot, entries []*raftpb.Entry) error {
	rn.savedCommit, rn.compacted = rn.hardState.Commit, at.Index
	return rn.driver.journal.Rewrite(journal.Contents{
		Level: level, Identity: rn.driver.identity, Snapshot: at, HardState: rn.hardState, Entries: entries,
	})
}

func (rn *raftNode) compactIfDue() error {
	every, grown := uint64(rn.driver.config.Tuning.CompactAfter), rn.applied-rn.compacted
	if grown == 0 || grown < every && !rn.driver.journal.Overgrown(compactSlack) {
		return nil
	}
	if err := rn.saveSnapshot(); err != nil {
		return err
	}
	// The newest entries stay in memory, for followers that are only a moment behind.
	return rn.entries.Compact(rn.applied - grown/8)
}

// saveSnapshot writes the journal again, as the present state and the entries after it.
func (rn *raftNode) saveSnapshot() error {
	at, err := rn.snapshot()
	if err != nil {
		return err
	}
	tail, err := rn.unapplied()
	if err != nil {
		return err
	}
	return rn.rewrite(rn.state.Level, at, tail)
}

// unapplied returns the entries that have been synced and not yet applied.
func (rn *raftNode) unapplied() ([]*raftpb.Entry, error) {
	last := rn.lastIndex()
	if last <= rn.applied {
		return nil, nil
	}
	return rn.entries.Entries(rn.applied+1, last+1, math.MaxUint64)
}

// lastIndex is that of the last entry that has been synced.
func (rn *raftNode) lastIndex() uint64 {
	last, _ := rn.entries.LastIndex() // a MemoryStorage always knows
	return last
}

// expireSnapshots lets Raft try again when a snapshot is overdue. If the snapshot did
// arrive, Raft has had the receiver's answer and ignores this.
func (rn *raftNode) expireSnapshots() {
	for _, l := range rn.links {
		if l.snapshotDue != 0 && rn.driver.clock.Now() >= l.snapshotDue {
			l.snapshotDue = 0
			rn.raft.ReportSnapshot(uint64(l.id), raft.SnapshotFailure)
		}
	}
}
