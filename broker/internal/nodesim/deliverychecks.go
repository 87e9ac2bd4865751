package nodesim

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/engine"
)

// These check a group's deliveries taken together: their rate and their numbers.

// fetchesOf returns a group's fetches that had deliveries, in the order in which they began.
func (m *model) fetchesOf(g *groupPlan) []*fetch {
	return slices.DeleteFunc(slices.Clone(m.fetches), func(f *fetch) bool { return f.group != g || len(f.deliveries) == 0 })
}

func (m *model) eachGroup(check func(*groupPlan, []*fetch) error) error {
	for i := range m.plan.groups {
		if err := check(&m.plan.groups[i], m.fetchesOf(&m.plan.groups[i])); err != nil {
			return err
		}
	}
	return nil
}

// ratesAreKept allows a burst of a tenth of a second's worth. A delivery that is not counted may be
// unknown to the next primary, which then has a burst of its own. So may any after a seek or a clock's step.
func (m *model) ratesAreKept() error {
	return m.eachGroup(func(g *groupPlan, fetches []*fetch) error {
		if g.rate == 0 || m.skew > 0 {
			return nil
		}
		for i, first := range fetches {
			count, end, primaries := 0, first.endedAt, map[*engine.Primary]bool{}
			for _, f := range fetches[i:] {
				count, primaries[f.primary] = count+len(f.deliveries), true
				if f.endedAt.After(end) {
					end = f.endedAt
				}
				bursts := len(primaries)
				if g.maxDeliveries > 0 {
					bursts = 1
				}
				bursts += m.seeksDuring(g, first.began, f.ended)
				if float64(count) > float64(g.rate)*(end.Sub(first.beganAt).Seconds()+float64(bursts)/10)+0.01 {
					return fmt.Errorf("over the rate of %d/s: %d deliveries from\n\t%v\n\tto %v", g.rate, count, first, f)
				}
			}
		}
		return nil
	})
}

// seeksDuring counts those of a group that may have taken effect between two moments.
func (m *model) seeksDuring(g *groupPlan, from, to moment) (count int) {
	for _, e := range m.edits {
		if e.group == g && e.outcome != refused && e.began < to && e.ended > from {
			count++
		}
	}
	return count
}

// numbersRise checks that between seeks no number is given twice or goes back, and that one is
// passed over only if its delivery may have been lost.
func (m *model) numbersRise() error {
	return m.eachGroup(func(g *groupPlan, fetches []*fetch) error {
		fetches = slices.DeleteFunc(fetches, func(f *fetch) bool { return !f.numbered })
		for i, a := range fetches {
			for j, d := range a.deliveries {
				if d.Number == 0 || d.Number != a.firstNumber()+uint64(j) {
					return fmt.Errorf("a batch's numbers do not follow each other: %v", a)
				}
			}
			for _, b := range fetches[i+1:] {
				if m.seeksDuring(g, a.began, max(a.ended, b.ended)) == 0 && b.firstNumber() <= a.lastNumber() && (a.ended < b.began || a.firstNumber() <= b.lastNumber()) {
					return fmt.Errorf("a number is given again, or goes back:\n\t%v\n\t%v", a, b)
				}
			}
		}
		if m.damaged || m.seeksDuring(g, 0, never) > 0 {
			return nil
		}
		slices.SortFunc(fetches, func(a, b *fetch) int { return cmp.Compare(a.firstNumber(), b.firstNumber()) })
		for i := 1; i < len(fetches); i++ {
			if a, b := fetches[i-1], fetches[i]; b.firstNumber() != a.lastNumber()+1 && m.allAnswered(g, a.began, b.ended) {
				return fmt.Errorf("numbers are passed over:\n\t%v\n\t%v", a, b)
			}
		}
		return nil
	})
}

func (f *fetch) firstNumber() uint64 { return f.deliveries[0].Number }
func (f *fetch) lastNumber() uint64  { return f.deliveries[len(f.deliveries)-1].Number }

// reportsAreCurrent checks that a group's progress includes its numbered deliveries, and that its
// floor is below all that it surely owes. A message may die unseen if its deliveries have a limit.
func (m *model) reportsAreCurrent() error {
	for _, r := range m.reports {
		if r.outcome != done {
			continue
		}
		for _, f := range m.fetchesOf(r.group) {
			if f.numbered && f.ended < r.began && r.Delivered < f.lastNumber() && m.seeksDuring(r.group, f.began, r.ended) == 0 {
				return fmt.Errorf("a stale read: %v\n\t%v", r, f)
			}
		}
		for _, msg := range m.messages {
			p := msg.groups[r.group]
			owed := msg.stored.surelyBefore(&r.request) && !p.settled.possiblyBefore(&r.request) && len(p.terms) == 0 && r.group.maxDeliveries == 0
			if owed && (msg.seq <= r.FloorSeq || r.Pending+uint64(r.Unconfirmed) == 0) {
				return fmt.Errorf("a pending message is counted as done with: %v%s", r, m.story(msg))
			}
		}
	}
	return nil
}
