package sim

import (
	"errors"
	"io/fs"
	"strings"
	"syscall"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// This file checks what one replica does. The oracle checks what they do together.

func (s *shell) noteRequest(message packet) {
	if request, ok := message.Message.(fsm.SnapshotRequest); ok {
		if _, seen := s.requested[request.ID]; !seen {
			s.requested[request.ID] = s.core.Applied()
		}
	}
}

func (s *shell) checkSent(message packet) {
	o := &s.w.oracle
	switch m := message.Message.(type) {
	case fsm.Live:
		o.saw(m.Frames)
		o.claimed(s.node, m.Commit)
	case fsm.Plan:
		o.claimed(s.node, m.Commit)
	case fsm.Supply:
		o.saw(m.Frames)
	case fsm.Advisory:
		o.advised(s.node, message.Lease, m.Status == advisories.Active)
	case fsm.Receipt:
		if synced := o.copies[s.node.index].log.History.Last; synced.Lease < message.Lease || synced.Index < m.Synced {
			s.w.violate("false receipt: %v, with its log synced through %v", message, synced)
		}
	}
}

func (s *shell) checkTransition(change fsm.Transition) {
	w, id := s.w, s.node.id
	_, member := s.process.view.assignment.Replica(id)
	switch {
	case change.To == cluster.Offline && change.From.Primary() && !member,
		change.To == cluster.Dropped && change.From != cluster.Offline:
		w.violate("drop out of order: %s went from %v to %v", id, change.From, change.To)
	case change.From == cluster.PrimaryCatchingUp && change.To == cluster.PrimaryGathering && change.Lease == w.oracle.copies[s.node.index].gatheredIn:
		w.counters["logs passed over"]++
	case change.To == cluster.PrimaryGathering:
		w.oracle.copies[s.node.index].gatheredIn = change.Lease
	case change.Cause != nil && !s.explainedByFault(change.Cause):
		w.violate("failure with no fault: %s: %v", id, change.Cause)
	case change.Cause != nil:
		w.counters["replica failures"]++
	}
}

// explainedByFault reports whether an injected fault accounts for a replica's failure.
func (s *shell) explainedByFault(cause error) bool {
	_, damage := errors.AsType[*filestore.Damage](cause)
	return errors.Is(cause, errDisk) || errors.Is(cause, errFault) || errors.Is(cause, syscall.ENOSPC) ||
		strings.Contains(cause.Error(), "lane: no progress") ||
		s.node.everDamaged && (damage || wroteIntoBadSector(cause) || strings.Contains(cause.Error(), "damaged") || strings.Contains(cause.Error(), "checksum"))
}

// wroteIntoBadSector reports the one way in which an unreadable sector may fail a replica without
// having been taken for damage. A disk in memory refuses a write with EIO for no other reason.
func wroteIntoBadSector(cause error) bool {
	failed, ok := errors.AsType[*fs.PathError](cause)
	return ok && errors.Is(failed, syscall.EIO) && failed.Op != "read"
}

func (s *shell) checkBefore(j *job) {
	w := s.w
	switch t := j.Task.(type) {
	case *fsm.Write:
		w.oracle.saw(t.Frames)
	case *fsm.Heal:
		w.oracle.saw(t.Frames)
	case *fsm.SetPrimary:
		if t.Primary != (fsm.ActivePrimary{}) && t.Primary.Node != s.node.id && w.oracle.leases[t.Primary.Lease].announcer != w.node(t.Primary.Node) {
			w.violate("primary set too soon: %s takes frames from %+v, which never said that it was active", s.node.id, t.Primary)
		}
	case *fsm.Remove:
		record, member := w.ledger.partition().Replica(s.node.id)
		if id, err := filestore.ReadIdentity(s.node.disk, storeDir); err == nil && member && id.Store == record.Store {
			w.violate("live store removed: %s removes %v, which the ledger counts on", s.node.id, id.Store)
		}
		if s.process.handles != 0 {
			w.violate("drop out of order: %s removes its store with %d files open", s.node.id, s.process.handles)
		}
	}
}

func (s *shell) checkAfter(j *job, done fsm.Done) {
	w := s.w
	if crash, ok := errors.AsType[*panics.Error](done.Err); ok {
		w.violate("panic: %s: %v\n%s", s.node.id, crash, crash.Stack)
	}
	if done.Err == nil {
		s.checkResult(j.Task)
	}
	if j.Lane == fsm.DiskLane && done.Log.Identity.Store != 0 {
		w.oracle.synced(s.node, j.lease, done.Log)
	}
	switch j.Task.(type) {
	case *fsm.Close:
		clear(s.pinned)
		clear(s.requested)
	case *fsm.Install:
		clear(s.pinned)
		if s.machine.paused != (done.Err != nil) {
			w.violate("services misused: paused is %t on %s, after an install that ended with %v", s.machine.paused, s.node.id, done.Err)
		}
	}
}

func (s *shell) checkResult(task fsm.Task) {
	w := s.w
	switch t := task.(type) {
	case *fsm.Open:
		if t.Recovery.Lost != "" {
			w.counters["stores found lost"]++
			if !s.node.damaged {
				w.violate("lost with no damage: %s: %s", s.node.id, t.Recovery.Lost)
			}
		}
	case *fsm.SetPrimary:
		s.checkStoreRefusesOthers(t.Primary)
	case *fsm.Heal:
		if t.Cut {
			w.counters["cuts"]++
		}
	case *fsm.Repair:
		w.counters["repairs"]++
	case *fsm.Install:
		w.counters["snapshots installed"]++
	case *fsm.Remove:
		w.counters["drops"]++
		w.oracle.copies[s.node.index] = storeCopy{}
		if t.SetAside != "" && !s.node.everDamaged && !s.process.diskFaultFired {
			w.violate("store set aside: %s, which was never damaged, moved its own to %s", s.node.id, t.SetAside)
		}
	case *fsm.Pin:
		if t.Damaged {
			return
		}
		s.pinned[t.ID] = true
		switch applied, asked := s.requested[t.ID]; {
		case !asked:
			w.violate("snapshot unasked: %s", s.node.id)
		case t.Manifest.History.Last.Index < applied:
			w.violate("snapshot not flushed: %s pins %v, but had applied %d", s.node.id, t.Manifest.History.Last, applied)
		}
	case *fsm.Stage:
		if t.Rejected {
			w.counters["snapshots rejected"]++
		}
	case *fsm.Release:
		delete(s.pinned, t.ID)
	}
}

// checkStoreRefusesOthers offers the store what no correct core would: frames from the primaries
// of this lease and the last, and from its neighbour, whether it is set to them or not.
func (s *shell) checkStoreRefusesOthers(open fsm.ActivePrimary) {
	w, lease := s.w, s.process.view.assignment.Lease
	for _, primary := range [...]fsm.ActivePrimary{
		{Node: w.oracle.leases[lease].assignment.Primary, Lease: lease},
		{Node: w.oracle.leases[lease].assignment.Primary, Lease: lease - 1},
		{Node: w.nodes[(s.node.index+1)%len(w.nodes)].id, Lease: lease},
	} {
		if primary != open && !errors.Is(s.machine.store.Append(primary.Node, primary.Lease, nil), filestore.ErrNotActivePrimary) {
			w.violate("primary not enforced: the store of %s takes frames from %+v while set to %+v", s.node.id, primary, open)
		}
	}
}

func (s *shell) checkFinished() {
	if s.process.handles != 0 {
		s.w.violate("leak: %s has finished with %d files open", s.node.id, s.process.handles)
	}
}
