package nodesim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

func (s script) edit(kind editKind, seq queue.Seq) {
	sent := &edit{kind: kind, seqs: []queue.Seq{seq}}
	switch kind {
	case seek:
		sent.group = s.group
	case subjectPurge:
		sent.subject = "a"
	}
	_ = s.end(begin(s.history, &s.edits, sent, "n1"), nil)
}

// pull is a numbered fetch.
func (s script) pull(seq queue.Seq, number uint64) {
	s.fetch(seq, label(seq))
	f := s.fetches[len(s.fetches)-1]
	f.numbered, f.deliveries[0].Number = true, number
}

func (s script) look(p peek) { _ = s.end(begin(s.history, &s.peeks, &p, "n1"), nil) }

func (s script) progress(p queue.Progress) {
	_ = s.end(begin(s.history, &s.reports, &report{group: s.group, Progress: p}, "n1"), nil)
}

// Each history is of a queue that retains for good, and starts with seq 1 on subject a, which is fetched and confirmed.
func TestTheChecksOfFeaturesTellGoodHistoriesFromBad(t *testing.T) {
	first, second, one := sighting{seq: 1, label: 1}, sighting{seq: 2, label: 2}, new(queue.Seq(1))
	conflict := refusal.Conflict.Errorf("conflict")
	for name, c := range map[string]struct {
		story     func(script)
		complaint string
	}{
		"retained": {func(s script) { s.peek(first); s.emptied = s.info(1, 1) }, ""},
		"replayed": {func(s script) { s.edit(seek, 1); s.fetch(1, 1) }, ""},
		"deleted":  {func(s script) { s.edit(deletion, 1); s.peek() }, ""},
		"released": {func(s script) { s.put(put{delay: parked}, 2, nil); s.edit(release, 2); s.fetch(2, 2) }, ""},
		"expected": {func(s script) { s.put(put{subject: "a", subjectSeq: one, lastSeq: one}, 2, nil) }, ""},

		"numbered": {func(s script) { s.put(put{}, 2, nil); s.pull(2, 1); s.pull(2, 2); s.edit(seek, 1); s.pull(1, 1) }, ""},

		"stale get": {func(s script) {
			s.put(put{subject: "a"}, 2, nil)
			s.look(peek{subject: "a", from: 1, seen: []sighting{first}})
		}, "seq 2 is missing"},
		"other subject":   {func(s script) { s.look(peek{subject: "b", seen: []sighting{first}}) }, "not asked for"},
		"read twice":      {func(s script) { s.peek(first, first) }, "out of order"},
		"miscounted":      {func(s script) { s.info(1, 1).bySubject = map[string]uint64{"b": 1} }, "too low"},
		"purge ignored":   {func(s script) { s.edit(subjectPurge, 2); s.peek(first) }, "seq 1 was gone"},
		"number repeated": {func(s script) { s.put(put{}, 2, nil); s.pull(2, 1); s.pull(2, 1) }, "given again"},
		"number skipped":  {func(s script) { s.put(put{}, 2, nil); s.pull(2, 1); s.pull(2, 3) }, "passed over"},
		"stale progress":  {func(s script) { s.put(put{}, 2, nil); s.pull(2, 1); s.progress(queue.Progress{Pending: 1}) }, "stale read"},
		"floor too high": {func(s script) {
			s.put(put{}, 2, nil)
			s.pull(2, 1)
			s.progress(queue.Progress{Delivered: 1, FloorSeq: 2})
		}, "done with"},
		"too fast": {func(s script) { s.group.rate = 1; s.put(put{}, 2, nil); s.pull(2, 1) }, "over the rate"},
		"key not held": {func(s script) {
			s.group.holdsKeys = true
			s.put(put{key: "k"}, 2, nil)
			s.put(put{key: "k"}, 3, nil)
			s.say(queue.ActionTerm, 2, nil)
			s.fetch(3, 3)
		}, "ahead of its key"},
		"not retained":   {func(s script) { s.peek() }, "seq 1 is missing"},
		"delete undone":  {func(s script) { s.edit(deletion, 1); s.edit(seek, 1); s.fetch(1, 1) }, "after it was removed"},
		"not rolled up":  {func(s script) { s.put(put{subject: "a", rollup: true}, 2, nil); s.peek(first, second) }, "seq 1 was gone"},
		"expired early":  {func(s script) { s.put(put{ttl: time.Hour}, 2, nil); s.peek(first) }, "seq 2 is missing"},
		"dropped early":  {func(s script) { s.plan.maxMessages = 2; s.put(put{}, 2, nil); s.peek(second) }, "seq 1 is missing"},
		"over the limit": {func(s script) { s.plan.maxMessages = 1; s.put(put{}, 2, nil); s.info(2, 2) }, "over max_messages"},
		"unfiltered":     {func(s script) { s.group.filters = []string{"b"} }, "delivered a"},
		"seek ignored":   {func(s script) { s.edit(seek, 1); s.emptied = s.info(1, 1) }, "not delivered again"},
		"skip ignored":   {func(s script) { s.put(put{}, 2, nil); s.edit(seek, 3); s.fetch(2, 2) }, "a seek skipped it"},
		"wrong last":     {func(s script) { s.put(put{}, 2, nil); s.put(put{lastSeq: one}, 3, nil) }, "stored as seq 3"},
		"wrong subject":  {func(s script) { s.put(put{subject: "a", subjectSeq: new(queue.Seq)}, 2, nil) }, "seq 1 was on its subject"},
		"wrongly refused": {func(s script) {
			s.put(put{lastSeq: one, stored: engine.Stored{Refused: queue.WrongLastSeq}}, 1, conflict)
		}, "refused for what it expected"},
		"priority passed": {func(s script) { s.put(put{}, 2, nil); s.put(put{priority: 1}, 3, nil); s.fetch(2, 2) }, "higher priority"},
	} {
		t.Run(name, func(t *testing.T) {
			plan := &queuePlan{name: "q", groups: []groupPlan{{name: "g"}}}
			plan.features = features{subjects: []string{"a", "b"}, retain: queueconf.Forever, prioritised: true}
			s := script{&history{plan: plan, trace: newTrace()}, &plan.groups[0]}
			s.put(put{subject: "a"}, 1, nil)
			s.fetch(1, 1)
			s.say(queue.ActionAck, 1, nil)
			c.story(s)
			if err := s.check(0); c.complaint == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.complaint)
			}
		})
	}
}

func TestAFiringOrMarkerThatIsStoredTwiceIsFound(t *testing.T) {
	firing := func(at time.Duration, next string) engine.Message {
		return engine.Message{Time: queue.Instant(at), Headers: wire.Headers{}.Add(wire.HeaderScheduler, "s").Add(wire.HeaderScheduleNext, next)}
	}
	first, marker := firing(0, "1970-01-01T00:00:02Z"), engine.Message{Subject: []byte("a"), Marker: true}
	paid, err := paymentsIn([]engine.Message{first, marker, firing(2*time.Second, "1970-01-01T00:00:04Z")}, 0)
	require.NoError(t, err)
	require.ErrorContains(t, paid.exceed(map[string]outcome{"s": done, "a": refused}), "invented")
	require.ErrorContains(t, paid.lack(map[string]outcome{"b": done}, 0), "no firing or marker for b")

	_, err = paymentsIn([]engine.Message{first, firing(time.Minute, "1970-01-01T00:00:04Z")}, 0)
	require.ErrorContains(t, err, "had missed")

	for _, twice := range [][]engine.Message{{first, firing(time.Second, "1970-01-01T00:00:03Z")}, {first, first}, {marker, marker}} {
		_, err := paymentsIn(twice, 0)
		require.ErrorContains(t, err, "a second firing or marker")
	}
}
