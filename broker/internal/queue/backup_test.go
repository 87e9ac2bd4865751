package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func (r *rig) export() (items []byte) {
	for x := r.state.Capture().Exports()[0]; len(x.Ahead()) > 0; x.Advance(1) {
		var m Message
		piece := x.Ahead()[0]
		if piece.Location != (Location{}) {
			m = r.read(piece.Location)
		}
		items = piece.Append(items, m)
	}
	return items
}

// restored returns a rig that has been filled from a backup of r, and has come to rest.
func (r *rig) restored() *rig {
	items, err := ReadItems(r.export())
	require.NoError(r.t, err)
	other := newRig(r.t, func(def *Definition) {
		*def = r.def
		def.Restoring = true
	})
	other.now = r.now
	for _, item := range items {
		require.Equal(r.t, Done, other.commit(item.AppendRecord(nil, testQueue)).Outcome)
		other.state.Census(testQueue) // as a request for info would
	}
	other.restart()
	other.redefine(func(def *Definition) { def.Restoring = false })
	other.settle()
	return other
}

func TestABackupCarriesEachGroupsPosition(t *testing.T) {
	from := eventful(t, cluster.NewestLevel)
	items, err := ReadItems(from.export())
	require.NoError(t, err)

	to := newRig(t, func(def *Definition) {
		def.Restoring, def.Groups = true, []GroupDefinition{testGroup(8, "g"), testGroup(9, "h")}
	})
	require.Equal(t, NoQueue, to.putMessage("", Message{}).Outcome)
	require.Equal(t, OutOfOrder, to.commit(items[1].AppendRecord(nil, testQueue)).Outcome)
	for _, item := range items {
		require.False(t, to.summary().Whole)
		require.Equal(t, Done, to.commit(item.AppendRecord(nil, testQueue)).Outcome)
		require.Equal(t, Duplicate, to.commit(item.AppendRecord(nil, testQueue)).Outcome)
		to.restart()
	}
	require.True(t, to.summary().Whole)
	to.redefine(func(def *Definition) { def.Restoring = false })

	require.Equal(t, Tally{Pending: 6, Ready: 4, Delayed: 2, Dead: 1, Oldest: to.now}, to.summary().Tallies[0])
	require.Equal(t, []string{"in flight", "batched", "batched", "batched"}, to.bodies(to.fetch("g", 100)))
	require.Len(t, to.fetch("h", 100), 7)
	require.Equal(t, Result{Outcome: Duplicate, Number: 5}, to.putMessage("id", Message{}))
	require.Equal(t, Result{Number: 9}, to.putMessage("", Message{}))
}

// The backup command compares the two.
func TestABackupsMessagesAddUpToItsTotals(t *testing.T) {
	r := newRig(t, nil)
	r.putMessage("", Message{Body: []byte("body"), Surcharge: 30})
	x := r.state.Capture().Exports()[0]
	require.EqualValues(t, 34, x.Bytes)
	require.Equal(t, 34, x.Ahead()[0].Size)
}

func TestARestoredQueueKnowsItsLastIDAndThatItIsACopy(t *testing.T) {
	r := newRig(t, nil)
	r.commit(CopyRecord(testQueue, Copying))
	r.putMessage("last", Message{Terms: Terms{AtSeq: 5}})

	restored := r.restored()
	require.Equal(t, Result{Number: 5}, restored.commit(CopyRecord(testQueue, Copied)))
	require.Equal(t, Result{Number: 6}, restored.putMessage("", Message{Terms: Terms{LastID: MessageIDOf([]byte("last"))}}))
}

func TestARestoredGroupWithAFilterKnowsItsOldestMessage(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].Filters = []string{"a"} })
	first := r.now
	r.putOn("a")
	r.pass(time.Second)
	r.commit(SkipRecord(testQueue, chunkSpan))
	r.putOn("a")
	require.Equal(t, Tally{Pending: 2, Ready: 2, Oldest: first}, r.restored().summary().Tallies[0])
}

func TestABackupThatMeetsANewFilterLeavesAGroupWhatItWasSent(t *testing.T) {
	r := newRig(t, nil)
	r.state.sweepStride, r.replica.sweepStride = 1, 1
	for n := range Seq(2) {
		r.commit(SkipRecord(testQueue, n*chunkSpan))
		r.putOn("a", "b")
	}
	require.Len(t, r.fetch("g", 9), 4)
	r.redefine(func(def *Definition) { def.Groups[0].Filters = []string{"b"} })
	require.True(t, r.summary().Sweeping)

	restored := r.restored()
	again := restored.fetch("g", 9)
	require.Equal(t, []string{"a", "b", "a", "b"}, restored.bodies(again))
	require.EqualValues(t, 1, again[3].Count, "the delivery of one that matches is not counted")
}
