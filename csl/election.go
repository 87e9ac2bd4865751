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
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// election starts elections as soon as the monitor finds the leader dead, instead of
// after Raft's timeout. Pre-votes keep a node that is wrong from doing any harm.
type election struct {
	timer *time.Timer
	// leader and term are the last that elect saw.
	leader ledgerstate.RaftID
	term   uint64
	// ledAt is when this node last had word from a leader, or led a live majority.
	ledAt time.Duration
	led   bool
	// forgotten is the run of the leader last taken for dead.
	forgotten cluster.RunID

	// leaderless is set once a campaign has been scheduled for campaignAt, and
	// failed counts the terms that have passed since with no leader.
	leaderless bool
	campaignAt time.Duration
	failed     int
	// plea is the latest request for a pre-vote. Raft ignores one while it has a
	// leader, and the sender may only have been the first to notice.
	plea   *raftpb.Message
	pleaAt time.Duration
}

// alarm fires when a campaign is due. It is nil for no seat.
func (s *seat) alarm() <-chan time.Time {
	if s == nil {
		return nil
	}
	return s.election.timer.C
}

func (s *seat) leader() ledgerstate.RaftID { return ledgerstate.RaftID(s.raft.BasicStatus().Lead) }

func (s *seat) leading() bool { return s.leader() == s.id }

func (s *seat) leaderName() cluster.NodeID { return s.nameOf(s.leader()) }

// connected rides out the finding of a dead leader and the election of the next.
func (s *seat) connected() bool {
	return s.election.led && s.driver.clock.Now()-s.election.ledAt < 5*s.driver.config.Tuning.Silence
}

// hear sees each message before Raft does.
func (e *election) hear(s *seat, m *raftpb.Message) {
	switch now := s.driver.clock.Now(); m.GetType() {
	case raftpb.MsgApp, raftpb.MsgHeartbeat:
		if m.GetTerm() >= s.promise.Term {
			e.led, e.ledAt = true, now
		}
	case raftpb.MsgPreVote:
		if ledgerstate.RaftID(m.GetFrom()) == s.leader() && m.GetTerm() > s.promise.Term {
			_ = s.raft.ForgetLeader() // it has restarted, too quickly to be missed
		}
		e.plea, e.pleaAt = m, now
	default:
	}
}

// forgetDeadLeader frees this node to vote. A leader that goes on leading after it was
// taken for dead is followed for as long as it does.
func (s *seat) forgetDeadLeader() {
	d, e := s.driver, &s.election
	leader := d.peer(s.leaderName())
	if leader.Alive {
		e.forgotten = 0
	}
	if leader.Alive || leader.Run == 0 || leader.Run == e.forgotten && d.clock.Now()-e.ledAt < 2*d.config.Tuning.tick() {
		return
	}
	_ = s.raft.ForgetLeader() // never fails
	if e.plea != nil && d.clock.Now()-e.pleaAt < d.config.Tuning.Silence {
		_ = s.raft.Step(e.plea)
	}
	e.forgotten, e.plea = leader.Run, nil
}

func (s *seat) elect() {
	d, e := s.driver, &s.election
	s.forgetDeadLeader()
	voters := s.state.Voters()
	size := len(voters)
	voters = slices.DeleteFunc(voters, func(node cluster.NodeID) bool { return !d.peer(node).Alive })
	quorum := 2*len(voters) > size

	leader, newTerm := s.leader(), s.promise.Term != e.term
	if leader != 0 && (leader != e.leader || newTerm) {
		d.log.Info("the ledger has a leader", "leader", s.leaderName(), "term", s.promise.Term)
		s.placement, s.start = placement{due: true}, attempt{}
		d.proposals.resend()
	}
	begun := e.term != 0
	e.leader, e.term = leader, s.promise.Term
	if leader == s.id && quorum {
		e.led, e.ledAt = true, d.clock.Now()
	}
	rank := slices.Index(voters, d.config.Node)
	if leader != 0 || !quorum || rank < 0 {
		e.leaderless, e.failed = false, 0
		if leader == s.id && s.resigning {
			s.abdicate()
		}
		return
	}
	s.campaignInTurn(rank, newTerm && begun)
}

// campaignInTurn has the live voters campaign one after another, so that votes are
// seldom split. A new term means that votes are being synced, which gets more time
// with each term that comes to nothing.
func (s *seat) campaignInTurn(rank int, newTerm bool) {
	e, now, beat := &s.election, s.driver.clock.Now(), s.driver.config.Tuning.Heartbeat
	turn := time.Duration(rank) * beat / 2
	switch {
	case newTerm:
		e.campaignAt = now + (4*beat+4*turn)<<min(e.failed, 4)
		e.failed++
	case !e.leaderless:
		e.campaignAt = now + turn
	}
	e.leaderless = true
	if now >= e.campaignAt {
		_ = s.raft.Campaign() // never fails
		e.campaignAt = now + 2*beat + turn
	}
	e.timer.Reset(e.campaignAt - now)
}

// missedChangeOfVoters reports whether a peer has applied a change of voters that this
// node holds, but does not know to be committed. In Raft only a leader would tell it.
// Yet if its log is the longest, and it counts by the old voters, none may be elected.
func (s *seat) missedChangeOfVoters(applied, appliedTerm uint64) bool {
	if applied <= s.promise.Commit || s.leading() {
		return false
	}
	if term, err := s.entries.Term(applied); err != nil || term != appliedTerm {
		return false
	}
	entries, _ := s.entries.Entries(s.promise.Commit+1, applied+1, math.MaxUint64) // they are all there
	return slices.ContainsFunc(entries, func(e *raftpb.Entry) bool { return e.GetType() == raftpb.EntryConfChange })
}

// commitThrough ends this seat and opens the next, since a restart is the only other
// way in which Raft takes a commit index.
func (s *seat) commitThrough(index uint64) error {
	s.promise.Commit = index
	if err := errors.Join(s.saveCommit(), s.driver.release()); err != nil {
		return err
	}
	return s.driver.open()
}

// abdicate starts handing the leadership to the staying voter with the longest log.
func (s *seat) abdicate() {
	if s.raft.BasicStatus().LeadTransferee != raft.None {
		return
	}
	var heir, longest uint64
	s.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		m, _ := s.state.MemberByRaftID(ledgerstate.RaftID(id))
		peer := s.driver.peer(m.Node)
		if m.RaftID != s.id && m.Voter && peer.Fresh && !peer.Report.Stopping && p.Match > longest {
			heir, longest = id, p.Match
		}
	})
	if heir != raft.None {
		s.raft.TransferLeader(heir)
	}
}

// handingOver reports whether a stopping node should stay a moment more. Once it has
// voted for its heir, it has done all that it can.
func (s *seat) handingOver() bool { return s.raft.BasicStatus().LeadTransferee != raft.None }
