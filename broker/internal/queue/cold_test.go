package queue

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

func (s *State) hasCold() bool {
	for _, q := range s.queues {
		for _, c := range q.backlog.chunks.from(0) {
			if c.cold != nil {
				return true
			}
		}
	}
	return false
}

func (r *rig) indexOf(seq Seq) storagemgr.Address {
	return r.state.queues[testQueue].backlog.chunk(seq.chunk()).cold.address
}

func TestOnlyFullChunksBeyondTheLimitGoCold(t *testing.T) {
	r := newRig(t, nil)
	r.putMany(1000, Message{})
	require.Empty(t, r.state.Cooling(10_000))

	r.putMany(100_000, Message{})
	for _, record := range r.state.Cooling(10_000).Records() {
		require.Less(t, len(record), indexRecordBytes+1000)
		r.commit(record)
	}
	b := &r.state.queues[testQueue].backlog
	for n, c := range b.chunks.from(0) {
		require.Equal(t, n < b.next.chunk(), c.cold != nil, "chunk %d", n)
	}
	require.Empty(t, r.state.Cooling(1))
}

func TestNothingGoesColdAtLevel1(t *testing.T) {
	r := newRigAt(t, cluster.Level1, nil)
	r.putMany(1000, Message{})
	require.Empty(t, r.state.Cooling(0))
}

func TestACheckpointHasAFewBytesForAColdChunkAndIsRestoredWithoutTheLog(t *testing.T) {
	const chunks = 400
	r := newRig(t, func(def *Definition) { def.Groups, def.Retain = nil, queueconf.Forever })
	r.putMany(chunks*chunkSpan, Message{Subject: []byte("a"), Key: 1})
	r.cool()
	before := r.summary()

	r.indexReads = 0
	r.restart()
	r.failOver()
	require.Equal(t, before, r.summary())
	require.Zero(t, r.indexReads)
	require.Less(t, len(checkpointOf(t, r.state)), 20*chunks)
}

func TestPackedPagesHoldWhatTheyDidAndAreUnpackedToBeChanged(t *testing.T) {
	const messages = 2 * chunkSpan * chunkSpan
	r := newRig(t, func(def *Definition) { def.Groups, def.Retain = nil, queueconf.Forever })
	r.putMany(messages, Message{Body: []byte("a")})
	r.cool()
	r.restart()
	q := r.replica.queues[testQueue]
	packed := func() []bool {
		return []bool{q.backlog.chunks.pages[0].values == nil, q.backlog.chunks.pages[1].values == nil, q.retained.chunks.pages[0].values == nil}
	}
	require.Equal(t, []bool{true, true, true}, packed())

	held := q.backlog.chunk(3)
	runtime.GC()
	require.Same(t, held, q.backlog.chunk(3))

	snapshot, err := r.replica.Snapshot(testQueue, nil)
	require.NoError(t, err)
	r.commit(DeleteRecord(testQueue, []Seq{1000}))
	require.Equal(t, []bool{false, true, false}, packed())
	require.Equal(t, uint64(messages-1), snapshot.Count(2))
	require.Equal(t, int64(messages-2), q.backlog.countFrom(2))
	r.restart()
}

func TestAPackedPageIsNotUnpackedForACheckpointNorTwiceForItsOccupancy(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups, def.Retain = nil, queueconf.Forever })
	r.putMany(2*chunkSpan*chunkSpan, Message{Body: []byte("a")})
	r.commit(DeleteRecord(testQueue, seqsBetween(300, 400)))
	r.cool()
	r.restart()
	r.failOver()
	b := &r.state.queues[testQueue].backlog
	extents := []storagemgr.Extent{{Last: b.chunk(100).oldest}, {Last: b.chunk(300).oldest}, {Last: r.next.Frame}}
	want := make([]int64, len(extents))
	for _, c := range b.chunks.from(0) {
		want[extentOf(extents, c.oldest)] += b.stored / b.messages * int64(c.live.count())
	}
	require.Equal(t, want[:1], r.state.Footprint().Occupancy(extents[:1]))
	require.Equal(t, want, r.state.Footprint().Occupancy(extents))

	for _, p := range b.chunks.pages[:2] {
		p.packed.decode, p.packed.decoded = nil, weak.Pointer[[chunkSpan]chunk]{}
	}
	require.Equal(t, want, r.state.Footprint().Occupancy(extents))
	require.Equal(t, checkpointOf(t, r.replica), checkpointOf(t, r.state))
}

// The bytes are those of feature level 2, which the folders of its fixture are too small to have.
func TestColdChunksKeepTheirFormat(t *testing.T) {
	r := newRig(t, nil)
	r.putMany(chunkSpan+1, Message{Subject: []byte("a")})
	r.putMessage("", Message{Key: 1, TTL: time.Hour, Priority: 2, Body: []byte("b")})
	r.commit(DeleteRecord(testQueue, []Seq{2}))
	record := r.state.Cooling(0).Records()[0]
	r.commit(record)
	b := &r.state.queues[testQueue].backlog
	var e encoder
	e.chunks(b.chunks.pages[0].values)
	retainedPages().write(&e, []retainedChunk{{allSlots(), 9}, {only(3), 7}})
	e.places(b.subjects.get(1))
	e.coldTotals(b)
	require.Equal(t,
		"2d050000000232b9060280d0adac9b6e0080e896d68d37f6b5c1deb78c0201ff0139f8ffffffffffffffff01ffffffffffffffffff01ffffffffffffffffff01"+
			"ffffffffffffffffff0100000080e896d68d3780c5f2d78d3705032405f7ffffffffffffffff01ffffffffffffffffff01ffffffffffffffffff01ffffffffff"+
			"ffffffff018002810201000301a54001010100010002",
		fmt.Sprintf("%x", e))
	require.Equal(t, uint32(0xfa8d4c48), crc32.ChecksumIEEE(record))
}

func TestAnIndexRecordPassesOverAChunkThatHasChangedSince(t *testing.T) {
	r := newRig(t, nil)
	r.put("a", "b")
	late := r.state.Cooling(0).Records()
	r.commit(r.carryRecords(noFrame)[0])
	r.commit(late[0])
	require.False(t, r.state.hasCold())
	r.reclaim()
	require.Equal(t, []string{"a", "b"}, r.bodies(r.fetch("g", 2)))
}

func TestLookupsLeaveTheReadingOfTheIndexToTheirCaller(t *testing.T) {
	r := newRig(t, nil)
	r.putMany(600, Message{Subject: []byte("a")})
	r.cool()
	opening, err := r.state.OpenReader(testQueue, Wants{}, new(ReaderShare), func() {})
	require.NoError(t, err)
	opening.Search()
	reader, _, err := opening.Finish()
	require.NoError(t, err)

	for name, look := range map[string]func() error{
		"by seq":     func() error { _, err := r.state.At(testQueue, 7); return err },
		"by subject": func() error { _, err := r.state.LastOn(testQueue, "a"); return err },
		"to carry":   func() error { _, err := r.state.Pinning(noFrame, 100); return err },
		"a reader":   func() error { _, err := reader.Next(nil, 1, 100); return err },
	} {
		r.uncached, r.indexReads = true, 0
		read, uncached := Uncached(look())
		require.True(t, uncached, name)
		require.Zero(t, r.indexReads, name)
		require.NoError(t, read(), name)
		r.uncached = false
		require.NoError(t, look(), name)
	}

	r.uncached, r.indexReads = true, 0
	census, _ := r.state.Census(testQueue)
	require.Zero(t, r.indexReads)
	_, tallies := census.Count(r.now)
	require.Equal(t, r.now, tallies[0].Oldest)
}

func TestASnapshotFailsIfItsIndexHasBeenReclaimed(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	r.cool()
	snapshot, err := r.state.Snapshot(testQueue, nil)
	require.NoError(t, err)
	r.commit(PurgeRecord(testQueue))
	r.reclaim()

	func() {
		defer CatchUnreadable(&err)
		snapshot.First(1, 1)
	}()
	require.ErrorIs(t, err, storagemgr.ErrReclaimed)
}

func TestTheMessagesOfAnIndexRecordThatWasGivenUpGoAndTheRestAreCountedAgain(t *testing.T) {
	const lost, later = chunkSpan - 1, 10
	for name, remove := range map[string]func(*rig){
		"abandoned": func(r *rig) {
			for _, d := range r.fetch("g", lost) {
				require.True(t, r.givenUp[d.Address])
				require.True(t, r.primary.Abandon(Ref{d.Location, testQueue, d.Seq}))
			}
			r.settle()
		},
		"expired": func(r *rig) { r.pass(time.Hour - time.Second) },
		"rolled up, trimmed and expired": func(r *rig) {
			r.commit(DeleteRecord(testQueue, []Seq{Seq(r.putMessage("", Message{Subject: []byte("s.0"), Terms: Terms{Rollup: RollupSubject}}).Number)}))
			r.redefine(func(def *Definition) { def.MaxPerSubject = later })
			r.pass(time.Hour - time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(def *Definition) { def.MaxAge = time.Hour })
			for i := range lost {
				r.putMessage("", Message{Subject: fmt.Appendf(nil, "s.%d", i%3), Key: Key(i), Body: []byte("lost")})
			}
			r.cool()
			r.pass(time.Minute)
			r.putMany(later, Message{Subject: []byte("s.1"), Body: []byte("x")})
			r.cool()
			r.givenUp = map[storagemgr.Address]bool{r.indexOf(1): true}
			for range 2 {
				r.restart()
				r.failOver()
			}
			last, err := r.state.LastOn(testQueue, "s.2")
			require.NoError(t, err)
			require.True(t, r.givenUp[last.Address])

			remove(r)
			r.restart()
			summary := r.summary()
			require.Equal(t, []int64{later, later, 1}, []int64{summary.Messages, summary.Bytes, summary.Subjects})
			require.Equal(t, r.replica.subjectBytes, r.state.subjectBytes)
			require.Len(t, r.bodies(r.fetch("g", 100)), later)
		})
	}
}

func TestTheMessagesOfAnIndexRecordThatWasGivenUpAreFoundWhereTheyHoldTheLog(t *testing.T) {
	r := newRig(t, nil)
	r.putMany(100, Message{})
	r.cool()
	r.givenUp = map[storagemgr.Address]bool{r.indexOf(1): true}
	oldest, _ := r.state.OldestNeeded()
	require.Less(t, oldest, r.indexOf(1).Frame)

	pinning := r.pinning(oldest)
	require.NotEmpty(t, pinning)
	require.True(t, r.primary.Abandon(pinning[0]))
	r.settle()
	after, _ := r.state.OldestNeeded()
	require.Greater(t, after, oldest)
}

func TestAnExpectationOfManySubjectsReadsOneChunk(t *testing.T) {
	const subjects = 20
	r := newRig(t, nil)
	for i := range Seq(subjects) {
		r.commit(SkipRecord(testQueue, (i+1)*chunkSpan))
		r.putMany(4, Message{Subject: fmt.Appendf(nil, "s.%d", i)})
		r.commit(DeleteRecord(testQueue, []Seq{(i+1)*chunkSpan + 3}))
	}
	r.cool()
	r.indexReads = 0
	require.Equal(t, Seq(subjects*chunkSpan+2), r.state.queues[testQueue].lastMatching("s.*"))
	require.Equal(t, 1, r.indexReads)
}

func TestAStepWaitsForFewReadsOfTheIndex(t *testing.T) {
	const chunks = 4 * stepEffort / readEffort
	for name, prepare := range map[string]func(*rig){
		"a search for a key": func(r *rig) {
			for i := range Seq(chunks) {
				r.commit(SkipRecord(testQueue, (i+1)*chunkSpan))
				r.putMessage("", Message{Key: Key(i + 1)})
			}
			r.putMessage("", Message{Key: chunks + 1, Priority: 1})
		},
		"scattered retries": func(r *rig) {
			for i := range Seq(chunks) {
				r.commit(SkipRecord(testQueue, (i+1)*chunkSpan))
				r.put("a")
			}
			r.say("g", nak, r.fetch("g", chunks)...)
			r.pass(time.Hour)
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, nil)
			prepare(r)
			r.cool()
			r.uncached, r.indexReads = true, 0
			require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: chunks, MaxBytes: 1 << 30, Deadline: r.now}))
			batches := r.primary.Step(r.now).Batches
			require.Less(t, r.indexReads, chunks/2)
			batches = append(batches, r.settle()...)
			require.NotEmpty(t, batches[0].Deliveries)
		})
	}
}

func TestADamagedCheckpointOfPagesIsRefusedOrCanBeUnpacked(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups, def.Retain = nil, queueconf.Forever })
	r.putMany(leastPacked*chunkSpan, Message{Subject: []byte("a")})
	r.cool()
	r.put("hot")
	good := checkpointOf(t, r.state)
	for i := range good {
		_, err := Restore(bytes.NewReader(good[:i]), nil)
		require.Error(t, err)
		for _, flip := range []byte{1, chunkHot, summaryRecord, 0x80} {
			bad := bytes.Clone(good)
			bad[i] ^= flip
			s, err := Restore(bytes.NewReader(bad), nil)
			if err != nil {
				continue
			}
			for _, q := range s.queues {
				q.backlog.chunks.next(0)
				q.retained.chunks.next(0)
			}
		}
	}
}

func TestAChunkWithAnUnknownFlagIsMalformed(t *testing.T) {
	var e encoder
	e.chunks([]chunk{{live: allSlots(), data: []byte{0}}})
	e[0] |= summaryExtended << 1
	d := decoderOf(e)
	chunkPages(nil).read(&d, &page[chunk]{present: only(0)}, make([]chunk, 1))
	require.Error(t, d.finish())
}
