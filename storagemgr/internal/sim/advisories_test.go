package sim

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

func advisory(from, to *node, lease cluster.LeaseID, serial uint64, status advisories.Status) packet {
	return packet{from: from, to: to, Envelope: fsm.Envelope{Lease: lease, Message: fsm.Advisory{Serial: serial, Status: status}}}
}

func TestAdvisoriesInEveryOrderWhileHealing(t *testing.T) {
	for _, said := range [][]string{{"active", "passive"}, {"active", "passive", "active again"}} {
		for order := range orders(said...) {
			t.Run(strings.Join(order, ", "), func(t *testing.T) {
				s := newStory(t)
				a, b, c := s.a, s.b, s.c
				s.hold(to[fsm.Advisory](b))
				plans := s.hold(to[fsm.Plan](b))
				s.promote(a)
				s.reaches(b, cluster.ReplicaHealing)

				// The impostors contradict the primary's last advisory, with higher serials.
				endsActive, lie, lease := len(said) == 3, advisories.Active, s.lease()
				if endsActive {
					lie = advisories.Passive
				}
				impostors := []packet{advisory(a, b, lease-1, 9, lie), advisory(c, b, lease, 9, lie)}
				s.deliver(impostors...)
				for _, name := range order {
					serial, status := slices.Index(said, name)+1, advisories.Active
					if name == "passive" {
						status = advisories.Passive
					}
					s.deliver(advisory(a, b, lease, uint64(serial), status))
					s.deliver(impostors...)
				}
				counts := b.core().Counts().Advisories
				require.EqualValues(t, len(order)+1, counts.StaleLease)
				require.EqualValues(t, len(order)+1, counts.WrongNode)

				plans.lift()
				s.reaches(b, cluster.ReplicaHealed)
				last := s.commit(1)
				if live := func() bool { return s.synced(b) == last }; endsActive {
					s.until("b takes live frames", live)
				} else {
					s.never("b takes live frames", live)
				}
				s.promote(a) // a new lease, in which the made-up serials mean nothing
			})
		}
	}
}

func TestWaitingPutCompletesOnOneEarlyAdvisory(t *testing.T) {
	s := newStory(t)
	s.b.kill()
	s.c.kill()
	put := s.offer(s.a)
	// The role ends for want of a majority, so the put's caller is not told. Its frame still waits.
	applied := func() bool { return s.a.core().Applied() >= put.Index }
	s.never("the put is applied", applied)

	repeats, plans := s.hold(is[fsm.Advisory]), s.hold(is[fsm.Plan])
	s.until("the primary repeats its advisory", func() bool { return len(repeats.held) >= 2 })
	for _, n := range []*node{s.b, s.c} {
		n.boot()
		s.reaches(n, cluster.ReplicaHealing)
	}
	s.deliver(repeats.held[:2]...)
	plans.lift()
	s.until("the put is applied", applied)
}

func TestLedgerEntryAdvisoryAndFirstFrameInAllSixOrders(t *testing.T) {
	for order := range orders("entry", "advisory", "frame") {
		t.Run(strings.Join(order, ", "), func(t *testing.T) {
			s := newStory(t)
			a, b, c := s.a, s.b, s.c
			c.kill()
			s.commit(5)
			toC := s.hold(func(p packet) bool { return p.to == c })
			c.boot()
			s.reaches(c, cluster.ReplicaHealing)

			c.unawareUntil = forever
			s.promote(b)
			var frame packet
			s.watch(func(p packet) {
				if live, ok := p.Message.(fsm.Live); ok && p.to == a && len(live.Frames) > 0 {
					frame = packet{from: b, to: c, Envelope: p.Envelope}
				}
			})
			last := s.commit(1)
			active := toC.held[slices.IndexFunc(toC.held, from[fsm.Advisory](b))]
			for _, arrival := range order {
				switch arrival {
				case "entry":
					c.unawareUntil = 0
				case "advisory":
					s.deliver(active)
				case "frame":
					s.deliver(frame)
				}
				s.runFor(2 * tick)
			}

			toC.lift()
			s.hold(to[fsm.Advisory](c))
			s.until("c has the frame", func() bool { return c.core().Applied() == last.Index })
		})
	}
}

func TestRestartedReplicaNeedNotWaitForTheNextAdvisory(t *testing.T) {
	s := newStory(t, func(m *mix) { m.tuning.Repeat = 50 * tick })
	s.b.kill()
	last, restarted := s.commit(1), s.now
	s.b.boot()
	s.until("b has the frame", func() bool { return s.synced(s.b) == last })
	require.Less(t, s.now-restarted, s.mix.tuning.Repeat/2)
}
