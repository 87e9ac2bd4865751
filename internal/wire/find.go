package wire

import "time"

// PeekRequest asks to see messages without consuming them. They match all that is given.
type PeekRequest struct {
	PageRequest
	// Group narrows them to what that group has yet to confirm.
	Group string `json:"group,omitempty"`
	ID    string `json:"id,omitempty"`
	Key   string `json:"key,omitempty"`
	// Subject is a pattern.
	Subject string `json:"subject,omitempty"`
	// State is in Group, or else in the queue's only group.
	State State `json:"state,omitempty"`
}

// State is where a message stands in a group.
type State string

// The states.
const (
	StateReady    State = "ready"
	StateDelayed  State = "delayed"
	StateBlocked  State = "blocked"
	StateInFlight State = "in_flight"
	StateDead     State = "dead"
	// StateRetained is for a message that is kept though no group owes it.
	StateRetained State = "retained"
)

// Validate refuses a state that does not exist. Empty stands for any.
func (s State) Validate() error {
	switch s {
	case "", StateReady, StateDelayed, StateBlocked, StateInFlight, StateDead, StateRetained:
		return nil
	}
	return Errorf(CodeBadRequest, "state is %.40q, and must be ready, delayed, blocked, in_flight, dead or retained", s)
}

// ReplayRequest asks for kept messages in order, with no group and no effect on the queue.
type ReplayRequest struct {
	From Point `json:"from,omitzero"`
	// Subject is a pattern.
	Subject string `json:"subject,omitempty"`
	// Limit is DefaultPage if zero, and at most MaxPage.
	Limit int `json:"limit,omitempty"`
	// Wait is how long to wait for a first message, at most MaxReplayWait.
	Wait Duration `json:"wait,omitempty"`
}

// MaxReplayWait is well within the time that any admin request may take.
const MaxReplayWait = 5 * time.Second

// ReplayPage always has a Next.
type ReplayPage struct {
	MessagePage
	// AtEnd says that no later message matched when the page was made.
	AtEnd bool `json:"at_end,omitempty"`
}

// GetRequest asks for one message: that at Seq, or else the last whose subject matches Subject.
type GetRequest struct {
	Seq     uint64 `json:"seq,omitempty"`
	Subject string `json:"subject,omitempty"`
	// Offset leaves out so much of the body, and the headers. It is for a body that does not fit in one reply.
	Offset int `json:"offset,omitempty"`
}

// Validate checks the request.
func (r GetRequest) Validate() error {
	switch {
	case (r.Seq == 0) == (r.Subject == ""):
		return Errorf(CodeBadRequest, `give either "seq", or "subject" for the last message on it`)
	case r.Offset < 0 || r.Offset > 0 && r.Seq == 0:
		return Errorf(CodeBadRequest, `"offset" cannot be negative, and needs "seq"`)
	}
	return nil
}

// SubjectsRequest asks how many messages are kept on each subject that matches a pattern.
type SubjectsRequest struct {
	// Subject is ">" unless given.
	Subject string `json:"subject,omitempty"`
	// After is the subject that the page comes after.
	After string `json:"after,omitempty"`
	// Limit is DefaultPage if zero, and at most MaxSubjectsPage.
	Limit int `json:"limit,omitempty"`
}

// MaxSubjectsPage is more than MaxPage, since each page takes a pass over a queue's subjects.
const MaxSubjectsPage = 100_000

// SubjectPage is subjects in order. It may be cut short to fit max_payload.
type SubjectPage struct {
	Subjects []SubjectCount `json:"subjects"`
	// Total counts the subjects that match, on all pages.
	Total int `json:"total"`
	// Next is the After of the next page, or empty after the last.
	Next string `json:"next,omitempty"`
}

// SubjectCount is how many messages are kept on one subject.
type SubjectCount struct {
	Subject  string `json:"subject"`
	Messages uint64 `json:"messages"`
}
