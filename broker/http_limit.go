package broker

import (
	"net"
	"net/http"
	"slices"
	"sync"
)

// httpLimit bounds the connections to the HTTP port. At the bound a new one takes the place of
// the one that has waited longest for a request, or else of the oldest request. So idle
// clients can neither take the storage's file descriptors nor keep a health check out.
type httpLimit struct {
	limit int

	mu sync.Mutex
	// Both are in the order in which the connections entered them.
	waiting, active []net.Conn
}

// stateChanged is the http.Server's ConnState. The server reports a new connection before it
// accepts another.
func (l *httpLimit) stateChanged(conn net.Conn, state http.ConnState) {
	if displaced := l.note(conn, state); displaced != nil {
		_ = displaced.Close() // fails only if it has just closed
	}
}

func (l *httpLimit) note(conn net.Conn, state http.ConnState) (displaced net.Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := remove(&l.waiting, conn) || remove(&l.active, conn)
	switch {
	case state == http.StateNew:
		if len(l.waiting)+len(l.active) >= l.limit {
			from := &l.waiting
			if len(l.waiting) == 0 {
				from = &l.active
			}
			displaced = (*from)[0]
			remove(from, displaced)
		}
		l.waiting = append(l.waiting, conn)
	case known && state == http.StateIdle:
		l.waiting = append(l.waiting, conn)
	case known && state == http.StateActive:
		l.active = append(l.active, conn)
	}
	return displaced
}

// remove reports whether the list had conn.
func remove(list *[]net.Conn, conn net.Conn) bool {
	i := slices.Index(*list, conn)
	if i >= 0 {
		*list = slices.Delete(*list, i, i+1)
	}
	return i >= 0
}
