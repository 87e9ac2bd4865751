package csl

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
)

// waiting says, for an operator, why the view is not yet Started, Connected and Seated.
func (d *driver) waiting(view cluster.View) string {
	switch {
	case d.fault != nil:
		return "the ledger has failed: " + d.fault.Error()
	case d.raftNode == nil:
		return d.waitingToJoin()
	case !view.Connected:
		return d.waitingForLeader()
	case !d.raftNode.started():
		return "waiting for the ledger to record this start"
	case !view.Seated:
		return "waiting for its vote in the ledger"
	}
	return ""
}

func (d *driver) waitingForLeader() string {
	voters := d.raftNode.state.Voters()
	var absent []string
	for _, node := range voters {
		switch g := d.recentGreeting(node); {
		case d.peer(node).Alive:
		case g == nil:
			absent = append(absent, string(node)+" is not answering")
		case g.Cluster == 0:
			absent = append(absent, string(node)+" has lost its ledger")
		case cluster.ID(g.Cluster) != d.identity.Cluster:
			absent = append(absent, string(node)+" is in another cluster")
		default:
			absent = append(absent, string(node)+" sends no heartbeats")
		}
	}
	if len(absent) == 0 {
		return "waiting for the ledger to elect a leader"
	}
	if 2*len(absent) < len(voters) {
		return "waiting for the ledger to elect a leader that this node reaches: " + strings.Join(absent, ", ")
	}
	return fmt.Sprintf("waiting for %d of the ledger's %d voters: %s", len(voters)/2+1, len(voters), strings.Join(absent, ", "))
}

func (d *driver) waitingToJoin() string {
	for _, node := range d.knownNodes() {
		switch g := d.recentGreeting(node); {
		case g.GetRecord() == nil:
		case !g.Record.Member:
			return fmt.Sprintf("%s is not a member of the cluster that %s is in; add it with `holdfast member add`", d.config.Node, node)
		case g.Record.Taken:
			return fmt.Sprintf("another process named %s is running in this cluster", d.config.Node)
		case g.Trouble != "":
			return fmt.Sprintf("cannot join yet: %s is %s", node, g.Trouble)
		default:
			return "waiting for the ledger to admit this node"
		}
	}
	if !d.blank() {
		return fmt.Sprintf("this node has lost its ledger, and waits for a copy from %s; if no majority has one, see `holdfast recover`", list(d.knownNodes()))
	}
	var silent []cluster.NodeID
	for _, node := range d.knownNodes() {
		switch g := d.recentGreeting(node); {
		case g == nil:
			silent = append(silent, node)
		case !g.Blank:
			return fmt.Sprintf("cannot found a cluster: %s has been in one, and has lost its ledger; see `holdfast recover`", node)
		case !d.sameMembers(g.Members):
			return fmt.Sprintf("cannot found a cluster: %s lists the members as %s, and this node as %s", node, list(g.Members), list(d.config.names()))
		}
	}
	if len(silent) > 0 {
		return fmt.Sprintf("waiting for %s: founding a cluster takes all of its members", list(silent))
	}
	return fmt.Sprintf("waiting for %s to found the cluster", d.config.Members[0].Node)
}

// sameMembers reports whether another node would found the same cluster as this one.
func (d *driver) sameMembers(theirs []string) bool {
	ours := texts(d.config.names())
	return len(theirs) > 0 && theirs[0] == ours[0] && slices.Equal(slices.Sorted(slices.Values(theirs)), slices.Sorted(slices.Values(ours)))
}

func texts[T ~string](names []T) []string {
	texts := make([]string, len(names))
	for i, name := range names {
		texts[i] = string(name)
	}
	return texts
}

func list[T ~string](names []T) string { return strings.Join(texts(names), ", ") }
