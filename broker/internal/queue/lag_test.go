package queue

import (
	"bytes"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// The model test commits each record at once. Here records wait, several are applied
// between two steps, some are refused, and a failover loses the rest. Then no exact
// answer can be foretold, but the promises must hold.
func TestPromisesHoldWhenRecordsAreLateOrLost(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		l := &laggingLog{keys: map[Seq]Key{}, acked: map[Seq]bool{}, deliveries: map[Seq]uint32{}}
		l.rig = newRig(t, func(def *Definition) {
			def.Groups[0].MaxDeliveries = rapid.Uint32Range(0, 2).Draw(t, "max deliveries")
			def.Groups[0].MaxUnconfirmed = rapid.SampledFrom([]int{2, 100}).Draw(t, "max unconfirmed")
		})
		t.Repeat(map[string]func(*rapid.T){
			"put": l.putKeyed, "fetch": l.ask, "answer": l.answer, "answer again": l.answer, "commit": l.commitSome,
			"wait": func(t *rapid.T) {
				l.now = l.now.Add(time.Duration(rapid.IntRange(1, 12).Draw(t, "seconds")) * time.Second)
			},
			"fault": l.fault,
			"carry": func(*rapid.T) {
				for _, record := range l.carryRecords(l.next.Frame) {
					l.pending = append(l.pending, pending{record: record})
				}
			},
			"": l.step,
		})
		l.drain(t)
	})
}

type laggingLog struct {
	*rig
	pending []pending
	// fetches counts those that are yet to be answered.
	fetches int
	sent    []Delivery

	keys       map[Seq]Key
	acked      map[Seq]bool
	deliveries map[Seq]uint32
	// excused has the messages that have ever timed out beside others.
	excused map[Seq]bool
}

type pending struct {
	record  []byte
	counted []DeliveryBatch
}

func (l *laggingLog) putKeyed(t *rapid.T) {
	for range rapid.IntRange(1, 4).Draw(t, "count") {
		seq, key := Seq(len(l.keys)+1), rapid.SampledFrom([]Key{0, 1, 1, 2}).Draw(t, "key")
		l.keys[seq] = key
		require.Equal(t, Result{Number: uint64(seq)}, l.putMessage("", Message{Key: key, Body: fmt.Append(nil, seq)}))
	}
}

func (l *laggingLog) ask(t *rapid.T) {
	l.fetches++
	fetch := Fetch{Batch: rapid.IntRange(1, 5).Draw(t, "batch"), MaxBytes: 1 << 20, Deadline: l.now.Add(5 * time.Second)}
	require.NoError(t, l.primary.Fetch(testQueue, "g", fetch))
}

func (l *laggingLog) answer(t *rapid.T) {
	if len(l.sent) == 0 {
		return
	}
	d := l.sent[len(l.sent)-1-rapid.IntRange(0, len(l.sent)-1).Draw(t, "delivery")]
	for _, confirm := range rapid.SliceOfN(rapid.SampledFrom(confirms[2:]), 1, 2).Draw(t, "confirms") {
		l.acked[d.Seq] = l.acked[d.Seq] || confirm == ack
		confirm.Seq, confirm.Attempt = d.Seq, d.Attempt
		l.consumer("g").Confirm(confirm, l.now)
	}
}

func (l *laggingLog) step(t *rapid.T) {
	work := l.primary.Step(l.now)
	if d := l.state.queues[testQueue].groups.all[0].dispatcher; d != nil {
		for seq := range l.keys {
			setKey(&l.excused, seq, l.excused[seq] || d.flights[seq].excused > 0 || d.tries[seq].excused > 0)
		}
	}
	p := pending{record: bytes.Clone(work.Record)}
	for _, batch := range work.Batches {
		l.checkTurn(t, batch)
		if batch.Counted {
			p.counted = append(p.counted, batch)
		} else {
			l.send(t, batch)
		}
	}
	if p.record != nil {
		l.pending = append(l.pending, p)
	}
	require.LessOrEqual(t, l.summary().Tallies[0].InFlight, l.summary().Tallies[0].Pending)
}

// checkTurn requires that the log shows each chosen message to be pending, and the
// first of its key.
func (l *laggingLog) checkTurn(t *rapid.T, batch DeliveryBatch) {
	waiting, err := l.replica.list(Filter{Group: "g", Limit: 1 << 20})
	require.NoError(t, err)
	for _, d := range batch.Deliveries {
		for _, w := range waiting {
			if w.Seq == d.Seq || l.keys[d.Seq] != 0 && l.keys[w.Seq] == l.keys[d.Seq] {
				require.Equal(t, w.Seq, d.Seq, "the message has passed an earlier one with its key")
				break
			}
		}
		require.Contains(t, seqsOf(waiting), d.Seq)
	}
}

func seqsOf(list []Listed) (seqs []Seq) {
	for _, listed := range list {
		seqs = append(seqs, listed.Seq)
	}
	return seqs
}

func (l *laggingLog) send(t *rapid.T, batch DeliveryBatch) {
	l.fetches--
	l.primary.Sent(&batch, l.now)
	for _, d := range batch.Deliveries {
		require.Equal(t, fmt.Sprint(d.Seq), string(l.read(d.Location).Body))
		l.sent = append(l.sent, d)
		l.deliveries[d.Seq]++
		if limit := l.def.Groups[0].MaxDeliveries; limit > 0 {
			require.LessOrEqual(t, l.deliveries[d.Seq], d.Count, "a delivery of %d was not counted", d.Seq)
			require.True(t, d.Count <= limit || l.excused[d.Seq], "message %d is past its limit", d.Seq)
		}
	}
}

func (l *laggingLog) commitSome(t *rapid.T) {
	l.commitFirst(t, rapid.IntRange(0, len(l.pending)).Draw(t, "count"))
}

func (l *laggingLog) commitFirst(t *rapid.T, count int) {
	for _, p := range l.pending[:count] {
		l.commit(p.record)
		for _, batch := range p.counted {
			l.send(t, batch)
		}
	}
	l.pending = l.pending[count:]
}

func (l *laggingLog) fault(t *rapid.T) {
	if last := len(l.pending) - 1; last >= 0 && rapid.Bool().Draw(t, "refused") {
		for _, batch := range l.pending[last].counted {
			l.primary.Recall(&batch, 0, l.now)
			l.primary.Sent(&batch, l.now)
			l.fetches--
		}
		l.pending = l.pending[:last]
		return
	}
	for _, p := range l.pending {
		l.fetches -= len(p.counted)
	}
	l.restart()
	require.Len(t, l.failOver(), l.fetches)
	l.pending, l.fetches = nil, 0
}

// drain stops the faults, and requires that every message be confirmed or dead in the end.
func (l *laggingLog) drain(t *rapid.T) {
	for round := 0; l.summary().Tallies[0].Pending > 0; round++ {
		require.Less(t, round, 4*len(l.keys)+4, "messages are stuck: %+v", l.summary().Tallies[0])
		l.now, l.sent = l.now.Add(time.Minute), nil
		require.NoError(t, l.primary.Fetch(testQueue, "g", Fetch{Batch: 100, MaxBytes: 1 << 20, Deadline: l.now}))
		l.step(t)
		l.commitFirst(t, len(l.pending))
		for _, d := range l.sent {
			l.acked[d.Seq] = true
			l.consumer("g").Confirm(Confirm{Action: ActionAck, Seq: d.Seq}, l.now)
		}
		l.step(t)
		l.commitFirst(t, len(l.pending))
	}
	dead, err := l.replica.list(Filter{Group: "g", Dead: true, Limit: 1 << 20})
	require.NoError(t, err)
	for seq := range l.keys {
		if !l.acked[seq] {
			require.Contains(t, seqsOf(dead), seq, "the message is gone, though nobody confirmed it")
		}
	}
}
