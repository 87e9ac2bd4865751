package queue

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

// The reasons for refusing a fetch or a confirm.
var (
	ErrNoQueue        = errors.New("no such queue")
	ErrNoGroup        = errors.New("no such group")
	ErrTooManyFetches = errors.New("too many waiting fetches")
)

// MaxPartitionFetches is how many fetches may wait on all of a partition's groups.
const MaxPartitionFetches = 200_000

// One Step does about this much and no more, because Apply waits meanwhile.
const (
	stepEffort = 16 << 10 // messages looked at
	stepBytes  = 8 << 20  // of bodies chosen for delivery
)

// recheck is how soon the primary looks again at something that it has asked the
// log to change, in case the record was not stored.
const recheck = 100 * time.Millisecond

// Primary delivers a State's messages from Lead to Resign. It keeps what a successor
// can do without or work out again: the waiting fetches, exact deadlines, and each
// group's place in the backlog.
//
// Its decisions take effect here at once, and reach the State through the records
// that Step returns. The exceptions are confirms and deaths, which count only
// when their records are applied.
type Primary struct {
	state *State
	// tag tells this Primary's attempts from those of recent others.
	tag uint16
	// serial numbers the parcels.
	serial uint32

	alarms  alarms
	roused  []*dispatcher
	fetches int
	journal journal
	parcels []Parcel
	deaths  int
	// stirred is set when an applied record has made work for Step.
	stirred bool

	// What is left of the current Step's allowance.
	effort int
	bytes  int64
}

// Lead makes s the primary's state, until Resign.
func (s *State) Lead(lease cluster.LeaseID) *Primary {
	// A primary that has gone passive may resume in the same lease. The stride keeps
	// its new tag clear of the neighbouring leases'.
	const stride = 257
	if s.resumptions++; lease != s.led {
		s.led, s.resumptions = lease, 0
	}
	p := &Primary{state: s, tag: uint16(lease) + stride*s.resumptions}
	s.primary = p
	for _, q := range s.queues {
		p.redefined(q, nil)
	}
	return p
}

// Resign ends the Primary, and returns the fetches that are still to be answered.
// Only Leading may be called after it.
func (p *Primary) Resign() (unanswered []Fetch) {
	for _, parcel := range p.parcels {
		unanswered = append(unanswered, parcel.Fetch)
	}
	for _, q := range p.state.queues {
		q.alarm = alarm{}
		for _, g := range q.groups {
			if g.dispatcher != nil {
				unanswered = append(unanswered, g.dispatcher.waiting...)
				g.dispatcher = nil
			}
		}
	}
	p.state.primary = nil
	*p = Primary{}
	return unanswered
}

// Leading reports whether p has yet to resign.
func (p *Primary) Leading() bool { return p.state != nil }

// Stirred reports whether a record has made work for Step since the last call.
func (p *Primary) Stirred() bool {
	stirred := p.stirred
	p.stirred = false
	return stirred
}

// watch makes sure that q's alarm rings no later than at. Like redefined and
// dropped, it is called from Apply on every replica, so p may be nil.
func (p *Primary) watch(q *queue, at Instant) {
	if p != nil && (q.alarm.place == 0 || at < q.alarm.at) {
		q.alarm.queue = q
		p.alarms.set(&q.alarm, at)
		p.stirred = p.stirred || q.alarm.place == 1
	}
}

func (p *Primary) redefined(q *queue, removed []*group) {
	if p == nil || q.Restoring {
		return
	}
	for _, g := range removed {
		p.dismiss(g, ErrNoGroup)
	}
	for _, g := range q.groups {
		switch {
		case g.dispatcher != nil:
			g.dispatcher.rewind()
		case len(g.marks) > 0:
			p.dispatcher(q, g).rouse() // deadlines pass whether or not anybody fetches
		}
	}
	p.watch(q, min(q.staleAt(), q.producers.staleAt()))
}

func (p *Primary) dropped(q *queue) {
	if p == nil {
		return
	}
	p.alarms.set(&q.alarm, Never)
	for _, g := range q.groups {
		p.dismiss(g, ErrNoQueue)
	}
}

// dismiss ends the fetches of a group that is gone.
func (p *Primary) dismiss(g *group, why error) {
	d := g.dispatcher
	if d == nil {
		return
	}
	for _, fetch := range d.waiting {
		parcel := d.parcel(fetch)
		parcel.Err = why
		p.parcels = append(p.parcels, parcel)
	}
	p.fetches -= len(d.waiting)
	p.alarms.set(&d.alarm, Never)
	p.roused = slices.DeleteFunc(p.roused, func(other *dispatcher) bool { return other == d })
	g.dispatcher, p.stirred = nil, true
}

func (p *Primary) find(queue ID, name string) (*dispatcher, error) {
	q := p.state.queues[queue]
	if q == nil || q.Restoring {
		return nil, ErrNoQueue
	}
	g := q.groupNamed(name)
	if g == nil {
		return nil, ErrNoGroup
	}
	return p.dispatcher(q, g), nil
}

// Fetch is a consumer's request for messages.
type Fetch struct {
	Batch    int
	MaxBytes int64
	// Deadline is when to stop waiting for the first message.
	Deadline Instant
	// Reply and Packed say where and how to answer. They mean nothing here.
	Reply  string
	Packed bool
}

// Fetch takes a request. Exactly one Parcel answers it, unless Resign returns it.
func (p *Primary) Fetch(queue ID, group string, fetch Fetch) error {
	d, err := p.find(queue, group)
	if err != nil {
		return err
	}
	if len(d.waiting) >= wire.MaxWaitingFetches || p.fetches >= MaxPartitionFetches {
		return ErrTooManyFetches
	}
	d.wait(len(d.waiting), fetch)
	return nil
}

// Cancel ends, with nothing, the waiting fetch that has the given Reply.
func (p *Primary) Cancel(queue ID, group, reply string) {
	if d, err := p.find(queue, group); err == nil {
		d.turnAway(func(fetch Fetch) bool { return fetch.Reply == reply })
	}
}

// Flush makes the next Step have a record, whose commit shows that every earlier
// decision has taken effect.
func (p *Primary) Flush() { p.journal.close() }

// Work is what one Step asks for. It is valid until the Primary is next called.
type Work struct {
	// Record is nil, or is to be appended to the log before any parcel is sent.
	Record  []byte
	Parcels []Parcel
	// Deaths counts the messages that Record makes dead.
	Deaths int
	// Next is the latest time for the next Step.
	Next Instant
}

// Step does what is due, and collects the effects of every call since the last.
func (p *Primary) Step(now Instant) Work {
	p.effort, p.bytes = stepEffort, stepBytes
	for p.alarms.next() <= now {
		rung := p.alarms[0]
		p.alarms.set(rung, Never)
		if rung.queue != nil {
			p.age(rung.queue, now)
		} else {
			rung.dispatcher.rouse()
		}
	}
	served := 0
	for due := len(p.roused); served < due && !p.exhausted(); served++ {
		d := p.roused[served]
		d.roused = false
		d.run(now)
	}
	p.roused = slices.Delete(p.roused, 0, served)

	work := Work{Record: p.journal.take(), Parcels: p.parcels, Deaths: p.deaths, Next: p.alarms.next()}
	if len(p.roused) > 0 {
		work.Next = now
	}
	p.parcels, p.deaths, p.stirred = nil, 0, false
	return work
}

func (p *Primary) exhausted() bool { return p.effort <= 0 || p.bytes <= 0 }

// age asks the log to drop what has grown too old in a queue.
func (p *Primary) age(q *queue, now Instant) {
	messages, producers := q.staleAt(), q.producers.staleAt()
	if messages <= now {
		p.journal.tell(stepExpire, q.id, now)
		messages = now.Add(recheck)
	}
	if producers <= now {
		p.journal.tell(stepForget, q.id, now)
		producers = now.Add(recheck)
	}
	p.alarms.set(&q.alarm, min(messages, producers))
}
