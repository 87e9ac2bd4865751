package queue

import (
	"bytes"
	"encoding/binary"
	"testing"
	"time"
	"unsafe"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestAnOutdatedCatalogChangesNothing(t *testing.T) {
	r := newRig(t, nil)
	first := r.def
	r.redefine(func(def *Definition) { def.MaxMessages = 1 })
	r.put("a")

	r.commit(DefineRecord(cluster.NewestLevel, testQueue, first.Revision, first))
	r.commit(DropRecord(testQueue, first.Revision))
	require.Equal(t, TooManyMessages, r.putMessage("", Message{}).Outcome)

	r.commit(DropRecord(testQueue, 5))
	r.commit(DefineRecord(cluster.NewestLevel, testQueue, 4, r.def))
	require.Equal(t, NoQueue, r.putMessage("", Message{}).Outcome)
	_, needed := r.state.OldestNeeded()
	require.False(t, needed)
}

func TestSequenceNumbersOutliveTheirMessages(t *testing.T) {
	r := newRig(t, nil)
	r.put("a", "b")
	r.say("g", ack, r.fetch("g", 2)...)
	r.reclaim()
	require.Empty(t, r.log)
	r.restart()
	r.failOver()
	require.Equal(t, Result{Number: 3}, r.putMessage("", Message{}))
}

func TestRememberedIDsAreBounded(t *testing.T) {
	r := newRig(t, nil)
	r.state.maxQueueIDs, r.replica.maxQueueIDs = 2, 2
	r.putMessage("a", Message{})
	r.putMessage("b", Message{})
	require.Equal(t, TooManyIDs, r.putMessage("c", Message{}).Outcome)
	require.Equal(t, Result{Outcome: Duplicate, Number: 1}, r.putMessage("a", Message{}))
	require.Equal(t, Done, r.putMessage("", Message{}).Outcome)
	r.pass(2 * time.Minute) // a few IDs stay in memory for a second window
	require.Equal(t, Done, r.putMessage("c", Message{}).Outcome)
}

func (r *rig) putBatch(b PutBatch, count int) (Outcome, []Run) {
	b.Time = r.now
	record := b.AppendRecord(nil, testQueue)
	for range count {
		record = AppendBatchPut(record, MessageID{}, &Message{})
	}
	result := r.commit(record)
	return result.Outcome, result.Runs
}

func TestAProducersBatchesAreStoredOnceAndInOrder(t *testing.T) {
	r := newRig(t, nil)
	expect := func(b PutBatch, count int, outcome Outcome, runs ...Run) {
		t.Helper()
		gotOutcome, got := r.putBatch(b, count)
		require.Equal(t, outcome, gotOutcome)
		require.Equal(t, runs, got)
	}
	expect(PutBatch{First: 2}, 3, OutOfOrder)
	expect(PutBatch{}, 2, Done, Run{Count: 2, Seq: 1})
	expect(PutBatch{First: 2}, 3, Done, Run{Count: 3, Seq: 3})
	r.restart()
	r.failOver()
	expect(PutBatch{}, 2, Duplicate, Run{Count: 2, Seq: 1})
	expect(PutBatch{First: 99}, 0, Done)
	expect(PutBatch{First: 5, Settled: 2}, 1, Done, Run{Count: 1, Seq: 6})
	expect(PutBatch{}, 2, OutOfOrder)

	r.pass(ProducerMemory + time.Minute)
	require.Zero(t, r.state.producers)
	expect(PutBatch{First: 6, Settled: 6}, 1, Done, Run{Count: 1, Seq: 7})

	r.redefine(func(def *Definition) { def.MaxMessages = 8 })
	strict := PutBatch{Producer: ProducerID{1}, Strict: true}
	expect(strict, 3, Done,
		Run{Count: 1, Seq: 8}, Run{Count: 1, Outcome: Full}, Run{Count: 1, Outcome: EarlierRefused})
	r.commit(PurgeRecord(testQueue))
	strict.First = 3
	expect(strict, 1, Done, Run{Count: 1, Outcome: EarlierRefused})
}

func TestEntriesComeBackAsTheyWent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var want []entry
		b := backlog{next: 1}
		for seq := Seq(1); seq < chunkSpan; seq += Seq(rapid.IntRange(1, 40).Draw(t, "gap")) {
			e := entry{
				Location: Location{
					Address: storagemgr.Address{
						Frame:  cluster.Index(rapid.Uint64Range(1, 1<<50).Draw(t, "frame")),
						Offset: rapid.Uint32().Draw(t, "offset"), Length: rapid.Uint32().Draw(t, "length"),
					},
					Part: rapid.Uint32().Draw(t, "part"),
				},
				time: millis(rapid.Int64Range(0, int64(maxMillis)).Draw(t, "time")), key: Key(rapid.Uint64().Draw(t, "key")),
				delay: millis(rapid.Int64Range(0, int64(maxMillis)).Draw(t, "delay")), size: rapid.Uint32().Draw(t, "size"), slot: seq.slot(),
			}
			b.add(seq, &e)
			want = append(want, e)
		}
		for e := range b.chunk(0).entries(b.chunk(0).live) {
			require.Equal(t, want[0], *e)
			want = want[1:]
		}
		require.Empty(t, want)
	})
}

func TestAnUnreadMessageTakesAFewBytesAndNoAllocationOfItsOwn(t *testing.T) {
	r := newRig(t, nil)
	const messages = 100_000
	record := storagemgr.Record{Address: r.next, Data: AppendPutRecord(nil, testQueue, MessageID{}, &Message{Body: make([]byte, 512)})}
	record.Address.Length = uint32(len(record.Data))
	allocations := testing.AllocsPerRun(1, func() {
		for i := range messages / 2 {
			// Each has a frame and a time of its own, which is the worst case.
			record.Address.Frame++
			binary.LittleEndian.PutUint64(record.Data[3:], uint64(r.now.Add(time.Duration(i)*time.Millisecond)))
			if _, err := r.state.Apply(record); err != nil {
				t.Fatal(err)
			}
		}
	})
	require.Less(t, allocations, float64(messages/2/16))

	size := 0
	for _, p := range r.state.queues[testQueue].backlog.chunks.pages {
		size += cap(p.values) * int(unsafe.Sizeof(chunk{}))
		for _, c := range p.values {
			size += cap(c.data)
		}
	}
	require.Equal(t, int64(messages), r.summary().Messages)
	require.Less(t, size, 6*messages)
}

// eventful returns a rig whose state has something of every kind.
func eventful(t require.TestingT, level cluster.Level) *rig {
	r := newRigAt(t, level, func(def *Definition) {
		def.Source, def.Groups = []byte("source"), append(def.Groups, testGroup(2, "h"))
		def.Groups[0].Backoff = []time.Duration{time.Minute}
	})
	r.put("confirmed by g", "dead", "backing off", "in flight")
	r.putMessage("id", Message{Key: 9, Delay: time.Hour, Subject: []byte("a.b"), Headers: []byte("headers"), Body: []byte("delayed")})
	r.putMany(3, Message{Body: []byte("batched")})
	sent := r.fetch("g", 4)
	r.say("g", ack, sent[0])
	r.say("g", Confirm{Action: ActionTerm, Reason: "poison"}, sent[1])
	r.say("g", nak, sent[2])
	r.commit(r.carryRecords(sent[1].Frame)[0])
	return r
}

func TestACaptureIsNotChangedByLaterRecords(t *testing.T) {
	r := eventful(t, cluster.NewestLevel)
	want, capture := checkpointOf(t, r.state), r.state.Capture()
	r.putMessage("another", Message{})
	r.commit(r.carryRecords(r.next.Frame)[0])
	r.say("h", ack, r.fetch("h", 100)...)
	r.decideAll(1, Discard)
	r.pass(time.Hour)

	var got bytes.Buffer
	_, err := capture.WriteTo(&got)
	require.NoError(t, err)
	require.Equal(t, want, got.Bytes())
}

func TestACheckpointThatIsCutShortIsRefused(t *testing.T) {
	for level := cluster.Level1; level <= cluster.NewestLevel; level++ {
		checkpoint := checkpointOf(t, eventful(t, level).state)
		for length := range checkpoint {
			_, err := Restore(bytes.NewReader(checkpoint[:length]), nil)
			require.Error(t, err, "%d of %d bytes at level %d", length, len(checkpoint), level)
		}
		_, err := Restore(bytes.NewReader(append(checkpoint, 0)), nil)
		require.ErrorIs(t, err, ErrMalformed)
	}
}

// A carry that took more room than it was thought to need would be repeated for ever.
func TestOccupancyCoversWhatACarryWrites(t *testing.T) {
	r := newRig(t, nil)
	for range 300 {
		r.putMessage("", Message{Key: 1, Subject: make([]byte, 500)})
	}
	var written int64
	for _, record := range r.carryRecords(r.next.Frame) {
		r.commit(record)
		written += int64(len(record))
	}
	r.restart()
	require.InEpsilon(t, written, r.replica.Footprint().Occupancy([]storagemgr.Extent{{Last: r.next.Frame}})[0], 0.05)
}
