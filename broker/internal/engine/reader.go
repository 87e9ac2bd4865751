package engine

import (
	"cmp"
	"context"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// One call of Reader.Read looks up this many messages at most, and reads about this many bytes.
	readerStride = 1024
	readerBytes  = 256 << 10
)

// ReaderSpec says which messages a Reader gets.
type ReaderSpec struct {
	// Subjects, if there are any, are patterns of which a message's must match one.
	Subjects []string
	// From may be a seq that the queue has yet to reach.
	From Point
	// Last skips all but the last of the messages that the queue holds, and LastPerSubject all
	// but each subject's last.
	Last, LastPerSubject bool
}

// Reader gives a queue's messages in order, and then each new one. It is only in the primary's
// memory: it writes nothing, holds no message back, and ends with its Primary.
//
// One goroutine at a time calls Read. Any may call the other methods.
type Reader struct {
	partition *partition
	name      string
	place     *queue.Reader
	ready     wake.Signal
	start     queue.Seq
	refs      []queue.Ref
}

// OpenReader starts a Reader, which gets all that was stored before the call. Close it.
func (p *Primary) OpenReader(ctx context.Context, q *catalog.Listing, spec ReaderSpec) (*Reader, error) {
	if err := queue.CheckPatterns(spec.Subjects); err != nil {
		return nil, err
	}
	if p.partition.replica.Barrier(ctx) != nil {
		return nil, ErrMoved
	}
	r, err := p.partition.openReader(ctx, queueRef{ID: q.ID, Name: q.Name}, spec)
	return r, explain(groupError(err, q.Name, ""))
}

func (p *partition) openReader(ctx context.Context, q queueRef, spec ReaderSpec) (*Reader, error) {
	if err := p.beginScan(ctx); err != nil {
		return nil, err
	}
	defer p.endScan()
	from, err := p.resolveNow(ctx, q.ID, spec.From)
	if err != nil {
		return nil, err
	}
	r := &Reader{partition: p, name: q.Name, ready: wake.New()}
	wants := queue.Wants{Subjects: spec.Subjects, From: from, Last: spec.Last, LastPerSubject: spec.LastPerSubject}
	var opening *queue.Opening
	if ended := p.Inspect(func(state *queue.State) { opening, err = state.OpenReader(q.ID, wants, &p.readerShare, r.ready.Raise) }); ended != nil || err != nil {
		return nil, cmp.Or(ended, err)
	}
	unreadable := readingIndex(func() error { opening.Search(); return nil })
	if ended := p.Inspect(func(*queue.State) { r.place, r.start, err = opening.Finish() }); ended != nil || err != nil {
		return nil, cmp.Or(ended, err)
	}
	if unreadable != nil {
		r.Close()
		return nil, unreadable
	}
	return r, nil
}

// Start returns the seq at which the Reader began to look.
func (r *Reader) Start() queue.Seq { return r.start }

// Ready has a token when there may be something new for Read to give, be it only an error.
// Wait for it when Read has given nothing.
func (r *Reader) Ready() <-chan struct{} { return r.ready }

// Pending counts the kept messages that Read has yet to give, or says why the Reader has ended.
func (r *Reader) Pending() (pending uint64, err error) {
	moved := r.partition.Inspect(func(*queue.State) { pending, err = r.place.Pending(), r.place.Err() })
	return pending, explain(groupError(cmp.Or(moved, err), r.name, ""))
}

// Barrier returns nil once the Reader is known to have heard of all that was stored before the call.
func (r *Reader) Barrier(ctx context.Context) error {
	if r.partition.replica.Barrier(ctx) != nil {
		return ErrMoved
	}
	return nil
}

// Close ends the Reader. It may be repeated.
func (r *Reader) Close() {
	_ = r.partition.Inspect(func(*queue.State) { r.place.Close() }) // otherwise it has ended
}

// Read calls each with some of the next messages, at most limit, and with how many come after
// each. It waits for none. A message is valid only during its call, and stays unread if that returns
// false. After refusal.Damaged a later call may work. Any other error is final.
func (r *Reader) Read(limit int, each func(seq queue.Seq, pending uint64, m *queue.Message) bool) (taken int, err error) {
	err = whileReclaimed(func() error {
		var pending uint64
		err := r.partition.Find(func(*queue.State) (err error) {
			r.refs, err = r.place.Next(r.refs[:0], min(limit, readerStride), readerBytes)
			pending = r.place.Pending()
			return err
		})
		if err != nil {
			return err
		}
		taken, err = r.partition.Read(r.refs, func(i int, m *queue.Message) error {
			if !each(r.refs[i].Seq, pending-uint64(i)-1, m) {
				return errEnough
			}
			return nil
		})
		if taken == 0 {
			return unlessEnough(err)
		}
		_ = r.partition.Inspect(func(*queue.State) { r.place.Pass(r.refs[taken-1].Seq) }) // the next call says if it has ended
		return nil
	})
	if len(r.refs) == 0 {
		r.refs = nil // an idle reader keeps no buffer
	}
	return taken, explain(groupError(err, r.name, ""))
}
