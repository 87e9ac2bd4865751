package sim

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/panics"
)

// maxSteps ends a run that keeps scheduling work while time does not advance.
const maxSteps = 3_000_000

// world is one run: the nodes, and everything between them.
type world struct {
	clock
	random
	mix mix

	nodes   []*node
	network network
	ledger  ledgerLog
	oracle  oracle

	// faulting is set while faults are injected, and loaded while clients put.
	faulting, loaded bool
	lastMessage      messageID
	steps            int
	counters         counters

	// trace, unless nil, is told everything that happens.
	trace io.Writer
	// violation is the first broken promise. It ends the run.
	violation error
}

// counters counts how often each thing worth reaching has happened.
type counters map[string]int

func newRandom(seed uint64) random { return random{rand.New(rand.NewPCG(seed, 0x686f6c6466617374))} }

// newWorld founds a cluster and starts its nodes, which are named a, b, c and so on.
// The first is the primary.
func newWorld(d random, m mix, trace io.Writer) *world {
	w := &world{random: d, mix: m, trace: trace, counters: counters{}}
	for i := range m.replicas + m.spares {
		w.nodes = append(w.nodes, newNode(w, i))
	}
	w.network, w.oracle = newNetwork(w), newOracle(w)
	w.ledger.found(w)
	for _, n := range w.nodes {
		n.boot()
	}
	return w
}

// simulate runs one seed, and returns the promise that it broke, if any.
func simulate(seed uint64, trace io.Writer) (counters, error) {
	d := newRandom(seed)
	w := newWorld(d, drawMix(d), trace)
	w.logf("seed %d: %+v", seed, w.mix)
	err := panics.Catch(func() error {
		w.startLoad()
		w.startFaults()
		w.runFor(w.mix.duration)
		w.conclude()
		return w.violation
	})
	if crash, ok := errors.AsType[*panics.Error](err); ok {
		err = fmt.Errorf("at %v: %w\n%s", w.now, crash, crash.Stack)
	}
	w.counters["steps"] = w.steps
	return w.counters, err
}

// runUntil reports whether the condition came to hold within the time given.
func (w *world) runUntil(limit time.Duration, condition func() bool) bool {
	for end := w.now + limit; w.violation == nil && w.now < end; w.advance() {
		if condition() {
			return true
		}
		w.steps++
		if w.steps > maxSteps {
			w.violate("busy loop: %d steps", maxSteps)
		}
	}
	return false
}

func (w *world) runFor(span time.Duration) { w.runUntil(span, func() bool { return false }) }

// violate records a broken promise. Its text starts with the kind, up to a colon.
func (w *world) violate(format string, args ...any) {
	if w.violation == nil {
		w.violation = fmt.Errorf("%s (at %v)\n%s", fmt.Sprintf(format, args...), w.now, w.describe())
		w.logf("VIOLATION %v", w.violation)
	}
}

func (w *world) logf(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%9.3f %s\n", float64(w.now)/float64(ms), fmt.Sprintf(format, args...))
	}
}

func (w *world) describe() string {
	var text strings.Builder
	fmt.Fprintf(&text, "  ledger: %+v\n  committed: %v", w.ledger.partition(), w.oracle.committed.Last)
	for _, n := range w.nodes {
		switch {
		case n.process == nil:
			fmt.Fprintf(&text, "\n  %s: down", n.id)
		case n.core() == nil:
			fmt.Fprintf(&text, "\n  %s: no replica", n.id)
		default:
			fmt.Fprintf(&text, "\n  %s: %+v applied %d", n.id, n.core().Report(), n.core().Applied())
		}
		fmt.Fprintf(&text, " folders %v %v", n.folders(storesDir), n.folders(storeDir))
	}
	return text.String()
}

func (w *world) node(id cluster.NodeID) *node { return w.nodes[id[0]-'a'] }

// primary returns the node that the ledger names.
func (w *world) primary() *node { return w.node(w.ledger.partition().Primary) }
