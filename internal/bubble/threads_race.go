//go:build race

package bubble

import (
	"runtime"
	"sync"
)

var limit struct {
	sync.Mutex
	bubbles       int
	threadsBefore int
}

// limitThreads leaves the process one thread until every caller has released it.
func limitThreads() (release func()) {
	limit.Lock()
	defer limit.Unlock()
	if limit.bubbles++; limit.bubbles == 1 {
		limit.threadsBefore = runtime.GOMAXPROCS(1)
	}
	return func() {
		limit.Lock()
		defer limit.Unlock()
		if limit.bubbles--; limit.bubbles == 0 {
			runtime.GOMAXPROCS(limit.threadsBefore)
		}
	}
}
