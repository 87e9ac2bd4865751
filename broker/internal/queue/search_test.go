package queue

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// List leaves out what depends on the time.
func (s *Search) List() []Listed {
	list, _ := s.ListAt(0)
	for i := range list {
		list[i].State, list[i].Due = "", 0
	}
	return list
}

func (r *rig) find(filter Filter) (found []string) {
	filter.Limit = 100
	search, err := r.state.Search(testQueue, filter)
	require.NoError(r.t, err)
	list, next := search.ListAt(r.now)
	require.Zero(r.t, next)
	for _, l := range list {
		text := fmt.Sprint(l.Seq, " ", l.State)
		if l.Due != 0 {
			text += " in " + time.Duration(l.Due-r.now).String()
		}
		found = append(found, text)
	}
	return found
}

func TestMessagesAreFoundByStateKeyAndSubject(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Retain, def.Groups[0].HoldOnDead = queueconf.Forever, true })
	for _, m := range []Message{
		{Subject: []byte("a.done")}, {Subject: []byte("a.dead"), Key: KeyOf([]byte("x"))}, {Key: KeyOf([]byte("y"))}, {},
	} {
		r.putMessage("", m)
	}
	sent := r.fetch("g", 4)
	r.say("g", ack, sent[0])
	r.say("g", term, sent[1])
	r.say("g", Confirm{Action: ActionNak, Delay: time.Second}, sent[3])
	r.putMany(300, Message{})
	r.commit(DeleteRecord(testQueue, seqsBetween(5, 304)))
	for _, m := range []Message{
		{Key: KeyOf([]byte("x"))}, {Key: KeyOf([]byte("y"))}, {Key: KeyOf([]byte("y")), Delay: time.Hour}, {Subject: []byte("b"), Key: KeyOf([]byte("z"))},
	} {
		r.putMessage("", m)
	}

	require.Equal(t, []string{"3 in_flight", "4 delayed in 1s", "305 blocked", "306 blocked", "307 delayed in 1h0m0s", "308 ready"}, r.find(Filter{Group: "g"}))
	for state, want := range map[MessageState][]string{
		StateRetained: {"1 retained"}, StateDead: {"2 dead"}, StateInFlight: {"3 in_flight"}, StateReady: {"308 ready"},
		StateDelayed: {"4 delayed in 1s", "307 delayed in 1h0m0s"}, StateBlocked: {"305 blocked", "306 blocked"},
	} {
		require.Equal(t, want, r.find(Filter{State: state}), state)
	}
	require.Equal(t, []string{"306 blocked"}, r.find(Filter{State: StateBlocked, From: 306}), "what blocks it is before the page")
	require.Equal(t, []string{"2 dead", "305 blocked"}, r.find(Filter{Group: "g", Key: "x"}))
	require.Equal(t, []string{"1 retained", "2 "}, r.find(Filter{Subjects: []string{"a.*"}}))
	require.Equal(t, []string{"2 dead", "308 ready"}, r.find(Filter{Group: "g", Subjects: []string{"b", "a.dead", "none"}}))

	r.redefine(func(def *Definition) { def.Groups = append(def.Groups, testGroup(2, "h")) })
	_, err := r.state.Search(testQueue, Filter{State: StateReady})
	require.ErrorIs(t, err, refusal.BadRequest)
}

func seqsBetween(first, last Seq) (seqs []Seq) {
	for seq := first; seq <= last; seq++ {
		seqs = append(seqs, seq)
	}
	return seqs
}

func TestASearchAmongManyGoesInSteps(t *testing.T) {
	r := newRig(t, nil)
	const last = (searchStride + 5) * chunkSpan
	for seq := Seq(chunkSpan); seq < last; seq += chunkSpan {
		r.putMessage("", Message{Key: 1, Terms: Terms{AtSeq: seq}})
	}
	r.putMessage("", Message{Key: KeyOf([]byte("rare")), Terms: Terms{AtSeq: last}})

	search, _ := r.state.Search(testQueue, Filter{Key: "rare", Limit: 1})
	list, next := search.ListAt(r.now)
	require.Empty(t, list)
	require.Equal(t, []string{fmt.Sprint(last, " ")}, r.find(Filter{Key: "rare", From: next}))
	require.NotZero(t, next)
}

func TestBadPatternsAreRefusedWithTheReason(t *testing.T) {
	for pattern, why := range map[string]string{"": "empty token", "a..b": "empty token", "a.": "empty token", "a b": "white space", "a.>.b": "> before its end"} {
		require.ErrorContains(t, CheckPatterns([]string{pattern}), why)
	}
	require.NoError(t, CheckPatterns([]string{"a*b.>c", "*.>", "$KV.b.k=1"}))
	require.ErrorIs(t, CheckPatterns(make([]string, MaxPatterns+1)), refusal.Limit)
}
