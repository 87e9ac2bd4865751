package engine

import (
	"context"
	"errors"
	"maps"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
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
	LastSeq queue.Seq `json:"last_seq,omitempty"`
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

func owedBy(groups []GroupInfo) *Owed {
	var owed Owed
	for _, g := range groups {
		owed.Backlog = max(owed.Backlog, g.Ready+g.Delayed+g.InFlight+g.Blocked)
		owed.Dead += g.Dead
		owed.OldestAge = max(owed.OldestAge, g.OldestAge)
	}
	return &owed
}

func vitalsOf(s *queue.Summary, owed *Owed) Vitals {
	v := Vitals{Size: sizeOf(s), LastSeq: s.LastSeq, MaxMessages: uint64(s.MaxMessages), MaxBytes: uint64(s.MaxBytes), Owed: owed}
	for i := range s.Groups {
		if s.Groups[i].Paused {
			v.Paused++
		}
	}
	return v
}

// vitals takes the lock anew for each queue, and passes over those that are gone.
func (a *answerer) vitals(ctx context.Context, ids []queue.ID) (map[queue.ID]Vitals, error) {
	ctx, cancel := context.WithTimeout(ctx, recountPatience)
	defer cancel()
	a.recounts.forgetOld()
	vitals := make(map[queue.ID]Vitals, len(ids))
	for _, id := range ids {
		census, err := a.partition.census(id)
		switch {
		case errors.Is(err, queue.ErrNoQueue):
		case err != nil:
			return nil, err
		case census.Quick():
			counts := finishCensus(census, a.partition.now())
			vitals[id] = vitalsOf(&counts.Summary, owedBy(counts.groups()))
		default:
			owed := a.recounts.get(ctx, id, func() *Owed {
				if counts, err := a.partition.count(id); err == nil {
					return owedBy(counts.groups())
				}
				return nil
			})
			vitals[id] = vitalsOf(new(census.Summary()), owed)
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
	owed      *Owed
	goodUntil time.Time
	// running, if set, is closed when the next count has been made.
	running chan struct{}
}

func newRecounts(routines *routines) *recounts {
	return &recounts{routines: routines, byQueue: map[queue.ID]recount{}}
}

// get returns a recent count. If ctx ends before a new one is made, it returns the one before, or nil.
func (r *recounts) get(ctx context.Context, id queue.ID, count func() *Owed) *Owed {
	if running := r.renew(id, count); running != nil {
		select {
		case <-running:
		case <-ctx.Done():
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byQueue[id].owed
}

// renew begins a count if one is due, and returns that of any which is being made.
func (r *recounts) renew(id queue.ID, count func() *Owed) <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	last, began := r.byQueue[id], time.Now()
	if last.running != nil || began.Before(last.goodUntil) {
		return last.running
	}
	done := make(chan struct{})
	started := r.routines.start(func(context.Context) {
		defer close(done)
		owed := count()
		r.mu.Lock()
		defer r.mu.Unlock()
		r.byQueue[id] = recount{owed: owed, goodUntil: time.Now().Add(recountRest * time.Since(began))}
	})
	if !started {
		return nil
	}
	r.byQueue[id] = recount{owed: last.owed, running: done}
	return done
}

func (r *recounts) forgetOld() {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byQueue, func(_ queue.ID, c recount) bool { return c.running == nil && time.Since(c.goodUntil) > recountMemory })
}
