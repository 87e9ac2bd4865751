package csl

import (
	"errors"
	"math"
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/liveness"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// election starts elections as soon as the monitor finds the leader dead, instead of
// after Raft's timeout. Pre-votes keep a node that is wrong from doing any harm.
type election struct {
	timer *time.Timer
	// leader and term are the last that elect saw.
	leader ledgerstate.RaftID
	term   uint64
	// ledAt is when this node last heard from a leader, or led a live majority.
	ledAt time.Duration
	led   bool
	// deadLeaderRun is the run of the leader last taken for dead.
	deadLeaderRun cluster.RunID

	// leaderless is set once a campaign has been scheduled for campaignAt, and
	// failed counts the terms that have passed since with no leader.
	leaderless bool
	campaignAt time.Duration
	failed     int
	// preVote is the latest request for a pre-vote. Raft ignores one while it has a
	// leader, so it is kept in case this node is about to find that leader dead too.
	preVote   *raftpb.Message
	preVoteAt time.Duration
}

// campaignTimer fires when a campaign is due. It is nil until the node has joined.
func (rn *raftNode) campaignTimer() <-chan time.Time {
	if rn == nil {
		return nil
	}
	return rn.election.timer.C
}

func (rn *raftNode) leader() ledgerstate.RaftID {
	return ledgerstate.RaftID(rn.raft.BasicStatus().Lead)
}

func (rn *raftNode) leading() bool { return rn.leader() == rn.id }

func (rn *raftNode) leaderName() cluster.NodeID { return rn.nameOf(rn.leader()) }

// connected reports whether the node has lately had a leader. The period is long enough
// to find a leader dead and elect the next.
func (rn *raftNode) connected() bool {
	return rn.election.led && rn.driver.clock.Now()-rn.election.ledAt < 5*rn.driver.config.Tuning.Silence
}

// hear notes leaders' messages and pre-votes, before Raft gets them.
func (e *election) hear(rn *raftNode, m *raftpb.Message) {
	switch now := rn.driver.clock.Now(); m.GetType() {
	case raftpb.MsgApp, raftpb.MsgHeartbeat:
		if m.GetTerm() >= rn.hardState.Term {
			e.led, e.ledAt = true, now
		}
	case raftpb.MsgPreVote:
		if ledgerstate.RaftID(m.GetFrom()) == rn.leader() && m.GetTerm() > rn.hardState.Term {
			_ = rn.raft.ForgetLeader() // it has restarted, too quickly to be missed
		}
		e.preVote, e.preVoteAt = m, now
	default:
	}
}

// forgetDeadLeader frees this node to vote. A leader that goes on leading after it was
// taken for dead is followed for as long as it does.
func (rn *raftNode) forgetDeadLeader() {
	d, e := rn.driver, &rn.election
	leader := d.peer(rn.leaderName())
	if leader.Alive {
		e.deadLeaderRun = 0
	}
	if leader.Alive || leader.Run == 0 || leader.Run == e.deadLeaderRun && d.clock.Now()-e.ledAt < 2*d.config.Tuning.tick() {
		return
	}
	_ = rn.raft.ForgetLeader() // never fails
	if e.preVote != nil && d.clock.Now()-e.preVoteAt < d.config.Tuning.Silence {
		_ = rn.raft.Step(e.preVote)
	}
	e.deadLeaderRun, e.preVote = leader.Run, nil
}

func (rn *raftNode) elect() {
	d, e := rn.driver, &rn.election
	rn.forgetDeadLeader()
	voters := rn.state.Voters()
	size := len(voters)
	voters = slices.DeleteFunc(voters, func(node cluster.NodeID) bool { return !d.peer(node).Alive })
	quorum := 2*len(voters) > size

	leader, newTerm := rn.leader(), rn.hardState.Term != e.term
	if leader != 0 && (leader != e.leader || newTerm) {
		d.log.Info("the ledger has a leader", "leader", rn.leaderName(), "term", rn.hardState.Term)
		rn.placement, rn.start = placement{due: true}, retryPacer{}
		d.proposals.resend()
	}
	begun := e.term != 0
	e.leader, e.term = leader, rn.hardState.Term
	if leader == rn.id && quorum {
		e.led, e.ledAt = true, d.clock.Now()
	}
	rank := slices.Index(voters, d.config.Node)
	if leader != 0 || !quorum || rank < 0 {
		e.leaderless, e.failed = false, 0
		switch {
		case leader == rn.id && rn.stopping:
			rn.transferLeadership()
		case leader == rn.id:
			rn.yieldIfCut()
		default:
			rn.leadIfNewcomerIsCut(voters)
		}
		return
	}
	rn.campaignInTurn(rank, newTerm && begun)
}

// campaignInTurn has the live voters campaign one after another, so that votes are
// seldom split. A new term means that votes are being synced, so the next campaign
// waits, and for longer after each term that elects nobody.
func (rn *raftNode) campaignInTurn(rank int, newTerm bool) {
	e, now, beat := &rn.election, rn.driver.clock.Now(), rn.driver.config.Tuning.Heartbeat
	stagger := time.Duration(rank) * beat / 2
	switch {
	case newTerm:
		e.campaignAt = now + (4*beat+4*stagger)<<min(e.failed, 4)
		e.failed++
	case !e.leaderless:
		e.campaignAt = now + stagger
	}
	e.leaderless = true
	if now >= e.campaignAt {
		_ = rn.raft.Campaign() // never fails
		e.campaignAt = now + 2*beat + stagger
	}
	e.timer.Reset(e.campaignAt - now)
}

// missedChangeOfVoters reports whether a peer has applied a change of voters that this
// node holds, but does not know to be committed. In Raft only a leader would tell it so.
// But if this node has the longest log and still counts by the old voters, there may
// never be a leader.
func (rn *raftNode) missedChangeOfVoters(applied, appliedTerm uint64) bool {
	if applied <= rn.hardState.Commit || rn.leading() {
		return false
	}
	if term, err := rn.entries.Term(applied); err != nil || term != appliedTerm {
		return false
	}
	entries, _ := rn.entries.Entries(rn.hardState.Commit+1, applied+1, math.MaxUint64) // they are all there
	return slices.ContainsFunc(entries, func(e *raftpb.Entry) bool { return e.GetType() == raftpb.EntryConfChange })
}

// commitThrough saves a commit index and starts Raft again. Raft takes one only from a
// leader, or from storage when it starts.
func (rn *raftNode) commitThrough(index uint64) error {
	rn.hardState.Commit = index
	if err := errors.Join(rn.saveCommit(), rn.driver.release()); err != nil {
		return err
	}
	return rn.driver.open()
}

// transferLeadership starts handing the leadership to the staying voter with the longest log.
func (rn *raftNode) transferLeadership() {
	if to := rn.transferee(func(liveness.Peer) bool { return true }); to != raft.None && !rn.handingOver() {
		rn.raft.TransferLeader(to)
	}
}

// transferee returns the fit and staying voter with the longest log, or raft.None.
func (rn *raftNode) transferee(fit func(liveness.Peer) bool) (transferee uint64) {
	var longest uint64
	rn.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		m, _ := rn.state.MemberByRaftID(ledgerstate.RaftID(id))
		peer := rn.driver.peer(m.Node)
		if m.RaftID != rn.id && m.Voter && peer.Fresh && !peer.Report.Stopping && fit(peer) && p.Match > longest {
			transferee, longest = id, p.Match
		}
	})
	return transferee
}

// handingOver reports whether a stopping node should stay a moment more. Once it has
// voted for the next leader, it has done all that it can.
func (rn *raftNode) handingOver() bool { return rn.raft.BasicStatus().LeadTransferee != raft.None }
