package wire

import "time"

// The limits. Past one, a request is refused with an error that names it.
const (
	MaxName     = 128     // characters in a queue's or a group's name
	MaxQueues   = 100_000 // in a cluster
	MaxGroups   = 256     // of a queue
	MaxSubjects = 64      // captured by a queue
	MaxSubject  = 256     // bytes in a captured subject
	MaxBackoff  = 64      // steps in a backoff list

	// Headroom is the part of NATS's max_payload that a put may not use, so that
	// whatever is taken can be delivered.
	Headroom       = 4 << 10
	MaxHeaderBytes = 64 << 10 // of one put, as NATS counts them
	MaxID          = 1 << 10  // bytes in Nats-Msg-Id
	MaxKey         = 1 << 10  // bytes in Holdfast-Key
	MaxReason      = 1 << 10  // bytes kept of the reason given with +TERM

	MaxRequest = 64 << 10 // bytes in a JSON request
	MaxPage    = 1000     // entries in a page of queues or messages

	MaxFetchBatch     = 100_000
	MaxFetchWait      = time.Hour
	MaxWaitingFetches = 4096 // on one group

	// MaxDuration bounds every delay and setting, so that adding one to the
	// present never overflows.
	MaxDuration = 100 * 365 * 24 * time.Hour
)

// The defaults.
const (
	DefaultDedupWindow    = 2 * time.Minute
	DefaultAckWait        = 30 * time.Second
	DefaultMaxUnconfirmed = 10_000

	DefaultFetchBatch = 1
	DefaultFetchBytes = 8 << 20
	DefaultFetchWait  = 500 * time.Millisecond

	DefaultPage = 100
)
