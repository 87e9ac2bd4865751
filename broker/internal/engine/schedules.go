package engine

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/broker/internal/schedule"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// Schedule puts a message on a queue again and again. Its Spec is "@every DURATION" or a cron line, and
// its Created and Next are set by the engine.
type Schedule = queue.NamedSchedule

// MaxScheduleBytes is the most that a Schedule's headers and body may have together. Every replica holds them in memory.
const MaxScheduleBytes = 32 << 10

// maxSchedulePage bounds the bytes of one page of schedules, whatever is asked for.
const maxSchedulePage = 512 << 10

var (
	opAddSchedule    = newOperation("add schedule", changes, (*answerer).addSchedule)
	opListSchedules  = newOperation("list schedules", looks, (*answerer).listSchedules)
	opDeleteSchedule = newOperation("delete schedule", changesOnce, (*answerer).deleteSchedule)
)

// AddSchedule gives a queue a schedule, in place of any with its name, and returns it as it is stored.
// If the one that is there says the same, that stays, and fires when it would have.
func (e *Engine) AddSchedule(ctx context.Context, name string, s Schedule) (Schedule, error) {
	if err := e.requireLevel2(string(opAddSchedule.op)); err != nil {
		return Schedule{}, err
	}
	d, err := e.catalog.Current(ctx)
	if err != nil {
		return Schedule{}, explain(err)
	}
	to, err := d.Usable(name)
	if err != nil {
		return Schedule{}, err
	}
	now, doubt := e.clock.read()
	if err := startSchedule(&s, now-queue.Instant(doubt)); err != nil {
		return Schedule{}, err
	}
	if s, err = e.composer.CheckNamed(to, s); err != nil {
		return Schedule{}, err
	}
	return opAddSchedule.call(ctx, e, name, s)
}

// startSchedule checks one that is made at a given time, and sets its times.
func startSchedule(s *Schedule, now queue.Instant) error {
	if err := names.CheckPlain("schedule", s.Name); err != nil {
		return refusal.BadName.Errorf("%v", err)
	}
	timing, err := schedule.Parse(s.Spec, s.TimeZone)
	if err != nil {
		return refusal.BadRequest.Errorf("%v", err)
	}
	s.Created, s.Next = now, timing.First(now)
	switch size := len(s.Headers) + len(s.Body); {
	case !timing.Repeats():
		return refusal.BadRequest.Errorf("a named schedule repeats; for one message at a given time, put it with a due time")
	case s.Next == queue.Never:
		return refusal.BadRequest.Errorf("%v", schedule.ErrNever)
	case size > MaxScheduleBytes:
		return refusal.TooLarge.Errorf("a schedule's body and headers have %d bytes, and the limit is %d", size, MaxScheduleBytes)
	}
	return nil
}

func (a *answerer) addSchedule(ctx context.Context, q queueRef, s Schedule) (Schedule, error) {
	result, err := a.partition.Commit(ctx, storagemgr.Growing, queue.ScheduleRecord(q.ID, &s))
	switch {
	case err != nil:
		return s, err
	case result.Outcome != queue.Duplicate:
		return s, refusalOf(result, q.Name)
	}
	// The record is committed, so a failure to look is no reason to refuse.
	all, _ := a.schedulesOf(q)
	for _, kept := range all {
		if kept.Name == s.Name {
			return *kept, nil
		}
	}
	return s, nil
}

func (a *answerer) schedulesOf(q queueRef) (all []*Schedule, err error) {
	err = a.partition.Inspect(func(state *queue.State) { all = state.NamedSchedules(q.ID) })
	return all, err
}

type schedulesRequest struct {
	After    string `json:"after,omitempty"`
	MaxBytes int    `json:"max_bytes"`
}

type schedulesPage struct {
	List []Schedule `json:"list,omitempty"`
	More bool       `json:"more,omitempty"`
}

// Schedules returns a queue's schedules whose names come after a given one, in order. The first is
// there even if it has more than maxBytes. Their slices must not be changed.
func (e *Engine) Schedules(ctx context.Context, name, after string, maxBytes int) (list []Schedule, more bool, err error) {
	page, err := opListSchedules.call(ctx, e, name, schedulesRequest{after, maxBytes})
	return page.List, page.More, err
}

func (a *answerer) listSchedules(_ context.Context, q queueRef, asked schedulesRequest) (page schedulesPage, err error) {
	all, err := a.schedulesOf(q)
	room := min(asked.MaxBytes, maxSchedulePage)
	for _, s := range all {
		if s.Name <= asked.After {
			continue
		}
		if room -= s.Size(); room < 0 && len(page.List) > 0 {
			page.More = true
			break
		}
		page.List = append(page.List, *s)
	}
	return page, err
}

// DeleteSchedule ends a schedule, and reports whether there was one. What it has fired stays.
func (e *Engine) DeleteSchedule(ctx context.Context, name, scheduleName string) (found bool, err error) {
	count, err := opDeleteSchedule.call(ctx, e, name, scheduleName)
	return count > 0, err
}

func (a *answerer) deleteSchedule(ctx context.Context, q queueRef, name string) (uint64, error) {
	return a.commit(ctx, storagemgr.Upkeep, q, queue.UnscheduleRecord(q.ID, name))
}
