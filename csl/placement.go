package csl

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"
	"go.etcd.io/raft/v3/raftpb"
	"go.etcd.io/raft/v3/tracker"

	"github.com/holdfast/holdfast/csl/internal/liveness"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// maxLag is how many entries a member's copy may be behind and still be given a vote.
const maxLag = 64

// placement runs the planner for one term's leader.
type placement struct {
	planner ledgerstate.Planner
	// due is set when something has happened since the last plan.
	due bool
	// awaited is the last entry of the last plan. The next waits for it, so nothing
	// is proposed twice and one change of voters is under way at a time.
	awaited uint64
}

// earshot tracks whether this node hears a majority of the voters. When it has not,
// the network as a whole may have been away, and nodes come back one by one. So until
// excusedUntil their silence is not held against them.
type earshot struct {
	had, lost    bool
	excusedUntil time.Duration
}

func (s *seat) noteEarshot() {
	voters, fresh := s.state.Voters(), 0
	for _, node := range voters {
		if s.driver.peer(node).Fresh {
			fresh++
		}
	}
	e, majority := &s.earshot, 2*fresh > len(voters)
	if e.had && (e.lost || !majority) {
		e.excusedUntil = s.driver.clock.Now() + s.driver.config.Tuning.Silence
	}
	e.had, e.lost = e.had || majority, e.had && !majority
}

// place proposes what the planner asks for. Raft's log must have been stored.
func (s *seat) place() error {
	p, tuning := &s.placement, s.driver.config.Tuning
	if !p.due || !s.leading() || !s.settled() || s.applied < p.awaited || s.handingOver() {
		return nil
	}
	p.due = false
	p.planner.Timings = ledgerstate.Timings{Patience: tuning.Patience, Steady: tuning.Steady}
	nodes := s.survey()
	commands := s.valid(p.planner.Plan(s.state, nodes, s.driver.clock.Now()))

	change, reconfigures := s.applicant()
	if last := len(commands) - 1; last >= 0 && commands[last].Kind.Reconfigures() {
		if !reconfigures {
			change, reconfigures = commands[last], true
		}
		commands = commands[:last]
	}
	p.awaited = s.lastIndex()
	if err := s.proposeLevel(nodes); err != nil {
		return err
	}
	if len(commands) > 0 {
		if err := s.proposePlanned(commands...); err != nil {
			return err
		}
	}
	switch {
	case !reconfigures:
		return nil
	case change.Kind == ledgerstate.Demote && change.RaftID == s.id:
		s.abdicate()
		return nil
	}
	return s.proposePlanned(change)
}

// settled reports whether this copy has caught up with a leader of the current term.
func (s *seat) settled() bool { return s.leader() != 0 && s.appliedTerm == s.promise.Term }

// valid leaves out commands that would change nothing, and so be planned for ever.
func (s *seat) valid(commands []ledgerstate.Command) []ledgerstate.Command {
	trial := *s.state
	return slices.DeleteFunc(commands, func(c ledgerstate.Command) bool { return trial.Apply(c) != nil })
}

func (s *seat) proposePlanned(commands ...ledgerstate.Command) error {
	data, err := ledgerstate.Batch{Node: s.driver.config.Node, Commands: commands}.Encode()
	if err != nil {
		return err
	}
	if commands[0].Kind.Reconfigures() {
		err = s.raft.ProposeConfChange(&raftpb.ConfChange{Context: data})
	} else {
		err = s.raft.Propose(data)
	}
	if err != nil {
		return nil // dropped, to be planned again
	}
	s.placement.awaited++
	for _, c := range commands {
		s.logChange(c)
	}
	return nil
}

func (s *seat) logChange(c ledgerstate.Command) {
	switch log := s.driver.log; {
	case c.Reason == "":
		log.Debug("changing the ledger", "change", c.String())
	case c.Kind.OnPartition():
		log.Info("changing the ledger", "partition", c.Partition, "lease", c.Lease, "change", c.String(), "reason", c.Reason)
	default:
		log.Info("changing the ledger", "change", c.String(), "reason", c.Reason)
	}
}

func (s *seat) survey() []ledgerstate.Node {
	current := map[ledgerstate.RaftID]bool{}
	s.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		current[ledgerstate.RaftID(id)] = p.State == tracker.StateReplicate && p.Match+maxLag >= s.applied
	})
	d := s.driver
	excused := d.clock.Now() < s.earshot.excusedUntil
	nodes := nodesOf(d.peers)
	for i := range nodes {
		m, _ := s.state.Member(nodes[i].Node)
		nodes[i].Current = current[m.RaftID]
		nodes[i].Unheard = nodes[i].Unheard || excused && !nodes[i].Alive
	}
	return nodes
}

func nodesOf(peers []liveness.Peer) []ledgerstate.Node {
	nodes := make([]ledgerstate.Node, len(peers))
	for i, p := range peers {
		nodes[i] = ledgerstate.Node{
			Node: p.Node, Alive: p.Alive, Unheard: p.Unheard, Run: p.Run, Report: p.Report,
			NewestLevel: p.Levels.Newest, HoldsLevel: p.Levels.Hold,
		}
	}
	return nodes
}
