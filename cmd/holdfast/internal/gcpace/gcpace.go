// Package gcpace fits Go's garbage collector to a node.
//
// A node keeps little in memory and passes a lot through it. The collector's usual
// pace follows what is kept, so it would run a hundred times a second under load, and
// double a large backlog's index at rest. Here it follows what passes through instead.
package gcpace

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/holdfast/holdfast/internal/timing"
)

const (
	interval = 100 * time.Millisecond
	// maxHeadroom is the most garbage that is let pile up for the sake of speed.
	maxHeadroom = 96 << 20
	// leastPercent is the garbage allowed at rest, as a share of the live heap.
	leastPercent = 40
	// leastLive is the heap that the runtime reckons with, however small the real one is.
	leastLive = 4 << 20
	// A burst is when the headroom passes burstHeadroom, and it is over under restHeadroom.
	burstHeadroom, restHeadroom = 32 << 20, 2 << 20
)

// Run sets the pace of the whole process until ctx ends. It leaves that to GOGC, if
// that is set.
func Run(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	ticker := timing.NewTicker(interval)
	defer ticker.Stop()
	samples := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}, {Name: "/gc/heap/live:bytes"}}
	for p := (pacer{}); ctx.Err() == nil; <-ticker.C {
		metrics.Read(samples)
		changed, rested := p.observe(samples[0].Value.Uint64(), samples[1].Value.Uint64())
		if changed {
			debug.SetGCPercent(p.percent)
		}
		if rested {
			debug.FreeOSMemory()
		}
	}
}

type pacer struct {
	allocated uint64
	// recent is about what was allocated in the last half second.
	recent   uint64
	bursting bool
	percent  int
}

// observe takes the runtime's figures, once for each interval. It reports whether
// percent has changed, and whether a burst has just ended.
func (p *pacer) observe(allocated, live uint64) (changed, rested bool) {
	p.recent, p.allocated = p.recent-p.recent/5+allocated-p.allocated, allocated
	rested = p.bursting && p.recent < restHeadroom
	p.bursting = p.recent > burstHeadroom || p.bursting && !rested

	wanted := max(leastPercent, int(100*min(p.recent, maxHeadroom)/max(live, leastLive)))
	// Setting it stops the world, so under load a small difference is left alone.
	if changed = wanted > p.percent*5/4 || wanted < p.percent*4/5 || wanted == leastPercent && p.percent != wanted; changed {
		p.percent = wanted
	}
	return changed, rested
}
