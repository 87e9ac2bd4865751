package engine

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
)

const (
	// recountPatience is how long a call for vitals waits for long counts, all together.
	recountPatience = listPatience / 4
	// recountRest is how many times as long as a long count took it is used again. So those
	// who watch a list take a small share of the primary's time, however large its queues are.
	recountRest = 10
	// recountMemory is how long a count is kept past that, for while the next one is made.
	recountMemory = time.Minute
)

// Vitals is what a list says of one queue.
type Vitals struct {
	Size
	FirstSeq queue.Seq `json:"first_seq,omitempty"`
	LastSeq  queue.Seq `json:"last_seq,omitempty"`
	// Retained counts the messages that no group owes.
	Retained uint64             `json:"retained,omitempty"`
	WhenFull queueconf.WhenFull `json:"when_full,omitempty"`
	// MaxMessages and MaxBytes are zero for no limit.
	MaxMessages uint64 `json:"max_messages,omitempty"`
	MaxBytes    uint64 `json:"max_bytes,omitempty"`
	// Paused counts groups.
	Paused int `json:"paused,omitempty"`
	// Owed is nil while a long queue's first count is being made, and at feature level 1
	// unless this node is the primary.
	Owed *Owed `json:"owed,omitempty"`
}

// Owed sums up what a queue's groups have not confirmed.
type Owed struct {
	// Backlog is the most messages that any group has neither confirmed nor given up as dead.
	Backlog uint64 `json:"backlog,omitempty"`
	// Dead is the sum over the groups, and OldestAge the greatest.
	Dead      uint64        `json:"dead,omitempty"`
	OldestAge time.Duration `json:"oldest_age,omitempty"`
}

// Backlog counts the messages that the group has neither confirmed nor given up as dead.
func (g *GroupInfo) Backlog() uint64 { return g.Ready + g.Delayed + g.InFlight + g.Blocked }

// groupSums is what Vitals says of some groups together.
type groupSums struct {
	owed   Owed
	paused int
}

func (s *groupSums) add(groups []GroupInfo) *groupSums {
	for i := range groups {
		g := &groups[i]
		s.owed.Backlog = max(s.owed.Backlog, g.Backlog())
		s.owed.Dead += g.Dead
		s.owed.OldestAge = max(s.owed.OldestAge, g.OldestAge)
		if g.Paused {
			s.paused++
		}
	}
	return s
}

// vitalsOf is given the sums of all the groups, or nil if they are not known yet.
func vitalsOf(s *queue.Summary, all *groupSums) Vitals {
	v := Vitals{
		Size: sizeOf(s), FirstSeq: s.FirstSeq, LastSeq: s.LastSeq, Retained: uint64(s.Retained),
		MaxMessages: uint64(s.MaxMessages), MaxBytes: uint64(s.MaxBytes), WhenFull: s.WhenFull,
	}
	if all != nil {
		v.Owed = new(all.owed)
	}
	if all != nil && len(s.Groups) == catalog.FewGroups {
		v.Paused = all.paused
		return v
	}
	// A pause shows at once, unless there are too many groups to look at.
	for i := range s.Groups {
		if s.Groups[i].Paused {
			v.Paused++
		}
	}
	return v
}

// countInSteps counts all of a queue's groups, a few at a time, so that the lock is never held for
// all of them. It returns the last step's summary.
func (p *partition) countInSteps(id queue.ID, each func([]GroupInfo)) (queue.Summary, error) {
	for choice := firstGroups; ; {
		counts, err := p.countOf(id, choice)
		if err != nil {
			return queue.Summary{}, err
		}
		each(counts.groups())
		if len(counts.Groups) != choice.Limit {
			return counts.Summary, nil
		}
		choice.After = counts.Groups[len(counts.Groups)-1].Name
	}
}

// vitals takes the lock anew for each queue, and passes over those that are gone.
func (a *answerer) vitals(ctx context.Context, ids []queue.ID) (map[queue.ID]Vitals, error) {
	ctx, cancel := context.WithTimeout(ctx, recountPatience)
	defer cancel()
	a.recounts.forgetOld()
	vitals := make(map[queue.ID]Vitals, len(ids))
	for _, id := range ids {
		census, err := a.partition.censusOf(id, firstGroups)
		switch {
		case errors.Is(err, queue.ErrNoQueue):
		case err != nil:
			return nil, err
		case census.Quick() && len(census.Summary().Groups) < firstGroups.Limit:
			var sums *groupSums
			if counts, err := finishCensus(census, a.partition.now()); err == nil {
				sums = new(groupSums).add(counts.groups())
			}
			vitals[id] = vitalsOf(new(census.Summary()), sums)
		default:
			sums := a.recounts.get(ctx, id, func() *groupSums {
				var sums groupSums
				if _, err := a.partition.countInSteps(id, func(some []GroupInfo) { sums.add(some) }); err != nil {
					return nil
				}
				return &sums
			})
			vitals[id] = vitalsOf(new(census.Summary()), sums)
		}
	}
	return vitals, nil
}

// recounts keeps the latest count of each queue whose counts take long, so that a list need not
// wait for the next. It has no more entries than the partition has had such queues within a minute.
type recounts struct {
	routines *routines

	mu      sync.Mutex
	byQueue map[queue.ID]recount
}

type recount struct {
	sums      *groupSums
	goodUntil time.Time
	// running, if set, is closed when the next count has been made.
	running chan struct{}
}

func newRecounts(routines *routines) *recounts {
	return &recounts{routines: routines, byQueue: map[queue.ID]recount{}}
}

// get returns a recent count. If ctx ends before a new one is made, it returns the one before, or nil.
func (r *recounts) get(ctx context.Context, id queue.ID, count func() *groupSums) *groupSums {
	if running := r.renew(id, count); running != nil {
		select {
		case <-running:
		case <-ctx.Done():
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byQueue[id].sums
}

// renew begins a count if one is due, and returns that of any which is being made.
func (r *recounts) renew(id queue.ID, count func() *groupSums) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, began := r.byQueue[id], time.Now()
	if last.running != nil || began.Before(last.goodUntil) {
		return last.running
	}
	done := make(chan struct{})
	started := r.routines.start(func(context.Context) {
		defer close(done)
		sums := count()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.byQueue[id] = recount{sums: sums, goodUntil: time.Now().Add(recountRest * time.Since(began))}
	})
	if !started {
		return nil
	}
	r.byQueue[id] = recount{sums: last.sums, running: done}
	return done
}

func (r *recounts) forgetOld() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byQueue, func(_ queue.ID, c recount) bool { return c.running == nil && time.Since(c.goodUntil) > recountMemory })
}
