package catalog

import (
	"context"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// BeginRestore adds an empty queue that is Restoring, in place of any that an earlier
// restore left unfinished.
func (c *Catalog) BeginRestore(ctx context.Context, name string, saved *queue.Spec) (*Listing, error) {
	spec := saved.WithGroups(nil)
	spec.Restoring = true
	for _, g := range saved.Groups {
		spec.Groups = append(spec.Groups, restored(g))
	}
	return c.create(ctx, name, spec, func(d *Directory, existing *Listing) (bool, error) {
		if !existing.Restoring {
			return false, errRestoreOverwrites(name)
		}
		// The other restore may open it at any moment, and then it must stay.
		return false, c.delete(ctx, existing, d.source.Revision())
	})
}

// restored gives a saved group a new ID, so that no delivery from the cluster that was backed up
// can be confirmed in this one. It starts at the oldest message: the backup's items say what it owes.
func restored(saved queue.GroupSpec) queue.GroupSpec {
	saved.ID = newGroupID()
	return saved.Lasting()
}

// RestoreGroups adds saved groups to a queue that is Restoring, and may be repeated. The
// queue must have the ID, unless that is zero.
func (c *Catalog) RestoreGroups(ctx context.Context, name string, id queue.ID, saved []queue.GroupSpec) (*Listing, error) {
	amended, err := c.amend(ctx, func(d *Directory) (*Listing, error) { return d.Restoring(name, id) }, func(d *Draft) error {
		for _, g := range saved {
			d.SetGroup(restored(g))
		}
		return nil
	})
	return amended.Listing, err
}

// Restoring returns the named queue, if it is being restored and has the ID. Zero stands for any.
func (d *Directory) Restoring(name string, id queue.ID) (*Listing, error) {
	switch q := d.Get(name); {
	case q == nil:
		return nil, refusal.NoQueue.Errorf("queue %q is not being restored; start again from its first page", name)
	case id != 0 && q.ID != id:
		return nil, errRestoreReplaced(name)
	case !q.Restoring:
		return nil, errRestoreOverwrites(name)
	default:
		return q, nil
	}
}

func errRestoreReplaced(name string) error {
	return refusal.Conflict.Errorf("another restore, or a new queue, has taken the name %q since this restore began", name)
}

func errRestoreOverwrites(name string) error {
	return refusal.QueueExists.Errorf("queue %q exists, and a restore never overwrites one; delete it first", name)
}

// FinishRestore opens a queue to clients, if it is Restoring and checkWhole agrees.
// It must have the ID, unless that is zero.
func (c *Catalog) FinishRestore(ctx context.Context, name string, id queue.ID, checkWhole func(*Listing) error) (*Listing, error) {
	find := func(d *Directory) (*Listing, error) {
		switch q := d.Get(name); {
		case q == nil:
			return nil, refusal.NoSuchQueue(name)
		case id != 0 && q.ID != id:
			return nil, errRestoreReplaced(name)
		case q.Restoring:
			return q, checkWhole(q)
		default:
			return q, nil
		}
	}
	amended, err := c.amend(ctx, find, func(d *Draft) error {
		d.Spec.Restoring = false
		return nil
	})
	return amended.Listing, err
}
