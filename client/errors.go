package client

import (
	"errors"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

// The reasons that errors.Is can find in this package's errors. An error's text
// says more. A put or a change that failed stored nothing, unless its error is
// also ErrOutcomeUnknown.
var (
	// ErrOutcomeUnknown means that the put or change may have taken effect, or may yet.
	ErrOutcomeUnknown error = wire.CodeOutcomeUnknown
	// ErrUnavailable means that the cluster could not serve for as long as the client's patience lasted.
	ErrUnavailable error = wire.CodeUnavailable
	// ErrDenied means that NATS's permissions refuse this user a subject.
	ErrDenied = nats.ErrPermissionViolation

	// ErrDeliveryLost is the cause with which a handler's context ends when its message has gone to
	// another consumer, or may have because the cluster could not be asked for more time.
	// Extend returns it too.
	ErrDeliveryLost = errors.New("the message is no longer this consumer's, because its ack_wait ran out")

	// ErrNoQueue means that the queue does not exist.
	ErrNoQueue error = wire.CodeNoQueue
	// ErrNoGroup means that the queue has no such group.
	ErrNoGroup error = wire.CodeNoGroup
	// ErrNotFound means that the queue has no such message or schedule.
	ErrNotFound error = wire.CodeNotFound
	// ErrConflict means that what a put expected is not so, or that another change came first.
	ErrConflict error = wire.CodeConflict
	// ErrQueueExists means that a queue of that name has other settings.
	ErrQueueExists error = wire.CodeQueueExists
	// ErrGroupExists means that a group of that name has other settings.
	ErrGroupExists error = wire.CodeGroupExists

	// ErrQueueFull means that the queue is at its MaxMessages or MaxBytes.
	ErrQueueFull error = wire.CodeQueueFull
	// ErrNoRoom means that the cluster's disks are full. Consumers still work.
	ErrNoRoom error = wire.CodeNoRoom
	// ErrTooLarge means that a message is over NATS's max_payload less 4 KiB, or its headers over 64 KiB.
	ErrTooLarge error = wire.CodeTooLarge
	// ErrLimit means that some other limit of the cluster's was reached.
	ErrLimit error = wire.CodeLimit
	// ErrEarlierFailed means that a producer with StopOnError has stopped.
	ErrEarlierFailed error = wire.CodeEarlierRefused

	// ErrBadRequest means that a pattern, a point, a state or a schedule is not allowed.
	ErrBadRequest error = wire.CodeBadRequest
	// ErrBadName means that a name is not allowed. A new one is 1 to 128 of A-Z a-z 0-9 _ -.
	ErrBadName error = wire.CodeBadName
	// ErrBadHeader means that a header, or a field of a Message other than its Body, is not allowed.
	ErrBadHeader error = wire.CodeBadHeader
	// ErrBadSettings means that a queue's or a group's setting is out of range.
	ErrBadSettings error = wire.CodeBadSettings
	// ErrSubjectOverlap means that a subject to capture is taken.
	ErrSubjectOverlap error = wire.CodeSubjectOverlap
)

// refusal words the outcome with which the queue refused one put of a batch. If the reply has no
// details, the batch used nothing of feature level 2, and each code can have only one cause.
func refusal(outcome wire.Outcome, queue string, detailed bool) error {
	code := outcome.Refusal
	if outcome.Detail != "" {
		return wire.Errorf(code, "%s", strings.TrimPrefix(outcome.Detail, code.Error()+": "))
	}
	if detailed && code != wire.CodeEarlierRefused {
		return wire.Errorf(code, "queue %q refused the put, and many others that were sent with it; the first ones' errors say why", queue)
	}
	switch code {
	case wire.CodeQueueFull:
		return wire.Errorf(code, "queue %q is at its max_messages or max_bytes; consume from it, or raise the limit", queue)
	case wire.CodeBadHeader:
		return wire.Errorf(code, "the message would reach queue %q's max_age before its delay has passed; shorten the delay, or raise max_age", queue)
	case wire.CodeLimit:
		return wire.Errorf(code, "queue %q can remember no more message IDs; shorten its dedup_window", queue)
	case wire.CodeEarlierRefused:
		return wire.Errorf(code, "the put was not stored, because an earlier one of this producer's failed")
	default:
		return wire.Errorf(code, "queue %q refused the put", queue)
	}
}
