// Package gcpace fits Go's garbage collector to a node.
//
// A node has a small live heap and allocates quickly. Go normally lets garbage grow in
// proportion to the live heap, so it would collect a hundred times a second under load,
// and let an idle node with a large backlog use twice the memory of its index. Here the
// garbage allowed follows the recent rate of allocation instead.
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
	// maxHeadroom is the most garbage that may build up for the sake of speed.
	maxHeadroom = 96 << 20
	// leastPercent is the garbage allowed at rest, as a share of the live heap.
	leastPercent = 40
	// leastLive is the heap that the runtime assumes, however small the real one is.
	leastLive = 4 << 20
	// A burst begins when recent allocation passes burstHeadroom, and ends under restHeadroom.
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
		changed, burstEnded := p.observe(samples[0].Value.Uint64(), samples[1].Value.Uint64())
		if changed {
			debug.SetGCPercent(p.percent)
		}
		if burstEnded {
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
func (p *pacer) observe(allocated, live uint64) (changed, burstEnded bool) {
	p.recent, p.allocated = p.recent-p.recent/5+allocated-p.allocated, allocated
	burstEnded = p.bursting && p.recent < restHeadroom
	p.bursting = p.recent > burstHeadroom || p.bursting && !burstEnded

	wanted := max(leastPercent, int(100*min(p.recent, maxHeadroom)/max(live, leastLive)))
	// Setting it stops the world, so under load a small difference is left alone.
	changed = wanted > p.percent*5/4 || wanted < p.percent*4/5 || wanted == leastPercent && p.percent != wanted
	if changed {
		p.percent = wanted
	}
	return changed, burstEnded
}
