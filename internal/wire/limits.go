package wire

import "time"

// The limits. Past one, a request is refused with an error that names it.
const (
	MaxQueues = 100_000 // in a cluster

	// Headroom is the part of NATS's max_payload that a put may not use, so that
	// whatever is taken can be delivered.
	Headroom       = 4 << 10
	MaxHeaderBytes = 64 << 10 // of one put, as NATS counts them
	MaxID          = 1 << 10  // bytes in Nats-Msg-Id
	MaxKey         = 1 << 10  // bytes in Holdfast-Key
	MaxReason      = 1 << 10  // bytes kept of the reason given with -NAK or +TERM

	MaxRequest         = 64 << 10  // bytes in a JSON request
	MaxSettingsRequest = 256 << 10 // the same for a queue's settings, which may name all its groups
	MaxPage            = 1000      // entries in a page of queues or messages

	MaxFetchBatch = 100_000
	MaxFetchWait  = time.Hour
)

// The defaults.
const (
	DefaultFetchBatch = 1
	DefaultFetchBytes = 8 << 20
	DefaultFetchWait  = 500 * time.Millisecond

	DefaultPage = 100
)
