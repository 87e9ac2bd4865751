package storagemgr

import (
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// runner is the shell around one replica's core. It feeds the core events, and
// carries out its effects. It decides nothing about the protocol.
type runner struct {
	manager  *Manager
	id       cluster.PartitionID
	log      *slog.Logger
	mailbox  mailbox
	account  *space.Account
	appends  appends
	barriers barriers
	worker   *worker.Worker
	lanes    [fsm.LaneCount]chan fsm.Perform
	// helpers are the lanes, and the goroutines that notify appenders of failures.
	helpers sync.WaitGroup
	done    chan struct{}
	// current is the embedder's handle on the open store, or nil.
	current        atomic.Pointer[Replica]
	records, bytes atomic.Uint64
	// size is the replica's, as last measured.
	size atomic.Int64

	// Only the runner's own goroutine uses these.
	core   *fsm.Core
	clock  timing.Clock
	events []fsm.Event
	// next is the first of events that has not been looked at.
	next   int
	inputs coreInputs
	// tasks counts the tasks that the lanes have yet to return.
	tasks       int
	admission   admission
	panics      corePanics
	nextWaitLog time.Duration

	mu        sync.Mutex
	published status
}

// coreInputs is the latest of what the manager has sent, kept for a new core after a panic.
type coreInputs struct {
	assigned fsm.Assigned
	stopping bool
}

func (m *Manager) startRunner(assigned fsm.Assigned) *runner {
	id := assigned.Assignment.Partition
	r := &runner{
		manager:   m,
		id:        id,
		log:       m.config.Logger.With("partition", id),
		mailbox:   mailbox{wake: wake.New()},
		done:      make(chan struct{}),
		account:   m.budget.Open(),
		clock:     timing.NewClock(maxClockStep),
		inputs:    coreInputs{assigned: assigned},
		published: status{report: cluster.ReplicaReport{Partition: id}},
	}
	r.appends.growth = unbounded
	r.appends.limit = [...]int64{Growing: m.config.Tuning.InFlight, Upkeep: m.config.Tuning.InFlight / 4}
	r.worker = worker.New(filestore.Options{
		FS:          m.budget.FS(m.config.FS),
		Dir:         m.folders.store(id),
		Cluster:     m.view.Cluster,
		Partition:   id,
		SegmentSize: m.config.Tuning.SegmentSize,
	}, r.newMachine)
	for lane := range r.lanes {
		r.lanes[lane] = make(chan fsm.Perform, 1)
		r.helpers.Go(func() { r.work(r.lanes[lane]) })
	}
	go r.run()
	return r
}

func (r *runner) finished() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

func (r *runner) run() {
	ticker := timing.NewTicker(tick)
	defer ticker.Stop()
	for lastLed := cluster.LeaseID(0); ; lastLed = r.inputs.assigned.Assignment.Lease {
		err := panics.Catch(func() error { r.serve(lastLed, ticker.C); return nil })
		if err == nil || !r.recoverFromPanic(err, ticker.C) {
			break
		}
	}
	for _, lane := range r.lanes {
		close(lane)
	}
	r.helpers.Wait()
	r.account.Close()
	close(r.done)
	r.manager.wake.Raise()
}

// serve runs one core until it has finished.
func (r *runner) serve(lastLed cluster.LeaseID, ticks <-chan time.Time) {
	r.core = fsm.New(fsm.Config{
		Node:      r.manager.node,
		Partition: r.id,
		Tuning:    r.manager.config.Tuning.core(),
		LastLed:   lastLed,
		Random:    rand.Uint64,
		Account:   r.account,
		Demand:    r.appends.demand,
		TooLarge:  r.appends.cannotGrow,
	})
	r.step(r.inputs.assigned)
	for !r.core.Finished() {
		r.publish()
		if r.await(ticks) {
			r.step(fsm.Tick{})
			r.notifyFailures(r.appends.expire(r.clock.Now(), r.manager.config.Tuning.AppendTimeout))
		}
		for event := r.nextEvent(); event != nil; event = r.nextEvent() {
			r.step(event)
		}
		r.propose()
		r.askBarrier()
	}
	r.publish()
}

// await waits for an event or a tick, and reports whether it was a tick.
func (r *runner) await(ticks <-chan time.Time) (ticked bool) {
	select {
	case <-r.mailbox.wake:
	case <-ticks:
		ticked = true
	}
	r.clock.Advance()
	if r.next == len(r.events) {
		r.events, r.next = r.mailbox.take(r.events), 0
	}
	return ticked
}

func (r *runner) nextEvent() fsm.Event {
	if r.next == len(r.events) {
		return nil
	}
	event := r.events[r.next]
	r.next++
	switch e := event.(type) {
	case fsm.Done:
		r.tasks--
	case fsm.Assigned:
		r.inputs.assigned = e
	case fsm.Stop, fsm.Drop:
		r.inputs.stopping = true
	}
	return event
}

func (r *runner) step(event fsm.Event) { r.perform(r.core.Step(r.clock.Now(), event)) }

func (r *runner) perform(effects []fsm.Effect) {
	// This comes first, because a state machine may append as soon as it hears of its role.
	r.admit(admissionOf(r.core))
	for _, effect := range effects {
		switch e := effect.(type) {
		case fsm.Send:
			r.send(e)
		case fsm.Perform:
			r.tasks++
			r.lanes[e.Lane] <- e
		case fsm.BarrierPassed:
			r.barriers.pass()
		case fsm.Transition:
			r.transition(e)
		}
	}
}

func (r *runner) send(e fsm.Send) {
	config := &r.manager.config
	if e.HasRecords() {
		// The manager's view may be behind the one by which the state machine wrote them.
		if view, _ := config.Ledger.Watch(); view.Level > cluster.Level1 {
			e.Level = view.Level
		}
	}
	topic, parts := e.Encode()
	config.Transport.Send(e.To, topic, parts...)
}

// propose hands the core the batches that it has room for.
func (r *runner) propose() {
	for r.core.WantsBatch(true) {
		b := r.appends.take(r.core.WantsBatch(false))
		if b == nil {
			break
		}
		effects := r.core.Step(r.clock.Now(), fsm.Proposed{Batch: b.records})
		r.appends.setPosition(b, r.core.Last())
		r.perform(effects)
	}
	if r.core.Draining() && r.appends.flushed() {
		r.step(fsm.Flushed{})
	}
}

func (r *runner) work(tasks <-chan fsm.Perform) {
	for task := range tasks {
		began := time.Now()
		done := r.worker.Perform(task)
		r.mailbox.post(done)
		if done.Err == nil {
			r.observe(task.Task, began)
		}
	}
}
