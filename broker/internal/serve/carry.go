package serve

import (
	"context"
	"errors"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	upkeepPeriod = 250 * time.Millisecond
	// carryStride is how many bytes of messages are on their way forward at once, and
	// carryRecord about how many share a record.
	carryStride = 2 << 20
	carryRecord = 64 << 10
)

// porter carries old messages to the end of the log, so that its front can be reclaimed.
type porter struct {
	*term
	reader  reader
	planner planner
}

func (t *term) upkeep(ctx context.Context) {
	p := &porter{term: t, reader: reader{replica: t.replica}}
	ticker := timing.NewTicker(upkeepPeriod)
	defer ticker.Stop()
	for {
		select {
		case now := <-ticker.C:
			t.backups.expire(now)
			for _, extent := range p.plan() {
				if err := p.empty(ctx, extent); err != nil {
					t.log.Debug("old messages are not carried forward yet", "error", err)
					break
				}
			}
		case <-ctx.Done():
			return
		}
	}
}

// plan returns the extents to be emptied, oldest first.
func (p *porter) plan() (chosen []storagemgr.Extent) {
	extents := p.replica.Extents()
	if len(extents) < 2 {
		return nil
	}
	p.planner.cramped = p.cramped.Swap(false) || p.planner.cramped
	_ = p.locked(func(state *queue.State) error { // after the term there is nothing to plan
		chosen = p.planner.plan(state, extents[:len(extents)-1])
		return nil
	})
	return chosen
}

// empty carries forward every kept message up to the end of an extent.
func (p *porter) empty(ctx context.Context, extent storagemgr.Extent) error {
	// On a full disk the reserve is drawn on for one extent at a time.
	kept := p.replica.Extents()
	mayUseReserve := len(kept) > 0 && kept[0].Last >= extent.Last
	for {
		var stragglers []queue.Straggler
		err := p.locked(func(state *queue.State) error {
			stragglers = state.Stragglers(extent.Last, carryStride)
			return nil
		})
		if err != nil || len(stragglers) == 0 {
			return err
		}
		records, size, unread := p.pack(stragglers)
		_, err = p.commit(ctx, storagemgr.Growing, records...)
		full := errors.Is(err, storagemgr.ErrNoRoom)
		if full {
			p.cramped.Store(true)
		}
		if errors.Is(err, storagemgr.ErrBusy) || full && mayUseReserve {
			_, err = p.commit(ctx, storagemgr.Upkeep, records...)
		}
		if err != nil {
			return err
		}
		if p.server.counters.carriedBytes.Add(size); unread != nil {
			return unread
		}
	}
}

// pack reads messages into carry records, as far as they can be read.
func (p *porter) pack(stragglers []queue.Straggler) (records [][]byte, size uint64, err error) {
	locations := make([]queue.Location, len(stragglers))
	for i, s := range stragglers {
		locations[i] = s.Location
	}
	read, err := p.reader.read(locations, func(i int, m *queue.Message) error {
		s, last := stragglers[i], len(records)-1
		if i == 0 || s.Queue != stragglers[i-1].Queue || len(records[last])+len(m.Body) > carryRecord {
			records, last = append(records, queue.CarryRecord(s.Queue)), last+1
		}
		records[last] = queue.AppendCarried(records[last], s.Seq, m)
		size += uint64(len(m.Headers) + len(m.Body))
		return nil
	})
	if err != nil {
		p.unreadable(stragglers[read], err)
	}
	return records, size, err
}
