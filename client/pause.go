package client

import "time"

// pauseState notices that the process has stood still, as after Ctrl-Z. Deliveries that waited for
// it meanwhile look new, but may be another consumer's by now.
type pauseState struct {
	lastAwake time.Time
	// pause is the length of the latest, and pausedAfter the last request before it.
	pause       time.Duration
	pausedAfter requestID
}

// notePause relies on the consumer's loop, which sleeps for no more than a stallRound.
func (k *consumer) notePause(now time.Time) {
	if pause := now.Sub(k.lastAwake) - stallRound; pause > stallRound {
		k.pause, k.pausedAfter = pause, k.lastRequest
	}
	k.lastAwake = now
}

// waitedTooLong reports whether a fetch's deliveries might time out before their first renewal.
func (k *consumer) waitedTooLong(fetch requestID, ackWait time.Duration, now time.Time) bool {
	k.notePause(now)
	return fetch <= k.pausedAfter && k.pause > ackWait/2
}
