package queue

import (
	"iter"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// Fetch is a consumer's request for messages.
type Fetch struct {
	// ID is for Cancel.
	ID       string
	Batch    int
	MaxBytes int64
	// Consumer is the same for all fetches of one consumer, as far as the front end can tell.
	// With zero, the fetch counts as a consumer of its own.
	Consumer ConsumerID
	// Prefetches says that the consumer may fetch while it works on other messages, and
	// answers every delivery for as long as it lives.
	Prefetches bool
	// Numbered asks for deliveries that have a Number, and are answered with a Receipt. It needs
	// feature level 2. They follow rules of their own: retries go before first deliveries, every
	// timeout counts, no message is sent alone, and max_unconfirmed counts the messages that wait
	// for a retry too, and holds back only first deliveries.
	Numbered bool
	// Overhead counts toward MaxBytes for each message, beside its Size.
	Overhead int64
	// Deadline is when to stop waiting for the first message.
	Deadline Instant
	// Sink takes the answer. This package never calls it.
	Sink Sink
}

// Sink is a front end's way to answer one fetch.
type Sink interface {
	// Deliver sends the messages and ends the fetch. Each message is valid until the
	// next. If one cannot be read, the sequence stops short; if it yields none at all,
	// Deliver must send nothing, because the fetch is going to wait again.
	//
	// It returns how many messages left. After an error the rest are taken back, and
	// Fail is called. The error refusal.TooLarge says that the next can never be sent.
	Deliver(batch *DeliveryBatch, messages iter.Seq2[*Delivery, *Message]) (sent int, err error)
	// Empty ends a fetch that has waited in vain, or has been cancelled.
	Empty(batch *DeliveryBatch)
	// Fail ends the fetch with an error. It must not block.
	Fail(err error)
}

// PacedSink is a Sink that takes a large batch in parts, as fast as its consumer does. Deliver
// is given the last part. If that yields nothing, or an earlier part stops short, Empty ends
// the fetch.
type PacedSink interface {
	Sink
	// Reserve returns nil if there is room for about so many bytes, and otherwise a channel
	// that is closed when it is worth asking again. It must not block.
	Reserve(bytes int) <-chan struct{}
	// DeliverPart is Deliver, but does not end the fetch.
	DeliverPart(batch *DeliveryBatch, messages iter.Seq2[*Delivery, *Message]) (sent int, err error)
}

// DeliveryBatch is the whole answer to one fetch.
type DeliveryBatch struct {
	Fetch
	Queue     ID
	QueueName string
	Group     GroupID
	GroupName string
	AckWait   time.Duration
	// Deliveries has the highest priority first, and is in order of seq within each. It is
	// empty if the wait is over, or with Err.
	Deliveries []Delivery
	// Latest is how far the group's numbered deliveries had got before this batch.
	Latest Reach
	// Counted is set if the deliveries are numbered, or count toward a limit. Then the batch
	// may be sent only once its Step's record is committed, so that no failover gives out a
	// number twice, or gives a message more deliveries than the limit allows.
	Counted bool
	// Err says that the queue or the group is gone.
	Err error

	from   *dispatcher
	serial uint32
	mark   mark
	seeks  uint64
	chosen Instant
}

// Delivery is one message of a DeliveryBatch.
type Delivery struct {
	Location
	Seq     Seq
	Attempt Attempt
	// Count is 1 for a message's first delivery to the group.
	Count uint32
	// Size counts the body and the headers.
	Size uint32
	// Number counts the group's numbered deliveries, from 1 and again after a seek. Pending
	// counts the messages that it owes and has never been sent. Both are for a Numbered fetch.
	Number, Pending uint64
}

// Fetch takes a request. Exactly one DeliveryBatch answers it, unless Resign returns it.
func (p *Primary) Fetch(queue ID, group string, fetch Fetch) error {
	d, err := p.find(queue, group)
	if err != nil {
		return err
	}
	switch {
	case len(d.waiting) >= MaxWaitingFetches, p.OverLimit(queue, p.fetches, MaxPartitionFetches):
		return ErrTooManyFetches
	case len(d.unsent) >= maxUnsent:
		return ErrTooManyUnsent
	case fetch.Numbered && p.state.level == cluster.Level1:
		return ErrNotNumbered
	}
	if fetch.Numbered {
		fetch.Deadline = max(fetch.Deadline, d.roomComesBy())
	}
	d.wait(len(d.waiting), fetch)
	return nil
}

// Fetches counts those that have not had their answers.
func (p *Primary) Fetches() int { return p.fetches }

// fewFetches is how many unanswered fetches a queue may have though others have used up a limit.
const fewFetches = 16

// OverLimit reports whether a queue's next fetch is to be refused, given the count of unanswered
// fetches among which it would be, and their limit. Queues that have few may pass that by a quarter.
func (p *Primary) OverLimit(queue ID, count, limit int) bool {
	q := p.state.queues[queue]
	return count >= limit && q != nil && (q.fetches >= fewFetches || count >= limit+limit/4)
}

// Cancel ends, with nothing, the waiting fetch that has the given ID.
func (p *Primary) Cancel(queue ID, group, id string) {
	if d, err := p.find(queue, group); err == nil {
		d.endEmpty(func(fetch Fetch) bool { return fetch.ID == id })
	}
}

// nextSerial is never zero.
func (p *Primary) nextSerial() uint32 {
	p.serial = max(p.serial+1, 1)
	return p.serial
}

func (d *dispatcher) newBatch(fetch Fetch, serial uint32) DeliveryBatch {
	if d.unsent == nil {
		d.unsent = map[uint32]struct{}{}
	}
	d.unsent[serial] = struct{}{}
	return DeliveryBatch{
		Fetch: fetch, Queue: d.queue.id, QueueName: d.queue.Name,
		Group: d.group.ID, GroupName: d.group.Name, AckWait: d.group.AckWait, Latest: d.totals.Reach,
		from: d, serial: serial, mark: d.totals.mark, seeks: d.group.seeks,
	}
}

func (d *dispatcher) wait(place int, fetch Fetch) {
	if len(d.waiting) == 0 || fetch.Deadline < d.firstDeadline {
		d.firstDeadline = fetch.Deadline
	}
	d.waiting = slices.Insert(d.waiting, place, fetch)
	d.countFetch(1)
	d.markDue()
}

// countFetch counts a fetch that begins, with 1, or has had its answer, with -1.
func (d *dispatcher) countFetch(change int) {
	d.primary.fetches += change
	d.queue.fetches += change
}

// endEmpty ends the chosen waiting fetches with nothing.
func (d *dispatcher) endEmpty(chosen func(Fetch) bool) {
	d.firstDeadline = Never
	d.waiting = slices.DeleteFunc(d.waiting, func(fetch Fetch) bool {
		if !chosen(fetch) {
			d.firstDeadline = min(d.firstDeadline, fetch.Deadline)
			return false
		}
		d.primary.batches = append(d.primary.batches, d.newBatch(fetch, d.primary.nextSerial()))
		return true
	})
}

// serve gives what is ready to the waiting fetches, oldest first. It reports
// whether it finished, rather than ran out of the Step's allowance.
func (d *dispatcher) serve(now Instant) (finished bool) {
	p := d.primary
	if len(d.waiting) == 0 || d.group.PausedAt(now) || d.damage.holdUntil > now {
		return true
	}
	for ; d.delayed.len() > 0 && d.delayed.first().at <= now; p.effort-- {
		if p.exhausted() {
			return false
		}
		first := d.delayed.first()
		d.makeReady(d.delayed.pop(), d.priorityOf(first.seq), d.history(first.seq), first.at)
	}
	for i := 0; i < len(d.waiting); {
		fetch := d.waiting[i]
		if !d.answer(fetch, len(d.waiting)-i, now) {
			if p.exhausted() || d.holdings.of(fetch.Consumer) == (holding{}) {
				return !p.exhausted()
			}
			i++ // something may be ready for a consumer that holds nothing
			continue
		}
		copy(d.waiting[1:], d.waiting[:i])
		d.waiting[0], d.waiting = Fetch{}, d.waiting[1:]
	}
	return true
}

// priorityOf is zero for a message that is no longer pending.
func (d *dispatcher) priorityOf(seq Seq) Priority {
	if d.queue.backlog.urgent > 0 {
		if e := d.lookup(seq); e != nil {
			return e.priority
		}
	}
	return 0
}

// answer makes a batch for the first of so many fetches, if anything is ready for it.
func (d *dispatcher) answer(fetch Fetch, fetches int, now Instant) (answered bool) {
	p, allowed, serial := d.primary, fetch, d.primary.nextSerial()
	allowed.Batch = min(fetch.Batch, d.rateAllows(now))
	var undelivered int64
	if fetch.Numbered {
		allowed.Batch, undelivered = min(allowed.Batch, d.share(fetches)), d.undelivered()
	}
	deliveries := d.choose(allowed, serial, now)
	if len(deliveries) == 0 {
		return false
	}
	batch := d.newBatch(fetch, serial)
	batch.chosen, batch.Deliveries, batch.Counted = now, deliveries, d.group.MaxDeliveries > 0 || fetch.Numbered
	p.batches = append(p.batches, batch)
	if fetch.Numbered {
		d.number(deliveries, undelivered)
	}
	if d.rate != nil {
		d.rate.ReserveN(now.Time(), len(deliveries))
	}
	if fetch.Numbered || d.rate != nil {
		d.totals.deliveredAt = now
		d.totalsChanged()
	}
	return true
}
