package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var waitingCases = []struct {
	name    string
	count   int
	message Message
}{
	{"nothing", 0, Message{}},
	{"a million delayed", 1_000_000, Message{Delay: time.Hour}},
	{"a million blocked", 1_000_001, Message{Key: 1}},
}

// BenchmarkReadyMessagesBehind puts, fetches and confirms messages a hundred at a time,
// on two copies of the state, behind others that cannot be delivered.
func BenchmarkReadyMessagesBehind(b *testing.B) {
	const batch = 100
	for _, c := range waitingCases {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b, nil)
			r.putMany(c.count, c.message)
			r.fetch("g", batch) // takes the key
			require.Empty(b, r.fetch("g", batch))
			heading := PutBatch{Time: r.now}
			for b.Loop() {
				record := heading.AppendRecord(nil, testQueue)
				for range batch {
					record = AppendBatchPut(record, MessageID{}, &Message{})
				}
				r.commit(record)
				heading.First, heading.Settled = heading.First+batch, heading.First+batch
				deliveries := r.fetch("g", batch)
				require.Len(b, deliveries, batch)
				r.say("g", ack, deliveries...)
				clear(r.log)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*batch), "ns/message")
		})
	}
}

// BenchmarkFirstFetchBehind is the one pass that a new primary makes over what waits.
func BenchmarkFirstFetchBehind(b *testing.B) {
	for _, c := range waitingCases {
		b.Run(c.name, func(b *testing.B) {
			r := newRig(b, nil)
			r.putMany(c.count, c.message)
			r.fetch("g", 1) // takes the key
			for b.Loop() {
				r.failOver()
				r.put("ready")
				deliveries := r.fetch("g", 1)
				require.Len(b, deliveries, 1)
				r.say("g", ack, deliveries...)
			}
		})
	}
}
