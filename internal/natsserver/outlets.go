package natsserver

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// smallDelivery is the size up to which a delivery may pass an outlet's limit, by as much again.
	smallDelivery = 32 << 10
	// pacedFor is how long an outlet stays paced after it was last over its limit.
	pacedFor = time.Second
	// reservationLife is how long reserved bytes count if they do not arrive.
	reservationLife = 100 * time.Millisecond
	// relistAfter is how many bytes that nobody reserved show that an outlet has new subjects.
	relistAfter = 256 << 10
	// listingPause is how long each of an outlet's subjects puts off their next listing.
	listingPause = 25 * time.Microsecond
	// maxListings is how many outlets have their subjects listed in one look. The rest wait.
	maxListings = 64
)

// outletID names a client's connection or a route of this server, or else a peer's clients that
// are behind. The zero value is all of them at once.
type outletID struct {
	connection uint64
	route      bool
	peer       string
}

// reading is the state of a connection at one look.
type reading struct {
	id             outletID
	pending, limit int
	// sent counts the bytes that were ever queued for it.
	sent          int64
	subscriptions int
}

// outlet is a way out of the server that has been behind lately, so that deliveries are paced.
type outlet struct {
	// These are guarded by the lock of outlets. Large deliveries may go while room is positive,
	// and small ones while room+slack is.
	room, slack int
	// reserved counts the bytes reserved since the last look.
	reserved int64
	// wait is closed when there is room again. It is nil if nobody waits.
	wait chan struct{}

	// The rest belongs to the goroutine that looks.
	keys []string
	// awaited is reserved and yet to arrive, and unexplained has arrived with no reservation.
	sent, awaited, unexplained   int64
	overAt, reservedAt, relistAt time.Time
	behind                       bool
	// notice is the one that keys came from, for a peer's outlet.
	notice *notice
}

func (o *outlet) wake() {
	if o.wait != nil {
		close(o.wait)
		o.wait = nil
	}
}

// outlets says which subjects have room. It knows the subjects only of connections that are
// behind, so it costs nothing while none is.
type outlets struct {
	// paced is set while there is any outlet.
	paced atomic.Bool
	// byID belongs to the goroutine that looks.
	byID map[outletID]*outlet

	mu    sync.Mutex
	byKey map[string][]*outlet
}

func newOutlets() *outlets {
	return &outlets{byID: map[outletID]*outlet{}, byKey: map[string][]*outlet{}}
}

// keyOf returns a subscription's subject, or if that ends in wildcards, what comes before them.
// A subscription that is not to anybody's inbox in particular has no key, so that a slow
// onlooker holds up no consumer.
func keyOf(subject string) (key string, ok bool) {
	key = strings.TrimSuffix(subject, ">")
	if key == subject && strings.HasSuffix(subject, ".*") {
		key += "."
	}
	for strings.HasSuffix(key, ".*.") {
		key = strings.TrimSuffix(key, "*.")
	}
	return key, key != "" && key != "_INBOX." && !strings.Contains(key, "*")
}

// matching is called with the lock held. The empty key matches every subject.
func (s *outlets) matching(subject string, found []*outlet) []*outlet {
	found = append(append(found, s.byKey[""]...), s.byKey[subject]...)
	for i := range len(subject) {
		if subject[i] == '.' {
			found = append(found, s.byKey[subject[:i+1]]...)
		}
	}
	return found
}

func (s *outlets) reserve(subject string, bytes int) <-chan struct{} {
	if !s.paced.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.matching(subject, make([]*outlet, 0, 4))
	for _, o := range found {
		if o.room > 0 || bytes <= smallDelivery && o.room+o.slack > 0 {
			continue
		}
		if o.wait == nil {
			o.wait = make(chan struct{})
		}
		return o.wait
	}
	for _, o := range found {
		o.room -= bytes
		o.reserved += int64(bytes)
	}
	return nil
}

// update takes in one look: this server's connections, what its peers say of theirs, and whether
// all large deliveries must wait. It reports whether any outlet is paced.
func (s *outlets) update(readings []reading, peers []*notice, full bool, subjectsOf func(outletID) []string, now time.Time) bool {
	before, listings := s.byID, 0
	s.byID = map[outletID]*outlet{}
	keep := func(id outletID) *outlet {
		o := before[id]
		if o == nil {
			o = &outlet{}
		}
		delete(before, id)
		s.byID[id] = o
		return o
	}
	for _, r := range readings {
		known, over := before[r.id], r.pending > r.limit
		if !over && (known == nil || now.Sub(known.overAt) > pacedFor) {
			continue
		}
		o := keep(r.id)
		s.account(o, r, now)
		if o.unexplained > relistAfter && !now.Before(o.relistAt) && listings < maxListings {
			s.setKeys(o, keysOf(subjectsOf(r.id)))
			o.unexplained, o.relistAt = 0, now.Add(time.Duration(r.subscriptions)*listingPause)
			listings++
		}
	}
	for _, n := range peers {
		if len(n.Subjects) == 0 {
			continue
		}
		if o := keep(outletID{peer: n.Server}); o.notice != n {
			o.notice = n
			s.setKeys(o, n.Subjects)
		}
	}
	if full {
		o := keep(outletID{})
		s.setKeys(o, []string{""})
		s.mu.Lock()
		o.room, o.slack = 0, usualStride
		s.mu.Unlock()
	}
	for _, o := range before {
		s.setKeys(o, nil)
	}
	s.paced.Store(len(s.byID) > 0)
	return len(s.byID) > 0
}

// account works out an outlet's room.
func (s *outlets) account(o *outlet, r reading, now time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if o.overAt.IsZero() {
		o.sent, o.unexplained = r.sent, relistAfter+1
	}
	if o.reserved > 0 {
		o.reservedAt = now
	} else if now.Sub(o.reservedAt) > reservationLife {
		o.awaited = 0
	}
	balance := o.awaited + o.reserved - (r.sent - o.sent)
	o.awaited, o.unexplained = max(balance, 0), o.unexplained+max(-balance, 0)
	o.sent, o.reserved, o.behind = r.sent, 0, r.pending > r.limit
	if o.behind || o.wait != nil {
		o.overAt = now
	}
	o.room, o.slack = r.limit-r.pending-int(o.awaited), r.limit
	if o.room > 0 {
		o.wake()
	}
}

func keysOf(subjects []string) (keys []string) {
	for _, subject := range subjects {
		if key, ok := keyOf(subject); ok {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// setKeys replaces an outlet's keys. Whoever waits may no longer have to.
func (s *outlets) setKeys(o *outlet, keys []string) {
	if slices.Equal(o.keys, keys) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, key := range o.keys {
		if rest := slices.DeleteFunc(s.byKey[key], func(other *outlet) bool { return other == o }); len(rest) > 0 {
			s.byKey[key] = rest
		} else {
			delete(s.byKey, key)
		}
	}
	for _, key := range keys {
		s.byKey[key] = append(s.byKey[key], o)
	}
	o.keys = keys
	o.wake()
}

// clientsBehind returns the keys of this server's clients that are over their limit, in order.
func (s *outlets) clientsBehind() (keys []string) {
	for id, o := range s.byID {
		if o.behind && !id.route {
			keys = append(keys, o.keys...)
		}
	}
	slices.Sort(keys)
	return keys
}

// clear gives everything room, after the last look.
func (s *outlets) clear() { s.update(nil, nil, false, nil, time.Time{}) }
