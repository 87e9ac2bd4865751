package queue

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// putKeyed stores count messages that each have a key of their own, from first on.
func (r *rig) putKeyed(count int, first Key, priorityOf func(Key) Priority) {
	for key, end := first, first+Key(count); key < end; {
		b := PutBatch{Time: r.now}
		copy(b.Producer[:], encoder(nil).appendAddress(r.next))
		record := b.AppendRecord(nil, testQueue)
		for last := min(key+1000, end); key < last; key++ {
			record = AppendBatchPut(record, MessageID{}, &Message{Key: key, Priority: priorityOf(key)})
		}
		require.Equal(r.t, Done, r.commit(record).Outcome)
	}
}

func bulk(Key) Priority { return 0 }

// linedUp counts the messages that a group's dispatcher holds.
func (r *rig) linedUp(group string) int {
	d := r.consumer(group).d
	return d.ready.len() + d.delayed.len() + d.blockedCount
}

func TestAnUrgentMessagePassesABacklogThatIsNotLinedUp(t *testing.T) {
	r := newRig(t, nil)
	r.putMany(50_000, Message{})
	r.putMany(50_000, Message{Priority: 5})
	require.Equal(t, []Seq{50_001}, seqsIn(r.fetch("g", 1)))
	r.putMany(2, Message{Priority: MaxPriority})
	require.Equal(t, []Seq{100_001, 100_002, 50_002}, seqsIn(r.fetch("g", 3)))
	require.Less(t, r.linedUp("g"), 2*chunkSpan)
}

func TestAnUrgentMessageWaitsOnlyForItsOwnKey(t *testing.T) {
	r := newRig(t, nil)
	r.putKeyed(100_000, 1, bulk)
	r.putMessage("", Message{Key: 300, Priority: 1})
	r.putMessage("", Message{Key: 200_000, Priority: 1})
	r.putKeyed(2*fewKeys, 90_000, func(Key) Priority { return 2 })
	first := r.fetch("g", 301)
	require.Equal(t, []Seq{100_002, 1, 2}, seqsIn(first[:3]))
	require.Less(t, r.linedUp("g"), 2*chunkSpan)
	r.say("g", ack, first...)
	require.Equal(t, []Seq{100_001, 301}, seqsIn(r.fetch("g", 2)))
}

func TestEveryMessageOfAKeyedBacklogWithPrioritiesGoesOnceAndInOrder(t *testing.T) {
	const count = 40_000
	r := newRig(t, nil)
	r.putKeyed(count, 1, func(key Key) Priority { return Priority(key % 2) })
	var got, want []Seq
	for i := range Seq(count) {
		want = append(want, i*2%count+1+i/(count/2))
	}
	for len(got) < count {
		batch := r.fetch("g", 1000)
		require.NotEmpty(t, batch)
		got = append(got, seqsIn(batch)...)
		r.say("g", ack, batch...)
		r.pass(time.Second)
	}
	require.True(t, slices.Equal(want, got))
	require.Nil(t, r.consumer("g").d.ahead)
}

func TestOtherMessagesGoWhileALongSearchGoesOn(t *testing.T) {
	r := newRig(t, nil)
	r.putKeyed(60_000, 1, bulk)
	r.putKeyed(2*fewKeys, 100_000, func(Key) Priority { return 1 })
	require.NoError(t, r.primary.Fetch(testQueue, "g", Fetch{Batch: 1, MaxBytes: 1, Deadline: Never}))
	r.consumer("g").d.ahead = &lookahead{keySearch: keySearch{renewed: r.now}} // with no patience left
	require.Equal(t, []Seq{1}, seqsIn(r.settle()[0].Deliveries))
	require.Equal(t, []Seq{60_001}, seqsIn(r.fetch("g", 1)))
}

func TestABounceTakesBackAPartOfABatchThatHasPriorities(t *testing.T) {
	r := newRig(t, nil)
	r.put("a", "b")
	r.putMany(2, Message{Priority: 1})
	batch := r.fetch("g", 4)
	r.consumer("g").Bounce(batch[1].Seq, batch[2].Seq, batch[1].Attempt, r.now)
	require.Equal(t, []Seq{4, 1}, seqsIn(r.fetch("g", 4)))
}

// BenchmarkUrgentBehind puts, fetches and confirms one urgent message behind a million others.
func BenchmarkUrgentBehind(b *testing.B) {
	for _, keyed := range []bool{false, true} {
		b.Run(fmt.Sprint("keyed=", keyed), func(b *testing.B) {
			const backlog = 1_000_000
			r, urgent := newRig(b, nil), Message{Priority: 1}
			r.putKeyed(backlog, 1, bulk)
			for key := Key(backlog + 1); b.Loop(); key++ {
				if keyed {
					urgent.Key = key
				}
				seq := Seq(r.putMessage("", urgent).Number)
				r.pass(time.Second)
				batch := r.fetch("g", 1)
				require.Equal(b, seq, batch[0].Seq)
				r.say("g", ack, batch...)
			}
		})
	}
}
