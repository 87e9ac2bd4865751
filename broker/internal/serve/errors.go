package serve

import (
	"errors"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

var (
	errMoved = wire.Errorf(wire.CodeNotPrimary,
		"the queue's partition is changing its primary; try again in a moment")
	errBusy = wire.Errorf(wire.CodeBusy,
		"the queue's partition holds as much in flight as it may; slow down and try again")
	errNoRoom = wire.Errorf(wire.CodeNoRoom,
		"the disks that hold the queue are full; consume or purge messages, or add space, and puts will resume")
	errUnknown = wire.Errorf(wire.CodeOutcomeUnknown,
		"a majority of the replicas did not answer in time, so this may yet take effect; repeat a put with the same %s", wire.HeaderID)
	errNoResult = wire.Errorf(wire.CodeInternal,
		"the request was committed, but its result is unreadable; repeat a put with the same %s", wire.HeaderID)
	errDamaged = wire.Errorf(wire.CodeDamaged,
		"this node's copy of a message is damaged and is being repaired; try again in a moment")
)

// clientError words an error of the storage manager for a client.
func clientError(err error) *wire.Error {
	switch {
	case errors.Is(err, storagemgr.ErrOutcomeUnknown):
		return errUnknown
	case errors.Is(err, storagemgr.ErrBusy):
		return errBusy
	case errors.Is(err, storagemgr.ErrNoRoom):
		return errNoRoom
	case errors.Is(err, storagemgr.ErrNotPrimary), errors.Is(err, storagemgr.ErrClosed):
		return errMoved
	case errors.Is(err, storagemgr.ErrDamaged), errors.Is(err, storagemgr.ErrReclaimed):
		return errDamaged
	case errors.Is(err, storagemgr.ErrTooLarge):
		return wire.Errorf(wire.CodeTooLarge, "a message may have at most %d MiB", storagemgr.MaxRecord>>20-1)
	}
	if known, ok := errors.AsType[*wire.Error](err); ok {
		return known
	}
	return wire.Errorf(wire.CodeInternal, "%v", err)
}

func errNoQueue(name string) *wire.Error {
	return wire.Errorf(wire.CodeNoQueue, "there is no queue %q; create it first", name)
}

func errNoGroup(queueName, group string) *wire.Error {
	return wire.Errorf(wire.CodeNoGroup, "queue %q has no group %.160q; the queue's info lists its groups", queueName, group)
}

// groupError words the refusal of a request that names a group.
func groupError(err error, queueName, group string) error {
	switch {
	case errors.Is(err, queue.ErrNoQueue):
		return errNoQueue(queueName)
	case errors.Is(err, queue.ErrNoGroup):
		return errNoGroup(queueName, group)
	case errors.Is(err, queue.ErrTooManyFetches):
		return wire.Errorf(wire.CodeLimit,
			"too many fetches are waiting: the limits are %d for a group and %d for a partition; use fewer, with larger batches",
			wire.MaxWaitingFetches, queue.MaxPartitionFetches)
	}
	return err
}

// outcomeError words why a committed record did nothing, or returns nil.
func outcomeError(result queue.Result, name string) error {
	code := result.Outcome.Code()
	switch result.Outcome {
	case queue.Done, queue.Duplicate:
		return nil
	case queue.NoQueue:
		return errNoQueue(name)
	case queue.NoGroup:
		return wire.Errorf(code, "the group is no longer one of queue %q's", name)
	case queue.TooManyMessages:
		return wire.Errorf(code, "queue %q holds its max_messages; consume some, or raise the limit", name)
	case queue.TooManyBytes:
		return wire.Errorf(code, "the message would take queue %q past its max_bytes; consume some, or raise the limit", name)
	case queue.TooManyIDs:
		return wire.Errorf(code, "no more IDs can be remembered: the limits are %d for a queue and %d for a partition; shorten dedup_window",
			queue.MaxQueueIDs, queue.MaxPartitionIDs)
	case queue.TooManyProducers:
		return wire.Errorf(code, "the partition remembers %d producers, which is its limit; keep clients open for longer", wire.MaxProducers)
	default:
		return wire.Errorf(code, "queue %q expects number %d next; send again from the first that is unanswered", name, result.Number)
	}
}
