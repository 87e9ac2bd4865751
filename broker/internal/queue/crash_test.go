package queue

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/cluster"
)

// jobKind is what a message does to the consumer that starts on it. It is the message's body.
type jobKind byte

const (
	healthy jobKind = iota
	// flaky fails as often as max_deliveries lets it, and then succeeds.
	flaky
	// failing is always refused, and waiting is always put off.
	failing
	waiting
	// poison kills its consumer.
	poison
)

// The model test compares each step with the rules. This one asks only what a user would: while
// consumers are killed by poison and at random, no good message dies, and all get done.
func TestGoodMessagesSurviveCrashesAndDoNotStarve(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		limit := rapid.SampledFrom([]uint32{0, 1, 2, 3, 5}).Draw(t, "max deliveries")
		level := rapid.SampledFrom([]cluster.Level{cluster.Level1, cluster.NewestLevel}).Draw(t, "level")
		w := &workforce{failures: map[Seq]uint32{}, unlucky: map[Seq]bool{}}
		w.rig = newRigAt(t, level, func(def *Definition) {
			def.Groups[0].MaxDeliveries, def.Groups[0].AckWait = limit, time.Second
			def.Groups[0].Backoff = rapid.SampledFrom([][]time.Duration{nil, {time.Second}}).Draw(t, "backoff")
		})
		kinds := []jobKind{healthy, healthy, healthy, healthy, flaky, failing, waiting, poison}
		w.kinds = rapid.SliceOfN(rapid.SampledFrom(kinds), 1, 40).Draw(t, "messages")
		for _, kind := range w.kinds {
			w.put(string(kind))
		}
		for range rapid.IntRange(1, 3).Draw(t, "consumers") {
			c := &crashingConsumer{batch: rapid.SampledFrom([]int{1, 4, 100}).Draw(t, "batch")}
			c.prefetches = rapid.Bool().Draw(t, "prefetches")
			w.restart(c)
			w.consumers = append(w.consumers, c)
		}
		accidents := rapid.SliceOfN(rapid.IntRange(0, 60), 0, 4).Draw(t, "accidents")
		failOver := rapid.IntRange(0, 60).Draw(t, "failover")
		for round := 0; !w.finished(); round++ {
			require.Less(t, round, 500*len(w.kinds), "messages starve: %+v", w.summary().Tallies[0])
			if slices.Contains(accidents, round) {
				w.killByAccident(w.consumers[round%len(w.consumers)])
			}
			if round == failOver && level > cluster.Level1 {
				w.loseThePrimary()
			}
			w.round(round%4 == 0)
		}

		dead, err := w.replica.list(Filter{Group: "g", Dead: true, Limit: 100})
		require.NoError(t, err)
		for _, m := range dead {
			require.True(t, w.isBad(m.Seq) || w.unlucky[m.Seq], "good message %d is dead: %s", m.Seq, m.Reason)
		}
	})
}

// crashingConsumer starts on one message each round. One that prefetches also fetches each round,
// and holds its confirms back for a few rounds.
type crashingConsumer struct {
	modelConsumer
	batch         int
	held, handled []Delivery
}

type workforce struct {
	*rig
	kinds     []jobKind
	consumers []*crashingConsumer
	started   ConsumerID
	failures  map[Seq]uint32
	// unlucky has the messages that were all that a consumer held when an accident struck it.
	// Nothing can tell those from poison.
	unlucky map[Seq]bool
}

func (w *workforce) isBad(seq Seq) bool { return w.kinds[seq-1] == failing || w.kinds[seq-1] == poison }

// finished reports whether the good messages are done, and the bad ones dead if they can be.
func (w *workforce) finished() bool {
	pending, err := w.replica.list(Filter{Group: "g", Limit: 100})
	require.NoError(w.t, err)
	return !slices.ContainsFunc(pending, func(m Listed) bool {
		return w.kinds[m.Seq-1] != waiting && (!w.isBad(m.Seq) || w.def.Groups[0].MaxDeliveries > 0)
	})
}

func (w *workforce) restart(c *crashingConsumer) {
	w.started++
	c.id, c.held, c.handled = w.started, nil, nil
}

func (w *workforce) killByAccident(c *crashingConsumer) {
	if all := slices.Concat(c.held, c.handled); len(all) == 1 {
		w.unlucky[all[0].Seq] = true
	}
	w.restart(c)
}

// loseThePrimary is an accident for all consumers: their last batches are lost with it.
func (w *workforce) loseThePrimary() {
	for _, c := range w.consumers {
		w.killByAccident(c)
	}
	w.rig.restart()
	w.failOver()
}

func (w *workforce) round(confirming bool) {
	for _, c := range w.consumers {
		if len(c.held) == 0 || c.prefetches && len(c.held) < c.batch {
			c.held = append(c.held, w.fetchAs(c.modelConsumer, "g", c.batch-len(c.held))...)
		}
		if len(c.held) > 0 {
			w.handle(c)
		}
		if !c.prefetches || len(c.held) == 0 || confirming {
			w.say("g", ack, c.handled...)
			c.handled = nil
		}
	}
	if slices.ContainsFunc(w.consumers, func(c *crashingConsumer) bool { return len(c.held) > 0 }) {
		w.pass(time.Millisecond)
	} else {
		w.pass(100 * time.Millisecond)
	}
}

func (w *workforce) handle(c *crashingConsumer) {
	d := c.held[0]
	c.held = c.held[1:]
	switch kind := w.kinds[d.Seq-1]; {
	case kind == poison:
		w.restart(c)
	case kind == waiting:
		w.say("g", Confirm{Action: ActionNak, Uncounted: true}, d)
	case kind == failing, kind == flaky && w.failures[d.Seq]+1 < w.def.Groups[0].MaxDeliveries:
		w.failures[d.Seq]++
		w.say("g", nak, d)
	default:
		c.handled = append(c.handled, d)
	}
}
