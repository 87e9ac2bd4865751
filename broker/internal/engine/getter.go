package engine

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

const (
	// maxQuickGets is how many may wait for a partition's workers. The next is refused as busy.
	maxQuickGets = 64 << 10
	// maxGetWorkers is how many goroutines answer them, so a slow read holds up few.
	maxGetWorkers = 8
	// getsAtOnce is how many a worker looks up each time that it takes the lock.
	getsAtOnce = 64
	// maxSlowGets is how many of a Primary's other gets hold messages in memory at once. The next waits.
	maxSlowGets = 4
)

// Get is Engine.Get for one of this Primary's queues. It never blocks. It calls done once, perhaps
// before it returns, with slices that are valid only during that call.
//
// A get by seq, or of one subject's last message, shares its barrier and its goroutine with
// those that come with it.
func (p *Primary) Get(q *catalog.Listing, get Get, done func(Found, error)) {
	asked := askedGet{queueRef{ID: q.ID, Name: q.Name}, get, done}
	if !get.quick() {
		p.getSlowly(asked)
		return
	}
	p.partition.barrier.noteRequest()
	p.partition.barrier.then(func(err error) {
		if err == nil {
			err = p.getter.add(asked)
		}
		if err != nil {
			done(Found{}, err)
		}
	})
}

func (p *Primary) getSlowly(asked askedGet) {
	serve := func(ctx context.Context) {
		defer p.calls.Add(-1)
		if p.partition.replica.Barrier(ctx) != nil {
			asked.fail(ErrMoved)
			return
		}
		select {
		case p.getter.slowGets <- struct{}{}:
			defer func() { <-p.getter.slowGets }()
		case <-ctx.Done():
			asked.fail(ErrMoved)
			return
		}
		found, err := p.answerer.get(ctx, asked.queue, asked.get)
		if err != nil {
			asked.fail(err)
			return
		}
		asked.done(found, nil)
	}
	switch {
	case p.calls.Add(1) > maxCalls:
		p.calls.Add(-1)
		asked.fail(errBusy)
	case !p.routines.start(serve):
		p.calls.Add(-1)
		asked.fail(ErrMoved)
	}
}

type askedGet struct {
	queue queueRef
	get   Get
	done  func(Found, error)
}

func (a *askedGet) fail(err error) { a.done(Found{}, explain(groupError(err, a.queue.Name, ""))) }

// getter answers the quick gets that have passed their barriers.
type getter struct {
	partition *partition
	routines  *routines
	slowGets  chan struct{}

	mu      sync.Mutex
	waiting []askedGet
	workers int
	// starting is set while a worker has yet to take its first gets.
	starting bool
}

func newGetter(partition *partition, routines *routines) *getter {
	return &getter{partition: partition, routines: routines, slowGets: make(chan struct{}, maxSlowGets)}
}

func (g *getter) add(asked askedGet) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.waiting) >= maxQuickGets {
		return errBusy
	}
	g.startWorker()
	if g.workers == 0 {
		return ErrMoved
	}
	g.waiting = append(g.waiting, asked)
	return nil
}

// startWorker is called with the lock held.
func (g *getter) startWorker() {
	if !g.starting && g.workers < maxGetWorkers && g.routines.start(g.work) {
		g.workers++
		g.starting = true
	}
}

func (g *getter) work(context.Context) {
	var listed [getsAtOnce]queue.Listed
	var errs [getsAtOnce]error
	for gets := g.take(true); len(gets) > 0; gets = g.take(false) {
		ended := g.partition.Inspect(func(state *queue.State) {
			for i := range gets {
				listed[i], errs[i] = gets[i].get.lookUpQuickly(state, gets[i].queue.ID)
			}
		})
		for i := range gets {
			if err := g.answer(&gets[i], listed[i], cmp.Or(ended, errs[i])); err != nil {
				gets[i].fail(err)
			}
		}
		clear(gets)
	}
}

// take returns a worker's next gets. If there are none the worker must end.
func (g *getter) take(first bool) []askedGet {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.starting = g.starting && !first
	count := min(len(g.waiting), getsAtOnce)
	gets := g.waiting[:count:count]
	g.waiting = g.waiting[count:]
	switch {
	case count == 0:
		g.workers--
	case len(g.waiting) > 0:
		g.startWorker()
	}
	return gets
}

// answer calls done unless it fails. It is given the result of looking the message up.
func (g *getter) answer(asked *askedGet, listed queue.Listed, err error) error {
	return whileReclaimed(func() error {
		if _, uncached := queue.Uncached(err); uncached || errors.Is(err, storagemgr.ErrReclaimed) {
			listed, err = g.partition.findOne(asked.queue.ID, &asked.get)
		}
		switch {
		case err != nil:
		case listed.Seq == 0:
			asked.done(Found{}, nil)
		default:
			_, err = g.partition.Read([]queue.Ref{listed.Ref}, func(_ int, m *queue.Message) error {
				asked.done(Found{List: []Message{messageOf(&listed, m)}}, nil)
				return nil
			})
		}
		return err
	})
}
