// Package wake tells a goroutine that there is work for it, without waiting for it.
package wake

// Signal wakes the one goroutine that receives from it, once for any number of
// calls of Raise.
type Signal chan struct{}

// New returns a Signal that is not raised.
func New() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
