package queue

import (
	"bytes"
	"io"
	"maps"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

// BenchmarkRetained reports what b.N million retained messages cost one replica.
func BenchmarkRetained(b *testing.B) {
	r := newRig(b, func(def *Definition) { def.Groups, def.Retain = nil, queueconf.Forever })
	for range b.N {
		r.putMany(1_000_000, Message{})
		r.pass(ProducerMemory + time.Minute)
		r.cool()
		maps.DeleteFunc(r.log, func(_ storagemgr.Address, record []byte) bool { return recordKind(record[0]) != recordIndex })
	}
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	timed := func(unit string, work func()) {
		began := time.Now()
		work()
		b.ReportMetric(time.Since(began).Seconds()*1000, unit)
	}
	checkpoint, before := checkpointOf(b, r.state), heap()
	var s *State
	var err error
	timed("restore-ms", func() { s, err = Restore(bytes.NewReader(checkpoint), r) })
	require.NoError(b, err)
	b.ReportMetric((heap()-before)/1e6, "memory-MB")
	b.ReportMetric(float64(len(checkpoint))/1e6, "checkpoint-MB")
	timed("write-ms", func() { _, err = s.Capture().WriteTo(io.Discard) })
	require.NoError(b, err)
	for _, unit := range []string{"first-occupancy-ms", "occupancy-ms"} {
		timed(unit, func() { s.Footprint().Occupancy([]storagemgr.Extent{{Last: noFrame}}) })
	}
	timed("new-group-ms", func() { r.addGroups(testGroup(2, "h")) })
	runtime.KeepAlive(checkpoint)
	runtime.KeepAlive(s)
}
