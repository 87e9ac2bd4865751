package catalog

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// A change is checked against a Directory, and the ledger makes it only if what it was
// checked against still stands. Otherwise it is checked again.

// errOvertaken says that another change came first.
var errOvertaken = errors.New("another change came first")

// ledgerError explains the ledger's answer to a change.
func ledgerError(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, csl.ErrConflict), errors.Is(err, csl.ErrQueueExists), errors.Is(err, csl.ErrNotFound):
		return errOvertaken
	case errors.Is(err, csl.ErrRefused):
		return refusal.Limit.Errorf("%v", err)
	}
	return refusal.OutcomeUnknown.Errorf("the ledger may yet make the change (%v); see holdfast status", err)
}

func newGroupID() queue.GroupID {
	var random [8]byte
	_, _ = rand.Read(random[:]) // it never fails
	return queue.GroupID(binary.LittleEndian.Uint64(random[:]) | 1)
}

// raised reports whether this node has seen the cluster pass feature level 1.
func (c *Catalog) raised() bool {
	view, _ := c.config.Ledger.Watch()
	return view.Level > cluster.Level1
}

// stamp returns the time of creation of something new. Feature level 1 stores none.
func (c *Catalog) stamp(raised bool) time.Time {
	if !raised {
		return time.Time{}
	}
	return c.config.Now().UTC()
}

// takeStart turns a new group's From into what is stored.
func (c *Catalog) takeStart(g *queue.GroupSpec) {
	if at, byTime := g.From.When(c.config.Now()); byTime {
		g.FromTime = at.UTC()
	}
	g.FromNow, g.FromSeq = g.FromNow || g.From.Now, max(g.FromSeq, queue.Seq(g.From.Seq))
	g.From = queueconf.Point{}
}

// checkLevel1 refuses by name what the first release cannot store. The spec has all its groups.
func checkLevel1(name string, spec *queue.Spec) error {
	what := spec.AllSettings().NeedsLevel2()
	for i := range spec.Groups {
		switch g := &spec.Groups[i]; {
		case g.Consumer != nil:
			what = "a JetStream consumer"
		case g.FromSeq != 0 || !g.FromTime.IsZero() || g.LastPerSubject:
			what = "from with a sequence number or a time"
		}
	}
	switch {
	case spec.Stream != nil:
		what = "a JetStream stream"
	case !names.Plain(name):
		what = fmt.Sprintf("the queue name %q", name)
	case what == "":
		return nil
	}
	return refusal.BadSettings.Errorf("%s needs feature level 2, and the cluster is at level 1; see holdfast status", what)
}

// checkAlone refuses a spec, as it is to be stored, that is wrong whatever other queues there are.
func (c *Catalog) checkAlone(spec *queue.Spec) error {
	if err := spec.AllSettings().Check(); err != nil || c.config.Admit == nil {
		return err
	}
	return c.config.Admit(spec)
}

// checkSubjects refuses subjects that another queue captures. It returns the revision
// that the catalog must keep for the check to hold, or zero for any.
func (d *Directory) checkSubjects(name string, subjects, had []string) (csl.Revision, error) {
	var condition csl.Revision
	for _, subject := range subjects {
		if slices.Contains(had, subject) {
			continue
		}
		for other := range d.captures.overlapping(subject) {
			if other.queue == name {
				continue
			}
			unlisted := ""
			if d.Get(other.queue).Restoring {
				unlisted = "; that queue is not fully restored, so finish its restore or delete it"
			}
			return 0, refusal.SubjectOverlap.Errorf("subject %q overlaps %q, which queue %q captures%s", subject, other.pattern, other.queue, unlisted)
		}
		condition = d.source.Revision()
	}
	return condition, nil
}

func storedApart(groups []queue.GroupSpec) []csl.Group {
	stored := make([]csl.Group, len(groups))
	for i := range groups {
		stored[i] = csl.Group{Name: groups[i].Name, Settings: groups[i].Encode()}
	}
	return stored
}

// Delete removes a queue, unless it is gone already.
func (c *Catalog) Delete(ctx context.Context, q *Listing) error { return c.delete(ctx, q, 0) }

// delete does nothing if ifCatalog is not zero, and the catalog has gone past it.
func (c *Catalog) delete(ctx context.Context, q *Listing, ifCatalog csl.Revision) error {
	_, err := c.config.Ledger.ChangeQueue(ctx, csl.QueueChange{Queue: q.entry, Delete: true, IfCatalog: ifCatalog})
	if err := ledgerError(err); !errors.Is(err, errOvertaken) {
		return err
	}
	return nil
}
