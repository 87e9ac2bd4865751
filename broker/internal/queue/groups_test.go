package queue

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/queueconf"
)

func filtered(id GroupID, name string, filters ...string) GroupDefinition {
	g := testGroup(id, name)
	g.Filters = filters
	return g
}

// addGroups adds them alone, and does not wait for their narrowing.
func (r *rig) addGroups(groups ...GroupDefinition) {
	r.def.Revision, r.def.Groups = r.def.Revision+1, append(r.def.Groups, groups...)
	r.commit(GroupRecord(testQueue, r.def.Revision, r.def.Revision, groups, nil))
}

// putOn puts one message on each subject, with that for its body.
func (r *rig) putOn(subjects ...string) {
	for _, subject := range subjects {
		require.Equal(r.t, Done, r.putMessage("", Message{Subject: []byte(subject), Body: []byte(subject)}).Outcome)
	}
}

// withGroups returns a rig in which each of some groups has a subject of its own.
func withGroups(t require.TestingT, count int, change func(*Definition)) *rig {
	r := newRig(t, func(def *Definition) {
		def.Groups = nil
		for i := range count {
			def.Groups = append(def.Groups, filtered(GroupID(i+1), fmt.Sprint("g", i), fmt.Sprint("s.", i)))
		}
		if change != nil {
			change(def)
		}
	})
	r.settle()
	return r
}

func TestAmongTenThousandGroupsAMessageConcernsOnlyThoseThatItMatches(t *testing.T) {
	r := withGroups(t, 10_000, nil)
	r.addGroups(filtered(20_000, "both", "s.7", "s.9999"))
	r.putOn("s.7", "s.9999", "nobody's")
	groups := &r.state.queues[testQueue].groups
	require.Empty(t, groups.broad)
	require.Len(t, groups.listers[0], 3)

	require.Empty(t, r.fetch("g8", 9))
	for group, want := range map[string][]string{"g7": {"s.7"}, "g9999": {"s.9999"}, "both": {"s.7", "s.9999"}} {
		sent := r.fetch(group, 9)
		require.Equal(t, want, r.bodies(sent))
		r.say(group, ack, sent...)
	}
	require.Zero(t, r.kept())
}

func TestANewFilterLeavesAGroupWhatItWasSentAndDeliversNothingThatItDoesNotMatch(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Retain, def.Groups[0].Filters = queueconf.Forever, []string{"a"} })
	r.state.sweepStride, r.replica.sweepStride = 1, 1
	for n := range Seq(3) {
		r.commit(SkipRecord(testQueue, n*chunkSpan))
		r.putOn("a", "b")
	}
	sent := r.fetch("g", 1)
	r.redefine(func(def *Definition) { def.Groups[0].Filters = []string{"b"} })
	r.restart()
	r.failOver()
	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 9, MaxBytes: 1 << 20, Deadline: Never}))
	after := append(r.settle()[0].Deliveries, r.fetch("g", 9)...)
	require.Equal(t, []string{"b", "b", "b"}, r.bodies(after))

	r.say("g", nak, sent...)
	require.Equal(t, []string{"a"}, r.bodies(r.fetch("g", 9)))
}

func TestWhatWasRetainedBeforeKeepUnmatchedIsStillRetainedAfterAGroupIsAdded(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Retain = time.Hour })
	r.putOn("a")
	r.say("g", ack, r.fetch("g", 1)...)
	r.redefine(func(def *Definition) { def.KeepUnmatched = true })
	r.addGroups(filtered(2, "h", "b"))
	r.pass(2 * time.Hour)
	require.Zero(t, r.kept())
}

func TestChangingAFilterAgainAndAgainTakesNoMoreMemory(t *testing.T) {
	r := newRig(t, nil)
	r.commit(SkipRecord(testQueue, 2*chunkSpan))
	r.putOn("a")
	for i := range 10 {
		r.redefine(func(def *Definition) { def.Groups[0].Filters = []string{"a", fmt.Sprint(i)} })
	}
	require.Len(t, r.state.queues[testQueue].groups.listers[2], 1)
}

func TestACheckpointInWhichARetainedMessageIsOwedIsRefused(t *testing.T) {
	r := newRig(t, nil)
	r.put("owed")
	r.state.queues[testQueue].retained.add(0, only(1), 0)
	_, err := Restore(bytes.NewReader(checkpointOf(t, r.state)), nil)
	require.ErrorIs(t, err, ErrMalformed)
}
