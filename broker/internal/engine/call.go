package engine

import (
	"context"
	"errors"
	"math"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/backup"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Op says what a Call asks for. The values travel between nodes.
type Op string

// The operations on a partition, with the fields of the Call and the Answer that they use.
const (
	// OpPing does nothing.
	OpPing Op = "ping"
	// OpAnnounce is answered once clients of every live node can reach the partition's queues.
	OpAnnounce    Op = "announce"
	OpSizes       Op = "sizes"        // Queues → Sizes
	OpVitals      Op = "vitals"       // Queues → Vitals
	OpBackupOpen  Op = "backup open"  // → Backup
	OpBackupRead  Op = "backup read"  // Session, PageNumber, MaxBytes → Page
	OpBackupClose Op = "backup close" // Session
)

// The operations on the Call's Queue.
const (
	OpInfo Op = "info" // Groups → Info
	// OpAnnouncedInfo is OpAnnounce, and then OpInfo once the queue has no sweep.
	OpAnnouncedInfo Op = "announced info"
	OpRead          Op = "read"        // Filter, MaxBytes → Name, Messages
	OpDeaths        Op = "deaths"      // → Deaths
	OpPurge         Op = "purge"       // → Count
	OpDecideFate    Op = "decide fate" // Group, Fate, Seqs → Count
	OpImport        Op = "import"      // Page
	// OpCheckWhole is refused if the queue is being restored and lacks its last page.
	OpCheckWhole Op = "check whole"
)

// repeatable reports whether it does no harm to ask twice.
func (op Op) repeatable() bool {
	return op != OpPurge && op != OpDecideFate && operations[op].effect != changesOnce
}

// changesQueue reports whether clients can see that it has been done.
func (op Op) changesQueue() bool { return !op.repeatable() || operations[op].effect == changes }

// needsBarrier reports whether the answer is true only if it comes from the current primary.
// A backup is of the moment at which it was opened.
func (op Op) needsBarrier() bool { return op != OpBackupRead && op != OpBackupClose }

// Call is a request to a partition's primary. It travels as JSON, so fields can be added.
type Call struct {
	Op        Op                  `json:"op"`
	Partition cluster.PartitionID `json:"partition"`
	// Revision is that of the catalog which the primary's log must have caught up with first.
	Revision queue.Revision `json:"revision"`
	Queue    queue.ID       `json:"queue,omitempty"`

	Queues     []queue.ID        `json:"queues,omitempty"`
	Groups     queue.GroupChoice `json:"groups,omitzero"`
	Filter     queue.Filter      `json:"filter,omitzero"`
	MaxBytes   int               `json:"max_bytes,omitempty"`
	Group      string            `json:"group,omitempty"`
	Fate       queue.Fate        `json:"fate,omitempty"`
	Seqs       []queue.Seq       `json:"seqs,omitempty"`
	Session    backup.SessionID  `json:"session,omitempty"`
	PageNumber uint64            `json:"page_number,omitempty"`
	Page       backup.Page       `json:"page,omitzero"`

	// Request points to an operation's own.
	Request any `json:"request,omitempty"`
}

// Answer is a primary's reply to a Call.
type Answer struct {
	Name     string            `json:"name,omitempty"`
	Info     Info              `json:"info,omitzero"`
	Sizes    map[queue.ID]Size `json:"sizes,omitempty"`
	Messages Messages          `json:"messages,omitzero"`
	Count    uint64            `json:"count,omitempty"`
	Backup   backup.Contents   `json:"backup,omitzero"`
	Page     backup.Page       `json:"page,omitzero"`

	Vitals map[queue.ID]Vitals `json:"vitals,omitempty"`
	Deaths queue.Deaths        `json:"deaths,omitzero"`

	// Reply points to an operation's own.
	Reply any `json:"reply,omitempty"`
}

// Link carries calls to primaries.
type Link interface {
	// Call asks the primary of one lease, once. Its errors are of type *refusal.Error.
	// NotPrimary means that the call was not done, and OutcomeUnknown that it may have been.
	Call(ctx context.Context, lease cluster.LeaseID, call Call) (Answer, error)
}

// Local returns the Link to this node's own primaries.
func (e *Engine) Local() Link { return &e.primaries }

const (
	callRetry = 10 * time.Millisecond
	// lookPatience is how long a call that changes nothing waits for there to be a primary.
	lookPatience = 2 * time.Second
	// untilDone waits for as long as the call's context lasts.
	untilDone time.Duration = math.MaxInt64
)

// router takes calls to the right primary, wherever it is.
type router struct {
	node                cluster.NodeID
	ledger              viewSource
	local, link, level1 Link
}

// call returns the answer of the partition's primary, following it through failovers. It
// waits for there to be a primary for as long as patience.
func (r *router) call(ctx context.Context, call Call, patience time.Duration) (Answer, error) {
	// mayBeDone is set once a try at a change has gone unanswered. A later one's failure says nothing of that.
	mayBeDone := false
	for began := time.Now(); ; {
		answer, err := r.try(ctx, call)
		unknown := errors.Is(err, refusal.OutcomeUnknown)
		again := unknown && call.Op.repeatable() || errors.Is(err, refusal.NotPrimary)
		mayBeDone = mayBeDone || unknown && call.Op.changesQueue()
		switch {
		case again && time.Since(began) <= patience && pause(ctx, callRetry):
		case mayBeDone && (again || unknown || errors.Is(err, refusal.Busy) || errors.Is(err, refusal.NoRoom)):
			return Answer{}, refusal.OutcomeUnknown.Errorf(
				"the primary of partition %d did not finish or did not answer, and may have done some or all of this; look before you try again", call.Partition)
		case again:
			return Answer{}, refusal.Unavailable.Errorf("partition %d has no active primary; see holdfast status", call.Partition)
		default:
			return answer, err
		}
	}
}

// try asks the primary that the ledger names now, and gives up when its lease ends.
func (r *router) try(ctx context.Context, call Call) (Answer, error) {
	view, _ := r.ledger.Watch()
	a, link := assignmentOf(view, call.Partition), r.link
	switch {
	case a.Lease == 0:
		return Answer{}, ErrMoved
	case a.Primary == r.node:
		link = r.local
	case view.Level == cluster.Level1 && r.level1 != nil:
		link = r.level1
	}
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() {
		defer cancel()
		r.awaitLeaseEnd(ctx, a)
	})
	return link.Call(ctx, a.Lease, call)
}

func (r *router) awaitLeaseEnd(ctx context.Context, a cluster.Assignment) {
	for view, changed := r.ledger.Watch(); assignmentOf(view, a.Partition).Lease == a.Lease; view, changed = r.ledger.Watch() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
}

// assignmentOf returns the zero Assignment if the view lacks the partition.
func assignmentOf(view cluster.View, id cluster.PartitionID) cluster.Assignment {
	if int64(id) >= int64(len(view.Partitions)) {
		return cluster.Assignment{}
	}
	return view.Partitions[id]
}

// pause waits, and reports whether ctx lasted.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
