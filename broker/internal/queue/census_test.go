package queue

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestACensusCountsOnlyTheChosenGroups(t *testing.T) {
	const groups = 2*groupsAtOnce + 1
	r := newRig(t, func(def *Definition) {
		def.Groups = nil
		for i := range groups {
			g := testGroup(GroupID(i+1), fmt.Sprintf("g%03d", i))
			g.Filters = []string{g.Name}
			def.Groups = append(def.Groups, g)
		}
	})
	r.settle()
	for _, g := range r.def.Groups {
		r.putMany(int(g.ID), Message{Subject: []byte(g.Name), Key: 1})
		r.putMessage("", Message{Subject: []byte(g.Name), Delay: time.Hour})
	}
	for i, tally := range r.summary().Tallies {
		require.Equal(t, Tally{Pending: int64(i + 2), Ready: 1, Blocked: int64(i), Delayed: 1, Oldest: r.now}, tally, "a key is held only by what the group matches")
	}
	chosen := func(choice GroupChoice) (names []string) {
		census, _ := r.state.CensusOf(testQueue, choice)
		summary, tallies := census.Count(r.now)
		require.Len(t, tallies, len(summary.Groups))
		require.Equal(t, groups, census.GroupCount())
		for _, g := range summary.Groups {
			names = append(names, g.Name)
		}
		return names
	}
	require.Equal(t, []string{"g008", "g009"}, chosen(GroupChoice{After: "g007", Limit: 2}))
	require.Equal(t, []string{"g001", "g100"}, chosen(GroupChoice{Names: []string{"g100", "absent", "g001", "g100"}}))
	require.Empty(t, chosen(GroupChoice{Names: []string{}}))
}
