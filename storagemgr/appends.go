package storagemgr

import (
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

const (
	// frameTarget is the size at which a batch stops growing. It is a few syncs'
	// worth at full speed, and fits in one NATS message of the default size.
	frameTarget = 512 << 10
	// appendOverhead is what an append costs in memory beyond its record.
	appendOverhead = RecordOverhead + 16
)

// appends holds a replica's appends, from when they are taken until they are applied.
// They gather in a batch for as long as the disk is busy, and never for a timer.
type appends struct {
	limit [classCount]int64

	mu        sync.Mutex
	admission admission
	held      [classCount]int64
	// growth is how much Growing appends may add in this turn, and grown how much they have.
	growth, grown int64
	// wanted is the cost of an append that was too large for the grant. Room is asked for it
	// until it comes again, or until wantedUntil, which is set at the next tick.
	wanted      int64
	wantedUntil time.Duration
	// queued are yet to be proposed. Only the last can grow.
	queued []*batch
	// proposed are in frames that are yet to be applied, oldest first.
	proposed []*batch
	// applying is the one whose frame the state machine was given last.
	applying *batch
	// lastSize is that of the batch proposed last: a guess at the next one's.
	lastSize int
}

// batch is the appends that share a frame.
type batch struct {
	records filestore.Batch
	// waiters has an entry for each record. It is nil if nobody waits, or not any more.
	waiters []func(reply []byte, err error)
	bytes   [classCount]int64
	began   time.Time
	// expires is by the runner's clock, and set at the first tick after began.
	expires  time.Duration
	position cluster.Position
	// claimed counts the waiters that some goroutine has taken to notify. Usually that is
	// the state machine's, but the runner takes the rest if the machine is stuck.
	claimed atomic.Int64
}

// claimNext returns the waiter for the record just applied, unless it has been notified.
func (b *batch) claimNext() func([]byte, error) {
	if i := b.claimed.Add(1) - 1; i < int64(len(b.waiters)) {
		return b.waiters[i]
	}
	return nil
}

// claimRest gives up on the records that have yet to be applied.
func (b *batch) claimRest() []failure {
	count := int64(len(b.waiters))
	if i := b.claimed.Swap(count); i < count {
		return []failure{{b.waiters[i:], ErrOutcomeUnknown}}
	}
	return nil
}

// failure is an error to give some appenders.
type failure struct {
	waiters []func([]byte, error)
	err     error
}

// admission is what the core allows of appends.
type admission struct {
	// proposing is set while queued batches may yet be proposed, and open while new
	// appends are taken too.
	proposing, open bool
	// grant bounds the Growing appends in flight.
	grant space.Grant
	// serving is set while callers may wait for a barrier.
	serving bool
}

func admissionOf(core *fsm.Core) admission {
	if core.State() != cluster.PrimaryActive {
		return admission{}
	}
	open := core.Accepting()
	return admission{proposing: open || core.Draining(), open: open, grant: core.Granted(), serving: core.Serving()}
}

// add copies a record into the growing batch. It reports whether the runner should
// be woken, which is when a batch begins or fills.
func (a *appends) add(class Class, record []byte, done func([]byte, error)) (wake bool, err error) {
	cost := int64(len(record) + appendOverhead)
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case !a.admission.open:
		return false, ErrNotPrimary
	case class == Growing && (cost > a.admission.grant.Later || a.growth <= 0):
		return false, ErrNoRoom
	case class == Growing && a.grown > 0 && cost > a.growth-a.grown:
		return false, ErrBusy
	case class == Growing && cost > a.admission.grant.Now:
		a.wanted, a.wantedUntil = cost, 0
		return false, ErrBusy
	case class == Growing && a.held[class]+cost > a.admission.grant.Now:
		return false, ErrBusy
	case a.held[class] > 0 && a.held[class]+cost > a.limit[class]:
		return false, ErrBusy
	}
	if class == Growing {
		a.grown += cost
	}
	if class == Growing && cost >= a.wanted {
		a.wanted = 0
	}
	if n := len(a.queued); n == 0 || a.queued[n-1].full() {
		room := max(RecordOverhead+len(record), min(a.lastSize+a.lastSize/4, frameTarget+len(record)))
		if n > 0 {
			room = frameTarget + RecordOverhead + len(record)
		}
		a.queued, wake = append(a.queued, &batch{records: filestore.NewBatch(room), began: time.Now()}), true
	}
	b := a.queued[len(a.queued)-1]
	b.records.Add(record)
	b.waiters = append(b.waiters, done)
	b.bytes[class] += cost
	a.held[class] += cost
	return wake || b.full(), nil
}

// bound begins a turn.
func (a *appends) bound(growth int64) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.growth, a.grown = growth, 0
}

func (a *appends) cannotGrow() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.growth <= 0
}

func (b *batch) full() bool { return b.records.Size() >= frameTarget }

// take moves the oldest queued batch to proposed, if it is full or evenIfGrowing is set.
// From then on it may be stored, even if the runner fails.
func (a *appends) take(evenIfGrowing bool) *batch {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.queued) == 0 || !evenIfGrowing && !a.queued[0].full() {
		return nil
	}
	b := a.queued[0]
	a.queued, a.proposed = slices.Delete(a.queued, 0, 1), append(a.proposed, b)
	a.lastSize = b.records.Size()
	return b
}

// setPosition notes the frame that a batch became, before anyone can apply it.
func (a *appends) setPosition(b *batch, position cluster.Position) {
	a.mu.Lock()
	defer a.mu.Unlock()
	b.position, b.records = position, filestore.Batch{}
}

// flushed reports whether every append that was taken has been proposed.
func (a *appends) flushed() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.queued) == 0
}

func (a *appends) demand() space.Demand {
	a.mu.Lock()
	defer a.mu.Unlock()
	return space.Demand{InFlight: a.held[Growing], Wanted: a.wanted}
}

func (a *appends) inFlight() int64 {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.held[Growing] + a.held[Upkeep]
}

// matchCommitted is called for each committed frame, and returns the batch that the frame
// was made from, if this replica proposed it. Batches are kept through a change of primary,
// because the next primary may commit them. Once a frame of a later lease is committed,
// they never will be, and they fail.
func (a *appends) matchCommitted(committed cluster.Position) (own *batch, failures []failure) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.applying = nil
	for len(a.proposed) > 0 {
		b := a.proposed[0]
		switch {
		case b.position == committed:
			own, a.applying = b, b
		case b.position.Lease != 0 && b.position.Lease < committed.Lease:
			failures = append(failures, failure{b.waiters, ErrNotPrimary})
		default:
			return own, failures
		}
		a.proposed[0] = nil
		a.proposed = a.proposed[1:]
		a.release(b)
	}
	return own, failures
}

func (a *appends) release(b *batch) {
	for class, bytes := range b.bytes {
		a.held[class] -= bytes
	}
}

// discard empties a list of batches.
func (a *appends) discard(batches *[]*batch, err error) (failures []failure) {
	for _, b := range *batches {
		failures = append(failures, failure{b.waiters, err})
		a.release(b)
	}
	*batches = nil
	return failures
}

func (a *appends) admit(admission admission) []failure {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.admission = admission
	if admission.proposing {
		return nil
	}
	return a.discard(&a.queued, ErrNotPrimary)
}

// abandon fails the proposed batches with ErrOutcomeUnknown. It is for when their frames
// will not reach this state machine: the replica is closing, or installing a snapshot.
func (a *appends) abandon() (failures []failure) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.applying != nil {
		failures = a.applying.claimRest()
	}
	return append(failures, a.discard(&a.proposed, ErrOutcomeUnknown)...)
}

// expire fails the appenders who have waited too long. Their batches are kept, and
// still count as in flight: a primary with no majority must not pile up frames.
func (a *appends) expire(now, timeout time.Duration) (failures []failure) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.wantedUntil = cmp.Or(a.wantedUntil, now+timeout)
	if now >= a.wantedUntil {
		a.wanted = 0
	}
	overdue := func(b *batch) bool {
		b.expires = cmp.Or(b.expires, now+timeout)
		return now >= b.expires
	}
	if a.applying != nil && overdue(a.applying) {
		failures, a.applying = a.applying.claimRest(), nil
	}
	for _, batches := range [...][]*batch{a.proposed, a.queued} {
		for _, b := range batches {
			if overdue(b) && slices.ContainsFunc(b.waiters, func(w func([]byte, error)) bool { return w != nil }) {
				// The slice keeps its length, because a queued batch may still grow.
				failures = append(failures, failure{b.waiters, ErrOutcomeUnknown})
				b.waiters, b.expires = make([]func([]byte, error), len(b.waiters)), now+timeout
			}
		}
	}
	return failures
}

func (r *runner) admit(admission admission) {
	if admission != r.admission {
		if r.admission.open && !admission.open && admission.proposing {
			r.flushMachine()
		}
		r.admission = admission
		r.barriers.admit(admission.serving)
		r.notifyFailures(r.appends.admit(admission))
	}
}

func (r *runner) flushMachine() {
	if replica := r.current.Load(); replica != nil {
		if flush := replica.flush.Load(); flush != nil {
			r.guard(func() error { (*flush)(); return nil })
		}
	}
}

// notifyFailures calls appenders on a goroutine of its own, so that one who blocks cannot
// hold up the core.
func (r *runner) notifyFailures(failures []failure) {
	if len(failures) == 0 {
		return
	}
	r.helpers.Go(func() {
		for _, f := range failures {
			for _, done := range f.waiters {
				if done != nil {
					r.guard(func() error { done(nil, f.err); return nil })
				}
			}
		}
	})
}
