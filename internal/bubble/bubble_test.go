package bubble

import (
	"runtime"
	"sync"
	"testing"
	"time"
)

// With synctest.Test and two threads, this crashes the race detector.
func TestGoroutinesFireDueTimersTogether(t *testing.T) {
	before := runtime.GOMAXPROCS(0)
	Test(t, func(*testing.T) {
		var all sync.WaitGroup
		for range 8 {
			all.Go(func() {
				for range 20_000 {
					<-time.After(0)
				}
			})
		}
		all.Wait()
	})
	if after := runtime.GOMAXPROCS(0); after != before {
		t.Errorf("the process has %d threads after the bubble, and had %d before", after, before)
	}
}
