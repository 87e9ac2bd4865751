package storagemgr

import (
	"errors"
	"fmt"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// A wait is logged when it has lasted waitLogAfter, and then every waitLogEvery.
const (
	waitLogAfter = 2 * time.Second
	waitLogEvery = 30 * time.Second
)

// status is what a runner last published about itself.
type status struct {
	report  cluster.ReplicaReport
	counts  fsm.Counts
	applied cluster.Index
	// intact is set if the store, when it was last open, lacked nothing that it had acknowledged.
	intact bool
	// noCore is set while the runner has no core.
	noCore bool
	// age is how long ago it was published, by the manager's clock.
	age time.Duration
}

// status returns what the runner last published, or a failure if that was too long ago.
// A core watches its lanes, but cannot see that its own goroutine is stuck.
func (r *runner) status() status {
	r.mu.Lock()
	s := r.published
	r.mu.Unlock()
	if watchdog := r.manager.watchdog; s.age > watchdog {
		s.report.State, s.report.CaughtUp = cluster.Failed, false
		s.report.Failures += uint32(s.age / watchdog)
		s.report.Waiting = fmt.Sprintf("failed: no sign of life for %v", s.age.Truncate(watchdog))
	}
	return s
}

func (r *runner) age(elapsed time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.published.age += elapsed
}

func (r *runner) publish() {
	if r.clock.Now()-r.panics.last > panicMemory {
		r.panics.count.RanWell()
	}
	report := r.core.Report()
	report.Failures += r.panics.count.Total()
	r.setStatus(status{report: report, counts: r.core.Counts(), applied: r.core.Applied(), intact: r.core.Intact()})

	switch {
	case report.Waiting == "" || r.nextWaitLog == 0:
		r.nextWaitLog = r.clock.Now() + waitLogAfter
	case r.clock.Now() >= r.nextWaitLog && report.State != cluster.Failed:
		r.nextWaitLog = r.clock.Now() + waitLogEvery
		r.log.Warn(report.Waiting, "lease", report.Lease, "state", report.State.String())
	}
}

// setStatus wakes the manager for any change but the steady advance of the log.
func (r *runner) setStatus(s status) {
	r.mu.Lock()
	was := r.published.report
	r.published = s
	r.mu.Unlock()
	was.Last, was.Commit, was.Waiting = s.report.Last, s.report.Commit, s.report.Waiting
	if was != s.report {
		r.manager.wake.Raise()
	}
}

func (r *runner) transition(t fsm.Transition) {
	switch {
	case t.Cause != nil:
		r.logFailure(t.Cause)
		r.interrupt()
	case t.To == cluster.PrimaryActive:
		r.log.Info("this node is the active primary", "lease", t.Lease)
	case t.To == cluster.Dropped:
		r.log.Info("the replica is dropped", "lease", t.Lease)
	default:
		r.log.Debug("the replica changed state", "lease", t.Lease, "from", t.From.String(), "to", t.To.String())
	}
	if observe := r.manager.config.Observer.Transition; observe != nil {
		observe(Transition{Partition: r.id, Lease: t.Lease, From: t.From, To: t.To, Cause: t.Cause})
	}
}

func (r *runner) logFailure(cause error) {
	log := r.log.With("lease", r.inputs.assigned.Assignment.Lease, "error", cause)
	if panicked, ok := errors.AsType[*panics.Error](cause); ok {
		log = log.With("stack", string(panicked.Stack))
	}
	log.Error("the replica has failed, and will be opened again")
}

// observe logs what a task found, and measures writes. It runs on the task's lane.
func (r *runner) observe(task fsm.Task, began time.Time) {
	switch t := task.(type) {
	case *fsm.Write:
		if observe := r.manager.config.Observer.Synced; observe != nil {
			r.guard(func() error { observe(r.id, time.Since(began)); return nil })
		}
	case *fsm.Open:
		for _, damage := range t.Recovery.Damage {
			r.log.Warn("found damage", "path", damage.Path, "offset", damage.Offset, "what", damage.What)
		}
		if t.Recovery.Lost != "" {
			r.log.Warn("the replica may have lost data, and counts for nothing until it has healed", "why", t.Recovery.Lost)
		}
	case *fsm.Examine:
		r.log.Warn("a frame is damaged, and will be repaired from a peer", "frame", t.Frame)
	case *fsm.Empty:
		r.log.Warn("deleted the old copy, because a snapshot does not fit beside it", "lease", t.Lease)
	case *fsm.Install:
		r.log.Info("installed a snapshot", "lease", t.Lease)
	case *fsm.Remove:
		r.manager.noteSetAside(t.SetAside)
	}
}

// guard runs the embedder's code outside a task. An error or a panic fails the replica.
func (r *runner) guard(f func() error) {
	if err := panics.Catch(f); err != nil {
		r.mailbox.post(fsm.Fault{Err: err})
	}
}
