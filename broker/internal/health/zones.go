package health

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

const (
	// fewestZones is how many zones, and how many replicas, it takes to outlast the loss of one.
	fewestZones = 3
	// maxListed is how many names a sentence lists.
	maxListed = 8
)

// zoning is the members by zone. One with no zone is taken to be alone in one.
type zoning struct {
	ledger csl.Status
	// names is sorted.
	names []cluster.Zone
	of    map[cluster.NodeID]cluster.Zone
}

func newZoning(ledger csl.Status) zoning {
	z := zoning{ledger: ledger, of: map[cluster.NodeID]cluster.Zone{}}
	for _, m := range ledger.Members {
		if m.Zone != "" {
			z.names, z.of[m.Node] = append(z.names, m.Zone), m.Zone
		}
	}
	slices.Sort(z.names)
	z.names = slices.Compact(z.names)
	return z
}

// needed returns the zones without any one of which a has no majority.
func (z zoning) needed(a cluster.Assignment) (zones []string) {
	for _, zone := range z.names {
		if !a.Majority(func(node cluster.NodeID) bool { return z.of[node] != zone }) {
			zones = append(zones, string(zone))
		}
	}
	return zones
}

// notSpread says what the loss of one zone would stop, and why.
func (z zoning) notSpread() (sentences []string) {
	if len(z.names) == 0 {
		return nil
	}
	var voters cluster.Assignment
	var unzoned, zones, partitions []string
	for _, m := range z.ledger.Members {
		if m.Voter {
			voters.Replicas = append(voters.Replicas, cluster.Replica{Node: m.Node})
		}
		if m.Zone == "" && m.Joined {
			unzoned = append(unzoned, string(m.Node))
		}
	}
	for _, p := range z.ledger.Partitions {
		if needed := z.needed(p.Assignment); len(needed) > 0 {
			zones, partitions = append(zones, needed...), append(partitions, fmt.Sprint(p.Partition))
		}
	}
	if len(partitions) > 0 {
		slices.Sort(zones)
		noun := "partitions"
		if len(partitions) == 1 {
			noun = "partition"
		}
		sentences = append(sentences, fmt.Sprintf("%s %s would not outlast the loss of zone %s: %s",
			noun, list(partitions, "and"), list(slices.Compact(zones), "or"), z.replicaCause()))
	}
	if needed := z.needed(voters); len(needed) > 0 {
		sentences = append(sentences, fmt.Sprintf("the ledger would not outlast the loss of zone %s: %s", list(needed, "or"), z.voterCause()))
	}
	if len(unzoned) > 0 {
		sentences = append(sentences, fmt.Sprintf("no zone is known for %s: start every node with --zone", list(unzoned, "or")))
	}
	return sentences
}

const belowLevel = "zones take effect at feature level 2"

func (z zoning) replicaCause() string {
	count := z.ledger.Replicas
	host := func(m csl.MemberStatus) bool { return m.Joined && !m.Draining }
	fit := func(m csl.MemberStatus) bool { return host(m) && m.Alive && !m.Report.Full }
	switch zones := z.count(host, 1); {
	case z.ledger.Level < cluster.Level2:
		return belowLevel
	case zones < fewestZones:
		return fmt.Sprintf("that takes nodes in %d zones, and those that can hold replicas are in %d", fewestZones, zones)
	case count < fewestZones:
		return fmt.Sprintf("that takes %d replicas, and the cluster keeps %d; see 'holdfast cluster replicas'", fewestZones, count)
	case z.count(host, minority(count)) < count:
		return fmt.Sprintf("one zone may hold only %d of %d replicas, and the other zones have too few nodes for the rest", minority(count), count)
	case z.count(fit, minority(count)) < count:
		return "the nodes that should take replicas are down or full"
	}
	return "replicas have yet to move, which they do once the cluster is steady, or after 'holdfast partition rebalance'"
}

func (z zoning) voterCause() string {
	candidate := func(m csl.MemberStatus) bool { return m.Joined && !m.Removing }
	switch zones := z.count(candidate, 1); {
	case z.ledger.Level < cluster.Level2:
		return belowLevel
	case zones < fewestZones:
		return fmt.Sprintf("that takes nodes in %d zones, and those that can vote are in %d", fewestZones, zones)
	case zones == fewestZones && z.ledger.Replicas > fewestZones && z.count(candidate, minority(ledgerstate.MaxVoters)) < ledgerstate.MaxVoters:
		return "the other zones have too few nodes to outvote it"
	}
	return "votes have yet to move, which they do when the nodes of every zone are up"
}

// minority is how many of count can be lost.
func minority(count int) int { return (count - 1) / 2 }

// count counts the chosen members, but no more than perZone of any one zone.
func (z zoning) count(chosen func(csl.MemberStatus) bool, perZone int) (total int) {
	taken := map[cluster.Zone]int{}
	for _, m := range z.ledger.Members {
		if chosen(m) && (m.Zone == "" || taken[m.Zone] < perZone) {
			taken[m.Zone]++
			total++
		}
	}
	return total
}

// list gives "a, b and c".
func list(items []string, conjunction string) string {
	if len(items) > maxListed {
		items = append(items[:maxListed-1:maxListed-1], fmt.Sprintf("%d more", len(items)-maxListed+1))
	}
	last := len(items) - 1
	if last == 0 {
		return items[0]
	}
	return strings.Join(items[:last], ", ") + " " + conjunction + " " + items[last]
}
