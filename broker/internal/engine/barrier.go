package engine

import (
	"cmp"
	"context"
	"sync"

	"github.com/holdfast/holdfast/internal/wake"
)

// maxHeldAnswers is how many answers may wait for a barrier. It is more than a partition's
// fetches can be. The next is refused as busy.
const maxHeldAnswers = 256 << 10

// ticket numbers the requests whose answers need a barrier.
type ticket uint64

// confirmer is a storagemgr.Replica, as far as barriers go.
type confirmer interface {
	Barrier(ctx context.Context) error
}

// barrier holds back answers that are true only if this is still the primary: deliveries, and
// refusals that depend on the state. They go, in order, once a majority has confirmed the primary
// since their requests came. The commit of a later record shows that too.
type barrier struct {
	replica confirmer
	wanted  wake.Signal

	mu sync.Mutex
	// The requests after passed, through issued, are yet to be confirmed.
	issued, passed ticket
	held           []heldAnswer
	// releasing is set while some goroutine sends what has passed.
	releasing, ended bool
}

type heldAnswer struct {
	after ticket
	send  func(error)
}

func newBarrier(replica confirmer) *barrier { return &barrier{replica: replica, wanted: wake.New()} }

// noteRequest says that a request has come.
func (b *barrier) noteRequest() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.issued++
}

func (b *barrier) latest() ticket {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.issued
}

// begin starts confirming the requests so far, before any answer waits for that.
func (b *barrier) begin() {
	if _, due := b.unconfirmed(); due {
		b.wanted.Raise()
	}
}

func (b *barrier) unconfirmed() (through ticket, found bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.issued, b.passed < b.issued
}

// then calls send once, with nil when all the requests so far are confirmed, or else with why
// they will not be. It may do so before it returns. Neither of them blocks.
func (b *barrier) then(send func(error)) {
	if held, err := b.hold(send); held {
		b.wanted.Raise()
	} else {
		send(err)
	}
}

func (b *barrier) hold(send func(error)) (held bool, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch {
	case b.passed == b.issued && !b.releasing:
		return false, nil
	case b.ended:
		return false, ErrMoved
	case len(b.held) >= maxHeldAnswers:
		return false, errBusy
	}
	b.held = append(b.held, heldAnswer{b.issued, send})
	return true, nil
}

// refuse gives a request that has just come its refusal, once that is known to be the primary's.
func (b *barrier) refuse(why error, fail func(error)) {
	b.noteRequest()
	b.then(func(err error) { fail(cmp.Or(err, why)) })
}

// pass says that the requests through a ticket are confirmed.
func (b *barrier) pass(through ticket) {
	b.release(func() { b.passed = max(b.passed, through) })
}

// release makes a change, and sends the answers that then need wait no longer. One goroutine
// does the sending at a time, with no lock held, since an answer may lead to another request.
func (b *barrier) release(change func()) {
	b.mu.Lock()
	change()
	if b.releasing {
		b.mu.Unlock()
		return
	}
	for len(b.held) > 0 && (b.held[0].after <= b.passed || b.ended) {
		var err error
		next := b.held[0]
		if next.after > b.passed {
			err = ErrMoved
		}
		b.held[0], b.held, b.releasing = heldAnswer{}, b.held[1:], true
		b.mu.Unlock()
		next.send(err)
		b.mu.Lock()
	}
	b.releasing = false
	b.mu.Unlock()
}

// end refuses the answers that wait, and any that would have to.
func (b *barrier) end() { b.release(func() { b.ended = true }) }

// run asks for one barrier at a time.
func (b *barrier) run(ctx context.Context) {
	for {
		select {
		case <-b.wanted:
		case <-ctx.Done():
			return
		}
		through, due := b.unconfirmed()
		if !due {
			continue
		}
		// After an error the role is about to end, unless the replica hears from a majority first.
		for b.replica.Barrier(ctx) != nil {
			if !pause(ctx, callRetry) {
				return
			}
		}
		b.pass(through)
	}
}
