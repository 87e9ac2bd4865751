package engine

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/backup"
	"github.com/holdfast/holdfast/broker/internal/compact"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/internal/timing"
)

const (
	upkeepPeriod = 250 * time.Millisecond
	// drainPatience is how long a Primary that has ended goes on sending the deliveries
	// that it has chosen. One that is not sent comes again only after its ack_wait.
	drainPatience = time.Second
	// maxCalls is how many a Primary works on at once, those whose callers have given up
	// included. The next is refused as busy.
	maxCalls = 4096
)

// Primary is a replica from when it becomes its partition's active primary until it
// ceases to be. After that its calls fail with ErrMoved. Its methods are safe for
// concurrent use.
type Primary struct {
	partition *partition
	routines  *routines
	frontEnds *frontEnds
	counters  *counters

	puts       *putShare
	intake     *intake
	reconciler *reconciler
	stepper    *stepper
	deliverer  *deliverer
	scheduler  scheduler
	compactor  *compact.Compactor
	backups    *backup.Sessions
	answerer   *answerer
	getter     *getter
	hotBytes   int
	// calls counts those in progress.
	calls atomic.Int32
	// raised is set once the log has been seen past feature level 1.
	raised atomic.Bool
	// drainPatience is the constant, except in tests.
	drainPatience time.Duration

	// These are closed when the front ends begin to listen, and when they have stopped.
	listening, stoppedListening chan struct{}
	// released is closed when no delivery is held back any more.
	released chan struct{}
}

func (e *Engine) newPrimary(part *partition) *Primary {
	part.log = e.log.With("partition", part.id, "lease", part.lease)
	part.clock = e.clock
	p := &Primary{
		partition: part, routines: newRoutines(), frontEnds: &e.frontEnds, counters: &e.counters,
		reconciler: newReconciler(part, e.catalog, e.ledger), compactor: compact.New(part), backups: backup.NewSessions(part),
		listening: make(chan struct{}), stoppedListening: make(chan struct{}), released: make(chan struct{}),
		drainPatience: drainPatience, hotBytes: e.hotBytes,
	}
	part.crash = p.routines.fail
	p.puts, part.fetches.node = newPutShare(e.budget), e.budget
	p.intake = newIntake(part.replica, &e.budget.uses)
	p.deliverer = newDeliverer(part, p.routines, p.counters, e.budget)
	p.scheduler = scheduler{p, e.composer, e.Directory}
	p.stepper = newStepper(part, p.deliverer, p.counters)
	p.answerer = &answerer{node: e.node, partition: part, backups: p.backups, recounts: newRecounts(p.routines), frontEnds: &e.frontEnds}
	p.getter = newGetter(part, p.routines)
	part.replica.BeforeHandOver(p.appendHeldBack)
	return p
}

// Partition returns the partition that this is the primary of.
func (p *Primary) Partition() cluster.PartitionID { return p.partition.id }

// Lease returns the lease in which it is.
func (p *Primary) Lease() cluster.LeaseID { return p.partition.lease }

// Go runs a front end's work as part of the Primary. The context ends when the Primary
// does, and the work is waited for. A panic in it fails this replica alone. None is started after the end.
func (p *Primary) Go(work func(ctx context.Context)) (started bool) { return p.routines.start(work) }

func (p *Primary) start() {
	p.Go(p.releaseAnswers)
	p.Go(p.stepper.run)
	p.Go(p.upkeep)
	p.Go(p.scheduler.run)
	p.Go(p.keepIndexed)
	p.Go(p.keepCool)
	p.Go(func(ctx context.Context) {
		defer close(p.stoppedListening)
		listeners := p.frontEnds.listen(p)
		defer listeners.close()
		defer p.routines.cancel() // after a panic, too, they close only when their own work is ending
		p.reconciler.run(ctx, listeners, func() {
			p.partition.log.Debug("the front ends are listening")
			close(p.listening)
		})
	})
}

// appendHeldBack gives the log the puts that wait and the confirms that have gathered. Its caller
// must not be held up, so it gives up on the confirms if the partition's lock is long in coming.
func (p *Primary) appendHeldBack() {
	p.intake.flush()
	stepped := make(chan struct{})
	if p.Go(func(context.Context) {
		defer close(stepped)
		_ = p.stepper.step(nil) // after the Primary there is nothing to do
	}) {
		select {
		case <-stepped:
		case <-time.After(gatherLimit):
		}
	}
}

// releaseAnswers runs the barrier. When the Primary has ended, a record of deliveries may yet be
// committed, in this lease or the next. The log then shows them in flight, so they must be sent.
func (p *Primary) releaseAnswers(ctx context.Context) {
	defer close(p.released)
	defer p.partition.barrier.end()
	p.partition.barrier.run(ctx)
	p.stepper.awaitDeliveryRecords(p.drainPatience)
}

// finish waits for the goroutines, and returns the first panic in one.
func (p *Primary) finish() *panics.Error {
	defer p.backups.CloseAll()
	defer p.partition.uncountFetches()
	defer time.AfterFunc(p.drainPatience, p.deliverer.giveUp).Stop()
	<-p.released // until then senders may have to start
	return p.routines.stop()
}

func (p *Primary) upkeep(ctx context.Context) {
	ticker := timing.NewTicker(upkeepPeriod)
	defer ticker.Stop()
	for {
		select {
		case now := <-ticker.C:
			p.backups.CloseIdle(now)
			carried, err := p.compactor.Compact(ctx)
			p.counters.carriedBytes.Add(carried)
			if err != nil {
				p.partition.log.Debug("old messages are not carried forward yet", "error", err)
			}
		case <-ctx.Done():
			return
		}
	}
}

// callResult is how a call ended.
type callResult struct {
	answer Answer
	err    error
}

// startCall serves a call as part of the Primary, once the log has the catalog's changes
// that the caller has seen, and a majority has confirmed the primary. The channel gets one result,
// which need not be taken.
func (p *Primary) startCall(ctx context.Context, call Call) <-chan callResult {
	done := make(chan callResult, 1)
	finish := func(result callResult) {
		p.calls.Add(-1)
		done <- result
	}
	serve := func(primaryCtx context.Context) {
		result := callResult{err: errOutcomeUnknown} // stands if the call panics
		defer func() { finish(result) }()
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(primaryCtx, cancel)()
		if p.reconciler.reached.await(ctx, call.Revision) != nil || call.Op.needsBarrier() && p.partition.replica.Barrier(ctx) != nil {
			result.err = ErrMoved
			return
		}
		answer, err := p.answerer.answer(ctx, call)
		result = callResult{answer, explain(err)}
	}
	switch {
	case p.calls.Add(1) > maxCalls:
		finish(callResult{err: errBusy})
	case !p.routines.start(serve):
		finish(callResult{err: ErrMoved})
	}
	return done
}

// answer waits for a call, however long that takes.
func (p *Primary) answer(ctx context.Context, call Call) (Answer, error) {
	result := <-p.startCall(ctx, call)
	return result.answer, result.err
}

// primaries is the running Primary of each partition that this node leads.
type primaries struct {
	mu          sync.Mutex
	byPartition map[cluster.PartitionID]*Primary
}

func (ps *primaries) add(p *Primary) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.byPartition == nil {
		ps.byPartition = map[cluster.PartitionID]*Primary{}
	}
	ps.byPartition[p.Partition()] = p
}

func (ps *primaries) remove(p *Primary) {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	if ps.byPartition[p.Partition()] == p {
		delete(ps.byPartition, p.Partition())
	}
}

func (ps *primaries) all() []*Primary {
	ps.mu.Lock()
	defer ps.mu.Unlock()
	return slices.Collect(maps.Values(ps.byPartition))
}

// Call implements Link, for the partitions that this node leads.
func (ps *primaries) Call(ctx context.Context, lease cluster.LeaseID, call Call) (Answer, error) {
	ps.mu.Lock()
	p := ps.byPartition[call.Partition]
	ps.mu.Unlock()
	if p == nil || p.Lease() != lease {
		return Answer{}, ErrMoved
	}
	// What cannot be repeated reads no message, so it ends with ctx, and is worth waiting
	// for: only it can say that it was not done.
	if !call.Op.repeatable() {
		return p.answer(ctx, call)
	}
	done := p.startCall(ctx, call)
	select {
	case result := <-done:
		return result.answer, result.err
	case <-ctx.Done():
	}
	if len(done) == 0 {
		return Answer{}, errOutcomeUnknown // a read of the disk may never return
	}
	result := <-done
	return result.answer, result.err
}
