package itests

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
)

// Body returns a body of about the given size, named by its first line.
func Body(id string, size int) string { return id + "\n" + strings.Repeat("x", max(0, size-len(id)-1)) }

// Fill puts count messages of the given size, several at a time, and returns when
// all are acknowledged.
func (u *Users) Fill(queue, name string, count, size int) {
	u.t.Helper()
	const window = 64
	for first := 0; first < count; first += window {
		var puts []*Put
		body := func(i int) string { return Body(fmt.Sprint(name, "-", first+i), size) }
		for i := range min(window, count-first) {
			puts = append(puts, u.PutAsync(queue, body(i)))
		}
		for i, put := range puts {
			if put.Wait() != nil {
				u.Put(queue, body(i))
			}
		}
	}
}

// Work describes steady traffic. Each writer puts one message at a time, and repeats
// it until it is acknowledged.
type Work struct {
	Queues []string
	// Writers and Size are per queue and per message. They default to 2 and 100.
	Writers, Size int
	// Consume adds a consumer to each queue's default group. Give such queues a short
	// ack_wait, or the audit will wait for the deliveries that a fault has lost.
	Consume bool
	// Pace is the least time between one writer's puts. The default is 2 ms.
	Pace time.Duration
}

// Load is Work going on.
type Load struct {
	users  *Users
	cancel context.CancelFunc
	wait   sync.WaitGroup
	acked  map[string]*atomic.Int64
}

// maxLoad bounds a load that its test has forgotten.
const maxLoad = time.Hour

// Load starts the work. It stops with the test, if not before.
func (u *Users) Load(work Work) *Load {
	ctx, cancel := context.WithTimeout(u.t.Context(), maxLoad)
	l := &Load{users: u, cancel: cancel, acked: make(map[string]*atomic.Int64)}
	u.t.Cleanup(l.Stop)
	name := u.history.now().Microseconds()
	for _, queue := range work.Queues {
		acked := new(atomic.Int64)
		l.acked[queue] = acked
		for writer := range cmp.Or(work.Writers, 2) {
			l.wait.Go(func() { l.write(ctx, queue, fmt.Sprint(name, "-", writer), work, acked) })
		}
		if work.Consume {
			l.wait.Go(func() { l.consume(ctx, queue) })
		}
	}
	return l
}

func (l *Load) write(ctx context.Context, queue, name string, work Work, acked *atomic.Int64) {
	pace := time.NewTicker(cmp.Or(work.Pace, 2*time.Millisecond))
	defer pace.Stop()
	for i := 0; ctx.Err() == nil; i++ {
		body := Body(fmt.Sprint(name, "-", i), cmp.Or(work.Size, 100))
		// A message is given up well within the window in which its ID is remembered.
		patient, cancel := context.WithTimeout(ctx, 30*time.Second)
		err := until(patient, func() error {
			once, cancel := context.WithTimeout(patient, attempt)
			defer cancel()
			return l.users.send(once, queue, body, &Put{})
		})
		cancel()
		if err == nil {
			acked.Add(1)
		}
		<-pace.C
	}
}

func (l *Load) consume(ctx context.Context, queue string) {
	pace := time.NewTicker(poll)
	defer pace.Stop()
	for ; ctx.Err() == nil; <-pace.C {
		// Errors are expected during faults. The history records what happened, for the audit.
		if deliveries, _ := l.users.Fetch(queue, wire.DefaultGroup, 200, 100*time.Millisecond); len(deliveries) > 0 {
			_ = l.users.TryConfirm(deliveries...)
		}
	}
}

// Advance waits until count more puts are acknowledged in each of the given queues,
// or with none given, in all.
func (l *Load) Advance(count int64, queues ...string) {
	l.users.t.Helper()
	targets := make(map[string]int64)
	for queue, acked := range l.acked {
		if len(queues) == 0 || slices.Contains(queues, queue) {
			targets[queue] = acked.Load() + count
		}
	}
	for queue, target := range targets {
		Eventually(l.users.t, func() error {
			short := target - l.acked[queue].Load()
			return Unless(short <= 0, "queue %s is %d acknowledgements short of %d", queue, short, count)
		})
	}
}

// Stop ends the work and waits for it.
func (l *Load) Stop() {
	l.cancel()
	l.wait.Wait()
}
