package natsapi

import (
	"context"
	"strings"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/wire"
)

// everySpec starts the engine's Spec of a schedule that has an interval.
const everySpec = "@every "

func (a *queueAdmin) addSchedule(ctx context.Context, r adminRequest, asked wire.Schedule) (wire.ScheduleInfo, error) {
	if err := asked.Validate(); err != nil {
		return wire.ScheduleInfo{}, err
	}
	s := engine.Schedule{
		Name: asked.Name, Spec: asked.Cron, TimeZone: asked.TimeZone,
		Subject: asked.Subject, Headers: wire.EncodeHeaders(asked.Headers).WithoutTracing(), Body: asked.Body,
	}
	if asked.Every != 0 {
		s.Spec = everySpec + asked.Every.String()
	}
	// Each firing must be a put that can be delivered.
	if _, err := wire.CheckPut(r.queue, s.Headers, len(s.Body), a.conn.MaxPayload()); err != nil {
		return wire.ScheduleInfo{}, err
	}
	s, err := a.engine.AddSchedule(ctx, r.queue, s)
	return scheduleInfo(s), err
}

func scheduleInfo(s engine.Schedule) wire.ScheduleInfo {
	info := wire.ScheduleInfo{
		Schedule: wire.Schedule{
			Name: s.Name, Cron: s.Spec, TimeZone: s.TimeZone, Subject: s.Subject, Headers: wire.Headers(s.Headers).Map(), Body: s.Body,
		},
		Created: s.Created.Time(), Next: timeUnlessZero(s.Next),
	}
	if interval, found := strings.CutPrefix(s.Spec, everySpec); found {
		if every, err := duration.Parse(interval); err == nil {
			info.Cron, info.Every = "", wire.Duration(every)
		}
	}
	return info
}

func (a *queueAdmin) listSchedules(ctx context.Context, r adminRequest, asked wire.SchedulesRequest) (wire.SchedulePage, error) {
	room := a.pageRoom() - nextNameRoom
	list, more, err := a.engine.Schedules(ctx, r.queue, asked.After, room)
	if err != nil {
		return wire.SchedulePage{}, err
	}
	page := wire.SchedulePage{Schedules: []wire.ScheduleInfo{}}
	for _, s := range list {
		page.Schedules = append(page.Schedules, scheduleInfo(s))
	}
	if given := countFitting(page.Schedules, room); more || given < len(list) {
		page.Schedules, page.Next = page.Schedules[:given], list[given-1].Name
	}
	return page, nil
}

func (a *queueAdmin) deleteSchedule(ctx context.Context, r adminRequest, asked wire.ScheduleName) (wire.Done, error) {
	if asked.Name == "" {
		return wire.Done{}, wire.Errorf(wire.CodeBadRequest, `give the schedule's "name"`)
	}
	found, err := a.engine.DeleteSchedule(ctx, r.queue, asked.Name)
	if err == nil && !found {
		err = wire.Errorf(wire.CodeNotFound, "queue %q has no schedule %.160q", r.queue, asked.Name)
	}
	return done, err
}
