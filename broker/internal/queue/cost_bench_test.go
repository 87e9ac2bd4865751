package queue

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

// applyAlone applies a record to the primary's copy only, and keeps no log.
func (r *rig) applyAlone(record []byte) {
	r.next.Frame++
	at := storagemgr.Address{Frame: r.next.Frame, Length: uint32(len(record))}
	if result, err := r.state.Apply(storagemgr.Record{Address: at, Data: record}); err != nil || result.Outcome != Done {
		require.FailNow(r.t, "a record was refused", "outcome %v, error %v", result.Outcome, err)
	}
}

func heapInUse() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// BenchmarkPlainQueue puts, fetches and confirms a hundred messages, in a queue that uses nothing else.
func BenchmarkPlainQueue(b *testing.B) {
	const batch = 100
	r := newRig(b, nil)
	put := AppendPutRecord(nil, testQueue, MessageID{}, &Message{Time: r.now, Body: make([]byte, 128)})
	b.ReportAllocs()
	for b.Loop() {
		for range batch {
			r.applyAlone(put)
		}
		require.NoError(b, r.primary.Fetch(testQueue, "g", Fetch{Batch: batch, MaxBytes: 1 << 30, Deadline: r.now}))
		work := r.primary.Step(r.now)
		r.applyAlone(work.Record)
		r.primary.Sent(&work.Batches[0], r.now)
		consumer := r.consumer("g")
		for _, d := range work.Batches[0].Deliveries {
			consumer.Confirm(Confirm{Action: ActionAck, Seq: d.Seq, Attempt: d.Attempt}, r.now)
		}
		r.applyAlone(r.primary.Step(r.now).Record)
	}
	require.Zero(b, r.summary().Messages)
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*batch), "ns/message")
}

// BenchmarkBatch applies batches of a thousand puts.
func BenchmarkBatch(b *testing.B) {
	const batch = 1000
	r := newRig(b, nil)
	var puts, record []byte
	for range batch {
		puts = AppendBatchPut(puts, MessageID{}, &Message{Body: make([]byte, 128)})
	}
	heading := PutBatch{Time: r.now}
	for b.Loop() {
		record = append(heading.AppendRecord(record[:0], testQueue), puts...)
		r.applyAlone(record)
		heading.First += batch
	}
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*batch), "ns/put")
}

// BenchmarkAMillionMessages gives the time to put one, and the heap and the checkpoint that all take.
func BenchmarkAMillionMessages(b *testing.B) {
	const count = 1_000_000
	for _, subjects := range []int{0, 1000, 500_000} {
		b.Run(fmt.Sprint(subjects, " subjects"), func(b *testing.B) {
			var r *rig
			var record []byte
			m, before := Message{Body: make([]byte, 128)}, heapInUse()
			for b.Loop() {
				r = newRig(b, nil)
				for i := range count {
					if m.Time = r.now.Add(time.Duration(i) * 10 * time.Microsecond); subjects > 0 {
						m.Subject = fmt.Appendf(m.Subject[:0], "orders.customer.%d", i%subjects)
					}
					record = AppendPutRecord(record[:0], testQueue, MessageID{}, &m)
					r.applyAlone(record)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*count), "ns/put")
			b.ReportMetric(float64(heapInUse()-before)/count, "heap-B/message")
			b.ReportMetric(float64(len(checkpointOf(b, r.state)))/count, "checkpoint-B/message")
		})
	}
}

// BenchmarkPutAmongGroups puts messages that each match one group. In a full queue each also drops the oldest.
func BenchmarkPutAmongGroups(b *testing.B) {
	for _, full := range []bool{false, true} {
		for _, groups := range []int{10, 10_000} {
			b.Run(fmt.Sprintf("full=%v/groups=%d", full, groups), func(b *testing.B) {
				r := withGroups(b, groups, func(def *Definition) {
					if full {
						def.MaxMessages, def.WhenFull = 1000, queueconf.DropOldest
					}
				})
				var puts [10][]byte
				for i := range puts {
					puts[i] = AppendPutRecord(nil, testQueue, MessageID{}, &Message{Time: r.now, Subject: fmt.Append(nil, "s.", i)})
				}
				b.ReportAllocs()
				for i := 0; b.Loop(); i++ {
					r.applyAlone(puts[i%len(puts)])
				}
			})
		}
	}
}

// BenchmarkReplaceAKey is a put to a key-value bucket, which removes a message from anywhere in the queue.
func BenchmarkReplaceAKey(b *testing.B) {
	r := withGroups(b, 0, func(def *Definition) { def.MaxPerSubject, def.Retain = 1, queueconf.Forever })
	var record, subject []byte
	body, random := make([]byte, 128), rand.New(rand.NewPCG(1, 1))
	for i := 0; b.Loop(); i++ {
		subject = strconv.AppendInt(append(subject[:0], "s."...), random.Int64N(10_000), 10)
		record = AppendPutRecord(record[:0], testQueue, MessageID{}, &Message{Time: r.now.Add(time.Duration(i) * 50 * time.Microsecond), Subject: subject, Body: body})
		r.applyAlone(record)
	}
}
