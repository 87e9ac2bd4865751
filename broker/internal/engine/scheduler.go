package engine

import (
	"bytes"
	"context"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// schedulerBytes is about how much the scheduler has in flight.
	schedulerBytes = 4 << 20
	// schedulerRecheck is the longest that it sleeps while anything is to come, since the wall clock may be set meanwhile.
	schedulerRecheck = 10 * time.Second
)

// scheduler puts what a partition's queues owe of their own accord: firings and markers. The state
// says what is due, and stores each once, so the scheduler remembers nothing. Whatever fails
// here is due again a moment later.
type scheduler struct {
	primary   *Primary
	composer  Composer
	directory func() *catalog.Directory
}

func (s scheduler) run(ctx context.Context) {
	part, changed := s.primary.partition, wake.New()
	if part.Inspect(func(state *queue.State) { state.WatchAgenda(changed.Raise) }) != nil {
		return
	}
	for {
		// A firing by a clock that is briefly far ahead would put the next one off for as long.
		now, doubt := part.clock.read()
		now -= queue.Instant(doubt)
		var due []queue.Due
		var next queue.Instant
		if part.Inspect(func(state *queue.State) { due, next = state.TakeDue(now) }) != nil {
			return
		}
		if len(due) > 0 {
			s.putAll(ctx, due, now)
			continue
		}
		var ring <-chan time.Time
		if next != queue.Never {
			ring = time.After(min(time.Duration(next-now), schedulerRecheck))
		}
		select {
		case <-changed:
		case <-ring:
		case <-ctx.Done():
			return
		}
	}
}

// putAll returns when each put has its outcome, so that none is made again while it is in flight.
func (s scheduler) putAll(ctx context.Context, due []queue.Due, now queue.Instant) {
	answered := make(chan struct{}, len(due))
	var waiting, size int
	await := func() {
		for ; waiting > 0; waiting-- {
			select {
			case <-answered:
			case <-ctx.Done():
			}
		}
		size = 0
	}
	defer await()
	for i := 0; i < len(due) && ctx.Err() == nil; i++ {
		d := &due[i]
		to := s.directory().Get(d.QueueName)
		if to == nil || to.ID != d.Queue {
			continue
		}
		put, err := s.putOf(to, d, now)
		if err != nil {
			s.primary.partition.log.Debug("a schedule cannot fire yet", "queue", to.Name, "error", err)
			continue
		}
		waiting, size = waiting+1, size+int(put.size())
		s.primary.Put(to, put, func(Stored, error) { answered <- struct{}{} })
		if size >= schedulerBytes {
			await()
		}
	}
}

func (s scheduler) putOf(to *catalog.Listing, d *queue.Due, now queue.Instant) (*Put, error) {
	if d.Named == nil && d.Schedule.Seq == 0 {
		put := s.composer.Marker(to, d.Subject, d.MarkerTTL)
		put.Options.Occasion = d.Occasion(queue.Never)
		return put, nil
	}
	plan, err := s.planOf(d)
	if err != nil {
		return nil, err
	}
	content, err := s.contentOf(d.Queue, &plan)
	if err != nil {
		return nil, err
	}
	next := plan.Timing.Next(d.At, now)
	put := plan.Fire(to, content, next)
	put.Options.Occasion = d.Occasion(next)
	return put, nil
}

func (s scheduler) planOf(d *queue.Due) (Plan, error) {
	if d.Named != nil {
		return s.composer.PlanOfNamed(d.Named)
	}
	m, err := s.read(d.Schedule)
	if err != nil {
		return Plan{}, err
	}
	return s.composer.PlanOf(&m)
}

// contentOf returns the last message of a plan's source, if there is one, and otherwise the plan's own.
func (s scheduler) contentOf(id queue.ID, plan *Plan) (content Content, err error) {
	if len(plan.Source) == 0 {
		return plan.Content, nil
	}
	last, err := s.primary.partition.findOne(id, &Get{Kind: GetLast, Subjects: []string{string(plan.Source)}})
	if err != nil || last.Seq == 0 {
		return plan.Content, err
	}
	m, err := s.read(last.Ref)
	return Content{Headers: m.Headers, Body: m.Body}, err
}

// read returns a copy of a message's subject, headers and body.
func (s scheduler) read(ref queue.Ref) (copied queue.Message, err error) {
	_, err = s.primary.partition.Read([]queue.Ref{ref}, func(_ int, m *queue.Message) error {
		copied = queue.Message{Subject: bytes.Clone(m.Subject), Headers: bytes.Clone(m.Headers), Body: bytes.Clone(m.Body)}
		return nil
	})
	return copied, err
}
