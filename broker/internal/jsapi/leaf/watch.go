package leaf

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// maxResolving bounds the calls of Resolve that wait.
	maxResolving = 1 << 16
	// With Config.Distant, Resolve looks again after firstLook, and then after twice as long each
	// time, until lastLook.
	firstLook, lastLook = time.Millisecond, 256 * time.Millisecond
)

// Reaches reports whether a message to a subject would reach any subscriber. News of a
// subscription often comes after a request that names it: see Resolve.
func (c *Conn) Reaches(subject string) bool {
	s := c.current.Load()
	return s != nil && s.interest.reaches(subject)
}

// Listens reports whether there is a subscription to exactly this subject, in this queue group or,
// for "", in none.
func (c *Conn) Listens(subject, group string) bool {
	s := c.current.Load()
	return s != nil && s.interest.has(subscription{subject, group})
}

// Resolve is Reaches for the reply subject of a request that has just come. It calls done once:
// before it returns if the answer is known, and otherwise when the server has had time to tell of
// the subscription. The answer is false while the connection is down, or too many calls wait.
func (c *Conn) Resolve(subject string, done func(reaches bool)) {
	s := c.current.Load()
	if s == nil || s.interest.reaches(subject) {
		done(s != nil)
		return
	}
	finish := func(reaches bool) {
		c.resolving.Add(-1)
		done(reaches)
	}
	if c.resolving.Add(1) > maxResolving {
		finish(false)
		return
	}
	s.out.roundTrip(func(error) { c.look(subject, firstLook, finish) })
}

// look allows for a subscription that is still on its way from another server.
func (c *Conn) look(subject string, pause time.Duration, finish func(reaches bool)) {
	if reaches := c.Reaches(subject); reaches || !c.config.Distant || pause > lastLook || c.Serving() != nil {
		finish(reaches)
		return
	}
	time.AfterFunc(pause, func() { c.look(subject, 2*pause, finish) })
}

// Settle returns when the server has read all that was sent, and has told of every subscription
// that it knew at the time of the call.
func (c *Conn) Settle(ctx context.Context) error {
	s := c.current.Load()
	if s == nil {
		return ErrDown
	}
	outcome := make(chan error, 1)
	s.out.roundTrip(func(err error) { outcome <- err })
	select {
	case err := <-outcome:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Watch calls changed whenever Listens may have changed its answer, which includes the
// connection's going down or coming up. A call may still be under way when stop returns.
func (c *Conn) Watch(subject, group string, changed func()) (stop func()) {
	return c.watchers.add(topic{subscription: subscription{subject, group}}, changed)
}

// WatchLoss calls lost each time that the connection breaks. What was sent shortly before may not
// have arrived.
func (c *Conn) WatchLoss(lost func()) (stop func()) { return c.watchers.add(topic{loss: true}, lost) }

// topic is a subscription, or the loss of the connection.
type topic struct {
	subscription
	loss bool
}

type watcher struct{ tell func() }

// watchers outlast the sessions.
type watchers struct {
	mu      sync.Mutex
	byTopic map[topic]map[*watcher]struct{}
}

func newWatchers() *watchers { return &watchers{byTopic: map[topic]map[*watcher]struct{}{}} }

func (w *watchers) add(t topic, tell func()) (remove func()) {
	added := &watcher{tell}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byTopic[t] == nil {
		w.byTopic[t] = map[*watcher]struct{}{}
	}
	w.byTopic[t][added] = struct{}{}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.byTopic[t], added)
		if len(w.byTopic[t]) == 0 {
			delete(w.byTopic, t)
		}
	}
}

func (w *watchers) tell(s subscription) { w.tellTopic(topic{subscription: s}) }

func (w *watchers) tellLoss() { w.tellTopic(topic{loss: true}) }

// tellAll tells the watchers of every subscription.
func (w *watchers) tellAll() {
	w.mu.Lock()
	topics := slices.Collect(maps.Keys(w.byTopic))
	w.mu.Unlock()
	for _, t := range topics {
		if !t.loss {
			w.tellTopic(t)
		}
	}
}

func (w *watchers) tellTopic(t topic) {
	w.mu.Lock()
	all := slices.Collect(maps.Keys(w.byTopic[t]))
	w.mu.Unlock()
	for _, each := range all {
		each.tell()
	}
}
