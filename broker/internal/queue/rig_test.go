package queue

import (
	"bytes"
	"maps"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

const testQueue ID = 7

// rig is a partition with one queue: a log, its primary, and a replica that follows.
type rig struct {
	t   require.TestingT
	now Instant
	def Definition

	log  map[storagemgr.Address][]byte
	next storagemgr.Address

	state, replica *State
	primary        *Primary
	lease          cluster.LeaseID
}

func testGroup(id GroupID, name string) GroupDefinition {
	return GroupDefinition{ID: id, Name: name, AckWait: 10 * time.Second, MaxUnconfirmed: 10_000}
}

// newRig's queue has one group, "g", unless change says otherwise.
func newRig(t require.TestingT, change func(*Definition)) *rig {
	r := &rig{
		t: t, now: At(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)),
		def: Definition{Name: "q", DedupWindow: time.Minute, Groups: []GroupDefinition{testGroup(1, "g")}},
		log: map[storagemgr.Address][]byte{}, next: storagemgr.Address{Frame: 1},
		state: NewState(), replica: NewState(), lease: 1,
	}
	r.primary = r.state.Lead(r.lease)
	r.redefine(change)
	return r
}

func (r *rig) redefine(change func(*Definition)) {
	r.def.Groups = append([]GroupDefinition(nil), r.def.Groups...)
	if r.def.Revision++; change != nil {
		change(&r.def)
	}
	r.commit(DefineRecord(testQueue, r.def.Revision, r.def))
}

// commit applies a record on both copies, which must agree. A few records share a frame.
func (r *rig) commit(data []byte) Result {
	record := storagemgr.Record{Address: r.next, Data: bytes.Clone(data)}
	record.Address.Length = uint32(len(data))
	r.log[record.Address] = record.Data
	if r.next.Offset += record.Address.Length + storagemgr.RecordOverhead; r.next.Offset > 200 {
		r.next = storagemgr.Address{Frame: r.next.Frame + 1}
	}
	result, err := r.state.Apply(record)
	require.NoError(r.t, err)
	again, err := r.replica.Apply(record)
	require.NoError(r.t, err)
	require.Equal(r.t, result, again)
	return result
}

// settle steps the primary, and commits its records, until it has nothing more to do now.
func (r *rig) settle() (parcels []Parcel) {
	for steps := 0; ; steps++ {
		require.Less(r.t, steps, 10_000, "the primary never comes to rest")
		work := r.primary.Step(r.now)
		parcels = append(parcels, work.Parcels...)
		if work.Record != nil {
			r.commit(work.Record)
			for _, parcel := range work.Parcels {
				if parcel.Counted {
					r.primary.Sending(parcel, r.now)
				}
			}
		} else if work.Next > r.now {
			return parcels
		}
	}
}

func (r *rig) pass(d time.Duration) []Parcel {
	r.now = r.now.Add(d)
	return r.settle()
}

func (r *rig) putMessage(id string, m Message) Result {
	m.Time = r.now
	return r.commit(AppendPutRecord(nil, testQueue, MessageIDOf([]byte(id)), &m))
}

func (r *rig) put(bodies ...string) {
	for _, body := range bodies {
		require.Equal(r.t, Done, r.putMessage("", Message{Body: []byte(body)}).Outcome)
	}
}

// putMany stores count like messages, a thousand to a record, as a producer of its own.
func (r *rig) putMany(count int, m Message) {
	for count > 0 {
		b := Batch{Time: r.now}
		copy(b.Producer[:], encoder(nil).appendAddress(r.next))
		record := b.AppendRecord(nil, testQueue)
		for n := min(count, 1000); n > 0; n, count = n-1, count-1 {
			record = AppendBatchPut(record, MessageID{}, &m)
		}
		require.Equal(r.t, Done, r.commit(record).Outcome)
	}
}

func (e encoder) appendAddress(a storagemgr.Address) []byte {
	e.fixed(uint64(a.Frame))
	e.fixed(uint64(a.Offset))
	return e
}

// fetch asks for messages without waiting.
func (r *rig) fetch(group string, batch int) []Delivery {
	require.NoError(r.t, r.primary.Fetch(testQueue, group, Fetch{Batch: batch, MaxBytes: 1 << 30, Deadline: r.now}))
	parcels := r.settle()
	require.Len(r.t, parcels, 1)
	return parcels[0].Deliveries
}

func (r *rig) consumer(group string) Consumer {
	c, err := r.primary.Consumer(testQueue, group, r.state.queues[testQueue].groupNamed(group).ID)
	require.NoError(r.t, err)
	return c
}

// say has a consumer say one thing of some deliveries.
func (r *rig) say(group string, word wire.Confirm, deliveries ...Delivery) []Parcel {
	for _, d := range deliveries {
		word.Seq, word.Attempt = uint64(d.Seq), uint64(d.Attempt)
		r.consumer(group).Confirm(word, r.now)
	}
	return r.settle()
}

var (
	ack  = wire.Confirm{Action: wire.ActionAck}
	nak  = wire.Confirm{Action: wire.ActionNak}
	term = wire.Confirm{Action: wire.ActionTerm}
)

func (r *rig) read(at Location) Message {
	record, found := r.log[at.Address]
	require.True(r.t, found, "the record at %+v has been reclaimed", at)
	m, err := ReadMessage(record, at.Part)
	require.NoError(r.t, err)
	return m
}

func (r *rig) bodies(deliveries []Delivery) (bodies []string) {
	for _, d := range deliveries {
		bodies = append(bodies, string(r.read(d.Location).Body))
	}
	return bodies
}

func (r *rig) summary() Summary {
	census, found := r.state.Census(testQueue)
	require.True(r.t, found)
	return census.Count(r.now)
}

func checkpointOf(t require.TestingT, s *State) []byte {
	var out bytes.Buffer
	_, err := s.Capture().WriteTo(&out)
	require.NoError(t, err)
	return out.Bytes()
}

// restart rebuilds the replica from its checkpoint, which must be the primary's too.
func (r *rig) restart() {
	checkpoint := checkpointOf(r.t, r.replica)
	require.True(r.t, bytes.Equal(checkpointOf(r.t, r.state), checkpoint), "the copies have drifted apart")
	var err error
	r.replica, err = Restore(bytes.NewReader(checkpoint))
	require.NoError(r.t, err)
}

// failOver has the two copies change places, and returns the fetches that that ends.
func (r *rig) failOver() []Fetch {
	unanswered := r.primary.Resign()
	r.state, r.replica, r.lease = r.replica, r.state, r.lease+1
	r.primary = r.state.Lead(r.lease)
	return unanswered
}

// carryRecords reads the kept messages up to a frame into records that carry them.
func (r *rig) carryRecords(through cluster.Index) (records [][]byte) {
	for i, s := range r.state.Stragglers(through, 1<<40) {
		if i%100 == 0 {
			records = append(records, CarryRecord(s.Queue))
		}
		m := r.read(s.Location)
		records[len(records)-1] = AppendCarried(records[len(records)-1], s.Seq, &m)
	}
	return records
}

// reclaim deletes every frame that the state says it does not need.
func (r *rig) reclaim() {
	oldest, needed := r.replica.OldestNeeded()
	maps.DeleteFunc(r.log, func(at storagemgr.Address, _ []byte) bool { return !needed || at.Frame < oldest })
}
