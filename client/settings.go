package client

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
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
}

// Settings are a queue's own. A zero field means the default.
type Settings struct {
	// Subjects are captured as if they were puts.
	Subjects []string
	// DedupWindow is how long a Message's ID is remembered: two minutes by
	// default, and not at all if negative.
	DedupWindow time.Duration
	// MaxAge is when a message expires. The default is never.
	MaxAge time.Duration
	// MaxMessages and MaxBytes are where the queue refuses puts. The default is no limit.
	MaxMessages, MaxBytes int64
	Policy
}

// Group is one reader of a queue. Each group gets every message, and its
// consumers share them.
type Group struct {
	Name string
	// Policy overrides the queue's.
	Policy
}

// QueueInfo describes a queue at one moment.
type QueueInfo struct {
	Name      string
	Partition int
	// Primary names the node that serves the queue.
	Primary string
	// Messages and Bytes count what some group has yet to confirm.
	Messages, Bytes uint64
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

// given returns a pointer to value, or nil for zero.
func given[T comparable](value T) *T {
	if value == *new(T) {
		return nil
	}
	return &value
}

// valueOf returns what pointer points to, or zero for nil.
func valueOf[T any](pointer *T) (value T) {
	if pointer != nil {
		value = *pointer
	}
	return value
}

// offAsZero gives a setting whose "none" is negative here and zero on the wire.
func offAsZero[T ~int | ~int64](value T) *T {
	if value < 0 {
		return new(T)
	}
	return given(value)
}

// offAsNegative undoes offAsZero.
func offAsNegative[T ~int | ~int64](pointer *T) T {
	if pointer != nil && *pointer == 0 {
		return -1
	}
	return valueOf(pointer)
}

func convertDurations[To, From ~int64](list []From) []To {
	converted := make([]To, len(list))
	for i, d := range list {
		converted[i] = To(d)
	}
	return converted
}

func (p Policy) encode() wire.Policy {
	encoded := wire.Policy{
		AckWait: given(wire.Duration(p.AckWait)), MaxUnconfirmed: given(p.MaxUnconfirmed), MaxDeliveries: offAsZero(p.MaxDeliveries),
	}
	if p.Backoff != nil {
		encoded.Backoff = new(convertDurations[wire.Duration](p.Backoff))
	}
	return encoded
}

func policyOf(encoded wire.Policy) Policy {
	p := Policy{
		AckWait:        time.Duration(valueOf(encoded.AckWait)),
		MaxUnconfirmed: valueOf(encoded.MaxUnconfirmed), MaxDeliveries: offAsNegative(encoded.MaxDeliveries),
	}
	if encoded.Backoff != nil {
		p.Backoff = convertDurations[time.Duration](*encoded.Backoff)
	}
	return p
}

func (s Settings) encode() (encoded wire.Settings) {
	if len(s.Subjects) > 0 {
		// The cluster sorts them too, so another order is no change.
		encoded.Subjects = new(slices.Sorted(slices.Values(s.Subjects)))
	}
	encoded.DedupWindow = offAsZero(wire.Duration(s.DedupWindow))
	encoded.MaxAge = given(wire.Duration(s.MaxAge))
	encoded.MaxMessages = given(s.MaxMessages)
	encoded.MaxBytes = given(s.MaxBytes)
	encoded.Policy = s.Policy.encode()
	return encoded
}

func settingsOf(encoded wire.Settings) Settings {
	s := Settings{
		Subjects: append([]string(nil), valueOf(encoded.Subjects)...), DedupWindow: time.Duration(offAsNegative(encoded.DedupWindow)),
		MaxAge: time.Duration(valueOf(encoded.MaxAge)), MaxMessages: valueOf(encoded.MaxMessages), MaxBytes: valueOf(encoded.MaxBytes),
		Policy: policyOf(encoded.Policy),
	}
	// A queue has nothing to override, so its "none" is plain zero.
	s.MaxDeliveries = max(s.MaxDeliveries, 0)
	if len(s.Backoff) == 0 {
		s.Backoff = nil
	}
	return s
}

func infoOf(encoded wire.QueueInfo) QueueInfo {
	info := QueueInfo{
		Name: encoded.Name, Partition: int(encoded.Partition), Primary: encoded.Primary,
		Messages: encoded.Messages, Bytes: encoded.Bytes, LastSeq: encoded.LastSeq, Settings: settingsOf(encoded.Settings),
	}
	for _, g := range encoded.Groups {
		info.Groups = append(info.Groups, GroupInfo{
			Group: Group{Name: g.Name, Policy: policyOf(g.Policy)},
			Ready: g.Ready, Delayed: g.Delayed, InFlight: g.InFlight, Blocked: g.Blocked, Dead: g.Dead,
			OldestAge: time.Duration(g.OldestAge), Paused: g.Paused,
		})
	}
	return info
}
