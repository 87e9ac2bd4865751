package serve

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

// Stats counts what a node has done as a primary since it started, and describes
// the queues that it leads now.
type Stats struct {
	// Puts counts the messages stored, and PutBytes their bodies.
	Puts, PutBytes uint64
	Duplicates     uint64
	// Refusals counts the puts, or whole batches, that were answered with an error.
	Refusals map[wire.Code]uint64
	// Deliveries includes Redeliveries.
	Deliveries, Redeliveries uint64
	Confirms, Deaths         uint64
	// Dropped counts the requests with a forbidden reply subject, and the replies
	// that NATS did not take.
	Dropped uint64
	// CarriedBytes counts what has been written again so that old log could go.
	CarriedBytes uint64

	// Queues is in order of name.
	Queues []QueueStats
}

// QueueStats describes one queue.
type QueueStats struct {
	Name                     string
	Partition                cluster.PartitionID
	Messages, Bytes, LastSeq uint64
	// Groups leaves out each group's Policy.
	Groups []wire.GroupInfo
}

type counters struct {
	puts, putBytes, duplicates                 atomic.Uint64
	deliveries, redeliveries, confirms, deaths atomic.Uint64
	dropped, carriedBytes                      atomic.Uint64

	mu       sync.Mutex
	refusals map[wire.Code]uint64
}

func (c *counters) refuse(code wire.Code, count int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.refusals == nil {
		c.refusals = map[wire.Code]uint64{}
	}
	c.refusals[code] += uint64(count)
}

func (s *Server) enrol(t *term) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.terms[t] = struct{}{}
}

func (s *Server) disenrol(t *term) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.terms, t)
}

// Stats takes time in proportion to the queues that the node leads, and to their
// messages that have a key or a delay. Puts and deliveries go on meanwhile.
func (s *Server) Stats() Stats {
	c := &s.counters
	stats := Stats{
		Puts: c.puts.Load(), PutBytes: c.putBytes.Load(), Duplicates: c.duplicates.Load(),
		Deliveries: c.deliveries.Load(), Redeliveries: c.redeliveries.Load(), Confirms: c.confirms.Load(), Deaths: c.deaths.Load(),
		Dropped: c.dropped.Load(), CarriedBytes: c.carriedBytes.Load(),
	}
	c.mu.Lock()
	stats.Refusals = maps.Clone(c.refusals)
	c.mu.Unlock()
	s.mu.Lock()
	terms := slices.Collect(maps.Keys(s.terms))
	s.mu.Unlock()

	d := s.directory.Load()
	for _, t := range terms {
		for _, q := range d.byPartition[t.partition] {
			if summary, groups, err := t.census(q.id); err == nil && !q.restoring {
				stats.Queues = append(stats.Queues, QueueStats{
					Name: q.name, Partition: t.partition, Groups: groups,
					Messages: uint64(summary.Messages), Bytes: uint64(summary.Bytes), LastSeq: uint64(summary.LastSeq),
				})
			}
		}
	}
	slices.SortFunc(stats.Queues, func(a, b QueueStats) int { return strings.Compare(a.Name, b.Name) })
	return stats
}

// census counts a queue's messages. It holds the machine's lock only to copy the queue.
func (t *term) census(id queue.ID) (queue.Summary, []wire.GroupInfo, error) {
	var census *queue.Census
	err := t.locked(func(state *queue.State) error {
		var found bool
		if census, found = state.Census(id); !found {
			return queue.ErrNoQueue
		}
		return nil
	})
	if err != nil {
		return queue.Summary{}, nil, err
	}
	now := queue.At(time.Now())
	summary := census.Count(now)
	groups := make([]wire.GroupInfo, len(summary.Groups))
	for i, tally := range summary.Tallies {
		groups[i] = wire.GroupInfo{
			Name: summary.Groups[i].Name, Paused: summary.Groups[i].Paused,
			Ready: uint64(tally.Ready), Delayed: uint64(tally.Delayed), InFlight: uint64(tally.InFlight),
			Blocked: uint64(tally.Blocked), Dead: uint64(tally.Dead),
			OldestAge: wire.Duration(time.Duration(max(now-tally.Oldest, 0)).Round(time.Millisecond)),
		}
	}
	return summary, groups, nil
}
