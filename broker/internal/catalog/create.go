package catalog

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// FewGroups is the most groups that a queue's spec holds itself, and that an answer about a
// queue lists unasked. It was the first release's limit.
const FewGroups = 256

// Create adds a queue. If there is one with that name and equal settings, it returns that.
func (c *Catalog) Create(ctx context.Context, name string, given queueconf.Settings) (*Listing, error) {
	wanted := queue.NewSpec(given, newGroupID)
	err := checkPlain("queue", name)
	for i := range wanted.Groups {
		err = cmp.Or(err, checkPlain("group", wanted.Groups[i].Name))
		// A time comes to the oldest message, since there is none yet.
		c.takeStart(&wanted.Groups[i])
	}
	if err != nil {
		return nil, err
	}
	return c.createOrAccept(ctx, name, wanted, func(existing *Listing, spec *queue.Spec) error {
		differs := func(g queue.GroupSpec) bool {
			theirs := existing.Group(g.Name)
			return theirs == nil || !theirs.SameAs(g.Group)
		}
		if !spec.Settings.Equal(wanted.Settings) || existing.GroupCount() != len(wanted.Groups) || slices.ContainsFunc(wanted.Groups, differs) {
			return refusal.QueueExists.Errorf("queue %q exists with other settings; update it, or choose another name", name)
		}
		return nil
	})
}

// CreateStream adds a queue that has no group. If there is one with that name, it returns that,
// unless onExisting refuses its spec.
func (c *Catalog) CreateStream(ctx context.Context, name string, given queueconf.Settings, stream queueconf.Stream, onExisting func(*queue.Spec) error) (*Listing, error) {
	given.Groups = []queueconf.Group{}
	wanted := queue.NewSpec(given, newGroupID)
	wanted.Stream = &stream
	return c.createOrAccept(ctx, name, wanted, func(_ *Listing, spec *queue.Spec) error { return onExisting(spec) })
}

func (c *Catalog) createOrAccept(ctx context.Context, name string, wanted *queue.Spec, check func(*Listing, *queue.Spec) error) (*Listing, error) {
	return c.create(ctx, name, wanted, func(_ *Directory, existing *Listing) (bool, error) {
		if existing.Restoring {
			return false, refusal.QueueExists.Errorf("queue %q is being restored; let that finish, or delete the queue", name)
		}
		spec, err := existing.Spec()
		if err != nil {
			return false, err
		}
		return true, check(existing, spec)
	})
}

// create adds a queue to the ledger. If the name is taken, onExisting accepts the queue
// that has it, refuses, or deletes that queue.
func (c *Catalog) create(ctx context.Context, name string, spec *queue.Spec, onExisting func(*Directory, *Listing) (accept bool, err error)) (*Listing, error) {
	if err := names.Check("queue", name); err != nil {
		return nil, refusal.BadName.Errorf("%v", err)
	}
	own, _ := split(spec)
	if err := cmp.Or(spec.AllSettings().Check(), c.checkAlone(own)); err != nil {
		return nil, err
	}
	// The ledger itself refuses a name that is taken. So a queue that looks new, and has
	// no subjects to check, is first tried without waiting for a current Directory.
	d, _ := c.Watch()
	for mustWait := !c.raised() || d.Revision() == 0 || d.Get(name) != nil || len(*spec.Settings.Subjects) > 0; ; mustWait = true {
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
		if created, err := c.tryCreate(ctx, d, name, spec); !errors.Is(err, errOvertaken) {
			return created, err
		}
	}
}

// split returns a new queue's spec as it is stored, and the groups that are kept apart from it.
func split(spec *queue.Spec) (own *queue.Spec, apart []queue.GroupSpec) {
	if len(spec.Groups) > FewGroups || slices.ContainsFunc(spec.Groups, func(g queue.GroupSpec) bool { return g.Consumer != nil }) {
		return spec.WithGroups(nil), spec.Groups
	}
	return spec.WithGroups(spec.Groups), nil
}

func (c *Catalog) tryCreate(ctx context.Context, d *Directory, name string, spec *queue.Spec) (*Listing, error) {
	raised := c.raised()
	if !raised {
		if err := checkLevel1(name, spec); err != nil {
			return nil, err
		}
	}
	condition, err := d.checkSubjects(name, *spec.Settings.Subjects, nil)
	if err != nil {
		return nil, err
	}
	own, apart := split(spec)
	own.Created = c.stamp(raised)
	var created csl.Queue
	if apart == nil {
		created, err = c.config.Ledger.CreateQueue(ctx, name, own.Encode(), condition)
	} else {
		created, err = c.config.Ledger.ChangeQueue(ctx, csl.QueueChange{
			Queue: csl.Queue{Name: name}, Settings: own.Encode(), Groups: storedApart(apart), IfCatalog: condition,
		})
	}
	if err != nil {
		return nil, ledgerError(err)
	}
	return newListing(created, nil), nil
}
