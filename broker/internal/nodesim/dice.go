package nodesim

import (
	"math/rand/v2"
	"sync"
	"time"
)

// dice is a stream of chance. It is safe for concurrent use, but only a stream that one
// goroutine has to itself follows from the seed.
type dice struct{ *rand.Rand }

func newDice(seed uint64) dice {
	return dice{rand.New(&lockedSource{source: rand.NewPCG(seed, 0)})}
}

type lockedSource struct {
	mu     sync.Mutex
	source rand.Source
}

func (s *lockedSource) Uint64() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.source.Uint64()
}

// fork returns a stream of its own for another goroutine.
func (d dice) fork() dice { return newDice(d.Uint64()) }

// percent is a probability.
type percent int

func (d dice) chance(p percent) bool { return p > 0 && percent(d.IntN(100)) < p }

func (d dice) between(low, high time.Duration) time.Duration {
	return low + time.Duration(d.Int64N(int64(high-low)+1))
}

// upTo favours short spans, so that one draw covers both races and outages.
func (d dice) upTo(high time.Duration) time.Duration { return d.between(0, high>>d.IntN(4)) }

func pick[T any](d dice, choices ...T) T { return choices[d.IntN(len(choices))] }
