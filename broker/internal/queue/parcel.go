package queue

import (
	"slices"
	"time"
)

// Parcel is the whole answer to one fetch.
type Parcel struct {
	Fetch
	Queue     ID
	QueueName string
	Group     GroupID
	GroupName string
	AckWait   time.Duration
	// Deliveries is in order of seq. It is empty if the wait is over, or with Err.
	Deliveries []Delivery
	// Counted is set if the deliveries count toward a limit. Then the parcel may be
	// sent only once its Step's record is committed, so that no failover gives a
	// message more deliveries than the limit allows. Call Sending first.
	Counted bool
	// Err says that the queue or the group is gone.
	Err error
}

// Delivery is one message of a Parcel.
type Delivery struct {
	Location
	Seq Seq
	// Count is 1 for a message's first delivery to the group.
	Count   uint32
	Attempt Attempt
}

func (d *dispatcher) parcel(fetch Fetch) Parcel {
	return Parcel{
		Fetch: fetch, Queue: d.queue.id, QueueName: d.queue.Name,
		Group: d.group.ID, GroupName: d.group.Name, AckWait: d.group.AckWait,
	}
}

func (d *dispatcher) wait(place int, fetch Fetch) {
	if len(d.waiting) == 0 || fetch.Deadline < d.impatient {
		d.impatient = fetch.Deadline
	}
	d.waiting = slices.Insert(d.waiting, place, fetch)
	d.primary.fetches++
	d.rouse()
}

// turnAway ends the chosen waiting fetches with nothing.
func (d *dispatcher) turnAway(chosen func(Fetch) bool) {
	d.impatient = Never
	d.waiting = slices.DeleteFunc(d.waiting, func(fetch Fetch) bool {
		if !chosen(fetch) {
			d.impatient = min(d.impatient, fetch.Deadline)
			return false
		}
		d.primary.fetches--
		d.primary.parcels = append(d.primary.parcels, d.parcel(fetch))
		return true
	})
}

// serve gives what is ready to the waiting fetches, oldest first. It reports
// whether it finished, rather than ran out of the Step's allowance.
func (d *dispatcher) serve(now Instant) (finished bool) {
	p := d.primary
	if len(d.waiting) == 0 || d.group.Paused || d.damage.holdUntil > now {
		return true
	}
	for ; len(d.delayed) > 0 && d.delayed[0].at <= now; p.effort-- {
		if p.exhausted() {
			return false
		}
		d.ready.push(turn{seq: d.delayed.pop()})
	}
	for len(d.waiting) > 0 {
		deliveries := d.choose(d.waiting[0], now)
		if len(deliveries) == 0 {
			return !p.exhausted()
		}
		parcel := d.parcel(d.waiting[0])
		parcel.Deliveries, parcel.Counted = deliveries, d.group.MaxDeliveries > 0
		p.parcels = append(p.parcels, parcel)
		d.waiting[0], d.waiting = Fetch{}, d.waiting[1:]
		p.fetches--
	}
	return true
}

// choose puts in flight as many ready messages as a fetch may have.
func (d *dispatcher) choose(fetch Fetch, now Instant) (chosen []Delivery) {
	p, g := d.primary, d.group
	if p.exhausted() {
		return nil
	}
	p.serial = max(p.serial+1, 1)
	deadline := now.Add(g.AckWait)
	until := deadline
	if g.MaxDeliveries > 0 {
		until = deadline.Add(holdTime) // a slow commit must not use up a delivery; see Sending
	}
	var size int64
	for len(chosen) < fetch.Batch && len(d.flights) < g.MaxUnconfirmed {
		// The allowance limits the search, and not what is found.
		if p.effort+2*len(chosen) <= 0 {
			break
		}
		if len(d.ready) == 0 {
			if !d.scan(now) {
				break
			}
			continue
		}
		seq := d.ready[0].seq
		e, past := d.lookup(seq), d.history(seq)
		_, flying := d.flights[seq]
		offered := e != nil && !flying && past.until <= now && now < d.queue.expiry(e)
		if offered && len(chosen) > 0 && size+int64(e.size) > fetch.MaxBytes {
			break
		}
		d.ready.pop()
		p.effort--
		switch {
		case e != nil && !flying && past.until > now: // the clock has been set back
			d.delayed.push(turn{past.until, seq})
		case !offered:
		case g.spent(past.count): // the limit has been lowered
			d.kill(seq, past, ReasonLimit, now)
		default:
			if chosen == nil {
				chosen = make([]Delivery, 0, min(int64(fetch.Batch), int64(g.MaxUnconfirmed), g.owedCount, 4*chunkSpan))
			}
			t := try{count: max(past.count+1, past.count), serial: p.serial, until: until}
			chosen = append(chosen, Delivery{e.Location, seq, t.count, p.attempt(t)})
			size += int64(e.size)
			d.fly(seq, t)
			d.record(seq, note{standing: inFlight, count: t.count, time: deadline})
		}
	}
	p.bytes -= size
	return chosen
}

// Sending starts the ack_wait of a Counted parcel, whose record has been committed.
func (p *Primary) Sending(parcel Parcel, now Instant) {
	d, err := p.find(parcel.Queue, parcel.GroupName)
	if err != nil || d.group.ID != parcel.Group {
		return
	}
	for _, delivery := range parcel.Deliveries {
		if t := d.flights[delivery.Seq]; t.serial == delivery.Attempt.serial() && !t.answered {
			t.until = now.Add(d.group.AckWait)
			d.fly(delivery.Seq, t)
		}
	}
	d.rouse()
}

// How a group waits for a message that cannot be read. A repair is usually quick,
// so at first the whole group waits and order is kept. If that goes on, the other
// messages pass.
const (
	damagePatience = 3 * time.Second
	damageHold     = 50 * time.Millisecond
	damageRetry    = time.Second
	damageMemory   = 10 * time.Second
)

// damage is a group's current spell of unreadable messages.
type damage struct {
	since, latest Instant
	holdUntil     Instant
}

// Unreadable takes back a parcel's deliveries from the one at index failed on,
// uncounted, because that one's record could not be read. If that is all of them,
// the fetch waits again and another Parcel will answer it.
func (p *Primary) Unreadable(parcel Parcel, failed int, now Instant) {
	d, err := p.find(parcel.Queue, parcel.GroupName)
	if err == nil && d.group.ID != parcel.Group {
		err = ErrNoGroup
	}
	if err != nil {
		if failed == 0 {
			parcel.Deliveries, parcel.Counted, parcel.Err = nil, false, err
			p.parcels = append(p.parcels, parcel)
		}
		return
	}
	if d.damage.latest.Add(damageMemory) < now {
		d.damage.since = now
	}
	d.damage.latest = now
	patient := now < d.damage.since.Add(damagePatience)
	if patient {
		d.damage.holdUntil = now.Add(damageHold)
	}
	for _, delivery := range parcel.Deliveries[failed:] {
		due := now
		if !patient && delivery.Address == parcel.Deliveries[failed].Address {
			due = now.Add(damageRetry)
		}
		d.release(delivery.Seq, delivery.Attempt, due, now)
	}
	if failed == 0 {
		d.wait(0, parcel.Fetch)
	}
}
