package sim

import (
	"iter"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// forever outlasts any story.
const forever = time.Hour

// story is a world in which nothing goes wrong unless a story says so, and the ledger
// names only the primaries that the story does. The oracle watches as ever, and each
// story ends with the same conclusion as a seed.
type story struct {
	*world
	t       *testing.T
	log     strings.Builder
	holds   []*hold
	a, b, c *node
}

// newStory starts three replicas, with a as their active primary.
func newStory(t *testing.T, changes ...func(*mix)) *story {
	m := faultFreeMix(3)
	for _, change := range changes {
		change(&m)
	}
	s := &story{t: t}
	s.world = newWorld(newRandom(1), m, &s.log)
	s.a, s.b, s.c = s.nodes[0], s.nodes[1], s.nodes[2]
	s.ledger.scripted, s.network.intercept = true, s.intercept
	t.Cleanup(func() {
		if !t.Failed() {
			s.conclude()
		}
		if t.Failed() || s.violation != nil {
			lines := strings.SplitAfter(s.log.String(), "\n")
			t.Log("the end of the trace:\n" + strings.Join(lines[max(0, len(lines)-200):], ""))
		}
		require.NoError(t, s.violation)
	})
	s.until("all are whole", s.whole)
	return s
}

func withSpare(m *mix) { m.spares = 1 }

func (s *story) until(what string, condition func() bool) {
	s.t.Helper()
	reached := s.runUntil(recoveryLimit, condition)
	require.NoError(s.t, s.violation)
	require.True(s.t, reached, "it never happens that %s\n%s", what, s.describe())
}

// never runs for longer than any wait of the core's.
func (s *story) never(what string, condition func() bool) {
	s.t.Helper()
	reached := s.runUntil(3*s.mix.tuning.TornWait, condition)
	require.NoError(s.t, s.violation)
	require.False(s.t, reached, "it happens that %s\n%s", what, s.describe())
}

func (s *story) reaches(n *node, state cluster.State) {
	s.t.Helper()
	s.until(string(n.id)+" is "+state.String(), func() bool { return n.state() == state })
}

func (s *story) lease() cluster.LeaseID { return s.ledger.partition().Lease }

func (s *story) name(n *node) {
	s.t.Helper()
	require.True(s.t, s.ledger.order(ledgerstate.Command{Kind: ledgerstate.Name, Node: n.id}))
}

// promote names a primary, and waits until it is active.
func (s *story) promote(n *node) {
	s.t.Helper()
	s.name(n)
	s.untilActive()
}

func (s *story) untilActive() {
	s.t.Helper()
	n := s.primary()
	s.until(string(n.id)+" is active", func() bool { return n.machine() != nil && n.machine().active && n.machine().lease == s.lease() })
}

// offer has a primary make a frame of one put, and returns its position.
func (s *story) offer(n *node) cluster.Position {
	s.t.Helper()
	before := n.core().Last()
	require.True(s.t, n.put(), "%s refuses a put", n.id)
	s.until("the put is in a frame", func() bool { return n.core().Last() != before })
	return n.core().Last()
}

// commit puts one message to a frame, and waits for each to be acknowledged.
func (s *story) commit(frames int) (last cluster.Position) {
	s.t.Helper()
	for range frames {
		last = s.offer(s.primary())
		s.until("the put is acknowledged", s.acknowledged)
	}
	return last
}

// acknowledged reports whether the latest put has been.
func (s *story) acknowledged() bool { return s.oracle.acknowledged == s.lastMessage }

// reclaimPast has every running replica delete the log that n would need to catch up,
// and leaves some messages unconfirmed.
func (s *story) reclaimPast(n *node) {
	s.t.Helper()
	s.commit(80)
	require.True(s.t, s.primary().confirm(30))
	s.until("the log is reclaimed", func() bool {
		return !slices.ContainsFunc(s.nodes, func(other *node) bool {
			return other != n && other.machine() != nil && other.machine().store.State().First <= s.synced(n).Index+1
		})
	})
}

func (s *story) synced(n *node) cluster.Position { return s.oracle.copies[n.index].log.History.Last }

// hold keeps the messages that it matches from arriving.
type hold struct {
	matches func(packet) bool
	held    []packet
}

func (s *story) hold(matches func(packet) bool) *hold {
	s.holds = append(s.holds, &hold{matches: matches})
	return s.holds[len(s.holds)-1]
}

// watch shows every message sent from now on.
func (s *story) watch(see func(packet)) { s.hold(func(p packet) bool { see(p); return false }) }

func (s *story) intercept(p packet) bool {
	for _, h := range s.holds {
		if h.matches(p) {
			h.held = append(h.held, p)
			return true
		}
	}
	return false
}

// lift lets later messages through. What is held stays so.
func (h *hold) lift() { h.matches = func(packet) bool { return false } }

func (h *hold) caught() bool { return len(h.held) > 0 }

func (s *story) deliver(packets ...packet) {
	for _, p := range packets {
		s.network.deliver(p)
	}
}

func is[M fsm.Message](p packet) bool {
	_, ok := p.Message.(M)
	return ok
}

func to[M fsm.Message](n *node) func(packet) bool {
	return func(p packet) bool { return p.to == n && is[M](p) }
}

func from[M fsm.Message](n *node) func(packet) bool {
	return func(p packet) bool { return p.from == n && is[M](p) }
}

// traced requires the trace to hold these texts in this order.
func (s *story) traced(texts ...string) {
	s.t.Helper()
	rest := s.log.String()
	for _, text := range texts {
		var found bool
		_, rest, found = strings.Cut(rest, text)
		require.True(s.t, found, "the trace lacks %q, or has it too early", text)
	}
}

// orders yields every order of the names.
func orders(names ...string) iter.Seq[[]string] {
	return func(yield func([]string) bool) {
		if len(names) == 0 {
			yield(nil)
		}
		for i, first := range names {
			for rest := range orders(slices.Delete(slices.Clone(names), i, i+1)...) {
				if !yield(append([]string{first}, rest...)) {
					return
				}
			}
		}
	}
}
