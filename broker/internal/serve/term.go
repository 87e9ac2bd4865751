package serve

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// inboxLength is how many puts, and how many fetches and confirms, may wait for a
// term's goroutines. NATS drops the next, as it would for any slow subscriber. The
// Valve keeps puts well short of that.
const inboxLength = 64 << 10

// term is one spell of a replica as the active primary.
type term struct {
	server    *Server
	machine   *machine
	replica   *storagemgr.Replica
	partition cluster.PartitionID
	lease     cluster.LeaseID
	log       *slog.Logger

	// These two are guarded by the machine's lock.
	primary *queue.Primary
	running bool

	// Each of these is closed once, in this order but for a term that ends early.
	subscribed, over, unsubscribed chan struct{}
	// stirred wakes consume.
	stirred chan struct{}

	// All queues share these channels, so one connection's puts stay in order whatever
	// their subjects, and an idle queue has no goroutine.
	puts, requests, calls chan *nats.Msg

	routes   routes
	followed progress
	backups  backups
	// cramped is set when a put is refused for want of disk room.
	cramped atomic.Bool

	workers sync.WaitGroup
	stop    context.CancelFunc
	crash   atomic.Pointer[error]
}

func newTerm(m *machine, lease cluster.LeaseID, primary *queue.Primary) *term {
	return &term{
		server: m.server, machine: m, replica: m.replica, partition: m.replica.Partition(), lease: lease,
		log: m.log.With("lease", lease), primary: primary,
		subscribed: make(chan struct{}), over: make(chan struct{}), unsubscribed: make(chan struct{}),
		stirred: make(chan struct{}, 1),
		puts:    make(chan *nats.Msg, inboxLength), requests: make(chan *nats.Msg, inboxLength),
		calls: make(chan *nats.Msg, maxAdminRequests),
	}
}

// run serves until the term is over or the replica stops.
func (t *term) run(ctx context.Context) {
	ctx, t.stop = context.WithCancel(ctx)
	t.server.enrol(t)
	defer t.server.disenrol(t)
	for _, work := range []func(context.Context){t.takePuts, t.consume, t.follow, t.answer, t.upkeep} {
		t.spawn(func() { work(ctx) })
	}
	select {
	case <-t.over:
	case <-ctx.Done():
	}
	t.stop()
	t.machine.endTerm(t)
	t.workers.Wait()
	t.turnAway()
	t.backups.closeAll()
	if crash := t.crash.Load(); crash != nil {
		panic(*crash)
	}
}

// spawn runs work as part of the term. A panic in it ends the term, and is raised
// again by run.
func (t *term) spawn(work func()) {
	t.workers.Go(func() {
		defer func() {
			if value := recover(); value != nil {
				t.crash.CompareAndSwap(nil, new(fmt.Errorf("%v\n%s", value, debug.Stack())))
				t.stop()
			}
		}()
		work()
	})
}

// turnAway answers what arrived too late to be served.
func (t *term) turnAway() {
	s := t.server
	for {
		select {
		case m := <-t.puts:
			s.reply(m.Reply, wire.ErrorReply(errMoved))
		case m := <-t.calls:
			s.reply(m.Reply, wire.ErrorReply(errMoved))
		case m := <-t.requests:
			if s.admits(m) {
				s.refuseRequest(m, s.splitRequest(m.Subject).verb, errMoved)
			}
		default:
			return
		}
	}
}

// locked runs use under the machine's lock, unless the term is over.
func (t *term) locked(use func(state *queue.State) error) error {
	t.machine.mu.Lock()
	defer t.machine.mu.Unlock()
	if !t.primary.Leading() {
		return errMoved
	}
	return use(t.machine.state)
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

// commit appends records, and waits for them all. It returns the result of the last,
// or else the first error, or the first result that says that a record was refused.
func (t *term) commit(ctx context.Context, class storagemgr.Class, records ...[]byte) (queue.Result, error) {
	type answer struct {
		result queue.Result
		err    error
	}
	answers := make(chan answer, len(records))
	done := func(reply []byte, err error) {
		result, err := resultOf(reply, err)
		answers <- answer{queue.Result{Outcome: result.Outcome, Number: result.Number}, err}
	}
	for i, record := range records {
		if err := t.replica.AppendAsync(class, record, done); err != nil {
			done(nil, err)
			records = records[:i+1]
			break
		}
	}
	var final answer
	for range records {
		select {
		case a := <-answers:
			if final.err == nil && (a.err != nil || final.result.Outcome.Code() == 0) {
				final = a
			}
		case <-ctx.Done():
			return queue.Result{}, errors.Join(storagemgr.ErrOutcomeUnknown, ctx.Err())
		}
	}
	return final.result, final.err
}
