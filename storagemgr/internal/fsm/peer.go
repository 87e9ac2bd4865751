package fsm

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

// leading is the part of a leaseState that only its primary has.
type leading struct {
	peers     []*peer
	surveyDue time.Duration

	// skipped lists the replicas whose logs had a frame that nobody could supply,
	// and unsupplied is the latest such frame.
	skipped    []cluster.NodeID
	unsupplied cluster.Index
	// awaitingUntorn is set while there are enough answers only if those of torn replicas count.
	awaitingUntorn bool

	advisory    advisories.Advisory
	advisoryDue time.Duration

	// drainBy is when a hand-over stops waiting, or zero when none has begun.
	drainBy time.Duration
	flushed bool

	barrier barrier
	// leaseSeen is the latest lease that any peer has shown.
	leaseSeen cluster.LeaseID
}

// peer is what a primary knows of another replica, in this lease.
type peer struct {
	node  cluster.NodeID
	heard time.Duration
	room  filestore.Room
	grant space.Grant
	// hasGranted tells a grant of nothing from no word of its disk.
	hasGranted bool

	// answer is its latest LogStatus.
	answer  *LogStatus
	healed  bool
	planned bool

	// streaming is set while it is on the live path. It has synced through match,
	// and frames before next have been sent.
	streaming      bool
	match, next    cluster.Index
	unacknowledged []sentFrames
	inFlight       int
	sentCommit     cluster.Index
	lastSent       time.Duration
	rewindDue      time.Duration
	// advanced is when a receipt last showed it to have synced more than before, or everything.
	advanced time.Duration

	echoed ProbeID
}

// sentFrames is one message of frames that no receipt has covered yet.
type sentFrames struct {
	last  cluster.Index
	bytes int
}

func (c *Core) beginLeading() {
	c.beginLease()
	c.lastLed = c.lease.id
	c.lease.leading.advisory = advisories.Advisory{Partition: c.partition, Node: c.node, Lease: c.lease.id}
	c.listPeers()
}

// listPeers follows the assignment, whose learners come and go within a lease.
func (c *Core) listPeers() {
	var peers []*peer
	for _, node := range c.others() {
		p := c.peer(node)
		if p == nil {
			p = &peer{node: node, heard: c.now}
		}
		peers = append(peers, p)
	}
	c.lease.leading.peers = peers
}

func (c *Core) others() []cluster.NodeID {
	var nodes []cluster.NodeID
	for _, r := range c.assignment.Replicas {
		if r.Node != c.node {
			nodes = append(nodes, r.Node)
		}
	}
	return nodes
}

// peer returns nil unless this replica is the primary and node is another.
func (c *Core) peer(node cluster.NodeID) *peer {
	peers := c.lease.leading.peers
	if i := slices.IndexFunc(peers, func(p *peer) bool { return p.node == node }); i >= 0 {
		return peers[i]
	}
	return nil
}

func (c *Core) responsive(p *peer) bool { return c.now-p.heard <= c.tuning.Patience }

// advancing reports whether a peer is on the live path, and its receipts keep coming and show
// that it syncs what it lacks. One that hears nothing from the primary may still repeat its last.
func (c *Core) advancing(p *peer) bool {
	return p.streaming && c.now-p.heard <= 2*c.tuning.Repeat && c.now-p.advanced <= 3*c.tuning.Repeat
}

// keepingUp reports whether a peer is advancing, and has been sent all that is committed.
func (c *Core) keepingUp(p *peer) bool { return c.advancing(p) && p.next > c.commit }

// majority reports whether the chosen peers, with this replica if self is set,
// are a majority of each replica set.
func (c *Core) majority(self bool, chosen func(*peer) bool) bool {
	return c.assignment.Majority(func(node cluster.NodeID) bool {
		if node == c.node {
			return self
		}
		p := c.peer(node)
		return p != nil && chosen(p)
	})
}

// urgent reports whether commits may be waiting for the node. If so, it is neither
// throttled nor paused because its disk is full.
func (c *Core) urgent(node cluster.NodeID) bool {
	if c.state != cluster.PrimaryActive {
		return true
	}
	it := c.peer(node)
	exhausted := it != nil && it.room == filestore.Exhausted
	return !c.majority(true, func(p *peer) bool {
		switch {
		case p == it || !c.advancing(p):
			return false
		case p.room == filestore.Exhausted:
			// Of two that are out of room, the one with no backlog to write takes the frames.
			return exhausted && it.match < c.commit && p.match >= c.commit
		}
		return p.match >= c.commit || exhausted && c.keepingUp(p)
	})
}

// pausedForRoom reports whether frames are kept from a peer so as not to use up the last
// of its disk.
func (c *Core) pausedForRoom(p *peer) bool { return p.room == filestore.Exhausted && !c.urgent(p.node) }

// firstFor returns the oldest frame that the primary will send a peer. A peer that is
// paused for room is offered only what the checkpoint needs. So it takes a snapshot as soon
// as that can replace its whole log, which is how it gets its room back.
func (c *Core) firstFor(p *peer) cluster.Index {
	if c.pausedForRoom(p) {
		return c.log.Needed
	}
	return c.log.First
}
