package queue

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// The reasons for refusing a fetch or a confirm.
var (
	ErrNoQueue        = errors.New("no such queue")
	ErrNoGroup        = errors.New("no such group")
	ErrNotNumbered    = errors.New("numbered deliveries need feature level 2")
	ErrTooManyFetches = errors.New("too many waiting fetches")
	ErrTooManyUnsent  = errors.New("too many answers to fetches are unsent")
)

// The limits on fetches that have not had their answers.
const (
	// MaxWaitingFetches is how many may wait for one group's messages.
	MaxWaitingFetches = 4096
	// maxUnsent is how many of one group's answers may be chosen and not yet sent. Choosing
	// is much faster than sending, so nearly all of a burst of fetches is in that state.
	maxUnsent = 64 << 10
	// MaxPartitionFetches counts both kinds, over all of a partition's groups.
	MaxPartitionFetches = 200_000
)

// One Step does about this much and no more, because Apply waits meanwhile.
const (
	stepEffort = 16 << 10 // messages looked at
	stepBytes  = 8 << 20  // of bodies chosen for delivery
	// stepAging is how many chunks its record may have looked at for expiry and sweeps.
	stepAging = expiryStride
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
	// serial numbers the batches.
	serial uint32

	// now is the time of the last Step, and doubt how much too late the clock may be.
	now    Instant
	doubt  time.Duration
	alarms alarms
	// due has the dispatchers that the next Step runs.
	due []*dispatcher
	// fetches counts those that wait, and those whose batches are not yet sent.
	fetches  int
	progress progressBuilder
	batches  []DeliveryBatch
	deaths   int
	died     []Death
	// unrecorded has the dispatchers whose totals the next Step's record is to have.
	unrecorded []*dispatcher
	// hasWork is set when an applied record has made work for Step.
	hasWork bool

	// What is left of the current Step's allowance.
	effort int
	bytes  int64
}

// Lead makes s the primary's state, until Resign.
func (s *State) Lead(lease cluster.LeaseID) *Primary {
	// A primary that has gone passive may resume in the same lease. The stride keeps
	// its new tag clear of the neighbouring leases'.
	const stride = 257
	s.resumptions++
	if lease != s.led {
		s.led, s.resumptions = lease, 0
	}
	p := &Primary{state: s, tag: uint16(lease) + stride*s.resumptions}
	s.primary = p
	for _, q := range s.queues {
		p.redefined(q, q.groups.all, nil)
	}
	return p
}

// Resign ends the Primary, and returns the fetches that are still to be answered.
// Only Leading may be called after it.
func (p *Primary) Resign() (unanswered []Fetch) {
	for _, batch := range p.batches {
		unanswered = append(unanswered, batch.Fetch)
	}
	for _, q := range p.state.queues {
		q.alarm, q.expired, q.fetches = alarm{}, 0, 0
		for _, g := range q.groups.all {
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

// HasWork reports whether a record has made work for Step since the last call.
func (p *Primary) HasWork() bool {
	hasWork := p.hasWork
	p.hasWork = false
	return hasWork
}

// watch makes sure that q's alarm rings no later than at. Like redefined and
// dropped, it is called from Apply on every replica, so p may be nil.
func (p *Primary) watch(q *queue, at Instant) {
	if p != nil && (q.alarm.place == 0 || at < q.alarm.at) {
		q.alarm.queue = q
		p.alarms.set(&q.alarm, at)
		p.hasWork = p.hasWork || q.alarm.place == 1
	}
}

func (p *Primary) redefined(q *queue, changed, removed []*group) {
	if p == nil || q.Restoring {
		return
	}
	for _, g := range removed {
		p.endFetches(g, ErrNoGroup)
	}
	for _, g := range changed {
		switch {
		case g.dispatcher != nil:
			g.dispatcher.rewind()
		case g.delivered.len() > 0, g.IdleLimit > 0:
			p.dispatcher(q, g).markDue() // time passes whether or not anybody fetches
		}
	}
	p.watch(q, min(p.state.staleAt(q, 0), q.producers.staleAt()))
	if q.canSweep() {
		p.watch(q, 0)
	}
}

func (p *Primary) dropped(q *queue) {
	if p == nil {
		return
	}
	p.alarms.set(&q.alarm, Never)
	for _, g := range q.groups.all {
		p.endFetches(g, ErrNoQueue)
	}
}

// endFetches ends the fetches of a group that is gone.
func (p *Primary) endFetches(g *group, why error) {
	d := g.dispatcher
	if d == nil {
		return
	}
	for _, fetch := range d.waiting {
		batch := d.newBatch(fetch, p.nextSerial())
		batch.Err = why
		p.batches = append(p.batches, batch)
	}
	p.alarms.set(&d.alarm, Never)
	g.dispatcher, p.hasWork = nil, true
}

func (p *Primary) find(queue ID, name string) (*dispatcher, error) {
	q, g, err := p.findGroup(queue, name)
	if err != nil {
		return nil, err
	}
	return p.dispatcher(q, g), nil
}

func (p *Primary) findGroup(id ID, name string) (*queue, *group, error) {
	q := p.state.queues[id]
	if q == nil || q.Restoring {
		return nil, nil, ErrNoQueue
	}
	g := q.groupNamed(name)
	if g == nil {
		return nil, nil, ErrNoGroup
	}
	return q, g, nil
}

// Flush makes the next Step have a record, whose commit shows that every earlier
// decision has taken effect.
func (p *Primary) Flush() { p.progress.ensure() }

// Work is what one Step asks for. It is valid until the Primary is next called.
type Work struct {
	// Record is nil, or is to be appended to the log before any batch is sent.
	Record []byte
	// Batches answer fetches. Call Sent for each, whatever becomes of it.
	Batches []DeliveryBatch
	// Deaths counts the messages that Record makes dead.
	Deaths int
	// Died describes those among them whose groups take numbered deliveries. The caller may keep it.
	Died []Death
	// Next is the latest time for the next Step.
	Next Instant
}

// Step does what is due, and collects the effects of every call since the last.
func (p *Primary) Step(now Instant) Work {
	p.effort, p.bytes = stepEffort, stepBytes
	p.noteTime(now)
	for aged := 0; aged < stepAging && p.alarms.next() <= now; {
		rung := p.alarms[0]
		p.alarms.set(rung, Never)
		if rung.queue != nil {
			aged += p.age(rung.queue, now)
		} else {
			rung.dispatcher.markDue()
		}
	}
	served := 0
	for count := len(p.due); served < count && !p.exhausted(); served++ {
		d := p.due[served]
		d.due = false
		if !d.removed() {
			d.run(now)
		}
	}
	p.due = slices.Delete(p.due, 0, served)
	p.recordTotals()

	work := Work{Record: p.progress.take(), Batches: p.batches, Deaths: p.deaths, Died: p.died, Next: p.alarms.next()}
	if len(p.due) > 0 {
		work.Next = now
	}
	p.batches, p.deaths, p.died, p.hasWork = nil, 0, nil, false
	return work
}

func (p *Primary) exhausted() bool { return p.effort <= 0 || p.bytes <= 0 }
