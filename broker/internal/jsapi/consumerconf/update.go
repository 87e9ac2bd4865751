package consumerconf

import (
	"bytes"
	"errors"
	"iter"
	"slices"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/plainjson"
)

// Equal reports whether two completed configurations say the same.
func Equal(a, b *server.ConsumerConfig) bool {
	return bytes.Equal(plainjson.Encode(a), plainjson.Encode(b))
}

// CheckUpdate refuses a change to what a consumer keeps for life.
func CheckUpdate(was, now *server.ConsumerConfig) error {
	var fixed string
	switch {
	case was.DeliverPolicy != now.DeliverPolicy:
		fixed = "deliver policy"
	case was.MemoryStorage != now.MemoryStorage:
		fixed = "storage type"
	case was.OptStartSeq != now.OptStartSeq:
		fixed = "start sequence"
	case was.OptStartTime != nil && now.OptStartTime != nil && !was.OptStartTime.Equal(*now.OptStartTime):
		fixed = "start time"
	case was.AckPolicy != now.AckPolicy:
		fixed = "ack policy"
	case was.Heartbeat != now.Heartbeat:
		fixed = "heart beats"
	case was.FlowControl != now.FlowControl:
		fixed = "flow control"
	case !IsPush(was) && IsPush(now):
		return server.NewJSConsumerCreateError(errors.New("can not update pull consumer to push based"))
	case IsPush(was) && !IsPush(now):
		return server.NewJSConsumerCreateError(errors.New("can not update push consumer to pull based"))
	case was.MaxWaiting != now.MaxWaiting:
		fixed = "max waiting"
	default:
		return nil
	}
	return server.NewJSConsumerCreateError(errors.New(fixed + " can not be updated"))
}

// CheckWorkQueue refuses a consumer of a work queue that would not confirm every message of its
// filters, or could be given the same one as another of the groups.
func CheckWorkQueue(c *server.ConsumerConfig, groups iter.Seq[*queue.GroupSpec]) error {
	switch {
	case c.AckPolicy != server.AckExplicit:
		return server.NewJSConsumerWQRequiresExplicitAckError()
	case c.DeliverPolicy != server.DeliverAll:
		return server.NewJSConsumerWQConsumerNotDeliverAllError()
	}
	filters := Filters(c)
	overlaps := func(other string) bool {
		return slices.ContainsFunc(filters, func(filter string) bool { return names.Overlap(filter, other) })
	}
	for g := range groups {
		switch {
		case g.Name == c.Name:
		case len(filters) == 0:
			return server.NewJSConsumerWQMultipleUnfilteredError()
		case len(g.Filters) == 0 || slices.ContainsFunc(g.Filters, overlaps):
			return server.NewJSConsumerWQConsumerNotUniqueError()
		}
	}
	return nil
}

// CheckReset refuses to move a consumer to a sequence number before the start that it was given.
// The start is that number, or the first at or after that time.
func CheckReset(c *server.ConsumerConfig, to, start queue.Seq) error {
	var why string
	switch policy := c.DeliverPolicy; {
	case policy != server.DeliverAll && policy != server.DeliverByStartSequence && policy != server.DeliverByStartTime:
		why = "not allowed"
	case policy == server.DeliverByStartSequence && to < start:
		why = "below start seq"
	case policy == server.DeliverByStartTime && to < start:
		why = "below start time"
	default:
		return nil
	}
	return server.NewJSConsumerInvalidResetError(errors.New(why))
}
