package consumerconf

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
)

const (
	// unlimited is the largest max_unconfirmed and max_deliveries.
	unlimited = math.MaxInt32
	// minAckWait stands for a step of zero in backoff, since a group's waits are never that.
	minAckWait = time.Millisecond
)

var confirms = map[server.AckPolicy]queueconf.Confirms{
	server.AckExplicit: queueconf.ConfirmEach, server.AckAll: queueconf.ConfirmEarlier, server.AckNone: queueconf.ConfirmNone,
}

// NewGroup returns the group for a new consumer. With deliver_policy last, its start is for the
// caller to look up.
func NewGroup(c *server.ConsumerConfig, created time.Time) queue.GroupSpec {
	g := queue.GroupSpec{
		Created: created, FromSeq: StartSeq(c), FromTime: StartTime(c),
		FromNow: c.DeliverPolicy == server.DeliverNew, LastPerSubject: c.DeliverPolicy == server.DeliverLastPerSubject,
	}
	// JetStream's backoff replaces ack_wait, so a back-off that the queue gives its groups must not add to it.
	g.Name, g.Backoff = c.Name, &[]duration.Duration{}
	Apply(&g, c)
	return g
}

// StartSeq returns opt_start_seq, within the range of a queue's numbers.
func StartSeq(c *server.ConsumerConfig) queue.Seq { return queue.Seq(min(c.OptStartSeq, 1<<62)) }

// StartTime returns opt_start_time, within the range of a message's times. It is zero if there is none.
func StartTime(c *server.ConsumerConfig) time.Time {
	switch earliest, latest := queue.Instant(1).Time(), queue.Never.Time(); {
	case c.OptStartTime == nil:
		return time.Time{}
	case c.OptStartTime.Before(earliest):
		return earliest
	case c.OptStartTime.After(latest):
		return latest
	}
	return c.OptStartTime.UTC()
}

// Apply makes a group follow a completed configuration. The settings that JetStream has no field
// for stay as they are.
func Apply(g *queue.GroupSpec, c *server.ConsumerConfig) {
	rules := rulesFor(c)
	g.Filters = slices.Sorted(slices.Values(Filters(c)))
	g.AckWait, g.MaxUnconfirmed, g.MaxDeliveries = new(duration.Duration(rules.AckWait)), &rules.MaxUnconfirmed, new(int(rules.MaxDeliveries))
	Store(g, c)
}

// Store is Apply for only what a group keeps beside its settings.
func Store(g *queue.GroupSpec, c *server.ConsumerConfig) {
	stored := &queueconf.Consumer{Config: plainjson.Encode(c), Created: Created(g), Pushes: IsPush(c)}
	stored.Confirms, stored.PausedUntil, stored.IdleLimit = confirms[c.AckPolicy], PausedUntil(c), IdleLimit(c)
	for _, wait := range c.BackOff {
		stored.AckWaits = append(stored.AckWaits, max(wait, minAckWait))
	}
	g.Consumer = stored
}

// Created returns when a group was made, or zero if that was at feature level 1.
func Created(g *queue.GroupSpec) time.Time {
	if g.Consumer != nil {
		return g.Consumer.Created
	}
	return g.Created
}

func rulesFor(c *server.ConsumerConfig) queueconf.Rules {
	rules := queueconf.Rules{
		AckWait: cmp.Or(c.AckWait, server.JsAckWaitDefault), MaxUnconfirmed: unlimited, MaxDeliveries: uint32(min(max(c.MaxDeliver, 0), unlimited)),
	}
	if len(c.BackOff) > 0 {
		rules.AckWait = max(c.BackOff[0], minAckWait)
	}
	if c.MaxAckPending > 0 && c.AckPolicy != server.AckNone {
		rules.MaxUnconfirmed = min(c.MaxAckPending, unlimited)
	}
	return rules
}

// Stored returns a group's configuration as it was given. One that was made through Holdfast's API
// is a durable pull consumer. Describe adds the settings that are in effect.
func Stored(g *queue.GroupSpec) (c server.ConsumerConfig, err error) {
	if g.Consumer != nil {
		if err := json.Unmarshal(g.Consumer.Config, &c); err != nil {
			return c, server.NewJSConsumerOfflineReasonError(err)
		}
		return c, nil
	}
	c = server.ConsumerConfig{
		Name: g.Name, Durable: g.Name, AckPolicy: server.AckExplicit, Metadata: map[string]string{server.JSRequiredLevelMetadataKey: "0"},
	}
	fill(&c, server.StreamConsumerLimits{})
	switch {
	case g.FromNow:
		c.DeliverPolicy = server.DeliverNew
	case g.FromSeq != 0:
		c.DeliverPolicy, c.OptStartSeq = server.DeliverByStartSequence, uint64(g.FromSeq)
	}
	return c, nil
}

// Describe returns a group's configuration, with whatever has been set through Holdfast's API.
// The policy is its queue's.
func Describe(g *queue.GroupSpec, policy queueconf.Policy) (server.ConsumerConfig, error) {
	c, err := Stored(g)
	given, actual := rulesFor(&c), g.Over(policy).Resolve()
	if actual.AckWait != given.AckWait && len(c.BackOff) == 0 {
		c.AckWait = actual.AckWait
	}
	if actual.MaxUnconfirmed != given.MaxUnconfirmed {
		c.MaxAckPending = actual.MaxUnconfirmed
	}
	if actual.MaxDeliveries != given.MaxDeliveries {
		c.MaxDeliver = cmp.Or(int(actual.MaxDeliveries), -1)
	}
	if !slices.Equal(slices.Sorted(slices.Values(Filters(&c))), slices.Sorted(slices.Values(g.Filters))) {
		if c.FilterSubject, c.FilterSubjects = "", g.Filters; len(g.Filters) == 1 {
			c.FilterSubject, c.FilterSubjects = g.Filters[0], nil
		}
	}
	return c, err
}
