package fsm

// FailureCount counts a replica's failures, for its own back-off and for the ledger, which
// moves a replica that keeps failing. The zero value has none.
type FailureCount struct {
	// recent counts those since the replica last ran well, and earlier the series of
	// failures before that.
	recent, earlier uint32
}

// Add counts a failure, and returns how many times to double the wait after it.
func (f *FailureCount) Add() (doublings uint32) {
	f.recent++
	return min(f.recent-1, maxDoublings)
}

// RanWell ends a series of failures. It goes on counting as one, so that a replica is moved
// however long it takes to fail again.
func (f *FailureCount) RanWell() {
	if f.recent > 0 {
		f.recent, f.earlier = 0, f.earlier+1
	}
}

// Total is zero while the replica runs well, since there is then no reason to move it.
func (f FailureCount) Total() uint32 {
	if f.recent == 0 {
		return 0
	}
	return f.recent + f.earlier
}
