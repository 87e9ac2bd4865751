package queue

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// stopwatch times the calls for which a partition would wait.
type stopwatch struct{ longest time.Duration }

func (w *stopwatch) time(call func()) {
	began := time.Now()
	call()
	w.longest = max(w.longest, time.Since(began))
}

// apply applies a record to the primary's copy alone.
func (w *stopwatch) apply(r *rig, record []byte) {
	var err error
	w.time(func() { _, err = r.state.Apply(storagemgr.Record{Address: r.next, Data: record}) })
	require.NoError(r.t, err)
}

// settle steps the primary until it has nothing more to do for a second.
func (w *stopwatch) settle(r *rig) {
	for end := r.now.Add(time.Second); r.now < end; {
		var work Work
		w.time(func() { work = r.primary.Step(r.now) })
		if work.Record == nil {
			r.now = min(max(r.now, work.Next), end)
			continue
		}
		w.apply(r, work.Record)
		end = r.now.Add(time.Second)
	}
}

func (w *stopwatch) decideAll(r *rig, fate Fate) {
	for from := Seq(1); from != 0; {
		var dead []Seq
		w.time(func() { dead, from = r.state.Dead(testQueue, 1, from) })
		w.apply(r, FateRecord(testQueue, 1, fate, dead))
	}
}

// BenchmarkLongestStep reports the longest single call of each large job. All but the last two
// start with 3 million dead messages.
func BenchmarkLongestStep(b *testing.B) {
	redefine := func(change func(*Definition)) func(*rig, *stopwatch) {
		return func(r *rig, w *stopwatch) {
			r.def.Revision++
			change(&r.def)
			r.now = r.now.Add(time.Minute)
			w.apply(r, DefineRecord(cluster.NewestLevel, testQueue, r.def.Revision, r.def))
			w.settle(r)
		}
	}
	const many = 3_000_000
	for _, job := range []struct {
		name string
		dead int
		run  func(*rig, *stopwatch)
	}{
		{"info", many, func(r *rig, w *stopwatch) { w.time(func() { r.state.Census(testQueue) }) }},
		{"checkpoint", many, func(r *rig, w *stopwatch) {
			w.time(func() { r.state.OldestNeeded(); r.state.Capture() })
			w.apply(r, FateRecord(testQueue, 1, Discard, []Seq{1}))
		}},
		{"take over", many, func(r *rig, w *stopwatch) { w.time(func() { r.failOver() }) }},
		{"retry", many, func(r *rig, w *stopwatch) { w.decideAll(r, Retry) }},
		{"discard", many, func(r *rig, w *stopwatch) { w.decideAll(r, Discard) }},
		{"purge", many, func(r *rig, w *stopwatch) { w.apply(r, PurgeRecord(testQueue)) }},
		{"expire", many, redefine(func(def *Definition) { def.MaxAge = time.Second })},
		{"add a group", many, redefine(func(def *Definition) { def.Groups = append(def.Groups, testGroup(2, "h")) })},
		{"remove a group", many, redefine(func(def *Definition) { def.Groups = []GroupDefinition{{ID: 2, FromNow: true}} })},
		{"fill and age the IDs", 0, fillAndAgeIDs},
		{"fill and age the producers", 0, fillAndAgeProducers},
	} {
		b.Run(job.name, func(b *testing.B) {
			var w stopwatch
			for b.Loop() {
				job.run(withDead(b, max(job.dead, 1)), &w)
			}
			b.ReportMetric(float64(w.longest.Microseconds()), "µs/longest")
		})
	}
}

func fillAndAgeIDs(r *rig, w *stopwatch) {
	const batch = 1000
	for heading := (PutBatch{Time: r.now}); heading.First < MaxQueueIDs; heading.First += batch {
		record := heading.AppendRecord(nil, testQueue)
		for i := range batch {
			record = AppendBatchPut(record, numberedID(int(heading.First)+i), &Message{})
		}
		w.apply(r, record)
	}
	w.time(func() { r.state.Capture() })
	r.now = r.now.Add(time.Minute)
	w.settle(r)
}

func fillAndAgeProducers(r *rig, w *stopwatch) {
	for n := range MaxProducers {
		heading := PutBatch{Time: r.now}
		binary.BigEndian.PutUint64(heading.Producer[:], uint64(n))
		w.apply(r, AppendBatchPut(heading.AppendRecord(nil, testQueue), MessageID{}, &Message{}))
	}
	w.time(func() { r.state.Capture() })
	r.now = r.now.Add(2 * ProducerMemory)
	w.settle(r)
}
