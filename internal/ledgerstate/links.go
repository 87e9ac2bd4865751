package ledgerstate

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// cutLink is one direction of a link that does not work, between two members that are up.
type cutLink struct {
	// to does not hear from.
	from, to cluster.NodeID
}

// cutsShownBy returns the cuts that the reports of the live peers show, in the peers' order. A
// member is up if it is alive, or if a live peer hears it. A cut between two members of the
// first release shows in no report.
func cutsShownBy(peers []cluster.Peer) []cutLink {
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
	var cuts []cutLink
	for _, p := range peers {
		if !p.Alive {
			continue
		}
		for _, node := range p.Report.Silent {
			if heard, member := alive[node]; heard || member && unheardBy[node] < witnesses {
				cuts = append(cuts, cutLink{from: node, to: p.Node})
			}
		}
	}
	return cuts
}

// mendFactor is how many times as long a link must work, as it was cut, for that to be
// forgotten. So a link that keeps failing comes to count as cut, however short each failure.
const mendFactor = 4

// Links tells lasting cuts from those that show for a moment whenever a node comes or goes,
// because its peers do not all notice at once. Every node keeps one, so a new leader knows
// how long each cut has lasted. The zero Links is ready for use, and a copy of one never changes.
type Links struct {
	observedAt time.Duration
	// present is what the last observation showed.
	present []cutLink
	// ages says how long each present or recent cut has lasted. There are at most two for each
	// pair of nodes that have lately been members.
	ages map[cutLink]time.Duration
	// lasting lists the other ends of each member's links with a lasting cut, in either direction.
	lasting map[cluster.NodeID][]cluster.NodeID
}

// Observe notes the cuts that peers show now, on any clock that never goes back.
func (l *Links) Observe(peers []cluster.Peer, now time.Duration, timings Timings) {
	elapsed, ages := now-l.observedAt, map[cutLink]time.Duration{}
	for cut, age := range l.ages {
		if left := age - elapsed/mendFactor; left > 0 {
			ages[cut] = left
		}
	}
	for _, cut := range l.present {
		ages[cut] = min(l.ages[cut]+elapsed, 2*timings.patience())
	}
	*l = Links{observedAt: now, present: cutsShownBy(peers), ages: ages, lasting: map[cluster.NodeID][]cluster.NodeID{}}
	for _, cut := range l.present {
		if ages[cut] >= timings.patience() && !slices.Contains(l.lasting[cut.to], cut.from) {
			l.lasting[cut.to] = append(l.lasting[cut.to], cut.from)
			l.lasting[cut.from] = append(l.lasting[cut.from], cut.to)
		}
	}
}

// CutFrom returns the members with which node's link has a lasting cut. The slice is shared.
func (l *Links) CutFrom(node cluster.NodeID) []cluster.NodeID { return l.lasting[node] }

// Whole reports whether none of node's links has a cut, however new.
func (l *Links) Whole(node cluster.NodeID) bool {
	return !slices.ContainsFunc(l.present, func(c cutLink) bool { return c.from == node || c.to == node })
}
