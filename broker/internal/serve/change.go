package serve

import (
	"bytes"
	"context"
	"errors"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/wire"
)

// A change is made in the ledger, on the condition that what it was judged against
// still stands, and is answered once the queue's primary has followed it.

// stale reports whether the ledger refused a change because another came first.
func stale(err error) bool {
	return errors.Is(err, csl.ErrConflict) || errors.Is(err, csl.ErrQueueExists) || errors.Is(err, csl.ErrNotFound)
}

func ledgerError(err error) error {
	if errors.Is(err, csl.ErrRefused) {
		return wire.Errorf(wire.CodeLimit, "%v", err)
	}
	return wire.Errorf(wire.CodeOutcomeUnknown, "the ledger may yet make the change (%v); see holdfast status", err)
}

// vet checks a queue's charter against the other queues. It returns the revision
// that the catalog must keep for the check to hold, or zero for any.
func (s *Server) vet(d *directory, name string, c *charter, had []string) (csl.Revision, error) {
	if err := c.Settings.Validate(s.prefix); err != nil {
		return 0, err
	}
	if limit := s.conn.MaxPayload() / 2; int64(len(wire.Encode(c))) > limit {
		return 0, wire.Errorf(wire.CodeLimit, "the queue's settings may take %d bytes, half of NATS's max_payload; use fewer groups or subjects", limit)
	}
	var condition csl.Revision
	for _, subject := range *c.Settings.Subjects {
		if other, theirs := d.overlap(subject, name); other != nil {
			return 0, wire.Errorf(wire.CodeSubjectOverlap, "subject %q overlaps %q, which queue %q captures", subject, theirs, other.name)
		}
		if !slices.Contains(had, subject) {
			condition = d.catalog.Revision()
		}
	}
	return condition, nil
}

// settledInfo returns a queue's info once its primary has followed the ledger this far.
func (s *Server) settledInfo(ctx context.Context, q csl.Queue) ([]byte, error) {
	info, err := s.call(ctx, call{partition: q.Partition, revision: queue.Revision(q.Revision), queue: queue.ID(q.ID), op: opSettledInfo})
	switch {
	case errors.Is(err, wire.CodeNoQueue):
		return nil, wire.Errorf(wire.CodeNoQueue, "queue %q has just been deleted", q.Name)
	case errors.Is(err, wire.CodeUnavailable), errors.Is(err, wire.CodeBusy):
		return nil, wire.Errorf(wire.CodeOutcomeUnknown,
			"the change is recorded, and takes effect when partition %d has an active primary; see holdfast status", q.Partition)
	}
	return info, err
}

func (s *Server) createQueue(ctx context.Context, o order) ([]byte, error) {
	var given wire.Settings
	if err := wire.Decode(o.body, &given); err != nil {
		return nil, err
	}
	if err := given.Validate(s.prefix); err != nil {
		return nil, err
	}
	wanted := newCharter(given)
	created, err := s.create(ctx, o.queue, wanted, func(existing *listing) (bool, error) {
		if existing.restoring {
			return false, wire.Errorf(wire.CodeQueueExists, "queue %q is being restored; let that finish, or delete the queue", o.queue)
		}
		c, err := readCharter(existing.entry.Settings)
		if err == nil && !bytes.Equal(wire.Encode(c.Settings), wire.Encode(wanted.Settings)) {
			err = wire.Errorf(wire.CodeQueueExists, "queue %q exists with other settings; update it, or choose another name", o.queue)
		}
		return true, err
	})
	if err != nil {
		return nil, err
	}
	return s.settledInfo(ctx, created)
}

// create adds a queue to the ledger. If there is one of that name, clash says whether
// it will do as it is, or has been cleared away.
func (s *Server) create(ctx context.Context, name string, c *charter, clash func(*listing) (willDo bool, err error)) (csl.Queue, error) {
	// A new name is tried first without asking how current this node's catalog is.
	d, _ := s.refresh()
	for hopeful := d.revision > 0 && d.get(name) == nil && len(*c.Settings.Subjects) == 0; ; hopeful = false {
		var err error
		if !hopeful {
			if d, err = s.current(ctx); err != nil {
				return csl.Queue{}, err
			}
		}
		if existing := d.get(name); existing != nil {
			if willDo, err := clash(existing); willDo || err != nil {
				return existing.entry, err
			}
			continue
		}
		condition, err := s.vet(d, name, c, nil)
		if err != nil {
			return csl.Queue{}, err
		}
		switch created, err := s.ledger.CreateQueue(ctx, name, wire.Encode(c), condition); {
		case err == nil:
			return created, nil
		case !stale(err):
			return csl.Queue{}, ledgerError(err)
		}
	}
}

// amend changes a queue's charter, and returns the queue's info. It may call edit
// more than once.
func (s *Server) amend(ctx context.Context, name string, edit func(*charter) error) ([]byte, error) {
	for {
		d, err := s.current(ctx)
		if err != nil {
			return nil, err
		}
		q, err := d.open(name)
		if err != nil {
			return nil, err
		}
		if info, err := s.amendListing(ctx, d, q, edit); !stale(err) {
			return info, err
		}
	}
}

func (s *Server) amendListing(ctx context.Context, d *directory, q *listing, edit func(*charter) error) ([]byte, error) {
	c, err := readCharter(q.entry.Settings)
	if err != nil {
		return nil, err
	}
	if err := edit(c); err != nil {
		return nil, err
	}
	c.Settings = c.Settings.Over(wire.Settings{}) // sorts
	entry := q.entry
	if entry.Settings = wire.Encode(c); !bytes.Equal(entry.Settings, q.entry.Settings) {
		condition, err := s.vet(d, q.name, c, q.subjects)
		if err != nil {
			return nil, err
		}
		if entry, err = s.ledger.UpdateQueue(ctx, entry, condition); stale(err) {
			return nil, err
		} else if err != nil {
			return nil, ledgerError(err)
		}
	}
	return s.settledInfo(ctx, entry)
}

func (s *Server) updateQueue(ctx context.Context, o order) ([]byte, error) {
	var given wire.Settings
	if err := wire.Decode(o.body, &given); err != nil {
		return nil, err
	}
	if given.Groups != nil {
		return nil, wire.Errorf(wire.CodeBadSettings, "an update cannot give groups; add, update or remove them one by one")
	}
	return s.amend(ctx, o.queue, func(c *charter) error {
		c.Settings = given.Over(c.Settings)
		return nil
	})
}

func (s *Server) deleteQueue(ctx context.Context, o order) ([]byte, error) {
	if err := noRequest(o.body); err != nil {
		return nil, err
	}
	d, err := s.current(ctx)
	if err != nil {
		return nil, err
	}
	q := d.get(o.queue)
	if q == nil {
		return nil, errNoQueue(o.queue)
	}
	return wire.Encode(wire.Done{OK: true}), s.delete(ctx, q)
}

func (s *Server) delete(ctx context.Context, q *listing) error {
	if err := s.ledger.DeleteQueue(ctx, q.entry); err != nil && !errors.Is(err, csl.ErrNotFound) {
		return ledgerError(err)
	}
	// A partition that has no primary takes no puts, and the next will know of this.
	d, _ := s.refresh()
	_, _ = s.call(ctx, call{partition: q.partition, revision: d.revision, op: opSettle, patience: lookPatience})
	return nil
}

func (s *Server) addGroup(ctx context.Context, o order) ([]byte, error) {
	var asked wire.GroupAddRequest
	if err := wire.Decode(o.body, &asked); err != nil {
		return nil, err
	}
	if err := asked.Validate(); err != nil {
		return nil, err
	}
	return s.amend(ctx, o.queue, func(c *charter) error {
		if g := c.group(o.group); g == nil {
			c.Settings.Groups = append(c.Settings.Groups, wire.Group{Name: o.group, Policy: asked.Policy})
			c.Groups[o.group] = groupCharter{ID: newGroupID(), FromNow: asked.From == wire.FromNow}
		} else if !bytes.Equal(wire.Encode(g.Policy), wire.Encode(asked.Policy)) {
			return wire.Errorf(wire.CodeGroupExists, "queue %q has a group %q with other settings; update it, or choose another name", o.queue, o.group)
		}
		return nil
	})
}

// amendGroup is amend for a group that must exist.
func (s *Server) amendGroup(ctx context.Context, o order, edit func(c *charter, g *wire.Group) error) ([]byte, error) {
	return s.amend(ctx, o.queue, func(c *charter) error {
		if g := c.group(o.group); g != nil {
			return edit(c, g)
		}
		return errNoGroup(o.queue, o.group)
	})
}

func (s *Server) updateGroup(ctx context.Context, o order) ([]byte, error) {
	var asked wire.GroupUpdateRequest
	if err := wire.Decode(o.body, &asked); err != nil {
		return nil, err
	}
	return s.amendGroup(ctx, o, func(_ *charter, g *wire.Group) error {
		if asked.Reset {
			g.Policy = wire.Policy{}
		}
		g.Policy = asked.Over(g.Policy)
		return nil
	})
}

func (s *Server) removeGroup(ctx context.Context, o order) ([]byte, error) {
	if err := noRequest(o.body); err != nil {
		return nil, err
	}
	return s.amendGroup(ctx, o, func(c *charter, _ *wire.Group) error {
		if len(c.Settings.Groups) == 1 {
			return wire.Errorf(wire.CodeBadSettings, "%q is the only group of queue %q; add another first, or delete the queue", o.group, o.queue)
		}
		c.Settings.Groups = slices.DeleteFunc(c.Settings.Groups, func(g wire.Group) bool { return g.Name == o.group })
		delete(c.Groups, o.group)
		return nil
	})
}

// pauseGroup also resumes one.
func (s *Server) pauseGroup(ctx context.Context, o order) ([]byte, error) {
	if err := noRequest(o.body); err != nil {
		return nil, err
	}
	return s.amendGroup(ctx, o, func(c *charter, _ *wire.Group) error {
		own := c.Groups[o.group]
		own.Paused = o.op == wire.OpGroupPause
		c.Groups[o.group] = own
		return nil
	})
}
