package storagemgr

import (
	"math/rand/v2"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// corePanics counts the panics on a runner's own goroutine. A core cannot count
// those, because each one ends it.
type corePanics struct {
	count fsm.FailureCount
	last  time.Duration
}

const (
	panicBackoff = 250 * time.Millisecond
	// panicMemory is how long a replica must run well for a series of panics to be over.
	panicMemory = time.Minute
)

// recoverFromPanic cleans up after a panic on the runner's own goroutine, and reports whether
// a new core should take over. Meanwhile the manager can drop the store directly.
func (r *runner) recoverFromPanic(cause error, ticks <-chan time.Time) bool {
	r.logFailure(cause)
	r.interrupt()
	wait := panicBackoff << r.panics.count.Add()
	r.panics.last = r.clock.Now()
	retryAt := r.clock.Now() + wait/2 + rand.N(wait/2)

	for closed := false; ; r.await(ticks) {
		for r.nextEvent() != nil {
			continue // nextEvent notes what the next core must know
		}
		a := r.inputs.assigned.Assignment
		r.setStatus(status{noCore: true, report: cluster.ReplicaReport{
			Partition: r.id,
			Lease:     a.Lease,
			State:     cluster.Failed,
			Resigned:  a.Primary == r.manager.node,
			Failures:  r.panics.count.Total(),
			Waiting:   "failed: " + cause.Error(),
		}})
		if r.tasks == 0 && !closed {
			closed = true
			if err := panics.Catch(r.worker.Close); err != nil {
				r.logFailure(err)
			}
		}
		if closed && (r.inputs.stopping || r.clock.Now() >= retryAt) {
			return !r.inputs.stopping
		}
	}
}

// interrupt stops what can be stopped without the state machine's help, since that
// may be what is stuck.
func (r *runner) interrupt() {
	r.admit(admission{})
	r.notifyFailures(r.appends.abandon())
	if current := r.current.Load(); current != nil {
		current.services.interrupt()
	}
}
