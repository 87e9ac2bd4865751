package queue

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
)

func TestTheQueueDoesWhatItsModelDoes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		level := rapid.SampledFrom([]cluster.Level{cluster.Level1, cluster.NewestLevel, cluster.NewestLevel}).Draw(t, "level")
		c := &comparison{model: &model{level: level, ids: map[string]*modelMessage{}}}
		c.rig = newRigAt(t, level, func(def *Definition) {
			def.MaxAge = rapid.SampledFrom([]time.Duration{0, 0, 90 * time.Second}).Draw(t, "max age")
			def.MaxMessages = rapid.SampledFrom([]int64{0, 0, 0, 5, 300}).Draw(t, "max messages")
			def.MaxBytes = rapid.SampledFrom([]int64{0, 0, 0, 0, 400}).Draw(t, "max bytes")
			def.Groups = []GroupDefinition{c.drawGroup(t)}
			if level > cluster.Level1 && rapid.Bool().Draw(t, "retain") {
				def.Retain, def.WhenFull = queueconf.Forever, queueconf.Refuse
			}
		})
		c.cools = rapid.Bool().Draw(t, "always cold")
		c.state.sweepStride, c.replica.sweepStride = 1, 1
		c.model.def, c.model.now, c.model.priorities = &c.def, c.now, level > cluster.Level1 && rapid.Bool().Draw(t, "priorities")
		t.Repeat(map[string]func(*rapid.T){
			"put": c.putOne, "put again": c.putOne, "batch": c.putBatch,
			"fetch": c.fetchSome, "fetch again": c.fetchSome,
			"answer": c.answer, "answer again": c.answer, "answer late": c.answerLate,
			"crash": c.crash, "wait": c.wait, "decide fate": c.decideFate, "administer": c.administer,
			"fail over": c.failOverOrRestart, "carry": c.carry, "release": c.releaseSome, "seek": c.seek,
			"delete": c.deleteSome, "find": c.findByState,
			"cool":  func(*rapid.T) { c.cool() },
			"raise": func(*rapid.T) { c.commit(RaiseRecord(cluster.NewestLevel)) },
			"":      c.compare,
		})
	})
}

// comparison does the same things to a rig and to a model.
type comparison struct {
	*rig
	model  *model
	groups GroupID
	sent   []sent
	// vague is set while deadlines may be later than the model's: a new primary knows
	// only the latest of neighbouring messages' deadlines.
	vague bool
}

// sent is a delivery that a consumer has had.
type sent struct {
	Delivery
	group GroupID
	seeks int
	debt  *debt
	stamp Instant
	// open is cleared when the consumer has given its last answer.
	open bool
}

func (c *comparison) drawGroup(t *rapid.T) GroupDefinition {
	c.groups++
	g := testGroup(c.groups, fmt.Sprintf("g%04d", c.groups))
	g.FromNow = rapid.Bool().Draw(t, "from now")
	g.MaxUnconfirmed = rapid.SampledFrom([]int{1, 3, 10_000, 10_000}).Draw(t, "max unconfirmed")
	g.MaxDeliveries = rapid.Uint32Range(0, 3).Draw(t, "max deliveries")
	g.Backoff = rapid.SampledFrom([][]time.Duration{nil, {2 * time.Second}, {time.Second, 8 * time.Second}}).Draw(t, "backoff")
	if c.model.level == cluster.Level1 {
		return g
	}
	g.HoldOnDead = rapid.Bool().Draw(t, "hold on dead")
	g.Filters = rapid.SampledFrom([][]string{nil, nil, {"a"}, {"*"}}).Draw(t, "filters")
	if rapid.IntRange(0, 7).Draw(t, "rate") == 5 {
		g.Rate, g.RatePeriod = 1, 2*time.Second
	}
	if rapid.Bool().Draw(t, "numbered") {
		setKey(&c.model.numbered, g.ID, 0)
		g.Confirms = rapid.SampledFrom([]queueconf.Confirms{queueconf.ConfirmEach, queueconf.ConfirmEarlier}).Draw(t, "confirms")
	}
	return g
}

func (c *comparison) pickGroup(t *rapid.T) *GroupDefinition {
	return &c.def.Groups[rapid.IntRange(0, len(c.def.Groups)-1).Draw(t, "group")]
}

func (c *comparison) drawMessage(t *rapid.T, serial Seq) (id string, m Message) {
	if c.model.priorities {
		m.Priority = rapid.SampledFrom([]Priority{0, 0, 1, MaxPriority}).Draw(t, "priority")
	}
	return rapid.SampledFrom([]string{"", "", "", "a", "b", "c"}).Draw(t, "id"), Message{
		Priority: m.Priority,
		Subject:  []byte(rapid.SampledFrom([]string{"a", "a", "b"}).Draw(t, "subject")),
		Key:      rapid.SampledFrom([]Key{0, 0, 1, 2}).Draw(t, "key"),
		Delay:    rapid.SampledFrom([]time.Duration{0, 0, 0, 3 * time.Second, 40 * time.Second}).Draw(t, "delay"),
		Body:     fmt.Appendf(nil, "%*d", rapid.IntRange(0, 9).Draw(t, "size"), serial),
	}
}

func (c *comparison) putOne(t *rapid.T) {
	id, m := c.drawMessage(t, c.model.last)
	require.Equal(t, c.model.put(id, m), c.putMessage(id, m))
}

func (c *comparison) putBatch(t *rapid.T) {
	b := PutBatch{Time: c.now}
	copy(b.Producer[:], encoder(nil).appendAddress(c.next))
	record := b.AppendRecord(nil, testQueue)
	var want []Run
	for range rapid.IntRange(1, 3).Draw(t, "kinds") {
		id, m := c.drawMessage(t, c.model.last)
		for range rapid.SampledFrom([]int{1, 2, 5, 130}).Draw(t, "copies") {
			record = AppendBatchPut(record, MessageIDOf([]byte(id)), &m)
			one := c.model.put(id, m)
			want = addToRuns(want, one.Outcome, Seq(one.Number))
		}
	}
	require.Equal(t, want, c.commit(record).Runs)
	if rapid.Bool().Draw(t, "repeated") {
		require.Equal(t, want, c.commit(record).Runs)
	}
}

func (c *comparison) fetchSome(t *rapid.T) {
	g, batch := c.pickGroup(t), rapid.SampledFrom([]int{1, 2, 10, 1000}).Draw(t, "batch")
	by := rapid.SampledFrom([]modelConsumer{{1, true}, {2, true}, {3, false}}).Draw(t, "consumer")
	number, numbered := c.model.numbered[g.ID]
	var answer DeliveryBatch
	if numbered {
		answer = c.pull(g.Name, batch)
	} else {
		answer.Deliveries = c.fetchAs(by, g.Name, batch)
	}
	got := answer.Deliveries
	want, err := c.model.fetch(g, by, batch, seqsIn(got))
	require.NoError(t, err, "it was given %v", seqsIn(got))
	tally, _ := c.model.tally(g)
	pending := uint64(int(tally.Pending) - c.model.unconfirmed(g))
	for i, d := range slices.Backward(got) {
		if numbered {
			require.Equal(t, []uint64{number + uint64(i) + 1, pending}, []uint64{d.Number, d.Pending})
		}
		if d.Count == 1 {
			pending++
		}
	}
	for i, d := range got {
		debt := want[i].owed[g.ID]
		require.Equal(t, debt.count, d.Count)
		require.Equal(t, want[i].body, string(c.read(d.Location).Body))
		for j := range c.sent {
			c.sent[j].open = c.sent[j].open && c.sent[j].debt != debt
		}
		c.sent = append(c.sent, sent{d, g.ID, c.model.seeks[g.ID], debt, answer.Stamp(want[i].time), true})
	}
	c.sent = c.sent[max(0, len(c.sent)-500):]
}

// some returns a run of the deliveries to a group that pass a test.
func (c *comparison) some(t *rapid.T, g *GroupDefinition, test func(*sent) bool) (chosen []*sent) {
	for i := range c.sent {
		if s := &c.sent[i]; s.group == g.ID && test(s) {
			chosen = append(chosen, s)
		}
	}
	from := rapid.IntRange(0, max(len(chosen)-1, 0)).Draw(t, "from")
	return chosen[from:min(len(chosen), from+rapid.SampledFrom([]int{1, 2, 1000}).Draw(t, "count"))]
}

var confirms = []Confirm{
	ack, ack, ack, nak, {Action: ActionNak, Delay: 5 * time.Second}, {Action: ActionNak, Reason: "failed"}, {Action: ActionProgress},
	term, {Action: ActionTerm, Reason: "poison"},
}

var uncounted = []Confirm{
	{Action: ActionRelease}, {Action: ActionNak, Uncounted: true}, {Action: ActionNak, Uncounted: true, Delay: 5 * time.Second, Reason: "busy"},
}

func (c *comparison) drawConfirm(t *rapid.T, g *GroupDefinition) Confirm {
	if _, numbered := c.model.numbered[g.ID]; numbered || c.model.brief {
		// The log cannot hold the delay of a message that has no deliveries, so the counts would differ.
		return rapid.SampledFrom(slices.Concat(confirms, uncounted[:1])).Draw(t, "confirm")
	}
	return rapid.SampledFrom(slices.Concat(confirms, uncounted)).Draw(t, "confirm")
}

// crash has a consumer say no more of what it holds, and lets that time out.
func (c *comparison) crash(t *rapid.T) {
	c.fetchSome(t)
	c.pass(30 * time.Second)
	c.model.now, c.vague = c.now, false
}

// answer says something of deliveries that are in flight.
func (c *comparison) answer(t *rapid.T) {
	g := c.pickGroup(t)
	confirm := c.drawConfirm(t, g)
	var deliveries []Delivery
	for _, s := range c.some(t, g, func(s *sent) bool { return s.open && s.debt.flying && c.model.debt(g, s.Seq) == s.debt }) {
		s.open = confirm.Action == ActionProgress
		c.model.answer(g, s.Seq, s.Number, confirm)
		if s.Number == 0 {
			deliveries = append(deliveries, s.Delivery)
			continue
		}
		confirm.Seq = s.Seq
		require.True(t, c.consumer(g.Name).ConfirmReceipt(confirm, Receipt{s.Count, s.Number, s.stamp}, c.now))
		if g.Confirms == queueconf.ConfirmEarlier && s.Count > 1 {
			c.settle() // together with the next, it might stand for more than either does
		}
	}
	c.say(g.Name, confirm, deliveries...)
}

// answerLate says something of superseded deliveries, or confirms any at all.
func (c *comparison) answerLate(t *rapid.T) {
	g := c.pickGroup(t)
	confirm := c.drawConfirm(t, g)
	var deliveries []Delivery
	for _, s := range c.some(t, g, func(s *sent) bool {
		return confirm == ack || s.seeks != c.model.seeks[g.ID] || c.model.debt(g, s.Seq) == s.debt && s.Count < s.debt.count
	}) {
		deliveries = append(deliveries, s.Delivery)
		if confirm == ack && s.seeks == c.model.seeks[g.ID] {
			c.model.confirm(g, s.Seq)
		}
	}
	c.say(g.Name, confirm, deliveries...)
}

func (c *comparison) wait(t *rapid.T) {
	d := time.Duration(rapid.SampledFrom([]int{1, 2, 5, 10, 30}).Draw(t, "seconds")) * time.Second
	if c.vague {
		d, c.vague = 30*time.Second, false
	}
	c.pass(d)
	c.model.now = c.now
}

func (c *comparison) decideFate(t *rapid.T) {
	g, fate, all := c.pickGroup(t), rapid.SampledFrom([]Fate{Retry, Discard}).Draw(t, "fate"), rapid.Bool().Draw(t, "all")
	var chosen []Seq
	if !all {
		chosen = rapid.SliceOfN(rapid.Map(rapid.IntRange(0, int(c.model.last)+1), func(n int) Seq { return Seq(n) }), 1, 8).Draw(t, "seqs")
	}
	var want uint64
	for _, msg := range c.model.messages {
		if d := msg.owed[g.ID]; d != nil && d.dead && (all || slices.Contains(chosen, msg.seq)) {
			msg.owed[g.ID], want = (&debt{}), want+1
			if fate == Discard {
				delete(msg.owed, g.ID)
			}
		}
	}
	switch {
	case !all:
		require.Equal(t, Result{Number: want}, c.commit(FateRecord(testQueue, g.ID, fate, chosen)))
	case rapid.Bool().Draw(t, "as the first release"):
		require.Equal(t, Result{Number: want}, c.commit(wholeFateRecord(g.ID, fate)))
	default:
		require.Equal(t, []uint64{want}, c.decideAll(g.ID, fate))
	}
}

func (c *comparison) releaseSome(t *rapid.T) {
	if c.model.level == cluster.Level1 {
		t.Skip("it needs level 2")
	}
	from := Seq(rapid.IntRange(0, int(c.model.last)+1).Draw(t, "from"))
	chosen := []Seq{from + 200, from, from + 1, from + 2}
	var want uint64
	for _, msg := range c.model.messages {
		if slices.Contains(chosen, msg.seq) {
			want += c.model.release(msg)
		}
	}
	require.Equal(t, Result{Number: want}, c.commit(ReleaseRecord(testQueue, c.now, chosen)))
}

func (c *comparison) deleteSome(t *rapid.T) {
	if c.model.level == cluster.Level1 {
		t.Skip("it needs level 2")
	}
	from := Seq(rapid.IntRange(0, int(c.model.last)+1).Draw(t, "from"))
	chosen, before := []Seq{from, from + 1, from + 5}, len(c.model.messages)
	c.model.messages = slices.DeleteFunc(c.model.messages, func(msg *modelMessage) bool { return slices.Contains(chosen, msg.seq) })
	require.Equal(t, Result{Number: uint64(before - len(c.model.messages))}, c.commit(DeleteRecord(testQueue, chosen)))
}

func (c *comparison) findByState(t *rapid.T) {
	g := c.pickGroup(t)
	_, in := c.model.tally(g)
	for _, state := range []MessageState{StateReady, StateDelayed, StateBlocked, StateInFlight, StateDead} {
		search, err := c.replica.Search(testQueue, Filter{Group: g.Name, State: state, Limit: len(c.model.messages) + 1})
		require.NoError(t, err)
		found, _ := search.ListAt(c.now)
		var want []Seq
		for _, msg := range in[state] {
			want = append(want, msg.seq)
		}
		slices.Sort(want)
		require.Equal(t, want, seqsOfListed(found...), state)
	}
}

func (c *comparison) seek(t *rapid.T) {
	g, to := c.pickGroup(t), Seq(rapid.IntRange(1, int(c.model.last)+1).Draw(t, "to"))
	if c.model.level == cluster.Level1 || c.model.seeks[g.ID] == 3 || g.Rate > 0 {
		t.Skip("it needs level 2, leaves little to test if it is done often, and may let one delivery pass a rate")
	}
	c.model.seek(g, to)
	c.commit(SeekRecord(testQueue, g.ID, to))
}

func (c *comparison) administer(t *rapid.T) {
	i := rapid.IntRange(0, len(c.def.Groups)-1).Draw(t, "group")
	switch what := rapid.SampledFrom([]string{"add", "add", "remove", "pause", "resume", "resume", "purge"}).Draw(t, "what"); {
	case what == "add" && len(c.def.Groups) < 3:
		g := c.drawGroup(t)
		c.redefine(func(def *Definition) { def.Groups = append(def.Groups, g) })
		for _, msg := range c.model.messages {
			if !g.FromNow {
				msg.offerTo(&g)
			}
		}
	case what == "remove" && len(c.def.Groups) > 1:
		for _, msg := range c.model.messages {
			delete(msg.owed, c.def.Groups[i].ID)
		}
		c.redefine(func(def *Definition) { def.Groups = slices.Delete(def.Groups, i, i+1) })
		c.failOverOrRestart(t) // perhaps in the middle of the sweep
	case what == "purge":
		require.Equal(t, Result{Number: uint64(len(c.model.messages))}, c.commit(PurgeRecord(testQueue)))
		c.model.messages = nil
	default:
		c.redefine(func(def *Definition) { def.Groups[i].Paused = what == "pause" })
	}
}

func (c *comparison) failOverOrRestart(t *rapid.T) {
	if rapid.Bool().Draw(t, "from a checkpoint") {
		c.restart()
	}
	if rapid.Bool().Draw(t, "fail over") {
		require.Empty(t, c.failOver())
		c.vague = true
		c.model.failOver()
	}
}

func (c *comparison) carry(t *rapid.T) {
	through := cluster.Index(rapid.IntRange(0, int(c.next.Frame)-1).Draw(t, "through"))
	for _, record := range c.carryRecords(through) {
		c.commit(record)
	}
	oldest, needed := c.state.OldestNeeded()
	require.True(t, !needed || oldest > through, "frame %d is still needed", oldest)
	c.reclaim()
}

func (c *comparison) compare(t *rapid.T) {
	require.Empty(t, c.settle())
	c.model.brief = c.state.level == cluster.Level1
	c.model.tidy()
	summary := c.summary()
	require.Equal(t, int64(len(c.model.messages)), summary.Messages)
	require.Equal(t, c.model.size(), summary.Bytes)
	require.Equal(t, c.model.last, summary.LastSeq)
	for i := range c.def.Groups {
		g := &c.def.Groups[i]
		want, _ := c.model.tally(g)
		require.Equal(t, want, summary.Tallies[i], "group %s", g.Name)
		if _, numbered := c.model.numbered[g.ID]; numbered {
			c.compareProgress(t, g, want)
		}

		dead, err := c.replica.list(Filter{Group: g.Name, Dead: true, Limit: 5})
		require.NoError(t, err)
		require.Len(t, dead, min(int(want.Dead), 5))
		for _, listed := range dead {
			d := c.model.debt(g, listed.Seq)
			require.Equal(t, debt{count: listed.Count, dead: true, reason: listed.Reason}, debt{count: d.count, dead: d.dead, reason: d.reason})
		}
	}
}

func (c *comparison) compareProgress(t *rapid.T, g *GroupDefinition, tally Tally) {
	got, unconfirmed, floor := c.progress(g.Name), int64(c.model.unconfirmed(g)), c.model.numbered[g.ID]
	for _, msg := range c.model.messages {
		if d := msg.owed[g.ID]; d != nil && !d.dead {
			require.Less(t, got.FloorSeq, msg.seq)
			if d.count > 0 {
				floor = min(floor, d.number-1)
			}
		}
	}
	require.Equal(t,
		Progress{Delivered: c.model.numbered[g.ID], FloorNumber: floor, Unconfirmed: unconfirmed, Pending: uint64(tally.Pending - unconfirmed)},
		Progress{Delivered: got.Delivered, FloorNumber: got.FloorNumber, Unconfirmed: got.Unconfirmed, Pending: got.Pending})
}
