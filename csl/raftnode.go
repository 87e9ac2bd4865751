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

// raftNode is a node's part in consensus under one Raft ID, from the opening of its
// journal to the closing. Only the driver calls it.
type raftNode struct {
	driver *driver
	id     ledgerstate.RaftID
	raft   *raft.RawNode
	// entries is the log since a little before the last snapshot.
	entries *raft.MemoryStorage
	ticks   int

	state                *ledgerstate.State
	applied, appliedTerm uint64
	// hardState is Raft's hard state, whose commit may be ahead of savedCommit.
	hardState              journal.HardState
	savedCommit, compacted uint64

	links           map[cluster.NodeID]*link
	election        election
	cutTransfer     cutTransfer
	placement       placement
	majorityContact majorityContact
	start           retryPacer
	// stopping is set when the node is about to stop.
	stopping bool
}

func newRaftNode(d *driver, contents journal.Contents) (*raftNode, error) {
	state, err := ledgerstate.DecodeState(contents.Snapshot.State)
	if err != nil {
		return nil, asFormat(err)
	}
	at, hardState := contents.Snapshot, contents.HardState
	rn := &raftNode{
		driver: d, id: contents.Identity.RaftID, entries: raft.NewMemoryStorage(),
		state: state, applied: at.Index, appliedTerm: at.Term,
		hardState: hardState, savedCommit: hardState.Commit, compacted: at.Index,
		links:    map[cluster.NodeID]*link{},
		election: election{timer: time.NewTimer(0)},
	}
	err = errors.Join(
		rn.entries.ApplySnapshot(&raftpb.Snapshot{Metadata: rn.metadata()}),
		rn.entries.Append(contents.Entries),
		rn.entries.SetHardState(&raftpb.HardState{Term: &hardState.Term, Vote: &hardState.Vote, Commit: &hardState.Commit}),
	)
	if err != nil {
		return nil, err
	}
	tuning := d.config.Tuning
	rn.raft, err = raft.NewRawNode(&raft.Config{
		ID: uint64(rn.id), Storage: storage{rn.entries, rn}, Applied: at.Index, Logger: raftLogger{d.log},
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
	rn.noteStarts(contents.Entries)
	rn.watchMembers()
	return rn, nil
}

func (rn *raftNode) watchMembers() {
	rn.driver.monitor.SetPeers(rn.state.Names())
	rn.driver.peers = rn.driver.monitor.Peers()
}

// started reports whether this run's start has been applied.
func (rn *raftNode) started() bool {
	m, _ := rn.state.Member(rn.driver.config.Node)
	return m.RaftID == rn.id && m.Run == rn.driver.runID
}

func (rn *raftNode) tick() {
	rn.ticks++
	rn.raft.Tick()
	rn.expireSnapshots()
}

// observe notes that a peer may have come, gone or changed its report.
func (rn *raftNode) observe() {
	rn.placement.due = true
	rn.noteMajorityContact()
}

// advance does all that can be done without waiting for a peer.
func (rn *raftNode) advance() error {
	for {
		for rn.raft.HasReady() {
			if err := rn.handle(rn.raft.Ready()); err != nil {
				return err
			}
		}
		rn.elect()
		if err := errors.Join(rn.place(), rn.propose()); err != nil {
			return err
		}
		if !rn.raft.HasReady() {
			break
		}
	}
	if err := rn.raiseJournal(); err != nil {
		return err
	}
	return rn.compactIfDue()
}

func (rn *raftNode) handle(ready raft.Ready) error {
	// A leader may send entries while it writes them, because it counts itself only
	// afterwards. Votes and acknowledgements must wait for the sync.
	sameTerm := ready.HardState == nil || ready.GetTerm() == rn.hardState.Term
	early := func(m *raftpb.Message) bool { return sameTerm && m.GetType() == raftpb.MsgApp }
	for _, m := range ready.Messages {
		if early(m) {
			rn.send(m)
		}
	}
	if err := rn.store(ready); err != nil {
		return err
	}
	for _, m := range ready.Messages {
		if !early(m) {
			rn.send(m)
		}
	}
	for _, entry := range ready.CommittedEntries {
		if err := rn.apply(entry); err != nil {
			return err
		}
	}
	for _, read := range ready.ReadStates {
		rn.driver.proposals.noteRead(rn.driver.runID, read)
	}
	rn.raft.Advance(ready)
	return nil
}

// store makes a Ready durable. A commit index that has merely moved on can be learnt
// again, so it waits for the next write.
func (rn *raftNode) store(ready raft.Ready) error {
	if !raft.IsEmptyHardState(ready.HardState) {
		rn.hardState = journal.HardState{Term: ready.GetTerm(), Vote: ready.GetVote(), Commit: ready.GetCommit()}
	}
	var err error
	if !raft.IsEmptySnap(ready.Snapshot) {
		err = rn.install(ready.Snapshot, ready.Entries)
	} else if ready.MustSync {
		err = rn.save(ready.Entries)
	}
	if err != nil {
		return err
	}
	return rn.entries.Append(ready.Entries)
}

func (rn *raftNode) save(entries []*raftpb.Entry) error {
	rn.savedCommit = rn.hardState.Commit
	return rn.driver.journal.Save(rn.hardState, entries)
}

func (rn *raftNode) saveCommit() error {
	if rn.savedCommit == rn.hardState.Commit {
		return nil
	}
	return rn.save(nil)
}

func (rn *raftNode) apply(entry *raftpb.Entry) error {
	batch, err := decodeEntry(entry)
	if errors.Is(err, ErrFormat) {
		return fmt.Errorf("entry %d: %w", entry.GetIndex(), err)
	}
	if err != nil {
		// Every copy skips it alike.
		rn.driver.log.Error("skipping a ledger entry", "index", entry.GetIndex(), "error", err)
	}
	before := *rn.state
	outcomes, err := rn.state.ApplyBatch(batch)
	rn.applied, rn.appliedTerm = entry.GetIndex(), entry.GetTerm()
	if err != nil {
		return nil // a repeat
	}
	if batch.Run == rn.driver.runID {
		rn.driver.proposals.noteApplied(batch.Serial, outcomes)
	}
	for i, c := range batch.Commands {
		rn.placement.due = rn.placement.due || !c.Kind.OnQueue()
		if outcomes[i].Err != nil {
			if c.Run == rn.driver.runID && errors.Is(outcomes[i].Err, ledgerstate.ErrRewound) {
				return rewoundError{"the ledger has a later start of this node on record"}
			}
			continue
		}
		if c.Kind == ledgerstate.AddMember {
			rn.watchMembers()
		}
		if c.Kind.Reconfigures() {
			return rn.reconfigure(&before, c.Node)
		}
	}
	return nil
}

// reconfigure tells Raft what has become of node. The commit index is synced first, so
// that a restart never goes back to the old set of voters.
func (rn *raftNode) reconfigure(before *ledgerstate.State, node cluster.NodeID) error {
	if err := rn.saveCommit(); err != nil {
		return err
	}
	change := func(kind raftpb.ConfChangeType, id ledgerstate.RaftID) {
		if id != 0 {
			rn.raft.ApplyConfChange(&raftpb.ConfChange{Type: &kind, NodeId: new(uint64(id))})
		}
	}
	old, _ := before.Member(node)
	now, member := rn.state.Member(node)
	if old.RaftID != now.RaftID {
		change(raftpb.ConfChangeRemoveNode, old.RaftID)
	}
	if now.Voter {
		change(raftpb.ConfChangeAddNode, now.RaftID)
	} else {
		change(raftpb.ConfChangeAddLearnerNode, now.RaftID)
	}
	rn.watchMembers()
	if node == rn.driver.config.Node {
		return rn.driver.checkRecord(recordOf(rn.state, node))
	}
	if member && old.RaftID != now.RaftID && rn.leading() {
		rn.driver.greet(node, false)
	}
	return nil
}
