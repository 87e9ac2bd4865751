package sim

import (
	"bytes"
	"path"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// oracle sees every disk and the ledger as they are, and works out from them what is
// committed. It relies on nothing that a core reports.
type oracle struct {
	w *world
	// leases is indexed by LeaseID, and copies by node.
	leases []leaseRecord
	copies []storeCopy
	// frames holds every frame that was ever sent or written.
	frames map[cluster.Position]filestore.Frame

	// committed is the one true log, from its first frame.
	committed filestore.History
	// digests holds the state machine's digest after each frame that any has applied.
	digests []uint64
	// acknowledged is the newest put to have been answered.
	acknowledged messageID
}

type leaseRecord struct {
	assignment cluster.Assignment
	// synced is the last of the lease's frames that each node synced before it knew
	// of a later lease. Only those copies can commit a frame.
	synced []cluster.Index
	// announcer is the node that said that it was active.
	announcer *node
}

// storeCopy is what a node's store last held.
type storeCopy struct {
	log        filestore.State
	gatheredIn cluster.LeaseID
}

func newOracle(w *world) oracle {
	return oracle{
		w: w, leases: make([]leaseRecord, 1), copies: make([]storeCopy, len(w.nodes)),
		frames: map[cluster.Position]filestore.Frame{}, digests: []uint64{0},
	}
}

// assigned notes the ledger's assignment. Within a lease, the replicas that count never change.
func (o *oracle) assigned(a cluster.Assignment) {
	for int(a.Lease) >= len(o.leases) {
		o.leases = append(o.leases, leaseRecord{assignment: a, synced: make([]cluster.Index, len(o.w.nodes))})
	}
	o.checkMajority(a)
}

func (o *oracle) advised(n *node, lease cluster.LeaseID, active bool) {
	record := &o.leases[lease]
	if record.assignment.Primary != n.id {
		o.w.violate("false primary: %s advises in lease %d", n.id, lease)
	}
	if active {
		record.announcer = n
	}
}

func (o *oracle) claimed(n *node, commit cluster.Index) {
	if commit > o.committed.Last.Index {
		o.w.violate("false commit: %s says that frame %d is committed", n.id, commit)
	}
}

func (o *oracle) saw(frames []filestore.Frame) {
	for _, frame := range frames {
		switch known, ok := o.frames[frame.Position()]; {
		case !ok:
			o.frames[frame.Position()] = frame
		case !bytes.Equal(known, frame):
			o.w.violate("forked position: %v names two frames", frame.Position())
		}
	}
}

// synced takes what a store holds after a task that was asked for in the given lease.
func (o *oracle) synced(n *node, lease cluster.LeaseID, log filestore.State) {
	w, before, last := o.w, o.copies[n.index].log, log.History.Last
	o.copies[n.index].log = log
	if held := o.committedIn(before); log.Identity.Store == before.Identity.Store && !n.rewound && o.committedIn(log) < held {
		w.violate("committed frames dropped: %s had them through %d, and now ends at %v", n.id, held, last)
	}
	if last.Lease > o.committed.Last.Lease && o.committedIn(log) < o.committed.Last.Index {
		w.violate("committed frames overruled: the log of %s, %v, lacks %v", n.id, log.History, o.committed.Last)
	}
	if last.Lease != lease || w.violation != nil {
		return
	}
	record := &o.leases[lease]
	record.synced[n.index] = max(record.synced[n.index], last.Index)
	for _, index := range record.synced {
		newer := index > o.committed.Last.Index && index <= last.Index
		if newer && record.assignment.Majority(func(id cluster.NodeID) bool { return record.synced[w.node(id).index] >= index }) {
			o.commit(cluster.Position{Lease: lease, Index: index})
		}
	}
}

// commit extends the true log to a frame, by way of each frame's own predecessor.
func (o *oracle) commit(through cluster.Position) {
	var chain []cluster.Position
	at := through
	for ; at.Index > o.committed.Last.Index; at = o.frames[at].Previous() {
		chain = append(chain, at)
	}
	if at != o.committed.Last {
		o.w.violate("forked history: %v is committed, but follows %v and not %v", through, at, o.committed.Last)
		return
	}
	for _, position := range slices.Backward(chain) {
		o.committed = o.committed.Extend(position)
	}
}

// committedIn returns how much of the true log a store holds.
func (o *oracle) committedIn(log filestore.State) cluster.Index {
	return log.History.Common(o.committed)
}

// checkMajority requires what is committed to be on a majority of the set that the
// ledger would fall back on, damaged disks aside.
func (o *oracle) checkMajority(a cluster.Assignment) {
	holders, size := 0, 0
	for _, r := range a.Replicas {
		if n := o.w.node(r.Node); r.Seat == cluster.Voter || r.Seat == cluster.Leaving {
			size++
			if n.stillDamaged() || o.committedIn(o.copies[n.index].log) == o.committed.Last.Index {
				holders++
			}
		}
	}
	if 2*holders <= size {
		o.w.violate("minority: only %d of %d replicas hold %v", holders, size, o.committed.Last)
	}
}

// applied checks a frame that a state machine has applied, and the state that it led to.
func (o *oracle) applied(m *machine, frame filestore.Frame) {
	w, position := o.w, frame.Position()
	switch {
	case !o.committed.Holds(position):
		w.violate("applied uncommitted: %s applied %v", m.node.id, position)
	case int(position.Index) == len(o.digests):
		o.digests = append(o.digests, m.digest)
	default:
		o.checkState(m)
	}
	if m.active && position.Lease == m.lease {
		if count := len(m.messages); count > 0 && m.messages[count-1].address.Frame == position.Index {
			o.acknowledged = max(o.acknowledged, m.messages[count-1].id)
		}
		w.counters["frames acknowledged"]++
		o.checkDurable(frame)
	}
}

func (o *oracle) checkState(m *machine) {
	if int(m.applied) >= len(o.digests) || o.digests[m.applied] != m.digest {
		o.w.violate("diverged: the state of %s after frame %d is not that of the others", m.node.id, m.applied)
	}
}

// checkDurable reads an acknowledged frame back from what a power cut would leave,
// since a store could be wrong about what it has synced.
func (o *oracle) checkDurable(frame filestore.Frame) {
	// Once the ledger has moved on, copies may have been dropped.
	a, position := o.w.ledger.partition().Assignment, frame.Position()
	if a.Lease != position.Lease {
		return
	}
	whole := o.w.chance(o.w.mix.audit)
	durable := func(id cluster.NodeID) bool {
		n := o.w.node(id)
		if n.stillDamaged() {
			return true
		}
		if o.copies[n.index].log.History.Last.Index < position.Index {
			return false
		}
		disk := n.durableCopy()
		return !whole && hasBytesOf(disk, frame) || opensWith(disk, position)
	}
	if !a.Majority(durable) {
		o.w.violate("not durable: a power cut now would leave %v on a minority", position)
	}
}

// hasBytesOf looks for a frame in the store's newest segments. That is cheap enough to do for every one.
func hasBytesOf(disk *vfs.Mem, frame filestore.Frame) bool {
	const saltedChecksum = 4
	for _, file := range slices.Backward(disk.Files()) {
		if path.Ext(file.Path) == ".segment" && strings.HasPrefix(file.Path, storeDir+"/log") {
			if data, err := vfs.ReadFile(disk, file.Path, file.Size); err == nil && bytes.Contains(data, frame[saltedChecksum:]) {
				return true
			}
		}
	}
	return false
}

// opensWith reads the whole store, and reports whether it has the frame or a checkpoint that covers it.
func opensWith(disk *vfs.Mem, position cluster.Position) bool {
	found := false
	verdict, err := filestore.Verify(disk, storeDir, func(at filestore.Located) {
		found = found || at.Frame.Position() == position
	})
	return err == nil && verdict.Lost == "" && (found || verdict.Needed > position.Index)
}

// stillDamaged ends a node's excuse once it has been repaired. It looks at most once a tick.
func (n *node) stillDamaged() bool {
	if n.damaged && n.w.now >= n.repairCheckDue {
		n.damaged, n.repairCheckDue = !n.repaired(), n.w.now+tick
	}
	return n.damaged
}
