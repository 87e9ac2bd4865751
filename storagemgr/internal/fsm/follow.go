package fsm

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// following is the part of a term that only a replica has.
type following struct {
	// These are the primary's latest word; see Plan.
	first, commit cluster.Index
	urgent        bool

	standingDue, receiptDue time.Duration
	gap                     bool

	// backlogEnd is what was committed when the replica first had all that was.
	// It has caught up once it has applied that.
	backlogEnd cluster.Index
}

// onLive takes the primary's frames, each only after its own predecessor.
func (c *Core) onLive(m Live) {
	if c.state != cluster.ReplicaHealed || !c.live() {
		return
	}
	follow := &c.term.following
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
	follow.commit = max(follow.commit, m.Commit)
	if follow.backlogEnd == 0 && c.last.Index >= m.Commit {
		follow.backlogEnd = m.Commit
	}
}

// keepUp follows the primary's commit, until the frames that come next are gone.
func (c *Core) keepUp() trigger {
	follow := &c.term.following
	c.commit = max(c.commit, min(follow.commit, c.last.Index))
	if c.last.Index+1 < follow.first || c.term.intake != nil {
		return fellBehind
	}
	return ""
}

// answerPrimary repeats the healing reply until the replica is on the live path,
// and receipts from then on. So whatever waited for this replica completes with no
// new traffic.
func (c *Core) answerPrimary() {
	follow := &c.term.following
	switch {
	case !c.live():
		if c.due(&follow.standingDue, c.tuning.Retry) {
			c.send(c.assignment.Primary, c.standing())
		}
	case c.due(&follow.receiptDue, c.tuning.Repeat):
		c.send(c.assignment.Primary, Receipt{Synced: c.vouched(c.receipt.Index), Received: c.last.Index, Gap: follow.gap, Room: c.room})
	}
}
