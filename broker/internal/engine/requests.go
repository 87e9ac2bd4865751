package engine

import (
	"errors"
	"iter"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// fullEffort is about how many fetches and confirms are handled for one hold of the lock.
const fullEffort = 2048

var errSuperseded = refusal.Superseded.Errorf("the message has been delivered again, or is gone")

// Requests gathers fetches and confirms, for any of a partition's queues. They are then
// submitted together, and cost one hold of the lock and one append. The zero value is
// empty. It is for one goroutine.
type Requests struct {
	list []request
	// confirms has those of every request, in order.
	confirms []queue.Confirm
	// receipts has one for each requestReceipt, in order.
	receipts []queue.Receipt
	// fetches is set if any is a fetch.
	fetches bool
}

// Group names a group of one of the partition's queues.
type Group struct {
	Queue *catalog.Listing
	Name  string
	// ID, from the delivery, keeps a confirm from fitting a later group of the same name.
	// A fetch has none, and a confirm with a receipt needs none.
	ID queue.GroupID
}

type requestKind uint8

const (
	requestFetch requestKind = iota
	requestCancel
	requestConfirm
	requestConfirmAll
	requestReceipt
	requestBounce
	requestTouch
	// requestFlush is done when every earlier decision has taken effect.
	requestFlush
)

type request struct {
	kind  requestKind
	group Group
	fetch queue.Fetch
	// confirms counts the request's share of Requests.confirms.
	confirms int
	bounce   Bounce
	done     func(error)
	// superseded gathers what done is to report. It may be nil.
	superseded *[]queue.Seq
	// err is why the request was not taken.
	err error
	// canWait is set for confirms that nobody awaits, of a group that is being sent more or has many to confirm.
	canWait bool
}

// Bounce names deliveries of one batch that reached nobody.
type Bounce struct {
	First, Last queue.Seq
	Attempt     queue.Attempt
}

// Fetch asks for messages. The fetch's Sink is answered once.
func (r *Requests) Fetch(from Group, fetch queue.Fetch) {
	r.fetches = true
	r.list = append(r.list, request{kind: requestFetch, group: from, fetch: fetch})
}

// Cancel ends the waiting fetch that has the given ID, if there is one.
func (r *Requests) Cancel(from Group, id string) {
	r.list = append(r.list, request{kind: requestCancel, group: from, fetch: queue.Fetch{ID: id}})
}

// Confirm passes on a consumer's answer to a delivery. If done is not nil it is called
// once, with nil when the answer has taken effect. It must not block.
func (r *Requests) Confirm(to Group, confirm queue.Confirm, done func(error)) {
	r.confirms = append(r.confirms, confirm)
	r.list = append(r.list, request{kind: requestConfirm, group: to, confirms: 1, done: done})
}

// ConfirmAll is Confirm for many deliveries. One that is superseded is passed over, and
// is no error. If its Report is set, done is told of it.
func (r *Requests) ConfirmAll(to Group, confirms iter.Seq[queue.Confirm], done func(superseded []queue.Seq, err error)) {
	before := len(r.confirms)
	r.confirms = slices.AppendSeq(r.confirms, confirms)
	all := request{kind: requestConfirmAll, group: to, confirms: len(r.confirms) - before}
	if done != nil {
		superseded := new([]queue.Seq)
		all.superseded, all.done = superseded, func(err error) { done(*superseded, err) }
	}
	r.list = append(r.list, all)
}

// ConfirmReceipt is Confirm for a numbered delivery. It is no error if the message is already done with.
func (r *Requests) ConfirmReceipt(to Group, confirm queue.Confirm, receipt queue.Receipt, done func(error)) {
	r.confirms, r.receipts = append(r.confirms, confirm), append(r.receipts, receipt)
	r.list = append(r.list, request{kind: requestReceipt, group: to, confirms: 1, done: done})
}

// Touch counts as a use of a group, which keeps it from being removed as idle.
func (r *Requests) Touch(group Group) {
	r.list = append(r.list, request{kind: requestTouch, group: group})
}

// Bounce takes deliveries back, uncounted.
func (r *Requests) Bounce(to Group, bounce Bounce) {
	r.list = append(r.list, request{kind: requestBounce, group: to, bounce: bounce})
}

// Full reports whether it is time to submit.
func (r *Requests) Full() bool { return max(len(r.list), len(r.confirms)) >= fullEffort }

// Submit acts on the requests in order, and empties r. It waits for no disk and no sink.
func (p *Primary) Submit(r *Requests) {
	if len(r.list) == 0 {
		return
	}
	p.intake.uses.note(r.list[0].group.Queue.ID)
	ended := p.stepper.step(r)
	for i := range r.list {
		switch q := &r.list[i]; {
		case ended != nil:
			q.fail(ended)
		case q.err != nil && (q.kind == requestFetch || q.done != nil):
			p.partition.barrier.refuse(q.err, new(*q).fail)
		}
	}
	clear(r.list)
	clear(r.confirms)
	r.list, r.confirms, r.receipts, r.fetches = r.list[:0], r.confirms[:0], r.receipts[:0], false
}

func (r *request) fail(err error) {
	switch {
	case errors.Is(err, queue.ErrNotNumbered):
		r.fetch.Sink.Fail(errLevel1("numbered deliveries"))
	case r.kind == requestFetch:
		r.fetch.Sink.Fail(groupError(err, r.group.Queue.Name, r.group.Name))
	case r.done == nil:
	case errors.Is(err, queue.ErrNoQueue), errors.Is(err, queue.ErrNoGroup):
		r.done(refusal.NoGroup.Errorf("the group that these messages came from has been removed, or its queue has"))
	default:
		r.done(err)
	}
}

// apply hands the requests to the primary's decisions, under the lock. It reports whether
// they can all wait for a later step.
func (r *Requests) apply(decisions *queue.Primary, fetches *fetchShare, now queue.Instant, next *afterCommit) (canWait bool) {
	confirms, receipts, canWait := r.confirms, r.receipts, true
	for i := range r.list {
		q := &r.list[i]
		switch q.kind {
		case requestFetch:
			q.err = fetches.admit(decisions, q.group.Queue.ID)
			if q.err == nil {
				q.err = decisions.Fetch(q.group.Queue.ID, q.group.Name, q.fetch)
			}
		case requestCancel:
			decisions.Cancel(q.group.Queue.ID, q.group.Name, q.fetch.ID)
		case requestFlush:
		case requestReceipt:
			q.err = q.applyReceipt(decisions, confirms[0], receipts[0], now, next)
			receipts = receipts[1:]
		case requestTouch:
			if consumer, err := decisions.ConsumerNamed(q.group.Queue.ID, q.group.Name); err == nil {
				consumer.Touch(now)
			}
		default:
			q.err = q.applyConfirms(decisions, confirms[:q.confirms], now, next)
		}
		if q.done != nil && q.err == nil {
			decisions.Flush()
			next.waiters = append(next.waiters, q.done)
		}
		confirms, canWait = confirms[q.confirms:], canWait && q.canWait
	}
	return canWait
}

func (r *request) applyReceipt(decisions *queue.Primary, confirm queue.Confirm, receipt queue.Receipt, now queue.Instant, next *afterCommit) error {
	consumer, err := decisions.ConsumerNamed(r.group.Queue.ID, r.group.Name)
	if err != nil {
		return err
	}
	r.canWait = r.mayWait(consumer, confirm)
	if !consumer.ConfirmReceipt(confirm, receipt, now) {
		return errSuperseded
	}
	if confirm.Action == queue.ActionAck {
		next.acks++
	}
	return nil
}

func (r *request) applyConfirms(decisions *queue.Primary, confirms []queue.Confirm, now queue.Instant, next *afterCommit) error {
	consumer, err := decisions.Consumer(r.group.Queue.ID, r.group.Name, r.group.ID)
	if err != nil {
		return err
	}
	if r.kind == requestBounce {
		consumer.Bounce(r.bounce.First, r.bounce.Last, r.bounce.Attempt, now)
		return nil
	}
	for _, confirm := range confirms {
		switch taken := consumer.Confirm(confirm, now); {
		case !taken && r.kind == requestConfirm:
			return errSuperseded
		case !taken && confirm.Report && r.superseded != nil && consumer.Superseded(confirm.Seq, confirm.Attempt):
			*r.superseded = append(*r.superseded, confirm.Seq)
		case taken && confirm.Action == queue.ActionAck:
			next.acks++
		}
	}
	r.canWait = r.mayWait(consumer, confirms...)
	return nil
}

func (r *request) mayWait(consumer queue.Consumer, confirms ...queue.Confirm) bool {
	notAck := func(c queue.Confirm) bool { return c.Action != queue.ActionAck }
	return r.done == nil && (consumer.Receiving() || consumer.AckCanWait() && !slices.ContainsFunc(confirms, notAck))
}
