package engine

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/panics"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/storagemgr"
)

// maxScans is how many of a partition's new readers and counts by subject are worked on at once.
// Each takes memory by the size of its queue. The next waits.
const maxScans = 4

// partition is how the parts of a Primary reach their partition's state and log.
type partition struct {
	id      cluster.PartitionID
	lease   cluster.LeaseID
	replica *storagemgr.Replica
	log     *slog.Logger
	clock   *clock
	// readers holds idle *logReader values.
	readers sync.Pool
	barrier *barrier
	stepper *stepper
	// due wakes the stepper.
	due        wake.Signal
	slowCounts slowCounts
	// scans has a token for each call that is going through all of a queue's messages or subjects.
	scans          chan struct{}
	waitingReplays atomic.Int32
	// crash ends the Primary and fails the replica.
	crash func(*panics.Error)

	// mu is the machine's, and guards those below.
	mu          *sync.Mutex
	state       *queue.State
	decisions   *queue.Primary
	fetches     fetchShare
	readerShare queue.ReaderShare
	// broken is set once a change to the state or the decisions has stopped halfway.
	broken bool
}

// newPartition makes the state the primary's. The caller holds mu.
func newPartition(replica *storagemgr.Replica, lease cluster.LeaseID, mu *sync.Mutex, state *queue.State) *partition {
	return &partition{
		id: replica.Partition(), lease: lease, replica: replica, barrier: newBarrier(replica), due: wake.New(), scans: make(chan struct{}, maxScans),
		readers: sync.Pool{New: func() any { return &logReader{replica: replica} }},
		mu:      mu, state: state, decisions: state.Lead(lease),
	}
}

// now reads the node's wall clock.
func (p *partition) now() queue.Instant { return p.clock.now() }

// Inspect calls look with the state, under the lock, unless the Primary has ended.
func (p *partition) Inspect(look func(*queue.State)) error {
	return p.decide(func(*queue.Primary) { look(p.state) })
}

// decide calls use with the primary's decisions, under the lock, unless the Primary has ended.
func (p *partition) decide(use func(*queue.Primary)) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.broken || !p.decisions.Leading() {
		return ErrMoved
	}
	if err := readingIndex(func() error { use(p.decisions); return nil }); err != nil {
		p.broken = true
		p.crash(&panics.Error{Value: err.Error(), Cause: err})
		return ErrMoved
	}
	p.fetches.set(p.decisions.Fetches())
	p.wakeIfDue()
	return nil
}

// Find is Inspect for a lookup that may need index records. It reads them without the lock, and looks again.
func (p *partition) Find(look func(*queue.State) error) error {
	for {
		var err error
		if ended := p.Inspect(func(state *queue.State) { err = look(state) }); ended != nil {
			return ended
		}
		read, uncached := queue.Uncached(err)
		if !uncached {
			return err
		}
		if err := read(); err != nil {
			return err
		}
	}
}

// readingIndex runs something that may look into cold chunks, and fails if they cannot be read.
func readingIndex(use func() error) (err error) {
	defer queue.CatchUnreadable(&err)
	return use()
}

// wakeIfDue wakes the stepper if there is new work for it. The caller holds the lock.
func (p *partition) wakeIfDue() {
	if p.decisions.HasWork() {
		p.due.Raise()
	}
}

func (p *partition) beginScan(ctx context.Context) error {
	select {
	case p.scans <- struct{}{}:
		return nil
	case <-ctx.Done():
		return errBusy
	}
}

func (p *partition) endScan() { <-p.scans }

// Extents lists the log's extents, oldest first.
func (p *partition) Extents() []storagemgr.Extent { return p.replica.Extents() }

// Hold keeps the log from being reclaimed until release is called.
func (p *partition) Hold() (release func()) { return p.replica.Hold() }

// Read calls each with the messages in order, once their checksums have been checked. A
// message is valid only during its call. The count is how many calls returned nil, so
// after an error it is the index of the message at fault.
func (p *partition) Read(messages []queue.Ref, each func(i int, m *queue.Message) error) (count int, err error) {
	r := p.readers.Get().(*logReader)
	defer p.readers.Put(r)
	count, err = r.read(messages, each)
	if errors.Is(err, storagemgr.ErrReclaimed) {
		p.abandon(messages[count])
	}
	return count, err
}

// abandon is for a message whose frame is gone. Usually the message was confirmed or
// carried after it was looked up. If it is still in that frame, an operator's recovery
// gave the frame up, and the message must go too.
func (p *partition) abandon(m queue.Ref) {
	var name string
	_ = p.decide(func(decisions *queue.Primary) { // otherwise the next primary will find it again
		if decisions.Abandon(m) {
			extent, _ := p.state.Extent(m.Queue)
			name = extent.Name
		}
	})
	if name != "" {
		p.log.Error("a message is lost, because no copy of its frame is left", "queue", name, "seq", m.Seq, "frame", m.Frame)
	}
}

// Commit appends records, and waits for them all. It returns the result of the last,
// or else the first error, or the first result that says that a record was refused.
func (p *partition) Commit(ctx context.Context, class storagemgr.Class, records ...[]byte) (queue.Result, error) {
	type outcome struct {
		result queue.Result
		err    error
	}
	outcomes := make(chan outcome, len(records))
	done := func(reply []byte, err error) {
		result, err := resultOf(reply, err)
		outcomes <- outcome{result, err}
	}
	for i, record := range records {
		if err := p.replica.AppendAsync(class, record, done); err != nil {
			done(nil, err)
			records = records[:i+1]
			break
		}
	}
	var final outcome
	for range records {
		select {
		case next := <-outcomes:
			if final.err == nil && (next.err != nil || !final.result.Outcome.Refused()) {
				final = next
			}
		case <-ctx.Done():
			return queue.Result{}, errors.Join(storagemgr.ErrOutcomeUnknown, ctx.Err())
		}
	}
	return final.result, final.err
}

// resultOf reads what the callback of an append is given.
func resultOf(reply []byte, err error) (queue.Result, error) {
	if err != nil {
		return queue.Result{}, err
	}
	result, err := queue.ReadResult(reply)
	if err != nil {
		return queue.Result{}, errNoResult
	}
	return result, nil
}
