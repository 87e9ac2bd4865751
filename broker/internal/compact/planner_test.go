package compact

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

const testExtent = 10_000

// pretendLog is a log with one frame in each extent.
type pretendLog struct {
	t       *testing.T
	state   *queue.State
	extents []storagemgr.Extent
	planner planner
}

func newPretendLog(t *testing.T) *pretendLog {
	l := &pretendLog{t: t, state: queue.NewState(nil)}
	for id := range queue.ID(2) {
		l.apply(queue.DefineRecord(cluster.Level1, id, 1, queue.Definition{Name: "q", Revision: 1, Groups: []queue.GroupDefinition{{ID: 1}}}))
	}
	return l
}

func (l *pretendLog) apply(record []byte) {
	at := storagemgr.Address{Frame: cluster.Index(len(l.extents) + 1), Length: uint32(len(record))}
	_, err := l.state.Apply(storagemgr.Record{Address: at, Data: record})
	require.NoError(l.t, err)
}

func (l *pretendLog) inspect(look func(*queue.State)) error {
	look(l.state)
	return nil
}

func (l *pretendLog) seal() {
	l.extents = append(l.extents, storagemgr.Extent{Last: cluster.Index(len(l.extents) + 1), Bytes: testExtent})
}

// write adds extents that each hold one message of a queue.
func (l *pretendLog) write(id queue.ID, size, extents int) {
	for range extents {
		l.apply(queue.AppendPutRecord(nil, id, queue.MessageID{}, &queue.Message{Body: make([]byte, size)}))
		l.seal()
	}
}

// pass adds extents whose messages are gone.
func (l *pretendLog) pass(extents int) {
	l.write(1, testExtent, extents)
	l.apply(queue.PurgeRecord(1))
}

// carry follows the planner until it rests, and returns how many messages that moved.
func (l *pretendLog) carry(diskFull bool) (moved int) {
	for idle := 0; idle < 3; idle++ {
		l.planner.diskFull = diskFull
		for _, extent := range slices.Clone(l.planner.plan(l.inspect, l.extents)) {
			pinning, err := l.state.Pinning(extent.Last, 1<<30)
			require.NoError(l.t, err)
			for _, s := range pinning {
				l.apply(queue.AppendCarried(queue.CarryRecord(s.Queue), s.Seq, &queue.Message{}))
				l.seal()
				moved, idle = moved+1, 0
				require.Less(l.t, moved, 1000, "messages are carried round and round")
			}
		}
	}
	return moved
}

func TestAnOldMessageIsCarriedOnceItHoldsEnoughInPlace(t *testing.T) {
	l := newPretendLog(t)
	l.write(0, 10, 1)
	l.pass(1)
	require.Zero(t, l.carry(false))
	l.pass(1)
	require.Equal(t, 1, l.carry(false))
}

func TestABacklogIsCarriedOnlyWhenItHoldsMoreThanItsOwnSize(t *testing.T) {
	l := newPretendLog(t)
	l.write(0, testExtent-100, 20)
	l.pass(20)
	require.Zero(t, l.carry(false))
	l.pass(3)
	require.Equal(t, 20, l.carry(false))
}

func TestOnAFullDiskABacklogIsCarriedForLess(t *testing.T) {
	l := newPretendLog(t)
	l.write(0, testExtent-100, 20)
	require.Zero(t, l.carry(true))
	l.pass(5)
	require.Equal(t, 20, l.carry(true))
}

func TestMessagesThatPackBadlyAreNotCarriedForEver(t *testing.T) {
	l := newPretendLog(t)
	l.write(0, testExtent*6/10, 20)
	require.Zero(t, l.carry(false))
	require.Equal(t, 20, l.carry(true))
	require.Zero(t, l.carry(true))
}
