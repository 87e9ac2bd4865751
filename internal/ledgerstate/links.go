package ledgerstate

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// Cut is one direction of a link that does not work, between two members that are up.
type Cut struct {
	// To does not hear From.
	From, To cluster.NodeID
}

// Cuts returns the cuts that the reports of the live peers show, in the peers' order. A
// member is up if it is alive, or if a live peer hears it. A cut between two members of the
// first release shows in no report.
func Cuts(peers []cluster.Peer) []Cut {
	// unheardBy counts, for each member, the witnesses that do not hear it.
	witnesses, unheardBy := 0, map[cluster.NodeID]int{}
	alive := make(map[cluster.NodeID]bool, len(peers))
	for _, p := range peers {
		alive[p.Node] = p.Alive
		if p.Alive && p.Report.ListsSilent {
			witnesses++
			for _, node := range p.Report.Silent {
				unheardBy[node]++
			}
		}
	}
	var cuts []Cut
	for _, p := range peers {
		if !p.Alive {
			continue
		}
		for _, node := range p.Report.Silent {
			if heard, member := alive[node]; heard || member && unheardBy[node] < witnesses {
				cuts = append(cuts, Cut{From: node, To: p.Node})
			}
		}
	}
	return cuts
}

// Links tells lasting cuts from those that show for a moment whenever a node comes or goes,
// because its peers do not all notice at once. Every node keeps one, so a new leader knows
// how long each cut has lasted. The zero Links is ready for use, and a copy of one never changes.
type Links struct {
	// since has the time at which each present cut was first seen. There are no more of them
	// than pairs of members.
	since map[Cut]time.Duration
	// lasting lists the other ends of each member's links with a lasting cut, in either direction.
	lasting map[cluster.NodeID][]cluster.NodeID
}

// Observe notes the cuts that peers show now, on any clock that never goes back.
func (l *Links) Observe(peers []cluster.Peer, now time.Duration, timings Timings) {
	earlier := l.since
	l.since, l.lasting = map[Cut]time.Duration{}, map[cluster.NodeID][]cluster.NodeID{}
	for _, cut := range Cuts(peers) {
		since, known := earlier[cut]
		if !known {
			since = now
		}
		l.since[cut] = since
		if now-since >= timings.patience() && !slices.Contains(l.lasting[cut.To], cut.From) {
			l.lasting[cut.To] = append(l.lasting[cut.To], cut.From)
			l.lasting[cut.From] = append(l.lasting[cut.From], cut.To)
		}
	}
}

// CutFrom returns the members with which node's link has a lasting cut. The slice is shared.
func (l *Links) CutFrom(node cluster.NodeID) []cluster.NodeID { return l.lasting[node] }

// Whole reports whether none of node's links has a cut, however new.
func (l *Links) Whole(node cluster.NodeID) bool {
	for cut := range l.since {
		if cut.From == node || cut.To == node {
			return false
		}
	}
	return true
}
