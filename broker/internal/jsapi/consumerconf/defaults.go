// Package consumerconf has the rules for a JetStream consumer's configuration: its defaults, what
// is refused, what may be updated, and how it maps to a group. Its errors are *server.ApiError.
package consumerconf

import (
	"cmp"
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// Complete fills in a configuration's defaults, and refuses one that the stream cannot have. If
// pedantic is set, it refuses where it would otherwise change what was given.
func Complete(c *server.ConsumerConfig, stream *server.StreamConfig, pedantic bool) error {
	if err := checkSupported(c); err != nil {
		return err
	}
	if complaint := pedanticComplaint(c, stream.ConsumerLimits); pedantic && complaint != "" {
		return server.NewJSPedanticError(errors.New(complaint))
	}
	fill(c, stream.ConsumerLimits)
	return check(c, stream)
}

func pedanticComplaint(c *server.ConsumerConfig, limits server.StreamConsumerLimits) string {
	switch {
	case c.MaxDeliver < -1:
		return "max_deliver must be set to -1"
	case c.MaxWaiting < 0:
		return "max_waiting must not be negative"
	case c.MaxAckPending < -1:
		return "max_ack_pending must be set to -1"
	case c.MaxRequestBatch < 0:
		return "max_batch must not be negative"
	case c.MaxRequestExpires < 0:
		return "max_expires must not be negative"
	case c.MaxRequestMaxBytes < 0:
		return "max_bytes must not be negative"
	case c.Heartbeat < 0:
		return "idle_heartbeat must not be negative"
	case c.InactiveThreshold < 0:
		return "inactive_threshold must not be negative"
	case c.PinnedTTL < 0:
		return "priority_timeout must not be negative"
	case len(c.BackOff) > 0 && ackWaitOrDefault(c) != c.BackOff[0]:
		return "first backoff value has to equal batch AckWait"
	case c.MaxAckPending == 0 && limits.MaxAckPending > 0:
		return "max_ack_pending must be set if it's configured in stream limits"
	case c.InactiveThreshold == 0 && limits.InactiveThreshold > 0:
		return "inactive_threshold must be set if it's configured in stream limits"
	}
	return ""
}

func ackWaitOrDefault(c *server.ConsumerConfig) time.Duration {
	if c.AckPolicy == server.AckNone {
		return c.AckWait
	}
	return cmp.Or(c.AckWait, server.JsAckWaitDefault)
}

func fill(c *server.ConsumerConfig, limits server.StreamConsumerLimits) {
	if c.MaxDeliver <= 0 {
		c.MaxDeliver = -1
	}
	c.MaxWaiting, c.Heartbeat, c.PinnedTTL = max(c.MaxWaiting, 0), max(c.Heartbeat, 0), 0
	c.MaxRequestBatch, c.MaxRequestExpires, c.MaxRequestMaxBytes = max(c.MaxRequestBatch, 0), max(c.MaxRequestExpires, 0), max(c.MaxRequestMaxBytes, 0)
	if !IsPush(c) {
		c.MaxWaiting = cmp.Or(c.MaxWaiting, server.JSWaitQueueDefaultMax)
	}
	if c.AckWait = ackWaitOrDefault(c); len(c.BackOff) > 0 {
		c.AckWait = c.BackOff[0]
	}
	if c.MaxAckPending = cmp.Or(max(c.MaxAckPending, -1), limits.MaxAckPending); c.AckPolicy != server.AckNone {
		c.MaxAckPending = cmp.Or(c.MaxAckPending, server.JsDefaultMaxAckPending)
	}
	if c.InactiveThreshold = cmp.Or(max(c.InactiveThreshold, 0), limits.InactiveThreshold); c.Durable == "" {
		c.InactiveThreshold = cmp.Or(c.InactiveThreshold, server.JsDeleteWaitTimeDefault)
	}
}

// IsPush reports whether a consumer has its messages sent to a subject, and takes no pulls.
func IsPush(c *server.ConsumerConfig) bool { return c.DeliverSubject != "" }

// IsReader reports whether a consumer is kept only in its primary's memory. On a stream that keeps
// just what consumers are owed, it has to be a group, or its messages would be gone before it read them.
func IsReader(c *server.ConsumerConfig, stream *server.StreamConfig) bool {
	return c.MemoryStorage && c.AckPolicy == server.AckNone && c.Durable == "" && stream.Retention == server.LimitsPolicy
}

// Filters returns a consumer's filters, however they were given.
func Filters(c *server.ConsumerConfig) []string {
	if c.FilterSubject != "" {
		return []string{c.FilterSubject}
	}
	return c.FilterSubjects
}

// PausedUntil returns the end of a consumer's pause, which is zero if it has had none.
func PausedUntil(c *server.ConsumerConfig) time.Time {
	if c.PauseUntil == nil {
		return time.Time{}
	}
	return c.PauseUntil.UTC()
}

// pullGrace is added to a pull consumer's inactive_threshold. JetStream adds 100 ms to a second,
// and clients with a short threshold rely on that for the time between two pulls.
const pullGrace = 250 * time.Millisecond

// IdleLimit returns how long a consumer may go unused before it is removed, or zero for ever.
func IdleLimit(c *server.ConsumerConfig) time.Duration {
	if c.InactiveThreshold == 0 || IsPush(c) {
		return c.InactiveThreshold
	}
	return max(c.InactiveThreshold+pullGrace, c.InactiveThreshold) // the sum may overflow
}
