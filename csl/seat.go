package csl

import (
	"errors"
	"fmt"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// compactSlack is how far the log may outgrow its snapshot, in bytes.
const compactSlack = 4 << 20

// seat is a node's part in consensus under one Raft ID, from the opening of its
// journal to the closing. Only the driver calls it.
type seat struct {
	driver *driver
	id     ledgerstate.RaftID
	raft   *raft.RawNode
	// entries is the log since a little before the last snapshot.
	entries *raft.MemoryStorage
	ticks   int

	state                *ledgerstate.State
	applied, appliedTerm uint64
	// promise is Raft's hard state, whose commit may be ahead of savedCommit.
	promise                journal.Promise
	savedCommit, compacted uint64

	links     map[cluster.NodeID]*link
	election  election
	placement placement
	earshot   earshot
	start     attempt
	// resigning is set when the node is about to stop.
	resigning bool
}

func newSeat(d *driver, contents journal.Contents) (*seat, error) {
	state, err := ledgerstate.DecodeState(contents.Snapshot.State)
	if err != nil {
		return nil, asFormat(err)
	}
	at, promise := contents.Snapshot, contents.Promise
	s := &seat{
		driver: d, id: contents.Identity.RaftID, entries: raft.NewMemoryStorage(),
		state: state, applied: at.Index, appliedTerm: at.Term,
		promise: promise, savedCommit: promise.Commit, compacted: at.Index,
		links:    map[cluster.NodeID]*link{},
		election: election{timer: time.NewTimer(0)},
	}
	err = errors.Join(
		s.entries.ApplySnapshot(&raftpb.Snapshot{Metadata: s.metadata()}),
		s.entries.Append(contents.Entries),
		s.entries.SetHardState(&raftpb.HardState{Term: &promise.Term, Vote: &promise.Vote, Commit: &promise.Commit}),
	)
	if err != nil {
		return nil, err
	}
	tuning := d.config.Tuning
	s.raft, err = raft.NewRawNode(&raft.Config{
		ID: uint64(s.id), Storage: storage{s.entries, s}, Applied: at.Index, Logger: raftLogger{d.log},
		// Raft's own timeout is the last resort, for a leader whose heartbeats go on
		// while its disk is stuck. It must not beat the monitor, which knows of starvation.
		HeartbeatTick: 1, ElectionTick: int(2*tuning.Silence/tuning.tick()) + 2,
		PreVote: true, CheckQuorum: true, StepDownOnRemoval: true,
		MaxSizePerMsg: 256 << 10, MaxInflightMsgs: 64, MaxInflightBytes: 1 << 20,
		MaxCommittedSizePerReady: 16 << 20, MaxUncommittedEntriesSize: 16 << 20,
	})
	if err != nil {
		return nil, err
	}
	s.seeStarts(contents.Entries)
	s.watchMembers()
	return s, nil
}

func (s *seat) watchMembers() {
	s.driver.monitor.SetPeers(s.state.Names())
	s.driver.peers = s.driver.monitor.Peers()
}

// started reports whether this run's start has been applied.
func (s *seat) started() bool {
	m, _ := s.state.Member(s.driver.config.Node)
	return m.RaftID == s.id && m.Run == s.driver.runID
}

func (s *seat) tick() {
	s.ticks++
	s.raft.Tick()
	s.expireSnapshots()
}

// observe notes that a peer may have come, gone or changed its report.
func (s *seat) observe() {
	s.placement.due = true
	s.noteEarshot()
}

// advance does all that can be done without waiting for a peer.
func (s *seat) advance() error {
	for {
		for s.raft.HasReady() {
			if err := s.handle(s.raft.Ready()); err != nil {
				return err
			}
		}
		s.elect()
		if err := errors.Join(s.place(), s.propose()); err != nil {
			return err
		}
		if !s.raft.HasReady() {
			break
		}
	}
	if err := s.raiseJournal(); err != nil {
		return err
	}
	return s.compactIfDue()
}

func (s *seat) handle(ready raft.Ready) error {
	// A leader's entries can travel while it writes them: it counts itself only
	// afterwards. Whatever speaks for this node's own disk must wait.
	sameTerm := ready.HardState == nil || ready.GetTerm() == s.promise.Term
	early := func(m *raftpb.Message) bool { return sameTerm && m.GetType() == raftpb.MsgApp }
	for _, m := range ready.Messages {
		if early(m) {
			s.send(m)
		}
	}
	if err := s.store(ready); err != nil {
		return err
	}
	for _, m := range ready.Messages {
		if !early(m) {
			s.send(m)
		}
	}
	for _, entry := range ready.CommittedEntries {
		if err := s.apply(entry); err != nil {
			return err
		}
	}
	for _, read := range ready.ReadStates {
		s.driver.proposals.noteRead(s.driver.runID, read)
	}
	s.raft.Advance(ready)
	return nil
}

// store makes a Ready durable. A commit index that has merely moved on can be learnt
// again, so it waits for the next write.
func (s *seat) store(ready raft.Ready) error {
	if !raft.IsEmptyHardState(ready.HardState) {
		s.promise = journal.Promise{Term: ready.GetTerm(), Vote: ready.GetVote(), Commit: ready.GetCommit()}
	}
	var err error
	if !raft.IsEmptySnap(ready.Snapshot) {
		err = s.install(ready.Snapshot, ready.Entries)
	} else if ready.MustSync {
		err = s.save(ready.Entries)
	}
	if err != nil {
		return err
	}
	return s.entries.Append(ready.Entries)
}

func (s *seat) save(entries []*raftpb.Entry) error {
	s.savedCommit = s.promise.Commit
	return s.driver.journal.Save(s.promise, entries)
}

func (s *seat) saveCommit() error {
	if s.savedCommit == s.promise.Commit {
		return nil
	}
	return s.save(nil)
}

func (s *seat) apply(entry *raftpb.Entry) error {
	batch, err := decodeEntry(entry)
	if errors.Is(err, ErrFormat) {
		return fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
	}
	if err != nil {
		// Every copy skips it alike.
		s.driver.log.Error("skipping a ledger entry", "index", entry.GetIndex(), "error", err)
	}
	before := *s.state
	outcomes, err := s.state.ApplyBatch(batch)
	s.applied, s.appliedTerm = entry.GetIndex(), entry.GetTerm()
	if err != nil {
		return nil // a repeat
	}
	if batch.Run == s.driver.runID {
		s.driver.proposals.noteApplied(batch.Serial, outcomes)
	}
	for i, c := range batch.Commands {
		s.placement.due = s.placement.due || !c.Kind.OnQueue()
		if outcomes[i].Err != nil {
			if c.Run == s.driver.runID && errors.Is(outcomes[i].Err, ledgerstate.ErrRewound) {
				return rewoundError{"the ledger has a later start of this node on record"}
			}
			continue
		}
		if c.Kind == ledgerstate.AddMember {
			s.watchMembers()
		}
		if c.Kind.Reconfigures() {
			return s.reconfigure(&before, c.Node)
		}
	}
	return nil
}

// reconfigure tells Raft what has become of node. The commit index is synced first,
// so that a restart never counts by a set of voters that this node has left behind.
func (s *seat) reconfigure(before *ledgerstate.State, node cluster.NodeID) error {
	if err := s.saveCommit(); err != nil {
		return err
	}
	change := func(kind raftpb.ConfChangeType, id ledgerstate.RaftID) {
		if id != 0 {
			s.raft.ApplyConfChange(&raftpb.ConfChange{Type: &kind, NodeId: new(uint64(id))})
		}
	}
	old, _ := before.Member(node)
	now, member := s.state.Member(node)
	if old.RaftID != now.RaftID {
		change(raftpb.ConfChangeRemoveNode, old.RaftID)
	}
	if now.Voter {
		change(raftpb.ConfChangeAddNode, now.RaftID)
	} else {
		change(raftpb.ConfChangeAddLearnerNode, now.RaftID)
	}
	s.watchMembers()
	if node == s.driver.config.Node {
		return s.driver.checkRecord(recordOf(s.state, node))
	}
	if member && old.RaftID != now.RaftID && s.leading() {
		s.driver.greet(node, false)
	}
	return nil
}
