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

// majorityContact tracks whether this node hears a majority of the voters. After it has
// not, the whole network may have been down, and the nodes come back one by one. So
// until graceUntil a silent node is not taken for dead.
type majorityContact struct {
	had, lost  bool
	graceUntil time.Duration
}

func (rn *raftNode) noteMajorityContact() {
	voters, fresh := rn.state.Voters(), 0
	for _, node := range voters {
		if rn.driver.peer(node).Fresh {
			fresh++
		}
	}
	e, majority := &rn.majorityContact, 2*fresh > len(voters)
	if e.had && (e.lost || !majority) {
		e.graceUntil = rn.driver.clock.Now() + rn.driver.config.Tuning.Silence
	}
	e.had, e.lost = e.had || majority, e.had && !majority
}

// place proposes what the planner asks for. Raft's log must have been stored.
func (rn *raftNode) place() error {
	p := &rn.placement
	if !p.due || !rn.leading() || !rn.caughtUp() || rn.applied < p.awaited || rn.handingOver() {
		return nil
	}
	p.due = false
	p.planner.Timings = rn.driver.config.Tuning.timings()
	nodes := rn.observedNodes()
	commands := rn.valid(p.planner.Plan(rn.state, nodes, rn.driver.clock.Now()))

	change, alone := rn.requestedJoin()
	if last := len(commands) - 1; last >= 0 && commands[last].Kind.Reconfigures() {
		if !alone {
			change, alone = commands[last], true
		}
		commands = commands[:last]
	}
	p.awaited = rn.lastIndex()
	if err := rn.proposeLevel(nodes); err != nil {
		return err
	}
	if len(commands) > 0 {
		if err := rn.proposePlanned(commands...); err != nil {
			return err
		}
	}
	switch {
	case !alone:
		return nil
	case change.Kind == ledgerstate.Demote && change.RaftID == rn.id:
		rn.transferLeadership()
		return nil
	}
	return rn.proposePlanned(change)
}

// caughtUp reports whether this copy has caught up with a leader of the current term.
func (rn *raftNode) caughtUp() bool { return rn.leader() != 0 && rn.appliedTerm == rn.hardState.Term }

// valid leaves out commands that would change nothing, and so be planned for ever.
func (rn *raftNode) valid(commands []ledgerstate.Command) []ledgerstate.Command {
	trial := *rn.state
	return slices.DeleteFunc(commands, func(c ledgerstate.Command) bool { return trial.Apply(c) != nil })
}

func (rn *raftNode) proposePlanned(commands ...ledgerstate.Command) error {
	data, err := ledgerstate.Batch{Node: rn.driver.config.Node, Commands: commands}.Encode()
	if err != nil {
		return err
	}
	if commands[0].Kind.Reconfigures() {
		err = rn.raft.ProposeConfChange(&raftpb.ConfChange{Context: data})
	} else {
		err = rn.raft.Propose(data)
	}
	if err != nil {
		return nil // dropped, to be planned again
	}
	rn.placement.awaited++
	for _, c := range commands {
		rn.logChange(c)
	}
	return nil
}

func (rn *raftNode) logChange(c ledgerstate.Command) {
	switch log := rn.driver.log; {
	case c.Reason == "":
		log.Debug("changing the ledger", "change", c.String())
	case c.Kind.OnPartition():
		log.Info("changing the ledger", "partition", c.Partition, "lease", c.Lease, "change", c.String(), "reason", c.Reason)
	default:
		log.Info("changing the ledger", "change", c.String(), "reason", c.Reason)
	}
}

func (rn *raftNode) observedNodes() []ledgerstate.Node {
	current := map[ledgerstate.RaftID]bool{}
	rn.raft.WithProgress(func(id uint64, _ raft.ProgressType, p tracker.Progress) {
		current[ledgerstate.RaftID(id)] = p.State == tracker.StateReplicate && p.Match+maxLag >= rn.applied
	})
	d := rn.driver
	inGrace := d.clock.Now() < rn.majorityContact.graceUntil
	nodes := nodesOf(d.peers, d.cuts)
	for i := range nodes {
		m, _ := rn.state.Member(nodes[i].Node)
		nodes[i].Current = current[m.RaftID]
		nodes[i].Unheard = nodes[i].Unheard || inGrace && !nodes[i].Alive
	}
	return nodes
}

func nodesOf(peers []liveness.Peer, cuts ledgerstate.Links) []ledgerstate.Node {
	nodes := make([]ledgerstate.Node, len(peers))
	for i, p := range peers {
		nodes[i] = ledgerstate.Node{
			Node: p.Node, Alive: p.Alive, Unheard: p.Unheard, Run: p.Run, Report: p.Report,
			NewestLevel: p.Levels.Newest, HoldsLevel: p.Levels.Hold, Zone: p.Zone, CutFrom: cuts.CutFrom(p.Node),
		}
	}
	return nodes
}
