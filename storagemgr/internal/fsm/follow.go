package fsm

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// following is the part of a leaseState that only a replica has.
type following struct {
	// These are the latest from the primary; see Plan.
	first, commit cluster.Index
	urgent        bool

	statusDue, receiptDue time.Duration
	gap                   bool

	// backlogEnd is what was committed when the replica first had all that was.
	// It has caught up once it has applied that.
	backlogEnd cluster.Index
}

// onLive takes the primary's frames, each only after its own predecessor.
func (c *Core) onLive(m Live) {
	if c.state != cluster.ReplicaHealed || !c.live() {
		return
	}
	follow := &c.lease.following
	gap := m.Next > c.last.Index+1
	// The primary's window bounds this too, but a resend starts a new window.
	room := 2*c.tuning.Window - sizeOf(c.unwritten)
	for _, frame := range m.Frames {
		if frame.Previous() == c.last && room > 0 {
			c.take(frame)
			room -= len(frame)
		}
	}
	if gap && !follow.gap || gap && len(m.Frames) == 0 {
		follow.receiptDue = c.now
	}
	follow.gap, follow.first = gap, m.First
	c.lease.granting.demand, c.lease.granting.heard = m.Demand, c.now
	follow.commit = max(follow.commit, m.Commit)
	// A late message's own commit may be from before this replica came back.
	if follow.backlogEnd == 0 && c.last.Index >= follow.commit {
		follow.backlogEnd = follow.commit
	}
}

// keepUp follows the primary's commit, until the frames that come next are gone.
func (c *Core) keepUp() trigger {
	follow := &c.lease.following
	c.commit = max(c.commit, min(follow.commit, c.last.Index))
	if c.last.Index+1 < follow.first || c.lease.incoming != nil {
		return fellBehind
	}
	return ""
}

// answerPrimary repeats the LogStatus until the replica is on the live path,
// and receipts from then on. So whatever waited for this replica completes with no
// new traffic.
func (c *Core) answerPrimary() {
	follow := &c.lease.following
	switch {
	case !c.live():
		if c.due(&follow.statusDue, c.tuning.Retry) {
			c.send(c.assignment.Primary, c.logStatus())
		}
	case c.due(&follow.receiptDue, c.tuning.Repeat):
		c.lease.granting.sent = c.allowance
		c.send(c.assignment.Primary, Receipt{
			Synced: c.countable(c.receipt.Index), Received: c.last.Index, Gap: follow.gap, Room: c.allowance.Room, Grant: c.allowance.Grant,
		})
	}
}
