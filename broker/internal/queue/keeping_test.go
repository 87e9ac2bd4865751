package queue

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
)

func TestTheQueueKeepsWhatItsModelKeeps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := &keepingComparison{}
		c.beginAtLevel1(t)
		c.redefine(func(def *Definition) {
			def.KeepUnmatched = rapid.IntRange(0, 3).Draw(t, "keep unmatched") == 0
			def.MaxAge = rapid.SampledFrom([]time.Duration{0, 0, 90 * time.Second}).Draw(t, "max age")
			def.WhenFull = rapid.SampledFrom([]queueconf.WhenFull{"", queueconf.DropOldest, queueconf.Refuse}).Draw(t, "when full")
			def.MarkerTTL = rapid.SampledFrom([]time.Duration{0, 15 * time.Second}).Draw(t, "marker ttl")
			def.Retain, def.RefusePerSubject = drawRetain(t), rapid.IntRange(0, 3).Draw(t, "refuse per subject") == 3
		})
		c.cools = rapid.Bool().Draw(t, "always cold")
		t.Repeat(map[string]func(*rapid.T){
			"put": c.putSome, "put again": c.putSome, "put more": c.putSome, "skip": c.skip,
			"send": c.sendOrConfirm, "confirm": c.sendOrConfirm, "delete": c.delete, "seek": c.seek,
			"add a group": c.addGroup, "change a group": c.changeGroup, "change a limit": c.changeLimit,
			"wait": c.wait, "carry": c.carry, "back up": c.backUp, "fire": c.fireDue,
			"cool": func(*rapid.T) { c.cool() },
			"":     c.compare,
		})
	})
}

// keepingComparison does the same things to a rig and to a keepingModel.
type keepingComparison struct {
	*rig
	model  *keepingModel
	groups GroupID
}

// beginAtLevel1 leaves the log raised, perhaps with messages from before that have been indexed.
func (c *keepingComparison) beginAtLevel1(t *rapid.T) {
	c.groups = 1
	c.rig = newRigAt(t, cluster.Level1, func(def *Definition) { def.OwnSubject, def.DedupWindow = "own", 0 })
	c.state.sweepStride, c.replica.sweepStride = 1, 1
	c.model = &keepingModel{def: &c.def, now: c.now, start: map[GroupID]Seq{}, reached: map[GroupID]Seq{}}
	for _, subject := range rapid.SliceOfN(rapid.SampledFrom([]string{"", "a.1", "a.2", "b.1"}), 0, 6).Draw(t, "at level 1") {
		m := Message{Subject: []byte(subject)}
		require.Equal(t, c.model.put("", m), c.putMessage("", m))
	}
	c.commit(RaiseRecord(cluster.Level2))
	c.redefine(nil)
	c.model.reached[1] = c.model.last + 1
	for c.index(rapid.IntRange(1, 6).Draw(t, "read at once")) {
		c.restart()
	}
}

func drawRetain(t *rapid.T) time.Duration {
	return rapid.SampledFrom([]time.Duration{0, 20 * time.Second, queueconf.Forever}).Draw(t, "retain")
}

func drawFilters(t *rapid.T) []string {
	return rapid.SampledFrom([][]string{nil, nil, {"a.1"}, {"a.*"}, {"a.>", "*.1"}, {"own", "b.1"}, {"many.>"}}).Draw(t, "filters")
}

func (c *keepingComparison) drawSeq(t *rapid.T) Seq {
	if n := len(c.model.messages); n > 0 && rapid.Bool().Draw(t, "kept") {
		return c.model.messages[rapid.IntRange(0, n-1).Draw(t, "message")].seq
	}
	return Seq(rapid.IntRange(1, int(c.model.last)+3).Draw(t, "seq"))
}

func (c *keepingComparison) pickGroup(t *rapid.T) *GroupDefinition {
	if len(c.def.Groups) == 0 {
		t.Skip("there is no group")
	}
	return &c.def.Groups[rapid.IntRange(0, len(c.def.Groups)-1).Draw(t, "group")]
}

func (c *keepingComparison) putSome(t *rapid.T) {
	subject := rapid.SampledFrom([]string{"", "own", "a.1", "a.1", "a.2", "b.1", "many"}).Draw(t, "subject")
	terms := []Terms{
		8: {Rollup: RollupSubject}, {Rollup: RollupSubject}, {SubjectSeq: new(c.model.lastOn(cmp.Or(subject, "own")))},
		{SubjectSeq: new(c.model.lastOn("*.1")), OfSubject: []byte("*.1")}, {SubjectSeq: new(c.model.lastOn("a.>")), OfSubject: []byte("a.>")},
		{LastSeq: new(c.model.last)}, {LastID: MessageIDOf([]byte("a"))}, {},
	}
	id, m := rapid.SampledFrom([]string{"", "a"}).Draw(t, "id"), Message{
		Body:      make([]byte, rapid.IntRange(0, 9).Draw(t, "size")),
		Surcharge: rapid.SampledFrom([]uint32{0, 0, 3}).Draw(t, "surcharge"),
		TTL:       rapid.SampledFrom([]time.Duration{0, 0, 0, 0, 10 * time.Second, queueconf.Forever}).Draw(t, "ttl"),
		Terms:     rapid.SampledFrom(terms).Draw(t, "terms"),
	}
	if rapid.IntRange(0, 5).Draw(t, "schedule") == 3 {
		m.Schedule = ScheduleFrom(c.now.Add(3 * time.Second))
	}
	if rapid.IntRange(0, 30).Draw(t, "roll up all") == 17 {
		m.Rollup = RollupAll
	}
	for i := range rapid.SampledFrom([]int{1, 1, 2, 3, 40}).Draw(t, "copies") {
		if m.Subject = []byte(subject); subject == "many" {
			m.Subject = fmt.Append(nil, "many.", i)
		}
		require.Equal(t, c.model.put(id, m), c.putMessage(id, m))
	}
}

// fireDue puts the markers and the firings that are due a little later. It repeats each firing.
func (c *keepingComparison) fireDue(t *rapid.T) {
	due := c.due(firingRetry)
	c.model.now = c.now
	c.model.tidy()
	want := c.model.due()
	if len(want) > dueStride {
		t.Skip("it would take several turns")
	}
	require.Len(t, due, len(want))
	next := rapid.SampledFrom([]Instant{Never, c.now.Add(7 * time.Second)}).Draw(t, "next")
	for i, d := range due {
		require.Equal(t, want[i], Due{Subject: d.Subject, At: d.At, Schedule: Ref{Seq: d.Schedule.Seq}})
		m := firing(d, next)
		require.Equal(t, c.model.fire(d, next, m), c.putMessage("", m).Outcome)
		if d.Subject == "" {
			require.Equal(t, NotOwed, c.putMessage("", m).Outcome)
		}
	}
}

// skip spreads the messages over chunks and pages.
func (c *keepingComparison) skip(t *rapid.T) {
	if c.def.Sealed {
		t.Skip("the queue is sealed")
	}
	c.model.last += rapid.SampledFrom([]Seq{100, 250, 20_000, 70_000}).Draw(t, "gap")
	c.commit(SkipRecord(testQueue, c.model.last+1))
}

func (c *keepingComparison) sendOrConfirm(t *rapid.T) {
	g, from, count := c.pickGroup(t), c.drawSeq(t), rapid.SampledFrom([]int{1, 3, 1000}).Draw(t, "count")
	confirm := rapid.IntRange(0, 2).Draw(t, "confirm") > 0
	if rapid.Bool().Draw(t, "from the start") {
		from = 0
	}
	for _, msg := range c.model.messages {
		if _, owed := msg.owed[g.ID]; !owed || msg.seq < from || count == 0 {
			continue
		}
		count--
		c.model.reached[g.ID] = max(c.model.reached[g.ID], msg.seq+1)
		for _, s := range []*State{c.state, c.replica} {
			q := s.queues[testQueue]
			if chunk, slot := q.backlog.chunk(msg.seq.chunk()), only(msg.seq.slot()); confirm {
				require.Equal(t, 1, q.confirm(q.group(g.ID), chunk, slot))
			} else {
				q.annotate(q.group(g.ID), chunk, slot, note{phase: dead})
			}
		}
		if msg.owed[g.ID] = true; confirm {
			delete(msg.owed, g.ID)
			msg.taken = true
		}
	}
}

func (c *keepingComparison) delete(t *rapid.T) {
	seqs, before := []Seq{c.drawSeq(t), c.drawSeq(t)}, len(c.model.messages)
	c.model.remove(func(msg *keptMessage) bool { return !c.def.Sealed && slices.Contains(seqs, msg.seq) })
	require.EqualValues(t, before-len(c.model.messages), c.commit(DeleteRecord(testQueue, seqs)).Number)
}

func (c *keepingComparison) seek(t *rapid.T) {
	g, to := c.pickGroup(t), c.drawSeq(t)
	c.model.seek(g, to, false)
	c.commit(SeekRecord(testQueue, g.ID, to))
}

func (c *keepingComparison) regroup(changed []GroupDefinition, removed ...GroupID) {
	c.def.Revision++
	c.commit(GroupRecord(testQueue, c.def.Revision, c.def.Revision, changed, removed))
}

func (c *keepingComparison) addGroup(t *rapid.T) {
	for range rapid.SampledFrom([]int{1, 1, 1, 4}).Draw(t, "groups") {
		c.groups++
		g := testGroup(c.groups, fmt.Sprintf("g%04d", c.groups))
		g.Filters = drawFilters(t)
		switch rapid.IntRange(0, 4).Draw(t, "from") {
		case 1:
			g.FromNow = true
		case 2:
			g.FromSeq = c.drawSeq(t)
		case 3:
			g.LastPerSubject = true
		}
		start := g.FromSeq
		if g.FromNow {
			start = c.model.last + 1
		}
		c.def.Groups = append(c.def.Groups, g)
		c.model.seek(&g, start, g.LastPerSubject)
		c.regroup([]GroupDefinition{g})
	}
}

func (c *keepingComparison) changeGroup(t *rapid.T) {
	g := c.pickGroup(t)
	if id := g.ID; rapid.Bool().Draw(t, "remove") {
		for _, msg := range c.model.messages {
			delete(msg.owed, id)
		}
		c.def.Groups = slices.DeleteFunc(c.def.Groups, func(other GroupDefinition) bool { return other.ID == id })
		c.regroup(nil, id)
	} else if filters := drawFilters(t); !slices.Equal(filters, g.Filters) {
		g.Filters = filters
		c.model.refilter(g)
		c.regroup([]GroupDefinition{*g})
	}
}

func (c *keepingComparison) changeLimit(t *rapid.T) {
	c.redefine(func(def *Definition) {
		switch rapid.IntRange(0, 4).Draw(t, "limit") {
		case 0:
			def.MaxMessages = rapid.SampledFrom([]int64{0, 5, 60}).Draw(t, "max messages")
		case 1:
			def.MaxBytes = rapid.SampledFrom([]int64{0, 30, 300}).Draw(t, "max bytes")
		case 2:
			def.MaxPerSubject = rapid.SampledFrom([]int64{0, 1, 2, 5}).Draw(t, "max per subject")
		case 3:
			def.Sealed = rapid.IntRange(0, 5).Draw(t, "sealed") == 3
		default:
			def.Retain = drawRetain(t)
		}
	})
}

func (c *keepingComparison) wait(t *rapid.T) {
	c.now = c.now.Add(time.Duration(rapid.SampledFrom([]int{1, 5, 10, 30}).Draw(t, "seconds")) * time.Second)
	c.model.now = c.now
}

func (c *keepingComparison) carry(*rapid.T) {
	for _, record := range c.carryRecords(c.next.Frame / 2) {
		c.commit(record)
	}
	c.reclaim()
}

// backUp may find a sweep under way.
func (c *keepingComparison) backUp(t *rapid.T) {
	changes := []func(*rapid.T){c.addGroup, c.changeLimit}
	if len(c.def.Groups) > 0 {
		changes = append(changes, c.changeGroup, c.seek)
	}
	rapid.SampledFrom(changes).Draw(t, "change")(t)
	other := c.restored()
	c.model.tidy()
	require.Equal(t, c.model.keeping(), keepingOf(t, other.replica))
}

func (c *keepingComparison) compare(t *rapid.T) {
	if rapid.Bool().Draw(t, "restart") { // perhaps in the middle of a sweep
		c.restart()
		c.failOver()
	}
	c.settle()
	c.model.tidy()
	require.Equal(t, c.model.keeping(), keepingOf(t, c.state))
}

// keepingOf also checks the counts that a state keeps as it changes.
func keepingOf(t require.TestingT, s *State) keeping {
	q := s.queues[testQueue]
	k := keeping{Bytes: q.backlog.bytes, Owed: map[string][]Seq{}, BySubject: map[string][]Seq{}}
	list := func(seqs []Seq, c *chunk, slots bitmap) []Seq {
		for slot := range slots.slots() {
			seqs = append(seqs, c.number.seq(slot))
		}
		return seqs
	}
	for c := range q.backlog.from(0) {
		k.Kept, k.Retained = list(k.Kept, c, c.live), list(k.Retained, c, q.retained.in(c.number))
		want := noBounds
		for e := range c.entries(c.live) {
			want.cover(e)
		}
		require.Equal(t, want, c.bounds)
	}
	for _, g := range q.groups.all {
		for c := g.nextChunk(q, 0); c != nil; c = g.nextChunk(q, c.number+1) {
			if owed := g.owed(c); !owed.empty() {
				k.Owed[g.Name] = list(k.Owed[g.Name], c, owed)
			}
		}
		require.Len(t, k.Owed[g.Name], int(g.owedCount))
	}
	for id, name := range q.eachSubject {
		for seq := q.nextOf(id, 0); seq != 0; seq = q.nextOf(id, seq+1) {
			k.BySubject[name] = append(k.BySubject[name], seq)
		}
		found, _ := q.findSubject([]byte(name))
		require.True(t, found == id && int(q.countOf(id)) == len(k.BySubject[name]) && q.lastOf(id) == slices.Max(k.BySubject[name]), name)
	}
	for timer := range q.timers.all {
		if timer.kind == timerMarker {
			k.Markers = append(k.Markers, timer.marker)
		} else {
			setKey(&k.Schedules, timer.schedule.seq, timer.schedule.at)
		}
	}
	require.False(t, q.sweeping())
	require.Len(t, k.Retained, int(q.retained.count))
	require.Equal(t, q.backlog.subjects.bytes, s.subjectBytes)
	return k
}
