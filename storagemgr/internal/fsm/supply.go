package fsm

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// pendingFetch is a peer's Fetch that waits for the read lane. There is at most one for
// each peer and purpose.
type pendingFetch struct {
	from  cluster.NodeID
	fetch Fetch
}

// onFetch serves any replica of the lease, in any state. Even a lost replica's
// frames are good: the asker checks each by its position.
func (c *Core) onFetch(from cluster.NodeID, m Fetch) {
	if out := c.outgoingTo(from); out != nil && m.Purpose == ForSnapshot {
		out.heard = c.now
	}
	c.lease.fetches = slices.DeleteFunc(c.lease.fetches, func(r pendingFetch) bool {
		return r.from == from && r.fetch.Purpose == m.Purpose
	})
	c.lease.fetches = append(c.lease.fetches, pendingFetch{from: from, fetch: m})
}

func (c *Core) readTask() Task {
	for i := 0; i < len(c.lease.fetches); {
		r := c.lease.fetches[i]
		index := r.fetch.From.Index
		have := index >= c.log.First && c.log.History.Holds(r.fetch.From) && !c.log.Holes.Contains(index)
		if have && !c.maySupply(r.from) {
			i++
			continue
		}
		c.lease.fetches = slices.Delete(c.lease.fetches, i, i+1)
		if have {
			span := filestore.Span{First: index, Last: min(r.fetch.Through, c.log.History.Last.Index)}
			return &Read{Span: span, MaxBytes: c.tuning.Chunk, lease: c.lease.id, to: r.from, fetch: &r.fetch}
		}
		c.send(r.from, Supply{Purpose: r.fetch.Purpose, From: index, First: c.firstSupplied()})
	}
	return c.backlogTask()
}

func (t *Read) done(c *Core) {
	c.suspect(t.Damaged)
	if len(t.Frames) == 0 {
		c.stale, c.readNothing = true, true
	}
	if t.lease != c.lease.id {
		return
	}
	c.spend(sizeOf(t.Frames))
	if t.fetch == nil {
		c.onBacklog(t)
		return
	}
	if len(t.Frames) > 0 && c.state == cluster.PrimaryReplicating && t.fetch.Purpose != ForRepair {
		c.lease.progress = c.now
	}
	supply := Supply{Purpose: t.fetch.Purpose, From: t.Span.First, First: c.firstSupplied(), Frames: t.Frames}
	if i := slices.IndexFunc(t.Frames, c.changedSinceApplied); i >= 0 && supply.Purpose == ForCatchUp {
		supply.First, supply.Frames = t.Frames[i].Index()+1, t.Frames[:i]
	}
	c.send(t.to, supply)
}

// changedSinceApplied reports whether the checkpoint may have the effects of records that a recovery has
// since given up. Whoever applied the frame now would come to another state, so it needs a snapshot.
func (c *Core) changedSinceApplied(frame filestore.Frame) bool {
	return frame.Salvaged() && frame.Index() <= c.log.Checkpoint.Index
}

// firstSupplied returns a Supply's First. One who lacks an earlier frame asks its sender for
// a snapshot, which an emptied replica cannot give.
func (c *Core) firstSupplied() cluster.Index {
	if c.emptied() {
		return 0
	}
	return c.log.First
}

// maySupply limits the rate of catch-up, unless a commit waits for it.
func (c *Core) maySupply(node cluster.NodeID) bool { return c.budget >= 0 || c.urgent(node) }

func (c *Core) spend(bytes int) { c.budget = max(c.budget-int64(bytes), -c.burst()) }

func (c *Core) refill(elapsed time.Duration) {
	c.budget = min(c.burst(), c.budget+int64(elapsed.Seconds()*float64(c.tuning.CatchUpRate)))
}

// burst is how far the budget may run either way: enough to bridge two ticks.
func (c *Core) burst() int64 {
	return max(int64(c.tuning.Chunk), int64(c.tuning.Retry.Seconds()*float64(c.tuning.CatchUpRate)))
}
