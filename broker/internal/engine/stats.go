package engine

import (
	"cmp"
	"slices"
	"sync/atomic"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

// Stats counts what a node has done as a primary since it started, and describes
// the queues that it leads now.
type Stats struct {
	// Puts counts the messages stored, and PutBytes their bodies.
	Puts, PutBytes uint64
	Duplicates     uint64
	// Deliveries includes Redeliveries.
	Deliveries, Redeliveries uint64
	Confirms, Deaths         uint64
	// CarriedBytes counts what has been written again so that old log could go.
	CarriedBytes uint64

	Queues []QueueStats
}

// QueueStats describes one queue.
type QueueStats struct {
	Name string
	Size
	LastSeq queue.Seq
	// Expired counts the messages that have reached max_age since this node became the primary.
	Expired uint64
	// Retained counts the messages that no group owes.
	Retained uint64
	// Groups has at most statsGroups of the GroupCount: those with the most unconfirmed messages.
	Groups     []GroupInfo
	GroupCount int
}

const statsGroups = 1000

type counters struct {
	puts, putBytes, duplicates                 atomic.Uint64
	deliveries, redeliveries, confirms, deaths atomic.Uint64
	carriedBytes                               atomic.Uint64
}

func (c *counters) notePuts(count, bytes int, duplicate bool) {
	if duplicate {
		c.duplicates.Add(uint64(count))
		return
	}
	c.puts.Add(uint64(count))
	c.putBytes.Add(uint64(bytes))
}

func (c *counters) noteDeliveries(batch *queue.DeliveryBatch, sent []queue.Delivery) {
	c.deliveries.Add(uint64(len(sent)))
	c.redeliveries.Add(uint64(batch.CountSent(sent)))
}

// Stats takes time in proportion to the queues that the node leads, to their groups, and to their
// pending messages that have a key, a delay or a back-off. Puts and deliveries go on meanwhile.
func (e *Engine) Stats() Stats {
	c := &e.counters
	stats := Stats{
		Puts: c.puts.Load(), PutBytes: c.putBytes.Load(), Duplicates: c.duplicates.Load(),
		Deliveries: c.deliveries.Load(), Redeliveries: c.redeliveries.Load(), Confirms: c.confirms.Load(), Deaths: c.deaths.Load(),
		CarriedBytes: c.carriedBytes.Load(),
	}
	d := e.catalog.Last()
	for _, p := range e.primaries.all() {
		for _, q := range d.InPartition(p.Partition()) {
			if counted, err := p.partition.queueStats(q.ID); err == nil && !q.Restoring {
				stats.Queues = append(stats.Queues, counted)
			}
		}
	}
	return stats
}

func (p *partition) queueStats(id queue.ID) (QueueStats, error) {
	var groups []GroupInfo
	summary, err := p.countInSteps(id, func(some []GroupInfo) { groups = append(groups, some...) })
	stats := QueueStats{
		Name: summary.Name, Size: sizeOf(&summary), LastSeq: summary.LastSeq, Expired: uint64(summary.Expired),
		Retained: uint64(summary.Retained), Groups: groups, GroupCount: len(groups),
	}
	if len(groups) > statsGroups {
		slices.SortStableFunc(groups, func(a, b GroupInfo) int { return cmp.Compare(b.Backlog()+b.Dead, a.Backlog()+a.Dead) })
		stats.Groups = slices.Clone(groups[:statsGroups])
	}
	return stats, err
}
