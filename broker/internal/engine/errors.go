package engine

import (
	"errors"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// ErrMoved refuses a request that came to a replica which is no longer the primary.
var ErrMoved error = refusal.NotPrimary.Errorf("the queue's partition is changing its primary; try again in a moment")

var (
	errBusy = refusal.Busy.Errorf(
		"the queue's partition holds as much in flight as it may; slow down and try again")
	errNoRoom = refusal.NoRoom.Errorf(
		"the disks that hold the queue are full; consume or purge messages, or add space, and puts will resume")
	errOutcomeUnknown = refusal.OutcomeUnknown.Errorf(
		"a majority of the replicas did not answer in time, so this may yet take effect; repeat a put with the same message ID")
	errNoResult = refusal.Internal.Errorf(
		"the request was committed, but its result is unreadable; repeat a put with the same message ID")
	errDamaged = refusal.Damaged.Errorf(
		"this node's copy of a message is damaged and is being repaired; try again in a moment")
)

// explain turns any error but nil into a *refusal.Error.
func explain(err error) error {
	if err == nil {
		return nil
	}
	return refusalFrom(err)
}

func refusalFrom(err error) *refusal.Error {
	if known, ok := errors.AsType[*refusal.Error](err); ok {
		return known
	}
	switch {
	case errors.Is(err, storagemgr.ErrOutcomeUnknown):
		return errOutcomeUnknown
	case errors.Is(err, storagemgr.ErrBusy):
		return errBusy
	case errors.Is(err, storagemgr.ErrNoRoom):
		return errNoRoom
	case errors.Is(err, storagemgr.ErrNotPrimary), errors.Is(err, storagemgr.ErrClosed):
		return refusalFrom(ErrMoved)
	case errors.Is(err, storagemgr.ErrDamaged), errors.Is(err, storagemgr.ErrReclaimed):
		return errDamaged
	case errors.Is(err, storagemgr.ErrTooLarge):
		return refusal.TooLarge.Errorf("a message may have at most %d MiB", storagemgr.MaxRecord>>20-1)
	}
	return refusal.Internal.Errorf("%v", err)
}

// groupError words the refusal of a request that names a group.
func groupError(err error, queueName, group string) error {
	switch {
	case errors.Is(err, queue.ErrNoQueue):
		return refusal.NoSuchQueue(queueName)
	case errors.Is(err, queue.ErrNoGroup):
		return refusal.NoSuchGroup(queueName, group)
	case errors.Is(err, queue.ErrTooManyFetches):
		return refusal.Limit.Errorf(
			"too many fetches are waiting: the limits are %d for a group and %d for a partition; use fewer, with larger batches",
			queue.MaxWaitingFetches, queue.MaxPartitionFetches)
	case errors.Is(err, queue.ErrTooManyUnsent):
		return errBusy
	}
	return err
}

// Why says why a run of a batch was refused, given the place of one of its puts.
func (b *StoredBatch) Why(run queue.Run, place int, name string) error {
	if err := b.Declined[place]; err != nil && run.Outcome == queue.Declined {
		return err
	}
	return refusalOf(queue.Result{Outcome: run.Outcome, Number: uint64(run.Seq)}, name)
}

// refusalOf words why a committed record did nothing, or returns nil.
func refusalOf(result queue.Result, name string) error {
	reason := result.Outcome.Reason()
	switch result.Outcome {
	case queue.Done, queue.Duplicate:
		return nil
	case queue.NoQueue:
		return refusal.NoSuchQueue(name)
	case queue.NoGroup:
		return reason.Errorf("the group is no longer one of queue %q's", name)
	case queue.TooManyMessages:
		return reason.Errorf("queue %q holds its max_messages; consume some, or raise the limit", name)
	case queue.TooManyBytes:
		return reason.Errorf("the message would take queue %q past its max_bytes; consume some, or raise the limit", name)
	case queue.ExpiresFirst:
		return reason.Errorf("the message would reach queue %q's max_age before its delay has passed; shorten the delay, or raise max_age", name)
	case queue.Sealed:
		return reason.Errorf("queue %q is a sealed stream, and its messages cannot be changed", name)
	case queue.SubjectFull:
		return reason.Errorf("queue %q holds its max_per_subject on that subject; remove some, or raise the limit", name)
	case queue.TooManySubjects:
		return reason.Errorf("queue %q has too many different subjects: they may take %d MiB in a queue and %d MiB in a partition, counting %d bytes more for each, "+
			"and a put that expects a sequence number of a pattern allows %d; remove some, or use fewer",
			name, queue.MaxSubjectBytes/2>>20, queue.MaxSubjectBytes>>20, queue.SubjectOverhead, queue.MaxSubjectsForPattern)
	case queue.WrongLastSeq:
		return reason.Errorf("the put expects another last sequence number than queue %q's, which is %d", name, result.Number)
	case queue.WrongSubjectSeq:
		return reason.Errorf("the put expects another last sequence number than its subject's in queue %q, which is %d", name, result.Number)
	case queue.WrongLastID:
		return reason.Errorf("the put expects another ID than that of queue %q's last message", name)
	case queue.NotIndexed:
		return reason.Errorf("queue %q is still reading the subjects of its messages from before the upgrade; try again in a moment", name)
	case queue.Declined:
		return reason.Errorf("the put was refused by the settings that queue %q had then", name)
	case queue.TooManySchedules:
		return reason.Errorf("queue %q can have no more schedules: the limits are %d on its subjects, %d with names, and %d MiB for its partition's named ones",
			name, queue.MaxSchedules, queue.MaxNamedSchedules, queue.MaxNamedBytes>>20)
	case queue.NotSchedule:
		return reason.Errorf("the last message on the subject that the put would cancel, in queue %q, is not a schedule", name)
	case queue.NotOwed:
		return reason.Errorf("queue %q no longer owes that firing or marker", name)
	case queue.Full:
		return reason.Errorf("queue %q is at its max_messages or max_bytes; consume some, or raise the limit", name)
	case queue.EarlierRefused:
		return reason.Errorf("an earlier put of this producer to queue %q was refused", name)
	case queue.TooManyIDs:
		return reason.Errorf("no more IDs can be remembered: the limits are %d for a queue and %d for a partition; shorten dedup_window",
			queue.MaxQueueIDs, queue.MaxPartitionIDs)
	case queue.TooManyProducers:
		return reason.Errorf(
			"queue %q can remember no more producers, because its partition has had the limit of %d within %.0f minutes; reuse clients and producers",
			name, queue.MaxProducers, queue.ProducerMemory.Minutes())
	default:
		return reason.Errorf("queue %q expects number %d next; send again from the first that is unanswered", name, result.Number)
	}
}
