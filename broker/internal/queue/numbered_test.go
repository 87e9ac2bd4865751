package queue

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
)

func numberedFetch(batch int, deadline Instant) Fetch {
	return Fetch{Batch: batch, MaxBytes: 1 << 30, Deadline: deadline, Numbered: true}
}

// pull asks for numbered deliveries without waiting.
func (r *rig) pull(group string, batch int) DeliveryBatch {
	require.NoError(r.t, r.primary.Fetch(testQueue, group, numberedFetch(batch, r.now)))
	batches := r.settle()
	require.Len(r.t, batches, 1)
	return batches[0]
}

// chooseOnly is pull, but leaves the batch unsent.
func (r *rig) chooseOnly(batch int) *DeliveryBatch {
	require.NoError(r.t, r.primary.Fetch(testQueue, "g", numberedFetch(batch, r.now)))
	work := r.primary.Step(r.now)
	r.commit(work.Record)
	return &work.Batches[0]
}

// sign answers a batch's delivery by its receipt.
func (r *rig) sign(confirm Confirm, batch DeliveryBatch, i int) (taken bool) {
	d := batch.Deliveries[i]
	confirm.Seq = d.Seq
	taken = r.consumer(batch.GroupName).ConfirmReceipt(confirm, Receipt{d.Count, d.Number, batch.Stamp(r.read(d.Location).Time)}, r.now)
	r.settle()
	return taken
}

func (r *rig) progress(group string) Progress {
	report, err := r.primary.Report(testQueue, group)
	require.NoError(r.t, err)
	return report.Progress()
}

// standing is a group's Reach and its floor.
func (r *rig) standing(group string) [2]Reach {
	p := r.progress(group)
	return [2]Reach{{p.Delivered, p.DeliveredSeq}, {p.FloorNumber, p.FloorSeq}}
}

func TestTheFloorMovesOnlyWithConfirmsAndSurvivesFailovers(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].Filters, def.Retain = []string{"mine"}, queueconf.Forever })
	for _, subject := range []string{"other", "mine", "mine", "other", "mine", "other", "mine"} {
		r.putMessage("", Message{Subject: []byte(subject)})
	}
	require.Equal(t, Progress{Group: "g", Pending: 4}, r.progress("g"))
	first := r.pull("g", 3)
	require.True(t, first.Counted)
	require.True(t, r.sign(ack, first, 1))
	require.True(t, r.sign(nak, first, 0))
	again := r.pull("g", 1)
	require.Equal(t, [2]Reach{{4, 5}, {0, 0}}, r.standing("g"))

	r.restart()
	r.failOver()
	require.Equal(t, Progress{
		Group: "g", Delivered: 4, DeliveredSeq: 5, Unconfirmed: 2, Redelivered: 1, Pending: 1, LastDelivery: r.now, LastConfirm: r.now,
	}, r.progress("g"))
	require.False(t, r.sign(nak, first, 0), "it has been delivered again")
	require.True(t, r.sign(ack, again, 0))
	require.Equal(t, [2]Reach{{4, 5}, {2, 4}}, r.standing("g"))
	require.True(t, r.sign(ack, first, 2))
	require.True(t, r.sign(ack, first, 2), "a repeat is answered")
	require.Equal(t, uint64(5), r.pull("g", 1).Deliveries[0].Number)
	require.Equal(t, [2]Reach{{5, 7}, {4, 5}}, r.standing("g"))

	r.put("last")
	r.commit(PurgeRecord(testQueue))
	r.settle()
	require.Equal(t, [2]Reach{{5, 8}, {5, 8}}, r.standing("g"))
}

func TestAReceiptFitsNoLaterGroupOrQueueOfItsName(t *testing.T) {
	for name, replace := range map[string]func(*rig){
		"sought": func(r *rig) { r.commit(SeekRecord(testQueue, 1, 1)) },
		"group":  func(r *rig) { r.redefine(func(def *Definition) { def.Groups[0].ID = 2 }) },
		"queue": func(r *rig) {
			r.commit(DropRecord(testQueue, r.def.Revision))
			r.pass(time.Millisecond)
			r.redefine(nil)
			r.put("another")
		},
	} {
		r := newRig(t, func(def *Definition) { def.Retain = queueconf.Forever })
		r.put("a")
		old := r.pull("g", 1)
		require.Equal(t, r.now, old.Stamp(r.now), "a first group's stamps are exact")
		replace(r)
		later := r.pull("g", 1)
		require.Equal(t, uint64(1), later.Deliveries[0].Number, name)
		require.InDelta(t, 0, int64(later.Stamp(r.now)-r.now), markSpan, name)
		r.restart()
		r.failOver()
		require.False(t, r.sign(ack, old, 0), name)
		require.True(t, r.sign(ack, later, 0), name)
	}
}

func TestAConfirmThatIsDecidedBeforeASeekAndAppliedAfterItDoesNothing(t *testing.T) {
	r := newRig(t, nil)
	r.put("a")
	d := r.fetch("g", 1)[0]
	require.True(t, r.consumer("g").Confirm(Confirm{Action: ActionAck, Seq: d.Seq, Attempt: d.Attempt}, r.now))
	r.commit(SeekRecord(testQueue, 1, 1))
	r.settle()
	require.Equal(t, []Seq{1}, seqsIn(r.fetch("g", 1)))
}

func TestNumberedDeliveriesKeepToTheirAckWaitsAndTheirLimit(t *testing.T) {
	r := newRig(t, func(def *Definition) {
		def.Groups[0].MaxDeliveries, def.Groups[0].AckWaits = 3, []time.Duration{time.Second, time.Minute}
	})
	r.put("a", "b", "c")
	require.Len(t, r.pull("g", 3).Deliveries, 3)
	r.pass(time.Second)
	second := r.pull("g", 3)
	require.Len(t, second.Deliveries, 3)
	r.pass(time.Minute - time.Second)
	require.Empty(t, r.pull("g", 3).Deliveries)
	r.pass(time.Second)
	last := r.pull("g", 3)
	require.Len(t, last.Deliveries, 3, "none is sent alone")

	d := second.Deliveries[0]
	r.consumer("g").ConfirmReceipt(Confirm{Action: ActionTerm, Seq: 1, Reason: "poison"}, Receipt{d.Count, d.Number, r.read(d.Location).Time}, r.now)
	r.now = r.now.Add(time.Second)
	work := r.primary.Step(r.now)
	require.Equal(t, []Death{{Queue: testQueue, QueueName: "q", Group: "g", Seq: 1, Count: 3, Terminated: true, Number: 4, Reason: "poison"}}, work.Died)
	r.commit(work.Record)
	require.Equal(t, []Death{
		{Queue: testQueue, QueueName: "q", Group: "g", Seq: 2, Count: 3}, {Queue: testQueue, QueueName: "q", Group: "g", Seq: 3, Count: 3},
	}, r.primary.Step(r.now.Add(time.Minute)).Died)
}

func TestAMessageThatIsPutOffHoldsBackTheNextAtMaxUnconfirmed(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].MaxUnconfirmed = 1 })
	r.put("a", "b")
	first := r.pull("g", 2)
	r.sign(Confirm{Action: ActionNak, Delay: time.Hour}, first, 0)
	require.NoError(t, r.primary.Fetch(testQueue, "g", numberedFetch(2, Never)))
	require.Empty(t, r.settle())
	r.commit(DeleteRecord(testQueue, []Seq{1}))
	require.Equal(t, []Seq{2}, seqsIn(r.settle()[0].Deliveries))
}

func TestALoweredMaxUnconfirmedHoldsBackNoNumberedRetry(t *testing.T) {
	r := newRig(t, nil)
	r.put("a", "b", "c")
	first := r.pull("g", 2)
	r.redefine(func(def *Definition) { def.Groups[0].MaxUnconfirmed = 1 })
	r.sign(nak, first, 0)
	require.Equal(t, []Seq{1}, seqsIn(r.pull("g", 3).Deliveries))
}

func TestWhatASinkDoesNotTakeGivesBackItsNumbers(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].Confirms = queueconf.ConfirmNone })
	r.put("a", "b", "c")
	require.NoError(t, r.primary.Fetch(testQueue, "g", numberedFetch(3, r.now)))
	work := r.primary.Step(r.now)
	require.True(t, r.primary.Unapplied(testQueue, "g"))
	r.commit(work.Record)
	r.primary.Recall(&work.Batches[0], 1, r.now)
	r.primary.Sent(&work.Batches[0], r.now)
	r.settle()
	require.False(t, r.primary.Unapplied(testQueue, "g"))
	require.Equal(t, [2]Reach{{1, 1}, {1, 1}}, r.standing("g"))
	require.Equal(t, int64(2), r.summary().Messages, "only what was sent is confirmed")

	d := r.pull("g", 1).Deliveries[0]
	require.Equal(t, Delivery{Seq: 2, Count: 1, Number: 2, Pending: 1}, Delivery{Seq: d.Seq, Count: d.Count, Number: d.Number, Pending: d.Pending})
}

func TestAMessageThatCannotBeSentIsNotTakenForConfirmed(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].Confirms = queueconf.ConfirmNone })
	r.put("a", "too large", "c")
	batch := r.chooseOnly(3)
	r.primary.Undeliverable(batch, 1, r.now)
	r.primary.Sent(batch, r.now)
	require.Equal(t, []Seq{3}, seqsIn(r.pull("g", 3).Deliveries))
	r.pass(time.Minute)
	require.Equal(t, []Seq{2}, seqsIn(r.pull("g", 3).Deliveries))
}

func TestNumberedFetchesShareWhatComesWhenAPauseEnds(t *testing.T) {
	r := newRig(t, nil)
	r.redefine(func(def *Definition) { def.Groups[0].PausedUntil = r.now.Add(time.Minute).Time() })
	r.putMany(5, Message{})
	for range 2 {
		require.NoError(t, r.primary.Fetch(testQueue, "g", numberedFetch(100, Never)))
	}
	work := r.primary.Step(r.now)
	require.Empty(t, work.Batches)
	require.Equal(t, r.now.Add(time.Minute), work.Next)
	batches := r.pass(time.Minute)
	require.Equal(t, [][]Seq{{1, 2, 3}, {4, 5}}, [][]Seq{seqsIn(batches[0].Deliveries), seqsIn(batches[1].Deliveries)})
}

func TestAGroupIsInUseWhileItHasAFetchOrADelivery(t *testing.T) {
	r := newRig(t, func(def *Definition) { def.Groups[0].IdleLimit = time.Minute })
	idle := func() time.Duration {
		used, found := r.primary.LastUsed(testQueue, 1, true, r.now)
		require.True(t, found)
		return time.Duration(r.now - used)
	}
	r.settle()
	r.pass(time.Second)
	require.Equal(t, time.Second, idle())
	require.NoError(t, r.primary.Fetch(testQueue, "g", numberedFetch(1, Never)))
	r.pass(time.Hour)
	require.Zero(t, idle())
	r.put("a")
	batch := r.settle()[0]
	r.pass(time.Second)
	require.Zero(t, idle())
	r.sign(ack, batch, 0)
	r.pass(time.Hour)
	require.Equal(t, time.Hour, idle())
	r.failOver()
	r.settle()
	r.pass(time.Second)
	require.Equal(t, time.Second, idle())
}

func TestNumberedDeliveriesAreRefusedAtLevel1(t *testing.T) {
	r := newRigAt(t, cluster.Level1, nil)
	require.ErrorIs(t, r.primary.Fetch(testQueue, "g", numberedFetch(1, Never)), ErrNotNumbered)
}

func TestABackupCarriesAGroupsNumbersAndItsReleasedMessages(t *testing.T) {
	from := newRig(t, nil)
	from.put("done", "refused")
	from.putMessage("", Message{Delay: time.Hour})
	batch := from.pull("g", 3)
	from.sign(ack, batch, 0)
	from.sign(nak, batch, 1)
	from.commit(ReleaseRecord(testQueue, from.now, []Seq{3}))
	items, err := ReadItems(from.export())
	require.NoError(t, err)

	to := newRig(t, func(def *Definition) {
		def.Restoring, def.Groups[0].ID, def.Groups[0].Confirms = true, 2, queueconf.ConfirmEarlier
	})
	for _, item := range items {
		require.Equal(t, Done, to.commit(item.AppendRecord(nil, testQueue)).Outcome)
	}
	to.redefine(func(def *Definition) { def.Restoring = false })
	require.Equal(t, from.progress("g"), to.progress("g"))
	require.True(t, to.sign(ack, to.pull("g", 3), 1))
	require.Equal(t, [2]Reach{{4, 3}, {4, 3}}, to.standing("g"))
}
