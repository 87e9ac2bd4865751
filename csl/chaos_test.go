package csl

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
)

var chaosRuns = flag.Int("chaos-runs", 6, "how many random schedules of faults TestRandomFaults tries")

// A seed fixes the faults, but not the order in which goroutines meet them.
func TestRandomFaults(t *testing.T) {
	for seed := range *chaosRuns {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			simulate(t, 3+2*(seed%2), func(_ *testing.T, r *rig) {
				r.configure = func(c *Config) { c.Tuning.CompactAfter, c.Tuning.Steady = 24, 2*time.Second }
				r.found()
				c := &chaos{rig: r, random: rand.New(rand.NewPCG(uint64(seed), 0)), created: map[string]QueueID{}}
				for step := range 40 {
					c.inflict()
					c.create(fmt.Sprint("q", step))
					<-time.After(time.Millisecond << c.random.IntN(11))
				}
				c.audit()
			})
		})
	}
}

type chaos struct {
	*rig
	random *rand.Rand
	// wiped is the one node that may be without a sound ledger.
	wiped    cluster.NodeID
	creators sync.WaitGroup

	mu      sync.Mutex
	created map[string]QueueID
}

func (c *chaos) pick() *node { return c.nodes[c.names()[c.random.IntN(len(c.nodes))]] }

func (c *chaos) inflict() {
	if n := c.nodes[c.wiped]; n != nil && n.Ledger != nil && n.view().Seated {
		c.wiped = ""
	}
	switch n, fault := c.pick(), c.random.IntN(12); {
	case n.Ledger == nil:
		c.start(n.name)
	case fault == 0:
		c.kill(n.name)
	case fault == 1:
		c.powerCut(n.name)
	case fault == 2:
		c.powerCut(c.running()...)
		c.start(c.names()...)
	case fault == 3:
		c.network.Isolate(n.name)
	case fault == 4:
		c.network.Block(n.name, c.pick().name)
	case fault == 5:
		n.filter.Outgoing(func(memnet.Packet) memnet.Verdict {
			return [...]memnet.Verdict{memnet.Drop, memnet.Hold, memnet.Pass, memnet.Pass}[rand.IntN(4)]
		})
	case fault == 6:
		n.intercept(func(op vfs.Op) error {
			if op.Kind == vfs.OpSync && rand.IntN(4) == 0 {
				return syscall.EIO
			}
			return nil
		})
	case fault == 7 && c.wiped == "":
		c.kill(n.name)
		c.wipe(n.name)
		c.wiped = n.name
	default:
		c.mend()
	}
}

func (c *chaos) mend() {
	c.network.Heal()
	for _, name := range c.running() {
		n := c.nodes[name]
		n.hook.Store(nil)
		n.filter.Outgoing(nil)
		late := n.filter.Take(nil)
		slices.Reverse(late)
		n.filter.Inject(late...)
	}
}

func (c *chaos) start(names ...cluster.NodeID) {
	for _, name := range names {
		n := c.nodes[name]
		n.hook.Store(nil)
		if found, _ := Verify(n.disk, nodeDir); found.Level > n.build.newest {
			n.build = newBuild
		}
	}
	c.rig.start(names...)
}

func (c *chaos) create(name string) {
	l, ctx := c.pick().Ledger, c.within(3*time.Second)
	if l == nil {
		return
	}
	c.creators.Go(func() {
		q, err := l.CreateQueue(ctx, name, nil, 0)
		if errors.Is(err, ErrUnavailable) || errors.Is(err, ErrClosed) || errors.Is(err, ErrFormat) || !assert.NoError(c.t, err) {
			return
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.created[name] = q.ID
	})
}

// audit requires that the cluster repairs itself, and that every copy is the same and
// holds all that was acknowledged.
func (c *chaos) audit() {
	c.mend()
	c.start(without(c.names(), c.running()...)...)
	c.creators.Wait()
	c.settle()
	states := map[uint64][]byte{}
	for _, n := range c.nodes {
		summary := n.summary.load()
		state, err := summary.state.Encode()
		require.NoError(c.t, err)
		if other, ok := states[summary.applied]; ok {
			require.Equal(c.t, other, state)
		}
		states[summary.applied] = state
		for name, id := range c.created {
			q, _ := Catalog{summary.state.Catalog}.Get(name)
			require.Equal(c.t, id, q.ID, "queue %s on %s", name, n.name)
		}
	}
}
