package catalog

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// A change is checked against a Directory, and the ledger makes it only if what it was
// checked against still stands. Otherwise it is checked again.

// overtaken reports whether the ledger refused a change because another came first.
func overtaken(err error) bool {
	return errors.Is(err, csl.ErrConflict) || errors.Is(err, csl.ErrQueueExists) || errors.Is(err, csl.ErrNotFound)
}

func ledgerError(err error) error {
	if errors.Is(err, csl.ErrRefused) {
		return refusal.Limit.Errorf("%v", err)
	}
	return refusal.OutcomeUnknown.Errorf("the ledger may yet make the change (%v); see holdfast status", err)
}

func newGroupID() queue.GroupID {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	return queue.GroupID(binary.LittleEndian.Uint64(random[:]) | 1)
}

// checkAlone refuses a spec that is wrong whatever other queues there are.
func (c *Catalog) checkAlone(spec *queue.Spec) error {
	if err := spec.Settings.Check(); err != nil || c.config.Admit == nil {
		return err
	}
	return c.config.Admit(spec)
}

// checkSubjects refuses subjects that another queue captures. It returns the revision
// that the catalog must keep for the check to hold, or zero for any.
func (d *Directory) checkSubjects(name string, subjects, had []string) (csl.Revision, error) {
	var condition csl.Revision
	for _, subject := range subjects {
		if other, theirs := d.overlap(subject, name); other != nil {
			unlisted := ""
			if other.Restoring {
				unlisted = "; that queue is not fully restored, so finish its restore or delete it"
			}
			return 0, refusal.SubjectOverlap.Errorf("subject %q overlaps %q, which queue %q captures%s", subject, theirs, other.Name, unlisted)
		}
		if !slices.Contains(had, subject) {
			condition = d.source.Revision()
		}
	}
	return condition, nil
}

// Create adds a queue. If there is one with that name and equal settings, it returns that.
func (c *Catalog) Create(ctx context.Context, name string, given queueconf.Settings) (*Listing, error) {
	wanted := queue.NewSpec(given, newGroupID)
	return c.create(ctx, name, wanted, func(_ *Directory, existing *Listing) (bool, error) {
		if existing.Restoring {
			return false, refusal.QueueExists.Errorf("queue %q is being restored; let that finish, or delete the queue", name)
		}
		spec, err := existing.Spec()
		if err == nil && !spec.Settings.Equal(wanted.Settings) {
			err = refusal.QueueExists.Errorf("queue %q exists with other settings; update it, or choose another name", name)
		}
		return true, err
	})
}

// BeginRestore adds an empty queue that is Restoring, in place of any that an earlier
// restore left unfinished. Its groups get new IDs, so that no delivery from the cluster
// that was backed up can be confirmed in this one.
func (c *Catalog) BeginRestore(ctx context.Context, name string, saved *queue.Spec) (*Listing, error) {
	spec := queue.NewSpec(saved.Settings, newGroupID)
	spec.Restoring = true
	for group, own := range spec.Groups {
		own.Paused = saved.Groups[group].Paused
		spec.Groups[group] = own
	}
	return c.create(ctx, name, spec, func(d *Directory, existing *Listing) (bool, error) {
		if !existing.Restoring {
			return false, errRestoreOverwrites(name)
		}
		// The other restore may open it at any moment, and then it must stay.
		if err := c.config.Ledger.DeleteQueueIf(ctx, existing.entry, d.source.Revision()); err != nil && !overtaken(err) {
			return false, ledgerError(err)
		}
		return false, nil
	})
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

// create adds a queue to the ledger. If the name is taken, onExisting accepts the queue
// that has it, refuses, or deletes that queue.
func (c *Catalog) create(ctx context.Context, name string, spec *queue.Spec, onExisting func(*Directory, *Listing) (accept bool, err error)) (*Listing, error) {
	if err := names.Check("queue", name); err != nil {
		return nil, refusal.BadName.Errorf("%v", err)
	}
	if err := c.checkAlone(spec); err != nil {
		return nil, err
	}
	// The ledger itself refuses a name that is taken. So a queue that looks new, and has
	// no subjects to check, is first tried without waiting for a current Directory.
	d, _ := c.Watch()
	subjects := *spec.Settings.Subjects
	for mustWait := d.Revision() == 0 || d.Get(name) != nil || len(subjects) > 0; ; mustWait = true {
		if mustWait {
			current, err := c.Current(ctx)
			if err != nil {
				return nil, err
			}
			d = current
		}
		if existing := d.Get(name); existing != nil {
			if accept, err := onExisting(d, existing); accept || err != nil {
				return existing, err
			}
			continue
		}
		condition, err := d.checkSubjects(name, subjects, nil)
		if err != nil {
			return nil, err
		}
		switch created, err := c.config.Ledger.CreateQueue(ctx, name, spec.Encode(), condition); {
		case err == nil:
			return newListing(created), nil
		case !overtaken(err):
			return nil, ledgerError(err)
		}
	}
}

// Amend changes the spec of a queue that clients may use.
func (c *Catalog) Amend(ctx context.Context, name string, edit Edit) (*Listing, error) {
	return c.amend(ctx, func(d *Directory) (*Listing, error) { return d.Usable(name) }, edit)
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
	return c.amend(ctx, find, func(_ string, spec *queue.Spec) error {
		spec.Restoring = false
		return nil
	})
}

func (c *Catalog) amend(ctx context.Context, find func(*Directory) (*Listing, error), edit Edit) (*Listing, error) {
	for {
		d, err := c.Current(ctx)
		if err != nil {
			return nil, err
		}
		q, err := find(d)
		if err != nil {
			return nil, err
		}
		if amended, err := c.tryAmend(ctx, d, q, edit); !overtaken(err) {
			return amended, err
		}
	}
}

func (c *Catalog) tryAmend(ctx context.Context, d *Directory, q *Listing, edit Edit) (*Listing, error) {
	spec, err := q.Spec()
	if err != nil {
		return nil, err
	}
	if err := edit(q.Name, spec); err != nil {
		return nil, err
	}
	spec.Settings = spec.Settings.Over(queueconf.Settings{}) // sorts
	entry := q.entry
	entry.Settings = spec.Encode()
	if bytes.Equal(entry.Settings, q.entry.Settings) {
		return q, nil
	}
	if err := c.checkAlone(spec); err != nil {
		return nil, err
	}
	condition, err := d.checkSubjects(q.Name, *spec.Settings.Subjects, q.Subjects)
	if err != nil {
		return nil, err
	}
	switch updated, err := c.config.Ledger.UpdateQueue(ctx, entry, condition); {
	case err == nil:
		return newListing(updated), nil
	case overtaken(err):
		return nil, err
	default:
		return nil, ledgerError(err)
	}
}

// Delete removes a queue, unless it is gone already.
func (c *Catalog) Delete(ctx context.Context, q *Listing) error {
	if err := c.config.Ledger.DeleteQueueIf(ctx, q.entry, 0); err != nil && !errors.Is(err, csl.ErrNotFound) {
		return ledgerError(err)
	}
	return nil
}
