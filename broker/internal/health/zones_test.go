package health

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
)

// zoned is healthy, with a voter for each letter of layout in the zone of that name. A dot is no zone.
func zoned(layout string) *Facts {
	f := healthy()
	f.Ledger.Replicas = 3
	for i, letter := range layout {
		if i == len(f.Ledger.Members) {
			f.Ledger.Members = append(f.Ledger.Members, csl.MemberStatus{
				Member: csl.Member{Node: cluster.NodeID(rune('a' + i))}, Joined: true, Alive: true, Report: cluster.NodeReport{Available: true},
			})
		}
		f.Ledger.Members[i].Zone, f.Ledger.Members[i].Voter = cluster.Zone(strings.Trim(string(letter), ".")), true
	}
	return f
}

func TestStatusSaysWhatIsNotSpreadAndWhy(t *testing.T) {
	require.Empty(t, Assess(*zoned("...")).NotSpread)
	require.Empty(t, Assess(*zoned("xyz")).NotSpread)
	status := Assess(*zoned("xxy"))
	require.True(t, status.Healthy)
	require.Equal(t, []string{"x"}, status.Partitions[0].NeedsZones)
	require.Equal(t, []string{
		"partition 0 would not outlast the loss of zone x: that takes nodes in 3 zones, and those that can hold replicas are in 2",
		"the ledger would not outlast the loss of zone x: that takes nodes in 3 zones, and those that can vote are in 2",
	}, status.NotSpread)

	for cause, story := range map[string]struct {
		layout string
		change func(*csl.Status)
	}{
		"no zone is known for b or c":          {"x..", func(*csl.Status) {}},
		"zones take effect at feature level 2": {"xxyz", func(s *csl.Status) { s.Level = cluster.Level1 }},
		"replicas have yet to move":            {"xxyz", func(*csl.Status) {}},
		"votes have yet to move":               {"xyzx", func(*csl.Status) {}},
		"are down or full":                     {"xxyz", func(s *csl.Status) { s.Members[3].Alive = false }},
		"can hold replicas are in 2":           {"xxyz", func(s *csl.Status) { s.Members[3].Draining = true }},
		"may hold only 1 of 4 replicas":        {"xxyz", func(s *csl.Status) { s.Replicas = 4 }},
		"too few nodes to outvote it":          {"xxxyz", func(s *csl.Status) { s.Replicas = 5 }},
		"zone x or y: that takes 3 replicas, and the cluster keeps 2": {"xyz", func(s *csl.Status) {
			s.Replicas, s.Partitions[0].Replicas = 2, s.Partitions[0].Replicas[:2]
		}},
	} {
		f := zoned(story.layout)
		story.change(&f.Ledger)
		require.Contains(t, strings.Join(Assess(*f).NotSpread, "\n"), cause)
	}
}

func TestLongListIsCutShort(t *testing.T) {
	require.Equal(t, "a, b, c, d, e, f, g and 3 more", list(strings.Split("abcdefghij", ""), "and"))
}
