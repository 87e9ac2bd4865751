// Package advisories judges a primary's announcements that it is active or passive.
//
// An advisory never names a primary: the ledger does. It counts only when its
// node and lease both match the ledger's. It can arrive before the ledger entry
// that it belongs to, or while the replica is still healing, and is then kept
// and judged later, since the next one may be a long time coming.
//
// Nothing here does I/O or is safe for concurrent use.
package advisories

import (
	"cmp"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// Status is what a primary says of itself.
type Status uint8

// The statuses.
const (
	Passive Status = iota
	Active
)

// Advisory is one announcement.
type Advisory struct {
	Partition cluster.PartitionID
	Node      cluster.NodeID
	Lease     cluster.LeaseID
	// Serial orders the announcements of one lease, from 1. A repeat keeps its serial.
	Serial uint64
	Status Status
}

// Then returns the announcement that follows a in its lease.
func (a Advisory) Then(status Status) Advisory {
	a.Serial, a.Status = a.Serial+1, status
	return a
}

func (a Advisory) newerThan(b Advisory) bool {
	return cmp.Or(cmp.Compare(a.Lease, b.Lease), cmp.Compare(a.Serial, b.Serial)) > 0
}

// Counts says how many advisories a Tracker has buffered, and how many it has dropped.
type Counts struct {
	Buffered   uint64
	StaleLease uint64
	WrongNode  uint64
}

// maxSenders bounds the buffer, which holds one advisory per sender. Past it the
// longest-kept is forgotten, and its sender's next repeat takes its place.
const maxSenders = 64

// Tracker follows the advisories of one partition. The zero Tracker is ready.
type Tracker struct {
	primary cluster.NodeID
	lease   cluster.LeaseID
	healing bool
	latest  Advisory
	buffer  []Advisory
	counts  Counts
}

// Update tells the tracker what the ledger says and whether the replica is
// healing, and judges the buffered advisories again.
func (t *Tracker) Update(assignment cluster.Assignment, healing bool) {
	if assignment.Lease != t.lease {
		t.latest = Advisory{}
	}
	t.primary, t.lease, t.healing = assignment.Primary, assignment.Lease, healing
	t.buffer = slices.DeleteFunc(t.buffer, t.judge)
}

// Offer takes an advisory from the network, new or repeated.
func (t *Tracker) Offer(a Advisory) {
	if t.judge(a) {
		return
	}
	i := slices.IndexFunc(t.buffer, func(b Advisory) bool { return b.Node == a.Node })
	switch {
	case i < 0:
		t.buffer = append(t.buffer[max(0, len(t.buffer)-maxSenders+1):], a)
	case a.newerThan(t.buffer[i]):
		t.buffer[i] = a
	default:
		return
	}
	t.counts.Buffered++
}

// judge accepts or drops an advisory, or returns false if it is too soon to.
func (t *Tracker) judge(a Advisory) bool {
	switch {
	case a.Lease < t.lease:
		t.counts.StaleLease++
	case a.Lease == t.lease && a.Node != t.primary:
		t.counts.WrongNode++
	case a.Lease > t.lease || t.healing:
		return false
	case a.newerThan(t.latest):
		t.latest = a
	}
	return true
}

// Active reports whether the ledger's primary is active, by the latest advisory
// that counts. It is never so for a replica that is healing.
func (t *Tracker) Active() bool { return !t.healing && t.latest.Status == Active }

// Counts returns the totals so far.
func (t *Tracker) Counts() Counts { return t.counts }
