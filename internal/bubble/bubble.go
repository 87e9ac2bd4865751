// Package bubble runs tests in virtual time, also under the race detector.
package bubble

import (
	"testing"
	"testing/synctest"
)

// Test is [synctest.Test], except that under the race detector the process has one thread meanwhile.
//
// Go 1.26 gives all timers of a bubble one race context, and a timer that is already due fires on
// the thread of its caller. Two at once crash the detector. It finds
// races by what orders two accesses, so it needs no second thread.
func Test(t *testing.T, f func(*testing.T)) {
	t.Helper()
	defer limitThreads()()
	synctest.Test(t, f) //nolint:forbidigo // this is the one caller
}
