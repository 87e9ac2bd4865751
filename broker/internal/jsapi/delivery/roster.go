package delivery

import (
	"strings"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

const (
	// maxRosterBytes bounds a node's roster, in which an entry counts as its names and entryBytes. A
	// client that is left out finds a failover by its missed heartbeats.
	maxRosterBytes, entryBytes = 48 << 20, 256
	// A waiter is forgotten once its subject has had no subscriber for so long. A client that
	// reconnects pulls again by itself, but does not ask for a push consumer again.
	pullGrace, pushGrace = time.Second, 15 * time.Second
	// inboxToken is the length of the random token that NATS clients put in an inbox.
	inboxToken = 22
)

// waiter is a client that would not know if its consumer's primary died.
type waiter struct {
	Stream   string `json:"stream"`
	Consumer string `json:"consumer"`
	Subject  string `json:"subject"`
	// Push is set if the subject is a reader's deliver subject, and not a pull's inbox.
	Push bool `json:"push,omitempty"`
}

// client returns the same for all the pulls of one client. Some make a subject for each request,
// by adding a token to an inbox.
func (w waiter) client() waiter {
	last := strings.LastIndexByte(w.Subject, '.')
	if !w.Push && last > 0 && last-strings.LastIndexByte(w.Subject[:last], '.')-1 == inboxToken {
		w.Subject = w.Subject[:last]
	}
	return w
}

func (w waiter) size() int { return entryBytes + len(w.Stream) + len(w.Consumer) + len(w.Subject) }

type rosterEntry struct {
	waiter
	partition cluster.PartitionID
	// until is when its pull expires.
	until time.Time
	// lasting is set if it goes on asking for as long as it is subscribed.
	lasting bool
	// seen is when it was last known to be there.
	seen time.Time
}

// interest is what a leaf.Conn knows of subscriptions.
type interest interface {
	Reaches(subject string) bool
	Listens(subject, group string) bool
}

// roster is who may be waiting for messages, from any partition. It does not know which pulls have
// been served: to tell a client that is not waiting does no harm.
type roster struct {
	entries map[waiter]rosterEntry
	bytes   int
	// owed has the keys of those that are yet to be told that what they asked for is lost.
	owed map[waiter]struct{}
}

func newRoster() roster {
	return roster{entries: map[waiter]rosterEntry{}, owed: map[waiter]struct{}{}}
}

func (r *roster) put(e rosterEntry) (kept bool) {
	key := e.client()
	bytes := r.bytes + e.size()
	if old, known := r.entries[key]; known {
		bytes -= old.size()
	}
	if bytes > maxRosterBytes {
		return false
	}
	r.entries[key], r.bytes = e, bytes
	return true
}

// notePull records a pull that has just come. A client that has several pulls out on one inbox still
// counts on the earlier ones, so it stays owed.
func (r *roster) notePull(partition cluster.PartitionID, w waiter, asked pullRequest, now time.Time) {
	if e := r.entries[w.client()]; !e.lasting || e.Subject != w.Subject {
		delete(r.owed, w.client())
	}
	r.put(rosterEntry{waiter: w, partition: partition, until: now.Add(max(asked.Expires, noticeLifetime)), lasting: asked.Heartbeat > 0, seen: now})
}

func (r *roster) owe(w waiter) {
	if _, known := r.entries[w.client()]; known {
		r.owed[w.client()] = struct{}{}
	}
}

// noteListed records a waiter from a primary's notice. If that primary has already been replaced
// by one here, the waiter is owed the news.
func (r *roster) noteListed(partition cluster.PartitionID, w waiter, replaced bool, now time.Time) {
	e, known := r.entries[w.client()]
	if !known {
		e = rosterEntry{waiter: w, partition: partition, lasting: w.Push}
	}
	if e.seen = now; e.until.Before(now.Add(noticeLifetime)) {
		e.until = now.Add(noticeLifetime)
	}
	if r.put(e) && replaced && !known {
		r.owed[w.client()] = struct{}{}
	}
}

func (r *roster) owePartition(partition cluster.PartitionID) {
	for key, e := range r.entries {
		if e.partition == partition {
			r.owed[key] = struct{}{}
		}
	}
}

// tellOwed calls tell for each that is owed and can be reached, and reports whether any is left.
func (r *roster) tellOwed(subscribed interest, tell func(cluster.PartitionID, waiter) (told bool)) (left bool) {
	for key := range r.owed {
		if e := r.entries[key]; subscribed.Reaches(e.Subject) && tell(e.partition, e.waiter) {
			delete(r.owed, key)
		}
	}
	return len(r.owed) > 0
}

// sweep forgets those that have gone.
func (r *roster) sweep(subscribed interest, now time.Time) {
	for key, e := range r.entries {
		grace := pullGrace
		if e.Push {
			grace = pushGrace
		}
		switch {
		case e.lasting && subscribed.Listens(e.Subject, ""), now.Before(e.until) && subscribed.Reaches(e.Subject):
			e.seen = now
			r.entries[key] = e
		case now.Sub(e.seen) > grace:
			r.bytes -= e.size()
			delete(r.entries, key)
			delete(r.owed, key)
		}
	}
}
