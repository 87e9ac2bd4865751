package nodesim

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// script writes a history in which no two requests overlap. The nth put has the label n.
type script struct {
	*history
	group *groupPlan
}

func (s script) put(p put, seq queue.Seq, err error) {
	p.label, p.stored.Seq = label(len(s.puts)+1), seq
	_ = s.end(begin(s.history, &s.puts, &p, "n1"), err)
}

func (s script) fetch(seq queue.Seq, l label) {
	f := &fetch{group: s.group, deliveries: []queue.Delivery{{Seq: seq}}, seen: []sighting{sightingOf(seq, l.body(0))}}
	_ = s.end(begin(s.history, &s.fetches, f, "n1"), nil)
}

func (s script) say(action queue.Action, seq queue.Seq, err error) {
	_ = s.end(begin(s.history, &s.confirms, &confirm{group: s.group, seq: seq, action: action}, "n1"), err)
}

func (s script) info(messages uint64, last queue.Seq) *info {
	i := &info{Info: engine.Info{Size: engine.Size{Messages: messages}, LastSeq: last}}
	_ = s.end(begin(s.history, &s.infos, i, "n1"), nil)
	return i
}

func (s script) peek(seen ...sighting) {
	_ = s.end(begin(s.history, &s.peeks, &peek{seen: seen}, "n1"), nil)
}

// Each history starts with a put that has an ID and a key, is stored as seq 1, and is fetched.
func TestTheChecksTellGoodHistoriesFromBad(t *testing.T) {
	busy, first := refusal.Busy.Errorf("busy"), sighting{seq: 1, label: 1}
	for name, c := range map[string]struct {
		story     func(script)
		complaint string
	}{
		"confirmed":         {func(s script) { s.say(queue.ActionAck, 1, nil); s.emptied = s.info(0, 1) }, ""},
		"perhaps confirmed": {func(s script) { s.say(queue.ActionAck, 1, errNoAnswer); s.fetch(1, 1); s.emptied = s.info(0, 1) }, ""},
		"perhaps stored":    {func(s script) { s.put(put{}, 0, errNoAnswer); s.info(1, 1); s.fetch(2, 2) }, ""},

		"lost":            {func(s script) { s.say(queue.ActionAck, 1, busy); s.emptied = s.info(0, 1) }, "never confirmed seq 1"},
		"lost unseen":     {func(s script) { s.say(queue.ActionAck, 1, nil); s.emptied = s.info(0, 2) }, "nobody has seen seq 2"},
		"invented":        {func(s script) { s.fetch(2, 7) }, "invented"},
		"refused":         {func(s script) { s.put(put{}, 0, busy); s.fetch(2, 2) }, "told otherwise"},
		"seq reused":      {func(s script) { s.put(put{}, 1, nil) }, "used twice"},
		"stored twice":    {func(s script) { s.fetch(2, 1) }, "stored twice"},
		"seq falls":       {func(s script) { s.put(put{}, 3, nil); s.put(put{}, 2, nil) }, "out of order"},
		"ID forgotten":    {func(s script) { s.put(put{id: "a"}, 2, nil) }, "an ID is stored twice"},
		"false duplicate": {func(s script) { s.put(put{id: "b", stored: engine.Stored{Duplicate: true}}, 1, nil) }, "false duplicate"},
		"confirm undone":  {func(s script) { s.say(queue.ActionAck, 1, nil); s.fetch(1, 1) }, "delivered after its confirm"},
		"purge undone":    {func(s script) { _ = s.end(begin(s.history, &s.purges, &purge{}, "n1"), nil); s.fetch(1, 1) }, "or purge"},
		"death undone":    {func(s script) { s.say(queue.ActionTerm, 1, nil); s.fetch(1, 1) }, "while dead"},
		"too often":       {func(s script) { s.group.maxDeliveries = 1; s.fetch(1, 1); s.fetch(1, 1) }, "too often"},
		"failed too often": {func(s script) {
			s.group.maxDeliveries = 1
			s.say(queue.ActionNak, 1, nil)
			s.fetch(1, 1)
			s.say(queue.ActionNak, 1, nil)
		}, "too often"},
		"early":             {func(s script) { s.put(put{delay: time.Hour}, 2, nil); s.fetch(2, 2) }, "early"},
		"key passed":        {func(s script) { s.put(put{key: "k"}, 2, nil); s.fetch(2, 2) }, "ahead of its key"},
		"info lacks a put":  {func(s script) { s.info(0, 0) }, "stale read"},
		"info lacks an ack": {func(s script) { s.say(queue.ActionAck, 1, nil); s.info(1, 1) }, "from 0 to 0 messages"},
		"peek lacks a put":  {func(s script) { s.peek() }, "seq 1 is missing"},
		"peek lacks an ack": {func(s script) { s.say(queue.ActionAck, 1, nil); s.peek(first) }, "seq 1 was gone"},
	} {
		t.Run(name, func(t *testing.T) {
			plan := &queuePlan{name: "q", groups: []groupPlan{{name: "g"}}}
			s := script{&history{plan: plan, trace: newTrace()}, &plan.groups[0]}
			s.put(put{id: "a", key: "k"}, 1, nil)
			s.fetch(1, 1)
			c.story(s)
			if err := s.check(0); c.complaint == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, c.complaint)
			}
		})
	}
}
