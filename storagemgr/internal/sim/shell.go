package sim

import (
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
	"github.com/holdfast/holdfast/storagemgr/internal/worker"
)

// shell drives one core. A task is performed at some time after it is asked for,
// and the core hears of that later again, so lanes and events interleave freely.
type shell struct {
	w       *world
	node    *node
	process *process
	core    *fsm.Core
	worker  *worker.Worker
	machine *machine
	account *space.Account

	// waiting holds each lane's task until it is performed.
	waiting [fsm.LaneCount]*job
	batch   filestore.Batch
	flushed bool
	// mustRead is the frame that the latest barrier must wait for.
	mustRead cluster.Index
	// proposed holds the size of each batch that may be yet to be applied, oldest first.
	proposed []proposal
	// wanted is the size of the last put, if that was too large for the grant.
	wanted int64

	// requested is what had been applied when each snapshot was first asked for,
	// and pinned holds those that are pinned.
	requested map[fsm.SnapshotID]cluster.Index
	pinned    map[fsm.SnapshotID]bool
}

type proposal struct {
	frame cluster.Index
	bytes int
}

type job struct {
	fsm.Perform
	// lease is the newest that the core knew of when it asked.
	lease cluster.LeaseID
}

func newShell(p *process) *shell {
	w := p.w
	s := &shell{
		w: w, node: p.node, process: p, account: p.budget.Open(),
		requested: map[fsm.SnapshotID]cluster.Index{}, pinned: map[fsm.SnapshotID]bool{},
	}
	s.core = fsm.New(fsm.Config{
		Node: p.node.id, Tuning: w.mix.tuning, LastLed: p.lastLed, Random: w.Uint64, Account: s.account, Demand: s.demand,
	})
	options := filestore.Options{
		FS: countedFS{p.budget.FS(p.reserve.FS()), &p.handles}, Dir: storeDir, Cluster: clusterID,
		SegmentSize: w.mix.segmentSize, Random: w.Uint64,
	}
	s.worker = worker.New(options, func(store *filestore.Store) worker.Machine {
		s.machine = &machine{w: w, node: p.node, store: store, paused: true}
		return s.machine
	})
	return s
}

func (s *shell) step(event fsm.Event) {
	for _, effect := range s.core.Step(s.w.now, event) {
		switch e := effect.(type) {
		case fsm.Send:
			message := packet{from: s.node, to: s.w.node(e.To), Envelope: e.Envelope}
			s.checkSent(message)
			s.w.network.send(message)
		case fsm.Perform:
			s.schedule(&job{Perform: e, lease: s.process.view.assignment.Lease})
		case fsm.BarrierPassed:
			s.checkBarrier()
		case fsm.Transition:
			s.changed(e)
		}
	}
	if s.core.Finished() {
		s.checkFinished()
		s.account.Close()
		s.process.shell = nil
		s.process.reconcile()
		return
	}
	s.feed()
}

func (s *shell) demand() space.Demand {
	for len(s.proposed) > 0 && s.proposed[0].frame <= s.core.Applied() {
		s.proposed = s.proposed[1:]
	}
	bytes := s.batch.Size()
	for _, p := range s.proposed {
		bytes += p.bytes
	}
	return space.Demand{InFlight: int64(bytes), Wanted: s.wanted}
}

// feed proposes what clients have put, when the core wants it.
func (s *shell) feed() {
	const fullBatch = maxBatch / 2
	s.flushed = s.flushed && s.core.Draining()
	switch size := s.batch.Size(); {
	case size > 0 && s.core.WantsBatch(size >= fullBatch):
		batch := s.batch
		s.batch = filestore.Batch{}
		s.proposed = append(s.proposed, proposal{frame: s.core.Last().Index + 1, bytes: size})
		s.step(fsm.Proposed{Batch: batch})
	case size == 0 && s.core.Draining() && !s.flushed:
		s.flushed = true
		s.step(fsm.Flushed{})
	}
}

func (s *shell) changed(change fsm.Transition) {
	w := s.w
	if w.trace != nil {
		w.logf("%s: %v -> %v in lease %d (%v)", s.node.id, change.From, change.To, change.Lease, change.Cause)
	}
	s.batch, s.proposed, s.wanted = filestore.Batch{}, nil, 0
	if change.To.Primary() {
		s.process.lastLed = change.Lease
	}
	s.checkTransition(change)
	switch change.To {
	case cluster.PrimaryCatchingUp, cluster.PrimaryReplicating, cluster.PrimaryActive, cluster.PrimaryPassive, cluster.ReplicaHealed:
		w.maybeInjectSoon(s.node)
	default:
	}
}

func (s *shell) schedule(j *job) {
	w := s.w
	if s.waiting[j.Lane] != nil {
		w.violate("lane overrun: %s has two tasks in its %v lane", s.node.id, j.Lane)
	}
	s.waiting[j.Lane] = j
	w.at(w.now+w.upTo(w.mix.taskTime), s.process, func() { s.perform(j) })
}

// overlap performs another lane's task at once, in the middle of the one running.
func (s *shell) overlap() {
	for lane, j := range s.waiting {
		if j != nil && s.w.now >= s.node.stalledUntil[lane] {
			s.w.counters["overlapped tasks"]++
			s.perform(j)
			return
		}
	}
}

func (s *shell) perform(j *job) {
	w, p := s.w, s.process
	if s.waiting[j.Lane] != j {
		return
	}
	if until := s.node.stalledUntil[j.Lane]; w.now < until {
		w.at(min(until, w.now+tick), p, func() { s.perform(j) })
		return
	}
	s.waiting[j.Lane] = nil
	s.checkBefore(j)
	p.diskFaultFired = p.diskFaultFired && p.working > 0
	p.working++
	done := s.worker.Perform(j.Perform)
	p.working--
	if w.trace != nil {
		w.logf("%s: %s (%v)", s.node.id, summary(j.Task), done.Err)
	}
	if p.dead {
		return
	}
	s.checkAfter(j, done)
	if _, emptied := j.Task.(*fsm.Empty); emptied {
		clear(s.pinned)
		w.counters["stores emptied"]++
	}
	switch j.Task.(type) {
	case *fsm.Heal, *fsm.Install, *fsm.Empty, *fsm.Renew, *fsm.Close, *fsm.Repair,
		*fsm.Pin, *fsm.ReadChunk, *fsm.Stage:
		w.maybeInjectSoon(s.node)
	}
	w.at(w.now+w.upTo(w.mix.taskTime), p, func() { s.step(done) })
}
