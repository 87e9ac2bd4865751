package queue

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func diesOf(reason string) Confirm { return Confirm{Action: ActionTerm, Reason: reason} }

func TestDeathsAreSummedUpByGroupAndReasonAsTheyWere(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups = append(def.Groups, testGroup(2, "h")) })
	r.putMany(6, Message{})
	require.Zero(t, r.state.DeadGroups(testQueue).Deaths())

	sent, first := r.fetch("g", 6), r.now
	r.say("g", diesOf("bad card"), sent[:2]...)
	r.say("g", diesOf("no stock"), sent[2])
	r.say("g", nak, sent[3])
	r.pass(time.Second)
	r.say("g", diesOf("bad card"), sent[4])
	r.say("h", diesOf("bad card"), r.fetch("h", 2)...)

	before := r.state.DeadGroups(testQueue)
	r.decideAll(1, Discard)
	require.Equal(t, Deaths{Total: 6, Examined: 6, Reasons: []DeathReason{
		{"g", "bad card", 3, r.now}, {"h", "bad card", 2, r.now}, {"g", "no stock", 1, first},
	}}, before.Deaths())
	require.Equal(t, []DeathReason{{"h", "bad card", 2, r.now}}, r.state.DeadGroups(testQueue).Deaths().Reasons)
}

func TestOfVeryManyDeathsOnlyEachGroupsLatestAreExamined(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups = append(def.Groups, testGroup(2, "h")) })
	const share, rare = deathSample / 2, 2 * maxReasons
	r.putMany(100+share, Message{})
	r.say("h", diesOf("the only one"), r.fetch("h", 2)...)
	r.say("g", diesOf("long ago"), r.fetch("g", 100)...)
	r.say("g", diesOf("lately"), r.fetch("g", share-rare)...)
	for i, d := range r.fetch("g", rare) {
		r.say("g", diesOf(fmt.Sprint("order ", i)), d)
	}

	deaths := r.state.DeadGroups(testQueue).Deaths()
	require.EqualValues(t, 100+share+2, deaths.Total)
	require.EqualValues(t, share+2, deaths.Examined)
	require.Len(t, deaths.Reasons, maxReasons)
	require.Equal(t, []DeathReason{{"g", "lately", share - rare, r.now}, {"h", "the only one", 2, r.now}}, deaths.Reasons[:2])
}
