package queueconf

import (
	"math"
	"time"
)

// Forever is a time to keep messages that has no end.
const Forever time.Duration = math.MaxInt64

// WhenFull says what a put does to a queue that is at max_messages or max_bytes. Empty is DropConfirmed.
type WhenFull string

// The values of when_full.
const (
	// DropConfirmed drops the oldest retained message, and refuses the put if there is none.
	DropConfirmed WhenFull = "drop_confirmed"
	// DropOldest drops the oldest message in any state.
	DropOldest WhenFull = "drop_oldest"
	// Refuse drops nothing.
	Refuse WhenFull = "refuse"
)
