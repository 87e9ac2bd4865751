package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func rated(count int64, period time.Duration) func(*Definition) {
	return func(def *Definition) { def.Groups[0].Rate, def.Groups[0].RatePeriod = count, period }
}

func TestARateHoldsOverAllConsumersAndUsesUpNoDeliveries(t *testing.T) {
	for perSecond, burst := range map[int]int{3: 1, 10: 1, 1000: 100} {
		r := newRig(t, rated(int64(perSecond), time.Second))
		r.putMany(3000, Message{})
		delivered, end := 0, r.now.Add(2*time.Second+time.Millisecond)
		for r.now <= end {
			for r.primary.Fetches() < 3 {
				require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 500, MaxBytes: 1 << 20, Deadline: Never}))
			}
			for _, batch := range r.settle() {
				delivered += len(batch.Deliveries)
				require.Equal(t, uint32(1), batch.Deliveries[0].Count)
			}
			r.now = r.primary.Step(r.now).Next
		}
		require.Equal(t, burst+2*perSecond, delivered)
	}
}

func TestARateHoldsAcrossAFailoverAndAClockThatIsSetBack(t *testing.T) {
	r := newRig(t, rated(1, time.Hour))
	r.put("a", "b", "c", "d")
	r.say("g", ack, r.fetch("g", 3)...)
	r.restart()
	r.failOver()
	r.pass(59 * time.Minute)
	require.Empty(t, r.fetch("g", 3))
	r.pass(time.Minute)
	second := r.fetch("g", 3)
	require.Equal(t, []Seq{2}, seqsIn(second))
	r.say("g", ack, second...)

	r.now -= Instant(24 * time.Hour)
	require.Empty(t, r.fetch("g", 3))
	r.pass(time.Hour)
	require.Equal(t, []Seq{3}, seqsIn(r.fetch("g", 3)))
	r.redefine(rated(0, 0))
	require.Equal(t, []Seq{4}, seqsIn(r.fetch("g", 3)))
}
