// Package refusal is how the queue engine, and the checks that clients share with it, say no.
// Each protocol turns a Reason into an error of its own, and passes the text on.
package refusal

import "fmt"

// Reason is why a call failed. It is an error itself, so errors.Is(err, Busy) works.
// The values travel between nodes.
type Reason string

// The request is wrong, or does not fit the present state. Nothing was changed.
const (
	BadRequest       Reason = "bad request"
	BadName          Reason = "bad name"
	BadHeader        Reason = "bad header"
	BadSettings      Reason = "bad settings"
	SubjectOverlap   Reason = "subject overlap"
	TooLarge         Reason = "too large"
	UnknownOperation Reason = "unknown operation"
	NoQueue          Reason = "no queue"
	NoGroup          Reason = "no group"
	NoPartition      Reason = "no partition"
	QueueExists      Reason = "queue exists"
	GroupExists      Reason = "group exists"
	QueueFull        Reason = "queue full"
	Limit            Reason = "limit"
	Conflict         Reason = "conflict"
	OutOfOrder       Reason = "out of order"
	EarlierRefused   Reason = "earlier refused"
	// Superseded is for a confirm of a delivery that is not its message's latest.
	Superseded Reason = "superseded"
)

// The cluster cannot do it now. Nothing was changed, and a later try may work.
const (
	Busy        Reason = "busy"
	NoRoom      Reason = "no room"
	NotPrimary  Reason = "not primary"
	Unavailable Reason = "unavailable"
	Damaged     Reason = "damaged"
)

// The request may have taken effect, or may yet.
const (
	OutcomeUnknown Reason = "outcome unknown"
	Internal       Reason = "internal"
)

func (r Reason) Error() string { return string(r) }

// Errorf returns an Error whose text says what happened and what to do.
func (r Reason) Errorf(format string, args ...any) *Error {
	return &Error{Reason: r, Text: fmt.Sprintf(format, args...)}
}

// Error is a Reason with its explanation.
type Error struct {
	Reason Reason `json:"reason"`
	Text   string `json:"text"`
}

func (e *Error) Error() string { return e.Text }

// Unwrap returns the Reason.
func (e *Error) Unwrap() error { return e.Reason }

// NoSuchQueue refuses a request for a queue that does not exist.
func NoSuchQueue(name string) *Error {
	return NoQueue.Errorf("there is no queue %q; create it first", name)
}

// NoSuchGroup refuses a request for a group that does not exist.
func NoSuchGroup(queue, group string) *Error {
	return NoGroup.Errorf("queue %q has no group %.160q; the queue's info lists its groups", queue, group)
}
