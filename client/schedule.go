package client

import (
	"context"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

// Schedule has a queue put a message to itself again and again. Each firing is stored once,
// across failovers. After an outage, one firing stands for all that were missed.
type Schedule struct {
	Name string
	// Cron or Every says when. Cron has five fields, or six with the seconds first, or is a
	// word such as "@daily".
	Cron  string
	Every time.Duration
	// TimeZone is an IANA name, for Cron. The default is UTC.
	TimeZone string
	// Message cannot have an ID, an At or an expectation.
	Message Message
	// Next is when it fires next. AddSchedule ignores it.
	Next time.Time
}

// AddSchedule adds a schedule, in place of any with its name. Repeating it changes nothing, so
// a program can call it at every start.
func (c *Client) AddSchedule(ctx context.Context, queue string, s Schedule) error {
	m := s.Message
	m.Subject = ""
	return c.change(ctx, wire.OpScheduleAdd, wire.Schedule{
		Name: s.Name, Cron: s.Cron, Every: wire.Duration(s.Every), TimeZone: s.TimeZone,
		Subject: s.Message.Subject, Headers: m.appendHeaders(nil).Map(), Body: m.Body,
	}, queue)
}

// Schedules returns a queue's schedules, in order of name. The key, priority and so on of
// each one's Message are in its Header.
func (c *Client) Schedules(ctx context.Context, queue string) ([]Schedule, error) {
	list, err := c.caller.Schedules(ctx, queue)
	var schedules []Schedule
	for _, s := range list {
		schedules = append(schedules, Schedule{
			Name: s.Name, Cron: s.Cron, Every: time.Duration(s.Every), TimeZone: s.TimeZone, Next: s.Next,
			Message: Message{Subject: s.Subject, Header: nats.Header(s.Headers), Body: s.Body},
		})
	}
	return schedules, err
}

// DeleteSchedule deletes a schedule, or returns [ErrNotFound]. The messages that it has put stay.
func (c *Client) DeleteSchedule(ctx context.Context, queue, name string) error {
	return c.change(ctx, wire.OpScheduleDelete, wire.ScheduleName{Name: name}, queue)
}
