package jsapi

import "context"

// places bounds how many do something at once, by its capacity.
type places chan struct{}

// take waits for a place, and reports whether it got one before ctx ended.
func (p places) take(ctx context.Context) bool {
	select {
	case p <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// tryTake is take with no waiting.
func (p places) tryTake() bool {
	select {
	case p <- struct{}{}:
		return true
	default:
		return false
	}
}

func (p places) release() { <-p }
