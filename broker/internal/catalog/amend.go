package catalog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Amended is a queue after an Edit. The queue's own spec and the groups that the Edit changed
// are as it left them.
type Amended struct {
	*Listing
	// Touched names, in order, the groups that the Edit read by name, set or removed.
	Touched []string
}

// Amend changes a queue that clients may use, or its groups. An Edit that changes nothing writes nothing.
func (c *Catalog) Amend(ctx context.Context, name string, edit Edit) (Amended, error) {
	return c.amend(ctx, func(d *Directory) (*Listing, error) { return d.Usable(name) }, edit)
}

func (c *Catalog) amend(ctx context.Context, find func(*Directory) (*Listing, error), edit Edit) (Amended, error) {
	turn := turn{turns: &c.turns}
	defer turn.end()
	for {
		d, err := c.Current(ctx)
		if err != nil {
			return Amended{}, err
		}
		q, err := find(d)
		if err != nil {
			return Amended{}, err
		}
		a, err := c.prepare(d, q, edit)
		switch {
		case err != nil:
			return Amended{}, err
		case !a.ownChanged && len(a.draft.set) == 0:
			return Amended{q, a.touched}, nil
		case a.easilyOvertaken() && !turn.tryBegin(q.ID):
			if err := turn.begin(ctx, q.ID); err != nil {
				return Amended{}, refusal.Busy.Errorf("too many changes to queue %q are waiting for their turn; try again", q.Name)
			}
		default:
			if amended, err := a.commit(ctx); !errors.Is(err, errOvertaken) {
				return Amended{amended, a.touched}, err
			}
		}
	}
}

// amendment is one try at making an Edit.
type amendment struct {
	catalog   *Catalog
	directory *Directory
	draft     *Draft
	raised    bool

	ownChanged bool
	// Those of changed that are new have no ID until they are started.
	changed          []*queue.GroupSpec
	removed, touched []string
}

func (c *Catalog) prepare(d *Directory, q *Listing, edit Edit) (*amendment, error) {
	raised := c.raised()
	draft, err := newDraft(q, c.stamp(raised))
	if err != nil {
		return nil, err
	}
	before := draft.Spec.Encode()
	if err := edit(draft); err != nil {
		return nil, err
	}
	for _, g := range draft.set {
		if g != nil {
			err = cmp.Or(err, g.CheckTimes())
		}
	}
	if err != nil {
		return nil, err
	}
	spec := draft.Spec
	spec.Settings, spec.Groups = spec.Settings.Over(queueconf.Defaults()), nil
	spec.Settings.Groups = nil
	a := &amendment{catalog: c, directory: d, draft: draft, raised: raised, ownChanged: !bytes.Equal(before, spec.Encode())}
	a.touched = slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Clone(draft.read), maps.Keys(draft.set)))))
	a.changed, a.removed = draft.changes()
	return a, nil
}

// easilyOvertaken reports whether any other change to the queue would make this one try again.
func (a *amendment) easilyOvertaken() bool {
	return a.draft.dependsOnOtherGroups() || a.draft.base.groupsAreInside()
}

func (a *amendment) commit(ctx context.Context) (*Listing, error) {
	q, spec := a.draft.base, a.draft.Spec
	if err := a.checkGroups(ctx); err != nil {
		return nil, err
	}
	staysInside := !a.raised || q.groupsAreInside() && len(a.draft.set) == 0
	if staysInside {
		spec = spec.WithGroups(a.draft.allGroups())
	}
	change := csl.QueueChange{Queue: q.entry, IfAllGroups: a.draft.dependsOnOtherGroups()}
	if a.ownChanged || staysInside || q.groupsAreInside() {
		var err error
		if change.IfCatalog, err = a.checkOwn(spec); err != nil {
			return nil, err
		}
		change.Settings = spec.Encode()
	}
	ledger := a.catalog.config.Ledger
	if staysInside {
		change.Queue.Settings = change.Settings
		return a.listing(ledger.UpdateQueue(ctx, change.Queue, change.IfCatalog))
	}
	change.Groups = a.groupsToStore()
	return a.listing(ledger.ChangeQueue(ctx, change))
}

func (a *amendment) checkOwn(spec *queue.Spec) (ifCatalog csl.Revision, err error) {
	if err := a.catalog.checkAlone(spec); err != nil {
		return 0, err
	}
	if !a.raised {
		if err := checkLevel1(a.draft.Name, spec); err != nil {
			return 0, err
		}
	}
	return a.directory.checkSubjects(a.draft.Name, *spec.Settings.Subjects, a.draft.base.Subjects)
}

// checkGroups refuses a changed group that is wrong, and starts those that are new. The ledger
// holds concurrent changes to the same limit.
func (a *amendment) checkGroups(ctx context.Context) error {
	count := a.draft.base.GroupCount() - len(a.removed)
	for _, g := range a.changed {
		if err := g.Check(); err != nil {
			return err
		}
		if g.ID != 0 {
			continue
		}
		if count++; count > queueconf.MaxGroups {
			return refusal.Limit.Errorf("queue %q may have at most %d groups; remove some first", a.draft.Name, queueconf.MaxGroups)
		}
		if err := a.start(ctx, g); err != nil {
			return err
		}
	}
	return nil
}

// start gives a new group its identity, and works out where a time lies in the queue.
//
// A put that comes between the lookup and the group's record has a later seq, so the group
// never skips a message that the queue keeps and that was put at or after the time.
func (a *amendment) start(ctx context.Context, g *queue.GroupSpec) (err error) {
	c := a.catalog
	g.ID, g.Created = newGroupID(), c.stamp(a.raised)
	c.takeStart(g)
	if a.raised && g.FromSeq == 0 && !g.FromTime.IsZero() {
		at, _ := queueconf.Point{Time: g.FromTime}.When(g.Created)
		g.FromTime = at.UTC()
		g.FromSeq, err = c.config.SeqAt(ctx, a.draft.Name, at)
	}
	return err
}

// groupsToStore lists the changes, or all the groups if they are leaving the spec.
func (a *amendment) groupsToStore() (stored []csl.Group) {
	if a.draft.base.groupsAreInside() {
		return storedApart(a.draft.allGroups())
	}
	for _, g := range a.changed {
		stored = append(stored, csl.Group{Name: g.Name, Settings: g.Encode()})
	}
	for _, name := range a.removed {
		stored = append(stored, csl.Group{Name: name})
	}
	return stored
}

// listing takes the ledger's answer. It returns the directory's own listing if that differs
// only in other groups, so that concurrent callers do not each decode the others' changes.
func (a *amendment) listing(entry csl.Queue, err error) (*Listing, error) {
	if err != nil {
		return nil, ledgerError(err)
	}
	d, _ := a.catalog.Watch()
	newest := d.Get(entry.Name)
	changedAgain := func(group string) bool { return newest.entry.Groups.Revision(group) != entry.Groups.Revision(group) }
	if newest == nil || newest.entry.OwnRevision() != entry.OwnRevision() || slices.ContainsFunc(a.touched, changedAgain) {
		return newListing(entry, a.draft.base), nil
	}
	return newest, nil
}
