package queue

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

const day = 24 * time.Hour

// withClockOff does something while the clock is wrong by so much.
func (r *rig) withClockOff(by time.Duration, do func()) {
	r.now += Instant(by)
	do()
	r.now -= Instant(by)
}

func (r *rig) putID(id string) Outcome { return r.putMessage(id, Message{Body: []byte(id)}).Outcome }

func (r *rig) rememberedIDs() int { return r.replica.queues[testQueue].window.len() }

func TestAPutFromAWrongClockLeavesOtherIDsTheirWindows(t *testing.T) {
	for _, by := range []time.Duration{day, 10 * time.Minute, -day} {
		r := newRig(t, nil)
		require.Equal(t, Done, r.putID("before"))
		r.withClockOff(by, func() { require.Equal(t, Done, r.putID("wrong")) })
		require.Equal(t, Done, r.putID("after"))

		r.pass(time.Minute - time.Millisecond)
		require.Equal(t, Duplicate, r.putID("before"), by)
		require.Equal(t, Duplicate, r.putID("after"), by)
		r.pass(time.Millisecond)
		require.Equal(t, Done, r.putID("before"), by)
		require.Equal(t, Done, r.putID("after"), by)

		r.restart()
		r.failOver()
		require.Equal(t, Result{Outcome: Duplicate, Number: 5}, r.putMessage("after", Message{}), by)
		r.pass(3 * time.Minute)
		require.LessOrEqual(t, r.rememberedIDs(), 1, by)
		r.pass(2 * day)
		require.Zero(t, r.rememberedIDs(), by)
	}
}

func TestManyIDsFromAClockThatWasAheadKeepNoOthersInMemory(t *testing.T) {
	const wrong = movedIDs + 10
	r := newRig(t, nil)
	r.withClockOff(day, func() {
		for n := range wrong {
			r.putID(fmt.Sprint("wrong", n))
		}
	})
	for round := range 3 {
		r.putID(fmt.Sprint("right", round))
		r.pass(2 * time.Minute)
		r.pass(recheck)
		r.pass(recheck)
		require.Equal(t, wrong, r.rememberedIDs())
		require.Greater(t, r.primary.Step(r.now).Next, r.now.Add(time.Hour), "the primary keeps trying")
	}
	r.restart()
	require.Equal(t, Duplicate, r.putID("wrong7"))
}

func TestOneIDCanBeUsedAgainAndAgainBeforeItIsForgotten(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.DedupWindow = time.Millisecond })
	for range 2 * maxBucketCells {
		require.Equal(t, Done, r.putID("a"))
		require.Equal(t, Duplicate, r.putID("a"))
		r.now = r.now.Add(time.Millisecond)
	}
	r.restart()
	r.pass(time.Second)
	require.Zero(t, r.rememberedIDs())
}

func TestEachMessageExpiresByItsOwnTime(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.MaxAge, def.MaxMessages = time.Hour, 2000 })
	r.put("before")
	r.withClockOff(day, func() { r.putMany(600, Message{Body: []byte("far ahead")}) })
	r.withClockOff(10*time.Minute, func() { r.put("ahead") })
	r.putMany(1398, Message{Body: []byte("after")})
	r.withClockOff(day, func() { require.Equal(t, TooManyMessages, r.putID("no room")) })

	r.pass(time.Hour - time.Millisecond)
	require.EqualValues(t, 2000, r.summary().Messages)
	r.pass(time.Millisecond)
	require.EqualValues(t, 601, r.summary().Messages)
	require.EqualValues(t, 1399, r.summary().Expired)

	r.restart()
	r.failOver()
	r.pass(10 * time.Minute)
	require.EqualValues(t, 600, r.summary().Messages)
	require.EqualValues(t, 1, r.summary().Expired)
	r.pass(day)
	require.Zero(t, r.summary().Messages)
}

func TestNothingGrowsOldByAClockThatIsInDoubt(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.MaxAge = time.Hour })
	r.putID("a")
	r.putID("b")
	r.withClockOff(day, func() {
		r.primary.DoubtClock(day)
		require.Equal(t, []string{"a"}, r.bodies(r.fetch("g", 1)))
		r.primary.DoubtClock(0)
	})
	require.Equal(t, Duplicate, r.putID("a"))
	require.EqualValues(t, 2, r.summary().Messages)
	r.pass(time.Second)
	r.pass(time.Hour)
	require.Zero(t, r.summary().Messages, "the alarm that was set by the wrong clock never rang")
}

func TestAPutThatWouldExpireBeforeItIsDueIsRefused(t *testing.T) {
	hourly := func(def *Definition) { def.MaxAge = time.Hour }
	r := newRig(t, hourly)
	require.Equal(t, ExpiresFirst, r.putMessage("a", Message{Delay: time.Hour}).Outcome)
	require.Equal(t, Done, r.putMessage("a", Message{Delay: time.Hour - time.Second}).Outcome)
	r.pass(time.Hour - time.Second)
	require.Len(t, r.fetch("g", 10), 1)

	require.Equal(t, Done, newRigAt(t, cluster.Level1, hourly).putMessage("", Message{Delay: day}).Outcome, "the first release stores it")
}

func TestAgeCountsFromWhenAMessageIsDue(t *testing.T) {
	r := newRig(t, nil)
	oldest := func() Instant { return r.summary().Tallies[0].Oldest }
	r.putMessage("", Message{Delay: day})
	tomorrow := r.now.Add(day)
	r.pass(time.Hour)
	require.Equal(t, Never, oldest())

	r.put("now")
	require.Equal(t, r.now, oldest())
	r.say("g", Confirm{Action: ActionNak, Delay: 2 * day}, r.fetch("g", 1)...)
	require.Equal(t, Never, oldest())

	r.pass(3 * day)
	require.Equal(t, tomorrow, oldest())
	for _, d := range r.fetch("g", 2) {
		if d.Seq == 1 {
			r.say("g", ack, d)
		} else {
			r.say("g", Confirm{Action: ActionNak, Delay: time.Second}, d)
		}
	}
	retry := r.now.Add(time.Second)
	r.pass(time.Minute)
	require.Equal(t, retry, oldest())
}

func TestAMessageFromAClockThatWasAheadHidesNoOtherOnesAge(t *testing.T) {
	r := newRig(t, nil)
	r.withClockOff(day, func() { r.put("wrong") })
	r.put("right")
	require.Equal(t, r.now, r.summary().Tallies[0].Oldest)
}
