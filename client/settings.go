package client

import (
	"math"
	"time"
)

// Policy says how a group's messages are delivered. A zero field means the
// default in a queue's settings, and the queue's value in a group's.
type Policy struct {
	// AckWait is how long a delivery may go unconfirmed. The default is 30 seconds.
	AckWait time.Duration
	// Backoff is the waits before each redelivery; the last repeats. The default
	// is none, which a group asks for with a list that is empty but not nil.
	Backoff []time.Duration
	// MaxUnconfirmed is the most deliveries in flight at once. The default is 10,000.
	MaxUnconfirmed int
	// MaxDeliveries is how many deliveries a message gets before it is dead. The
	// default is no limit, which a group asks for with a negative number.
	MaxDeliveries int
	// Rate bounds a group's deliveries, over all its consumers. The default is no limit, which
	// a group asks for with a negative Count.
	Rate Rate
	// OnDead says whether a dead message goes on blocking its key. The default is ReleaseKey.
	OnDead OnDead
}

// Rate is Count deliveries in each Per, which is a second, a minute or an hour.
type Rate struct {
	Count int
	Per   time.Duration
}

// OnDead says what becomes of a key whose message is dead.
type OnDead string

// The values of OnDead.
const (
	// ReleaseKey lets the key's next message be delivered.
	ReleaseKey OnDead = "release"
	// HoldKey blocks the key until the dead message is retried or discarded.
	HoldKey OnDead = "hold"
)

// WhenFull says what a put does to a queue that is at its MaxMessages or MaxBytes.
type WhenFull string

// The values of WhenFull.
const (
	// DropConfirmed, the default, drops the oldest retained message, and refuses the put if there is none.
	DropConfirmed WhenFull = ""
	// DropOldest drops the oldest message in any state.
	DropOldest WhenFull = "drop_oldest"
	// Refuse drops nothing.
	Refuse WhenFull = "refuse"
)

// Forever is a Retain or a TTL that has no end.
const Forever time.Duration = math.MaxInt64

// Settings are a queue's own. A zero field means the default.
type Settings struct {
	// Subjects are captured as if they were puts.
	Subjects []string
	// DedupWindow is how long a Message's ID is remembered: two minutes by
	// default, and not at all if negative.
	DedupWindow time.Duration
	// MaxAge is when a message expires. The default is never.
	MaxAge time.Duration
	// MaxMessages and MaxBytes are where the queue is full. The default is no limit.
	MaxMessages, MaxBytes int64
	WhenFull              WhenFull
	// Retain keeps a message that no group owes until this long after its put, so that it can be
	// replayed. The default is not at all, and [Forever] leaves it to the limits.
	Retain time.Duration
	// MaxPerSubject is where a put removes its subject's oldest message. The default is no limit.
	MaxPerSubject int64
	// KeepUnmatched makes a message that no group matches wait for one that does.
	KeepUnmatched bool
	Policy
}

// Group is one reader of a queue. Each group gets every message that it matches, and its
// consumers share them.
type Group struct {
	Name string
	// Filters, if there are any, are NATS patterns of which a message's subject must match one.
	Filters []string
	// Policy overrides the queue's.
	Policy
}

// QueueInfo describes a queue at one moment.
type QueueInfo struct {
	Name      string
	Partition int
	// Primary names the node that serves the queue.
	Primary string
	// Messages and Bytes count all that is kept.
	Messages, Bytes uint64
	// Retained counts the messages that no group owes.
	Retained uint64
	// FirstSeq is the oldest kept message's number.
	FirstSeq uint64
	// LastSeq is the newest message's number, or zero.
	LastSeq  uint64
	Settings Settings
	Groups   []GroupInfo
}

// GroupInfo describes a group at one moment.
type GroupInfo struct {
	Group
	// Each message that the group has not confirmed counts in one of these.
	// Blocked ones wait for an earlier message with the same key.
	Ready, Delayed, InFlight, Blocked, Dead uint64
	// OldestAge is the longest that a ready, blocked or in flight message has been due.
	OldestAge time.Duration
	Paused    bool
}
