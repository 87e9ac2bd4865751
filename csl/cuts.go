package csl

import (
	"slices"
	"time"

	"go.etcd.io/raft/v3"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/liveness"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// Raft is content with a leader that reaches a majority. But a member that the leader does not
// reach has no ledger, and so cannot serve. This file moves the leadership to a node that all reach.

// These are in periods of Tuning.Silence.
const (
	// transferPause passes between one node's attempts. Raft takes no proposals during a
	// transfer, so one that fails must not be repeated at once.
	transferPause = 12
	// admissionWait is how long a follower gives the leader to admit a newcomer.
	admissionWait = 5
)

// cutTransfer times the transfers of leadership that cut links call for.
type cutTransfer struct {
	allowedAt time.Duration
	// askedAt is since when a newcomer has been asking to join, while asked is set.
	asked   bool
	askedAt time.Duration
}

// yieldIfCut hands the leadership from a node with a lasting cut link to a voter with none.
// That voter hears every report, so it hands over in its turn only to one that truly has none.
func (rn *raftNode) yieldIfCut() {
	d := rn.driver
	rn.cutTransfer.asked = false
	cutFrom := d.cuts.CutFrom(d.config.Node)
	if len(cutFrom) == 0 || rn.handingOver() {
		return
	}
	to := rn.transferee(func(p liveness.Peer) bool { return p.Report.ListsSilent && d.cuts.Whole(p.Node) })
	if to != raft.None {
		rn.transferForCut(ledgerstate.RaftID(to), "the leader's link with "+list(cutFrom)+" is cut")
	}
}

// leadIfNewcomerIsCut asks for the leadership when the leader leaves a newcomer waiting. A
// newcomer sends no heartbeats, so no report shows a cut between the two. Only the first of the
// live voters that follow does this, and not at level 1, whose leader may refuse the message.
func (rn *raftNode) leadIfNewcomerIsCut(liveVoters []cluster.NodeID) {
	d, c, leader := rn.driver, &rn.cutTransfer, rn.leaderName()
	first := slices.IndexFunc(liveVoters, func(node cluster.NodeID) bool { return node != leader })
	if first < 0 || liveVoters[first] != d.config.Node || !rn.caughtUp() || rn.stopping || rn.state.Level < cluster.Level2 {
		c.asked = false
		return
	}
	join, asked := rn.requestedJoin()
	if !asked || !c.asked {
		c.asked, c.askedAt = asked, d.clock.Now()
	}
	if d.clock.Now()-c.askedAt >= admissionWait*d.config.Tuning.Silence {
		rn.transferForCut(rn.id, "the leader does not admit "+string(join.Node))
	}
}

func (rn *raftNode) transferForCut(to ledgerstate.RaftID, reason string) {
	d := rn.driver
	if d.clock.Now() < rn.cutTransfer.allowedAt {
		return
	}
	rn.cutTransfer.allowedAt = d.clock.Now() + transferPause*d.config.Tuning.Silence
	d.log.Info("moving the ledger's leadership", "to", rn.nameOf(to), "reason", reason)
	rn.raft.TransferLeader(uint64(to))
}
