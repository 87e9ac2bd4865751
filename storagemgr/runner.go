package storagemgr

import (
	"log/slog"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/metronome"
	"github.com/holdfast/holdfast/internal/partition"
	"github.com/holdfast/holdfast/internal/replica"
)

// runner is the shell around one replica's core. It feeds the core events, and
// carries out its effects. It decides nothing about the protocol.
type runner struct {
	manager *Manager
	id      cluster.PartitionID
	log     *slog.Logger
	mailbox mailbox
	appends appends
	worker  *replica.Worker
	lanes   [partition.LaneCount]chan partition.Perform
	// helpers are the lanes, and the goroutines that tell appenders of failures.
	helpers sync.WaitGroup
	done    chan struct{}
	// current is the embedder's handle on the open store, or nil.
	current        atomic.Pointer[Replica]
	records, bytes atomic.Uint64

	// Only the runner's own goroutine uses these.
	core   *partition.Core
	clock  clock
	events []partition.Event
	// next is the first of events that has not been looked at.
	next int
	told told
	// tasks counts those that are out.
	tasks     int
	admission admission
	deaths    deaths
	waitLog   time.Duration

	mu        sync.Mutex
	published status
}

// told is the latest of what the manager has said, for a core that must be replaced.
type told struct {
	assigned partition.Assigned
	room     filestore.Room
	leave    bool
}

// clock is time as a replica, or the manager, knows it. It passes over a pause of the whole process,
// so that a thawed node does not blame its disk and its peers for the silence.
type clock struct {
	now  time.Duration
	read time.Time
}

func (c *clock) advance() (elapsed time.Duration) {
	read := time.Now()
	elapsed = min(read.Sub(c.read), 5*tick)
	c.now, c.read = c.now+elapsed, read
	return elapsed
}

func (m *Manager) startRunner(assigned partition.Assigned) *runner {
	id := assigned.Assignment.Partition
	r := &runner{
		manager:   m,
		id:        id,
		log:       m.config.Logger.With("partition", id),
		mailbox:   mailbox{wake: newSignal()},
		done:      make(chan struct{}),
		clock:     clock{read: time.Now()},
		told:      told{assigned: assigned, room: m.room},
		published: status{report: cluster.ReplicaReport{Partition: id}},
	}
	r.appends.limit = [...]int64{Growing: m.config.Tuning.InFlight, Upkeep: m.config.Tuning.InFlight / 4}
	r.worker = replica.NewWorker(filestore.Options{
		FS:          m.config.FS,
		Dir:         m.folders.store(id),
		Cluster:     m.view.Cluster,
		Partition:   id,
		SegmentSize: m.config.Tuning.SegmentSize,
	}, r.newMachine)
	for lane := range r.lanes {
		r.lanes[lane] = make(chan partition.Perform, 1)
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
	ticker := metronome.New(tick)
	defer ticker.Stop()
	for spent := cluster.LeaseID(0); ; spent = r.told.assigned.Assignment.Lease {
		err := replica.Guard(func() error { r.serve(spent, ticker.C); return nil })
		if err == nil || !r.outlive(err, ticker.C) {
			break
		}
	}
	for _, lane := range r.lanes {
		close(lane)
	}
	r.helpers.Wait()
	close(r.done)
	r.manager.poked.raise()
}

// serve runs one core until it has finished.
func (r *runner) serve(spent cluster.LeaseID, ticks <-chan time.Time) {
	r.core = partition.New(partition.Config{
		Node:      r.manager.node,
		Partition: r.id,
		Tuning:    r.manager.config.Tuning.core(),
		Spent:     spent,
		Random:    rand.Uint64,
	})
	r.step(partition.RoomChanged{Room: r.told.room})
	r.step(r.told.assigned)
	for !r.core.Finished() {
		r.publish()
		if r.await(ticks) {
			r.step(partition.Tick{})
			r.fail(r.appends.expire(r.clock.now, r.manager.config.Tuning.AppendTimeout))
		}
		for event := r.nextEvent(); event != nil; event = r.nextEvent() {
			r.step(event)
		}
		r.propose()
	}
	r.publish()
}

// await waits for mail or a tick, and reports whether it was a tick.
func (r *runner) await(ticks <-chan time.Time) (ticked bool) {
	select {
	case <-r.mailbox.wake:
	case <-ticks:
		ticked = true
	}
	r.clock.advance()
	if r.next == len(r.events) {
		r.events, r.next = r.mailbox.take(r.events), 0
	}
	return ticked
}

func (r *runner) nextEvent() partition.Event {
	if r.next == len(r.events) {
		return nil
	}
	event := r.events[r.next]
	r.next++
	switch e := event.(type) {
	case partition.Done:
		r.tasks--
	case partition.Assigned:
		r.told.assigned = e
	case partition.RoomChanged:
		r.told.room = e.Room
	case partition.Stop, partition.Drop:
		r.told.leave = true
	}
	return event
}

func (r *runner) step(event partition.Event) { r.perform(r.core.Step(r.clock.now, event)) }

func (r *runner) perform(effects []partition.Effect) {
	// This comes first, because a state machine may append as soon as it hears of its role.
	r.admit(admissionOf(r.core))
	for _, effect := range effects {
		switch e := effect.(type) {
		case partition.Send:
			topic, parts := e.Encode()
			r.manager.config.Transport.Send(e.To, topic, parts...)
		case partition.Perform:
			r.tasks++
			r.lanes[e.Lane] <- e
		case partition.Transition:
			r.transition(e)
		}
	}
}

// propose hands the core the batches that it has room for.
func (r *runner) propose() {
	for r.core.WantsBatch(true) {
		b := r.appends.take(r.core.WantsBatch(false))
		if b == nil {
			break
		}
		effects := r.core.Step(r.clock.now, partition.Proposed{Batch: b.records})
		r.appends.place(b, r.core.Last())
		r.perform(effects)
	}
	if r.core.Draining() && r.appends.flushed() {
		r.step(partition.Flushed{})
	}
}

func (r *runner) work(tasks <-chan partition.Perform) {
	for task := range tasks {
		began := time.Now()
		done := r.worker.Perform(task)
		r.mailbox.post(done)
		if done.Err == nil {
			r.observe(task.Task, began)
		}
	}
}
