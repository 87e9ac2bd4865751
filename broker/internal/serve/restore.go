package serve

import (
	"context"
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// importStride is how many of a page's items are appended at once.
const importStride = 16 << 10

func (s *Server) restorePage(ctx context.Context, o order) ([]byte, error) {
	if wire.ReplyError(o.body) != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "the request is not a page of a backup")
	}
	page, err := wire.DecodeBackupPage(o.body)
	if err != nil {
		return nil, err
	}
	if page.Queue != o.queue {
		return nil, wire.Errorf(wire.CodeWrongQueue, "the page is of queue %q, but the subject names %q", page.Queue, o.queue)
	}
	if page.First {
		if err := s.beginRestore(ctx, page); err != nil {
			return nil, err
		}
	}
	d, err := s.current(ctx)
	if err != nil {
		return nil, err
	}
	switch q := d.get(o.queue); {
	case q == nil:
		return nil, wire.Errorf(wire.CodeNoQueue, "queue %q is not being restored; start again from its first page", o.queue)
	case !q.restoring:
		return nil, errRestoreClash(o.queue)
	default:
		return s.call(ctx, call{partition: q.partition, revision: q.revision, queue: q.id, op: o.op, body: o.body})
	}
}

func errRestoreClash(name string) error {
	return wire.Errorf(wire.CodeQueueExists, "queue %q exists, and a restore never overwrites one; delete it first", name)
}

// beginRestore makes an empty queue. Its groups get new identities, so that no
// delivery from the cluster that was backed up can be confirmed in this one.
func (s *Server) beginRestore(ctx context.Context, first wire.BackupPage) error {
	saved, err := readCharter(first.Settings)
	if err == nil {
		_, err = queue.ReadItems(first.Items)
	}
	if err != nil {
		return wire.Errorf(wire.CodeBadRequest, "queue %q cannot be restored: %v", first.Queue, err)
	}
	c := newCharter(saved.Settings)
	for name, own := range c.Groups {
		own.Paused = saved.Groups[name].Paused
		c.Groups[name] = own
	}
	c.Restoring = true
	_, err = s.create(ctx, first.Queue, c, func(existing *listing) (bool, error) {
		if !existing.restoring {
			return false, errRestoreClash(first.Queue)
		}
		return false, s.delete(ctx, existing)
	})
	return err
}

func (s *Server) finishRestore(ctx context.Context, o order) ([]byte, error) {
	if err := noRequest(o.body); err != nil {
		return nil, err
	}
	for {
		d, err := s.current(ctx)
		if err != nil {
			return nil, err
		}
		q := d.get(o.queue)
		if q == nil {
			return nil, errNoQueue(o.queue)
		}
		if q.restoring {
			if _, err := s.call(ctx, call{partition: q.partition, revision: q.revision, queue: q.id, op: o.op}); err != nil {
				return nil, err
			}
		}
		info, err := s.amendListing(ctx, d, q, func(c *charter) error {
			c.Restoring = false
			return nil
		})
		if !stale(err) {
			return info, err
		}
	}
}

func (t *term) checkWhole(c call) error {
	return t.locked(func(state *queue.State) error {
		if summary, _ := state.Summary(c.queue); summary.Restoring && !summary.Whole {
			return wire.Errorf(wire.CodeOutOfOrder, "the last page of queue %q has not been restored", summary.Name)
		}
		return nil
	})
}

// importPage checks all of a page before it stores any of it. Items that are in
// already do nothing, so a page may be repeated.
func (t *term) importPage(ctx context.Context, c call, def *queue.Definition) ([]byte, error) {
	page, err := wire.DecodeBackupPage(c.body)
	if err != nil {
		return nil, err
	}
	items, err := queue.ReadItems(page.Items)
	if err != nil {
		return nil, wire.Errorf(wire.CodeBadRequest, "queue %q cannot be restored: %v", def.Name, err)
	}
	maxPayload := t.server.conn.MaxPayload()
	records := make([][]byte, len(items))
	for i, item := range items {
		if m := item.Message; m != nil {
			if _, err := wire.CheckPut(def.Name, m.Headers, len(m.Body), maxPayload); err != nil {
				return nil, err
			}
			if !wire.Headers(m.Headers).WellFormed() || len(m.Subject) > maxPutSubject {
				return nil, wire.Errorf(wire.CodeBadRequest, "queue %q cannot be restored: a message is malformed", def.Name)
			}
		}
		records[i] = item.AppendRecord(nil, c.queue)
	}
	for some := range slices.Chunk(records, importStride) {
		result, err := t.commit(ctx, storagemgr.Growing, some...)
		if err == nil {
			err = outcomeError(result, def.Name)
		}
		if err != nil {
			return nil, err
		}
	}
	return wire.Encode(wire.Done{OK: true}), nil
}
