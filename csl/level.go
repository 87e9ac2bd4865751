package csl

import (
	"fmt"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/cslpb"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// The feature level rises in two steps. The leader appends a RaiseLevel, and each node
// that applies it writes its journal again in that level's version.
//
// An older build serves only after it has applied its own start. If that start follows
// the RaiseLevel in the log, the build stops before it gets there. The leader sees to it
// that no such start comes before.

// proposeLevel appends the RaiseLevel that is due, if one is. Only the leader calls it,
// so the entry is never forwarded, and Raft commits it after these very entries or not at all.
func (rn *raftNode) proposeLevel(nodes []ledgerstate.Node) error {
	if rn.state.Level >= rn.driver.config.newestLevel || rn.raft.HasReady() {
		return nil // with a Ready waiting, Raft may hold entries that are not yet in rn.entries
	}
	if _, due := ledgerstate.PlanLevel(rn.state, nodes); !due {
		return nil
	}
	// An entry that is not yet applied may start another run, or add a member.
	pending, err := rn.unapplied()
	if err != nil {
		return err
	}
	ahead := *rn.state
	if err := applyAll(&ahead, pending); err != nil {
		return err
	}
	if raise, due := ledgerstate.PlanLevel(&ahead, nodes); due {
		return rn.proposePlanned(raise)
	}
	return nil
}

// raiseJournal brings the journal's version up to the level that has been applied.
// The entries stay in memory, so that a follower is sent the rise and not a snapshot.
func (rn *raftNode) raiseJournal() error {
	d, level := rn.driver, rn.state.Level
	if level <= d.journal.Level() {
		return nil
	}
	if err := d.checkLevel(level, "the cluster"); err != nil {
		return err
	}
	if err := rn.saveSnapshot(); err != nil {
		return err
	}
	d.log.Info("the feature level has risen", "feature_level", level)
	return nil
}

// survivorLevel returns the level of a member's folder if that has survived a recovery,
// and otherwise zero. The recovered ledger may have missed a rise that the survivor saw,
// and whose records are in the survivor's replicas.
func survivorLevel(m ledgerstate.Member, g *cslpb.Greeting) cluster.Level {
	if !m.Survivor {
		return 0
	}
	return cluster.Level(g.Level)
}

// checkLevel stops a node whose build does not understand the level that holder is at.
func (d *driver) checkLevel(level cluster.Level, holder string) error {
	if newest := d.config.newestLevel; level > newest {
		return fmt.Errorf("%w: %s is %s", ErrFormat, holder, tooNew(level, newest))
	}
	return nil
}

func tooNew(level, newest cluster.Level) string {
	return fmt.Sprintf("at feature level %d, and this node's build understands only level %d; run a newer Holdfast", level, newest)
}

// newestLevelOf returns the highest level that a greeting's sender understands. The
// first release does not say.
func newestLevelOf(g *cslpb.Greeting) cluster.Level {
	return max(cluster.Level(g.GetNewestLevel()), cluster.Level1)
}
