package queue

import (
	"bytes"
	"cmp"
	"maps"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

// withEveryRun adds a producer whose batches have met every outcome that a Run can have.
func withEveryRun(r *rig) *rig {
	r.state.maxQueueIDs, r.replica.maxQueueIDs = 2, 2
	r.redefine(func(def *Definition) { def.MaxMessages, def.MaxBytes, def.MaxAge = 11, 100, time.Hour })
	for producer, strict := range []bool{false, true} {
		record := PutBatch{Producer: ProducerID{byte(producer)}, Strict: strict, Time: r.now}.AppendRecord(nil, testQueue)
		for i, id := range []string{"id", "new", "one too many", "", "", "", ""} {
			record = AppendBatchPut(record, MessageIDOf([]byte(id)), &Message{Body: make([]byte, 100*(i%5/4))})
		}
		r.commit(record)
	}
	return r
}

// wholeLog returns every record, in order.
func (r *rig) wholeLog() (log encoder) {
	for _, at := range slices.SortedFunc(maps.Keys(r.log), func(a, b storagemgr.Address) int {
		return cmp.Or(cmp.Compare(a.Frame, b.Frame), cmp.Compare(a.Offset, b.Offset))
	}) {
		log.bytes(r.log[at])
	}
	return log
}

// The files were written by the first release, for the same story.
func TestLevel1HasTheBytesOfTheFirstRelease(t *testing.T) {
	r := withEveryRun(eventful(t, cluster.Level1))
	log, err := os.ReadFile("testdata/level-1.log")
	require.NoError(t, err)
	require.Equal(t, log, []byte(r.wholeLog()))

	checkpoint, err := os.ReadFile("testdata/level-1.checkpoint")
	require.NoError(t, err)
	require.Equal(t, checkpoint, checkpointOf(t, r.state))
	restored, err := Restore(bytes.NewReader(checkpoint), nil)
	require.NoError(t, err)
	require.Equal(t, r.state.queues[testQueue].producers.known, restored.queues[testQueue].producers.known)
}

func TestARaiseChangesTheFormatAndNothingElse(t *testing.T) {
	r := withEveryRun(eventful(t, cluster.Level1))
	before := checkpointOf(t, r.state)
	r.commit(RaiseRecord(cluster.Level2))
	r.commit(RaiseRecord(cluster.Level1))
	require.EqualValues(t, checkpointVersion, checkpointOf(t, r.state)[len(checkpointMagic)])

	r.restart()
	require.Equal(t, cluster.Level2, r.replica.Level())
	r.replica.level = cluster.Level1
	require.Equal(t, before, checkpointOf(t, r.replica))
}

func TestWhatIsAboveTheLevelIsRefusedByName(t *testing.T) {
	apply := func(record []byte) error {
		_, err := NewState(nil).Apply(storagemgr.Record{Data: record})
		return err
	}
	require.ErrorContains(t, apply(DefineRecord(cluster.Level2, 1, 1, Definition{})), "record of feature level 2, in a log that is at level 1")

	const tooNew = "at feature level 3, and this program understands levels up to 2"
	require.ErrorContains(t, apply(RaiseRecord(cluster.NewestLevel+1)), tooNew)
	require.ErrorContains(t, apply([]byte{byte(cluster.NewestLevel+1)<<4 | 1}), tooNew)

	s := NewState(nil)
	s.level = cluster.NewestLevel + 1
	checkpoint := checkpointOf(t, s)
	_, err := Restore(bytes.NewReader(checkpoint), nil)
	require.ErrorContains(t, err, tooNew)
	checkpoint[len(checkpointMagic)]++
	_, err = Restore(bytes.NewReader(checkpoint), nil)
	require.ErrorContains(t, err, "format version 3")
}

func TestASettingThatIsAbsentIsZeroAndOneThatIsUnknownIsRefused(t *testing.T) {
	read := func(text string) (Definition, error) {
		var e encoder
		e.text(text)
		e.bytes(nil)
		d := decoderOf(e)
		def := d.definition(cluster.Level2)
		return def, d.finish()
	}
	def, err := read(`{"name":"q","max_bytes":5}`)
	require.NoError(t, err)
	require.Equal(t, queueconf.Bounds{MaxBytes: 5}, def.Bounds)
	_, err = read(`{"name":"q","max_wishes":3}`)
	require.ErrorIs(t, err, ErrMalformed)
}
