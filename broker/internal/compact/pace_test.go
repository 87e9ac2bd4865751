package compact

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

// mixedLog is a pretendLog in which queue 0 retains its messages, and extents are filled and reclaimed.
type mixedLog struct {
	*pretendLog
	frame   cluster.Index
	filled  int64
	written int64
}

const (
	mixedBody   = 100
	mixedExtent = 1000 * mixedBody
)

func newMixedLog(t *testing.T) *mixedLog {
	l := &mixedLog{pretendLog: &pretendLog{t: t, state: queue.NewState(nil)}, frame: 1}
	l.append(queue.RaiseRecord(cluster.Level2))
	for id, retain := range []queueconf.Bounds{{Retain: queueconf.Forever}, {}} {
		l.append(queue.DefineRecord(cluster.Level2, queue.ID(id), 1, queue.Definition{Name: "q", Revision: 1, Bounds: retain, Groups: []queue.GroupDefinition{{ID: 1}}}))
	}
	return l
}

func (l *mixedLog) append(record []byte) {
	at := storagemgr.Address{Frame: l.frame, Length: uint32(len(record))}
	if _, err := l.state.Apply(storagemgr.Record{Address: at, Data: record}); err != nil {
		l.t.Fatal(err)
	}
	l.filled, l.written = l.filled+int64(len(record)), l.written+int64(len(record))
	if l.filled >= mixedExtent {
		l.extents = append(l.extents, storagemgr.Extent{Last: l.frame, Bytes: l.filled})
		l.frame, l.filled = l.frame+1, 0
	}
}

// traffic puts an extent's worth of messages, of which a share is retained, and returns the records' size.
func (l *mixedLog) traffic(retainedOneIn int) int64 {
	before := l.written
	for i := range mixedExtent / mixedBody {
		l.append(queue.AppendPutRecord(nil, queue.ID(min(i%retainedOneIn, 1)), queue.MessageID{}, &queue.Message{Body: make([]byte, mixedBody)}))
	}
	l.append(queue.PurgeRecord(1))
	return l.written - before
}

// compact does what a Compactor and the store would in two looks.
func (l *mixedLog) compact() {
	for range 2 {
		for _, extent := range slices.Clone(l.planner.plan(l.inspect, l.extents)) {
			pinning, err := l.state.Pinning(extent.Last, 1<<30)
			require.NoError(l.t, err)
			for _, m := range pinning {
				record := queue.AppendCarried(queue.CarryRecord(m.Queue), m.Seq, &queue.Message{Body: make([]byte, mixedBody)})
				l.append(record)
				l.planner.pace.spend(int64(len(record)))
			}
		}
		oldest, _ := l.state.OldestNeeded()
		l.extents = slices.DeleteFunc(l.extents, func(e storagemgr.Extent) bool { return e.Last < oldest && e.Last+1 < l.frame })
	}
}

func TestRetainingATenthCostsAFixedShareOfWritesAndOfSpace(t *testing.T) {
	l := newMixedLog(t)
	var total int64
	for period := range 8 {
		var put int64
		before := l.written
		for range 50 {
			put += l.traffic(10)
			l.compact()
		}
		total += put
		require.Less(t, float64(l.written-before)/float64(put), 1.5, "bytes written for each byte put, in period %d", period)
		require.Less(t, int64(len(l.extents))*mixedExtent, 4*total/10+4*mixedExtent, "size of the log in period %d", period)
	}
}

func TestSpaceBehindRetainedMessagesIsFreedWithNoFurtherTraffic(t *testing.T) {
	l := newMixedLog(t)
	for range 5 {
		l.traffic(1)
	}
	for range 30 {
		l.traffic(mixedExtent)
	}
	l.compact()
	require.Less(t, len(l.extents), 10)
}
