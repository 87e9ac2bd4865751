package queue

import (
	"bytes"
	"encoding/binary"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// annotateAll gives every message from first to last the same note in a group.
func (r *rig) annotateAll(group GroupID, first, last Seq, with note) {
	var b progressBuilder
	for seq := first; seq <= last; seq++ {
		b.add(step{stepNote, testQueue, group, 0, with}, seq)
	}
	r.commit(b.take())
}

// withDead returns a rig that has count dead messages, and then one that is ready.
func withDead(t require.TestingT, count int) *rig {
	r := newRig(t, nil)
	r.putMany(count+1, Message{})
	r.annotateAll(1, 1, Seq(count), note{phase: dead, charges: charges{count: 1}, reason: "poison"})
	return r
}

func allocatedBy(work func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestLookingAtAQueueCopiesNoneOfItsMessages(t *testing.T) {
	r := withDead(t, 200_000)
	require.Less(t, allocatedBy(func() {
		r.state.Capture()
		r.state.Census(testQueue)
		r.state.Footprint()
		r.state.OldestNeeded()
		_, _ = r.state.Search(testQueue, Filter{Group: "g", Dead: true})
	}), uint64(48<<10), "most of that is the producers")
	require.Less(t, allocatedBy(func() { r.commit(FateRecord(testQueue, 1, Discard, []Seq{1})) }), uint64(128<<10),
		"the next change copies more than the pages that it touches")
}

func TestDeadMessagesAreCountedWithNoLookAtThem(t *testing.T) {
	r := withDead(t, 100_000)
	want := []Tally{{Pending: 1, Ready: 1, Dead: 100_000, Oldest: r.now}}
	require.Equal(t, want, r.summary().Tallies, "the oldest is past the first stride")
	census, _ := r.state.Census(testQueue)
	require.Empty(t, census.unfinished)
	require.Equal(t, want, r.summary().Tallies)
}

func TestACensusAndASearchAreNotChangedByLaterRecords(t *testing.T) {
	r := eventful(t, cluster.NewestLevel)
	filter := Filter{Group: "g", Limit: 100}
	wantTallies := r.summary().Tallies
	wantList, err := r.state.list(filter)
	require.NoError(t, err)
	census, _ := r.state.Census(testQueue)
	search, _ := r.state.Search(testQueue, filter)

	r.annotateAll(1, 3, 3, note{phase: dead, charges: charges{count: 9}})
	r.say("g", ack, r.fetch("g", 100)...)
	_, tallies := census.Count(r.now)
	require.Equal(t, wantTallies, tallies)
	require.Equal(t, wantList, search.List())
}

func TestEachOfManyGroupsHasItsOwnBlockedCount(t *testing.T) {
	const groups = 2*groupsAtOnce + 2
	r := newRig(t, func(def *Definition) {
		for id := GroupID(2); id <= groups; id++ {
			def.Groups = append(def.Groups, testGroup(id, "other"))
		}
	})
	r.putMany(300, Message{Key: 1})
	for id := GroupID(1); id <= groups; id++ {
		r.annotateAll(id, 1, 2*Seq(id), note{phase: dead})
	}
	for i, tally := range r.summary().Tallies {
		require.Equal(t, int64(300-2*(i+1)-1), tally.Blocked, "group %d", i+1)
	}
}

func TestOnlyTheFirstMessageOfEachOfManyKeysIsReady(t *testing.T) {
	const keys = 5000
	r := newRig(t, nil)
	record := PutBatch{Time: r.now}.AppendRecord(nil, testQueue)
	for n := range 3 * keys {
		record = AppendBatchPut(record, MessageID{}, &Message{Key: Key(1 + n%keys)})
	}
	r.commit(record)
	require.Equal(t, Tally{Pending: 3 * keys, Ready: keys, Blocked: 2 * keys, Oldest: r.now}, r.summary().Tallies[0])
}

func TestTheFateOfAllDeadMessagesIsDecidedInStrides(t *testing.T) {
	const count = 2*deadMessages + 1000
	for fate, left := range map[Fate]int64{Retry: count + 1, Discard: 1} {
		r := withDead(t, count)
		require.Equal(t, []uint64{deadMessages + chunkSpan - 1, deadMessages, 1000 - chunkSpan + 1}, r.decideAll(1, fate))
		require.Equal(t, Tally{Pending: left, Ready: left, Oldest: r.now}, r.summary().Tallies[0])
	}
}

// withoutOnlyReader returns a rig whose only group that owed count messages has just been removed.
func withoutOnlyReader(t require.TestingT, level cluster.Level, count int) *rig {
	r := newRigAt(t, level, nil)
	r.putMany(count, Message{})
	late := testGroup(2, "late")
	late.FromNow = true
	r.redefine(func(def *Definition) { def.Groups = append(def.Groups, late) })
	r.put("kept")
	r.redefine(func(def *Definition) { def.Groups = def.Groups[1:] })
	return r
}

func TestARemovedGroupsMessagesGoInStridesThroughFailovers(t *testing.T) {
	const count, stride = 100_000, (sweepStride/(1+removalCost) + 1) * chunkSpan
	r := withoutOnlyReader(t, cluster.Level2, count)
	left := int64(count + 2 - stride)
	for ; left > 0; left -= stride {
		require.Equal(t, left, r.summary().Messages)
		require.True(t, r.summary().Sweeping)
		r.restart()
		r.failOver()
		r.commit(r.primary.Step(r.now).Record)
	}
	require.False(t, r.summary().Sweeping)
	require.Equal(t, int64(1), r.summary().Messages)
	require.Equal(t, []string{"kept"}, r.bodies(r.fetch("late", 10)))
}

func TestAtLevel1ARemovedGroupsMessagesGoAtOnce(t *testing.T) {
	r := withoutOnlyReader(t, cluster.Level1, 40_000)
	require.Equal(t, int64(1), r.summary().Messages)
	require.Nil(t, r.primary.Step(r.now).Record)
}

func TestOneRecordExpiresOneStride(t *testing.T) {
	const stride = expiryStride * chunkSpan
	r := newRig(t, nil)
	r.putMany(stride+9, Message{})
	r.redefine(func(def *Definition) { def.MaxAge = time.Second })
	r.commit(r.primary.Step(r.now.Add(time.Second)).Record)
	require.EqualValues(t, 10, r.summary().Messages)
}

func TestAtLevel1EachPutToAFullQueueExpiresAStride(t *testing.T) {
	r := newRigAt(t, cluster.Level1, nil)
	r.putMany(2*expiryStride*chunkSpan+9, Message{})
	r.redefine(func(def *Definition) { def.MaxAge, def.MaxMessages = time.Second, 1 })
	r.now = r.now.Add(time.Second)
	r.putBatch(PutBatch{}, 2)
	require.EqualValues(t, 10, r.summary().Messages)
}

func TestAStepExpiresFewLargeQueues(t *testing.T) {
	const queues = 4
	r := newRig(t, func(def *Definition) { def.MaxAge = time.Second })
	for id := range ID(queues) {
		r.commit(DefineRecord(cluster.NewestLevel, id, r.def.Revision, r.def))
		q := r.state.queues[id]
		for n := range chunkNumber(stepAging / 2) {
			q.add(n.seq(1), &Message{Time: r.now}, Location{})
		}
		r.primary.watch(q, 0)
	}
	r.now = r.now.Add(time.Second)
	for left := queues - 2; left >= 0; left -= 2 {
		_, err := r.state.Apply(storagemgr.Record{Data: r.primary.Step(r.now).Record})
		require.NoError(t, err)
		require.Len(t, r.state.Footprint(), left)
	}
}

func TestAKeyIsPassedOverManyGoneMessagesInSteps(t *testing.T) {
	const count = 2*stepEffort + 100
	r := newRig(t, nil)
	r.putMany(count, Message{Key: 1})
	r.putMessage("", Message{Key: 1, Body: []byte("last")})
	require.Len(t, r.fetch("g", 1), 1)
	r.await("g", "inbox", time.Hour)
	r.annotateAll(1, 1, count, note{phase: dead})
	require.Empty(t, r.primary.Step(r.now).Batches)
	require.Empty(t, r.primary.Step(r.now).Batches)
	require.Equal(t, []string{"last"}, r.bodies(r.settle()[0].Deliveries))
}

func TestManyDeliveriesTimeOutInSteps(t *testing.T) {
	const count = stepEffort + 100
	r := newRig(t, func(def *Definition) { def.Groups[0].MaxUnconfirmed = count })
	r.putMany(count, Message{})
	require.Len(t, r.fetch("g", count), count)
	r.now = r.now.Add(10 * time.Second)
	for _, left := range []int64{100, 0} {
		r.commit(r.primary.Step(r.now).Record)
		require.Equal(t, left, r.summary().Tallies[0].InFlight)
	}
}

func TestOneQueuesProducersDoNotShutOutAnothers(t *testing.T) {
	for level, want := range map[cluster.Level]int{cluster.Level1: 0, cluster.Level2: FewProducers} {
		r := newRigAt(t, level, nil)
		r.state.producers, r.replica.producers = MaxProducers, MaxProducers
		for admitted := 0; ; admitted++ {
			var b PutBatch
			binary.LittleEndian.PutUint64(b.Producer[:], uint64(admitted))
			if outcome, _ := r.putBatch(b, 1); outcome != Done {
				require.EqualValues(t, "limit", outcome.Reason())
				require.Equal(t, want, admitted)
				break
			}
		}
	}
}

func TestACheckpointOfManyPagesComesBackTheSame(t *testing.T) {
	r := withDead(t, 70_000)
	for n := range 2*idsPerBlock + 10 {
		r.state.queues[testQueue].window.add(remembered{id: numberedID(n), seq: 1})
	}
	r.state.queues[testQueue].window.drop(5)
	checkpoint := checkpointOf(t, r.state)
	restored, err := Restore(bytes.NewReader(checkpoint), nil)
	require.NoError(t, err)
	require.True(t, bytes.Equal(checkpoint, checkpointOf(t, restored)))
	require.Equal(t, 2*idsPerBlock+5, restored.ids)
}
