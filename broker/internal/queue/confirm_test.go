package queue

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

// resume has the primary go passive and active again, as after a handover that failed.
func (r *rig) resume() {
	r.primary.Resign()
	r.primary = r.state.Lead(r.lease)
}

func TestADeliveryIsStillCurrentWhenItsPrimaryResumes(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	first := r.fetch("g", 1)
	r.resume()
	r.say("g", nak, first...)
	require.Len(t, r.fetch("g", 1), 1)
}

func TestADeliveryIsStillSupersededWhenItsPrimaryResumes(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	first := r.fetch("g", 1)
	r.say("g", nak, first...)
	r.resume()
	require.Len(t, r.fetch("g", 1), 1)
	r.say("g", term, first...)
	require.Zero(t, r.summary().Tallies[0].Dead)
}

func TestARepeatedTermIsAnsweredOnlyOnceTheMessageIsDead(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	d := r.fetch("g", 1)[0]
	word := wire.Confirm{Action: wire.ActionTerm, Seq: uint64(d.Seq), Attempt: uint64(d.Attempt), Reason: "poison"}
	require.True(t, r.consumer("g").Confirm(word, r.now))
	require.Equal(t, 1, r.primary.Step(r.now).Deaths) // the log refuses this record

	for range 2 {
		require.True(t, r.consumer("g").Confirm(word, r.now))
		r.commit(r.primary.Step(r.now).Record)
		dead, err := r.replica.List(testQueue, Filter{Group: "g", Dead: true, Limit: 10})
		require.NoError(t, err)
		require.Equal(t, []Listed{{d.Location, 1, 1, "poison"}}, dead)
	}
}

func TestAckWaitDoesNotRunWhileADeliveryWaitsForItsCommit(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].AckWait, def.Groups[0].MaxDeliveries = time.Second, 1 })
	r.put("a")
	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 1, MaxBytes: 100, Deadline: r.now}))
	work := r.primary.Step(r.now)
	record := bytes.Clone(work.Record)

	r.now = r.now.Add(9 * time.Second) // the replicas are away
	require.Zero(t, r.primary.Step(r.now).Deaths, "the message has died unsent")
	r.commit(record)
	r.primary.Sending(work.Parcels[0], r.now)

	r.pass(time.Second - time.Millisecond)
	require.Zero(t, r.summary().Tallies[0].Dead)
	r.pass(time.Millisecond)
	require.Equal(t, int64(1), r.summary().Tallies[0].Dead)
}

func TestAClockThatStepsBackStrandsNoMessage(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].Backoff = []time.Duration{time.Second} })
	r.put("a", "b")
	r.say("g", nak, r.fetch("g", 2)...)
	r.pass(time.Second)
	require.Equal(t, []string{"a"}, r.bodies(r.fetch("g", 1)))

	r.now -= Instant(time.Second)
	require.Empty(t, r.fetch("g", 1))
	r.pass(time.Second)
	require.Equal(t, []string{"b"}, r.bodies(r.fetch("g", 1)))
}
