package engine

import (
	"fmt"
	"sync"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

// counted is a queue's counts at one moment. Callers may share one, so it is not changed.
type counted struct {
	queue.Summary
	tallies    []queue.Tally
	activities []queue.Activity
	at         queue.Instant
	groupCount int
}

func finishCensus(census *queue.Census, now queue.Instant) (_ counted, err error) {
	defer queue.CatchUnreadable(&err)
	summary, tallies := census.Count(now)
	return counted{summary, tallies, census.Activities(), now, census.GroupCount()}, nil
}

// slowCounts does a partition's counts that look at many messages, one at a time. All who ask
// about a queue while they wait share the next count of it, so any number of callers cost
// what one does, and none is given counts from before it asked. The zero value is ready.
type slowCounts struct {
	// turn is held while counting.
	turn sync.Mutex

	mu sync.Mutex
	// waiting has the counts that have not begun. It has no more entries than there are callers.
	waiting map[countKey]func() (counted, error)
}

// countKey is the same for callers who can share a count.
type countKey struct {
	queue  queue.ID
	groups string
}

// join returns the queue's waiting count, which begins when it is first called and has its turn.
func (s *slowCounts) join(id countKey, count func() (counted, error)) func() (counted, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting == nil {
		s.waiting = map[countKey]func() (counted, error){}
	}
	if s.waiting[id] == nil {
		s.waiting[id] = sync.OnceValues(func() (counted, error) {
			s.turn.Lock()
			defer s.turn.Unlock()
			s.mu.Lock()
			delete(s.waiting, id)
			s.mu.Unlock()
			return count()
		})
	}
	return s.waiting[id]
}

// countOf counts a queue's messages for some of its groups. It holds the lock only to copy the counts that are kept.
func (p *partition) countOf(id queue.ID, choice queue.GroupChoice) (counted, error) {
	census, err := p.censusOf(id, choice)
	switch {
	case err != nil:
		return counted{}, err
	case census.Quick():
		return finishCensus(census, p.now())
	}
	return p.slowCounts.join(countKey{id, fmt.Sprintf("%#v", choice)}, func() (counted, error) {
		census, err := p.censusOf(id, choice)
		if err != nil {
			return counted{}, err
		}
		return finishCensus(census, p.now())
	})()
}

func (p *partition) censusOf(id queue.ID, choice queue.GroupChoice) (census *queue.Census, err error) {
	err = p.Inspect(func(state *queue.State) { census, _ = state.CensusOf(id, choice) })
	if err == nil && census == nil {
		err = queue.ErrNoQueue
	}
	return census, err
}
