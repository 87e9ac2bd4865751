package wire

import "time"

// Schedule has a queue put a message to itself again and again. It is also the request to add one.
type Schedule struct {
	Name string `json:"name"`
	// Cron or Every says when.
	Cron  string   `json:"cron,omitempty"`
	Every Duration `json:"every,omitempty"`
	// TimeZone is an IANA name, for Cron. It is UTC unless given.
	TimeZone string `json:"time_zone,omitempty"`

	Subject string              `json:"subject,omitempty"`
	Headers map[string][]string `json:"headers,omitempty"`
	// Body is base64 in JSON.
	Body []byte `json:"body,omitempty"`
}

// Validate checks what needs no cluster.
func (s Schedule) Validate() error {
	switch {
	case (s.Cron == "") == (s.Every == 0):
		return Errorf(CodeBadRequest, `a schedule needs either "cron" or "every"`)
	case s.Every != 0 && s.TimeZone != "":
		return Errorf(CodeBadRequest, `a time zone is for "cron", and means nothing with "every"`)
	}
	return nil
}

// ScheduleInfo describes a schedule.
type ScheduleInfo struct {
	Schedule
	Created time.Time `json:"created"`
	// Next is when it fires next.
	Next time.Time `json:"next,omitzero"`
}

// SchedulesRequest asks for schedules in order of name.
type SchedulesRequest struct {
	// After is the name that the page comes after.
	After string `json:"after,omitempty"`
}

// SchedulePage is as many schedules as fit in a reply.
type SchedulePage struct {
	Schedules []ScheduleInfo `json:"schedules"`
	// Next is the After of the next page, or empty after the last.
	Next string `json:"next,omitempty"`
}

// ScheduleName is the request to delete a schedule.
type ScheduleName struct {
	Name string `json:"name"`
}
