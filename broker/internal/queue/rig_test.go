package queue

import (
	"bytes"
	"maps"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/sealed"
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

	// cools makes every chunk cold after each record, and uncached has the log say that it has none in memory.
	cools, uncached bool
	givenUp         map[storagemgr.Address]bool
	indexReads      int
}

func (r *rig) Read(at storagemgr.Address) ([]byte, error) {
	r.indexReads++
	switch {
	case r.givenUp[at]:
		return nil, sealed.ErrGivenUp
	case r.log[at] == nil:
		return nil, storagemgr.ErrReclaimed
	}
	return r.log[at], nil
}

func (r *rig) Cached(storagemgr.Address) bool { return !r.uncached }
func (r *rig) ReadAhead(storagemgr.Address)   {}

// cool makes every chunk cold, and packs the pages of one copy.
func (r *rig) cool() {
	r.state.leastPacked = 1
	for chunks := r.state.Cooling(0); len(chunks) > 0; chunks = r.state.Cooling(0) {
		for _, record := range chunks.Records() {
			r.commitAlone(record)
		}
	}
}

func testGroup(id GroupID, name string) GroupDefinition {
	return GroupDefinition{ID: id, Name: name, Rules: queueconf.Rules{AckWait: 10 * time.Second, MaxUnconfirmed: 10_000}}
}

// newRig's queue has one group, "g", unless change says otherwise.
func newRig(t require.TestingT, change func(*Definition)) *rig {
	return newRigAt(t, cluster.NewestLevel, change)
}

func newRigAt(t require.TestingT, level cluster.Level, change func(*Definition)) *rig {
	r := &rig{
		t: t, now: At(time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)),
		def: Definition{Name: "q", Bounds: queueconf.Bounds{DedupWindow: time.Minute}, Groups: []GroupDefinition{testGroup(1, "g")}},
		log: map[storagemgr.Address][]byte{}, next: storagemgr.Address{Frame: 1},
		lease: 1,
	}
	r.state, r.replica = NewState(r), NewState(r)
	r.primary = r.state.Lead(r.lease)
	if level > cluster.Level1 {
		r.commit(RaiseRecord(level))
	}
	r.redefine(change)
	return r
}

func (r *rig) redefine(change func(*Definition)) {
	r.def.Groups = append([]GroupDefinition(nil), r.def.Groups...)
	r.def.Revision++
	if change != nil {
		change(&r.def)
	}
	r.commit(DefineRecord(r.state.Level(), testQueue, r.def.Revision, r.def))
}

func (r *rig) commit(data []byte) Result {
	result := r.commitAlone(data)
	if r.cools {
		r.cool()
	}
	return result
}

// commitAlone applies a record on both copies, which must agree. A few records share a frame.
func (r *rig) commitAlone(data []byte) Result {
	record := storagemgr.Record{Address: r.next, Data: bytes.Clone(data)}
	record.Address.Length = uint32(len(data))
	r.log[record.Address] = record.Data
	r.next.Offset += record.Address.Length + storagemgr.RecordOverhead
	if r.next.Offset > 200 {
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
func (r *rig) settle() (batches []DeliveryBatch) {
	for steps := 0; ; steps++ {
		require.Less(r.t, steps, 10_000, "the primary never comes to rest")
		work := r.primary.Step(r.now)
		batches = append(batches, work.Batches...)
		if work.Record != nil {
			r.commit(work.Record)
		}
		for i := range work.Batches {
			r.primary.Sent(&work.Batches[i], r.now)
		}
		if work.Record == nil && work.Next > r.now {
			return batches
		}
	}
}

func (r *rig) pass(d time.Duration) []DeliveryBatch {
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
		b := PutBatch{Time: r.now}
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
	return r.fetchAs(modelConsumer{}, group, batch)
}

func (r *rig) fetchAs(by modelConsumer, group string, batch int) []Delivery {
	fetch := Fetch{Batch: batch, MaxBytes: 1 << 30, Deadline: r.now, Consumer: by.id, Prefetches: by.prefetches}
	require.NoError(r.t, r.primary.Fetch(testQueue, group, fetch))
	batches := r.settle()
	require.Len(r.t, batches, 1)
	return batches[0].Deliveries
}

func seqsIn(deliveries []Delivery) (seqs []Seq) {
	for _, d := range deliveries {
		seqs = append(seqs, d.Seq)
	}
	return seqs
}

func (r *rig) consumer(group string) Consumer {
	c, err := r.primary.Consumer(testQueue, group, r.state.queues[testQueue].groupNamed(group).ID)
	require.NoError(r.t, err)
	return c
}

// say has a consumer say one thing of some deliveries.
func (r *rig) say(group string, confirm Confirm, deliveries ...Delivery) []DeliveryBatch {
	for _, d := range deliveries {
		confirm.Seq, confirm.Attempt = d.Seq, d.Attempt
		r.consumer(group).Confirm(confirm, r.now)
	}
	return r.settle()
}

var (
	ack  = Confirm{Action: ActionAck}
	nak  = Confirm{Action: ActionNak}
	term = Confirm{Action: ActionTerm}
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

// counts is what a Census comes to.
type counts struct {
	Summary
	Tallies []Tally
}

func (r *rig) summary() (c counts) {
	census, found := r.state.Census(testQueue)
	require.True(r.t, found)
	c.Summary, c.Tallies = census.Count(r.now)
	return c
}

func (s *State) list(filter Filter) ([]Listed, error) {
	search, err := s.Search(testQueue, filter)
	if err != nil {
		return nil, err
	}
	return search.List(), nil
}

// wholeFateRecord is the first release's way to decide the fate of all dead messages.
func wholeFateRecord(group GroupID, fate Fate) []byte {
	record := FateRecord(testQueue, group, fate, nil)
	record[len(record)-2] = 1
	return record
}

// decideAll decides the fate of all dead messages, and returns how many each record concerned.
func (r *rig) decideAll(group GroupID, fate Fate) (counts []uint64) {
	for from := Seq(1); from != 0; {
		var dead []Seq
		dead, from = r.state.Dead(testQueue, group, from)
		counts = append(counts, r.commit(FateRecord(testQueue, group, fate, dead)).Number)
	}
	return counts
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
	r.replica, err = Restore(bytes.NewReader(checkpoint), r)
	require.NoError(r.t, err)
	r.replica.sweepStride = r.state.sweepStride
}

// failOver has the two copies change places, and returns the fetches that that ends.
func (r *rig) failOver() []Fetch {
	unanswered := r.primary.Resign()
	r.state, r.replica, r.lease = r.replica, r.state, r.lease+1
	r.primary = r.state.Lead(r.lease)
	return unanswered
}

func (r *rig) pinning(through cluster.Index) []Ref {
	found, err := r.state.Pinning(through, 1<<40)
	require.NoError(r.t, err)
	return found
}

// carryRecords reads the kept messages up to a frame into records that carry them.
func (r *rig) carryRecords(through cluster.Index) (records [][]byte) {
	for i, s := range r.pinning(through) {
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
