package nodesim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// world is one run. It must be made and used inside a synctest bubble.
type world struct {
	mix      mix
	dice     dice
	trace    *trace
	network  *network
	nodes    []*node
	clients  []*client
	replicas *replicas
	clocks   clockRange
	// timetable may be nil.
	timetable *timetable

	// ctx ends with the run, or at its first violation, which is then its cause.
	ctx     context.Context
	end     context.CancelCauseFunc
	running sync.WaitGroup
}

var errFinished = errors.New("the run has finished")

// simulate runs a seed, and returns the first promise that was broken.
func simulate(seed uint64, trace *trace) error {
	d := newDice(seed)
	m := drawMix(d)
	m.extras, m.index = drawExtras(seed), indexLimits[seed%uint64(len(indexLimits))]
	w := newWorld(m, d, trace)
	w.createQueues()
	w.underLoad(w.injectFaults)
	w.conclude()
	return w.close()
}

func newWorld(m mix, d dice, trace *trace) *world {
	w := &world{mix: m, dice: d, trace: trace, network: newNetwork(m.latency, d.fork())}
	w.ctx, w.end = context.WithCancelCause(context.Background())
	w.replicas = newReplicas(w.violate)
	trace.headline("%v", &m)
	for i := range m.nodes {
		w.nodes = append(w.nodes, newNode(w, cluster.NodeID(fmt.Sprint("n", i+1)), d.fork()))
	}
	for i := range m.queues {
		w.addClient(&m.queues[i], d)
	}
	if m.extras != nil {
		w.addClient(&m.extras.queue, m.extras.dice)
		w.timetable = &timetable{w: w, dice: m.extras.dice.fork()}
	}
	for _, n := range w.nodes {
		w.running.Go(n.supervise)
	}
	w.running.Go(w.watchAvailability)
	return w
}

func (w *world) addClient(plan *queuePlan, d dice) {
	w.trace.note("%+v", *plan)
	damaged := slices.ContainsFunc(w.mix.faults, func(f fault) bool { return f.name == "flipped bit" || f.name == "unreadable sector" })
	w.clients = append(w.clients, &client{w: w, dice: d, history: &history{plan: plan, trace: w.trace, damaged: damaged}})
}

// close stops the nodes and judges the histories, even of a run that was cut short: what a
// client saw is often the cause.
func (w *world) close() error {
	w.end(errFinished)
	w.running.Wait()
	var errs []error
	for _, c := range w.clients {
		errs = append(errs, c.history.check(w.clocks.spread()))
	}
	if cause := context.Cause(w.ctx); !errors.Is(cause, errFinished) {
		errs = append(errs, cause)
	}
	return errors.Join(errs...)
}

// violate ends the run.
func (w *world) violate(format string, args ...any) {
	if w.ctx.Err() == nil {
		err := fmt.Errorf(format, args...)
		w.trace.headline("VIOLATION: %v", err)
		w.end(err)
	}
}

// recoveryLimit is how long a cluster has for anything that it must do unaided. That is
// more than the scrubber's pause, and several times the longest back-off.
const recoveryLimit = 2 * time.Minute

// await waits until a step has no complaint.
func (w *world) await(problem string, step func() error) { w.awaitWithin(recoveryLimit, problem, step) }

func (w *world) awaitWithin(limit time.Duration, problem string, step func() error) {
	deadline := time.Now().Add(limit)
	for pause := 50 * ms; w.ctx.Err() == nil; pause = min(2*pause, time.Second) {
		err := step()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			for _, p := range w.processes() {
				w.trace.headline("%s", p.describe())
			}
			w.violate("%s, after %v: %w", problem, limit, err)
		}
		sleep(w.ctx, pause)
	}
}

// processes returns those that are up.
func (w *world) processes() (up []*process) {
	for _, n := range w.nodes {
		if p := n.up(); p != nil {
			up = append(up, p)
		}
	}
	return up
}

// eachClient runs a step for all the queues at once.
func (w *world) eachClient(step func(*client, dice)) {
	var all sync.WaitGroup
	for _, c := range w.clients {
		d := c.dice.fork()
		all.Go(func() { step(c, d) })
	}
	all.Wait()
}

// sleep reports whether ctx lasted.
func sleep(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
