package csl

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"iter"

	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// Group is the ledger's record of one of a queue's groups. Changing one costs the same however
// many there are. A queue has at most 16,384, whose names and settings total at most 16 MiB.
type Group struct {
	// Name and Settings are as for a Queue, but the settings are never empty.
	Name     string
	Settings []byte
}

// Groups is a queue's groups at one revision. It never changes, and is cheap to copy and to keep.
type Groups struct {
	kept ledgerstate.Groups
	// ownRevision is the queue's OwnRevision, if a group has changed since.
	ownRevision Revision
}

// Len counts the groups.
func (gs Groups) Len() int { return gs.kept.Len() }

// Revision is the catalog's at the named group's last change, or zero if there is no such group.
func (gs Groups) Revision(name string) Revision { return Revision(gs.kept.Get(name).Revision) }

// Changes is as for a Catalog. The other set is of the same queue, or is the zero Groups.
func (gs Groups) Changes(since Groups) iter.Seq2[Group, bool] {
	return func(yield func(Group, bool) bool) {
		gs.kept.Changes(since.kept)(func(g ledgerstate.Group, exists bool) bool {
			return yield(Group{g.Name, g.Settings}, exists)
		})
	}
}

// OwnRevision is the catalog's revision at the last change to the queue's Settings.
func (q Queue) OwnRevision() Revision { return cmp.Or(q.Groups.ownRevision, q.Revision) }

// QueueChange is a change to a queue and some of its groups, which is made whole or not at all.
type QueueChange struct {
	// Queue is as the caller has read it. With no ID, it gives the name of a queue to create.
	Queue Queue
	// Settings, unless empty, replace the queue's.
	Settings []byte
	// Groups are added or replaced. One with no Settings is removed.
	Groups []Group
	// IfAllGroups is for a change that was checked against other groups than those that it changes.
	IfAllGroups bool
	// Delete removes the queue as DeleteQueue does, at any feature level. Only IfCatalog applies to that.
	Delete bool
	// IfCatalog is as for CreateQueue.
	IfCatalog Revision
}

// ChangeQueue needs feature level 2. It fails as CreateQueue or UpdateQueue would, but only the
// queue's settings and the groups that it changes must be as they are in change.Queue. So
// concurrent changes to different groups all succeed.
func (l *Ledger) ChangeQueue(ctx context.Context, change QueueChange) (Queue, error) {
	q := change.Queue
	if change.Delete {
		return l.changeQueue(ctx, ledgerstate.DeleteQueue, Queue{Name: q.Name, ID: q.ID}, change.IfCatalog)
	}
	command := ledgerstate.Command{
		Kind: ledgerstate.AmendQueue, IfCatalog: ledgerstate.Revision(change.IfCatalog),
		Queue: ledgerstate.Queue{
			Name: q.Name, ID: ledgerstate.QueueID(q.ID), OwnRevision: ledgerstate.Revision(q.OwnRevision()), Settings: bytes.Clone(change.Settings),
		},
	}
	if q.ID == 0 {
		command.Kind = ledgerstate.CreateQueue
	}
	if change.IfAllGroups {
		command.Queue.Revision = ledgerstate.Revision(q.Revision)
	}
	for _, g := range change.Groups {
		command.Groups = append(command.Groups, ledgerstate.Group{Name: g.Name, Revision: q.Groups.kept.Get(g.Name).Revision, Settings: bytes.Clone(g.Settings)})
	}
	if err := l.checkChange(command); err != nil {
		return Queue{}, err
	}
	outcome := l.submit(ctx, command)
	return queueOf(outcome.Queue), outcome.Err
}

// checkChange refuses a command that must not enter the log. An older build would stop at one
// of level 2, and one that cannot be encoded would fail its whole batch.
func (l *Ledger) checkChange(command ledgerstate.Command) error {
	if err := cmp.Or(l.summary.load().state.CheckLevel(command), command.Queue.Validate()); err != nil {
		return err
	}
	for _, g := range command.Groups {
		if err := g.Validate(); err != nil {
			return err
		}
	}
	if command.Size() > ledgerstate.MaxCommandBytes {
		return fmt.Errorf("%w: the groups that change at once may take at most %d MiB; add fewer at a time", ErrRefused, ledgerstate.MaxCommandBytes>>20)
	}
	return nil
}
