package consumerconf

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// minHeartbeat is the shortest idle_heartbeat of a push consumer.
const minHeartbeat = 100 * time.Millisecond

// routedReplyRoots start the subjects by which NATS takes replies to other accounts and clusters.
var routedReplyRoots = []string{"_R_", "_GR_", "$GR"}

// refusalf has the codes of a bad request, and says what Holdfast cannot do.
func refusalf(format string, args ...any) error {
	e := *server.NewJSBadRequestError()
	e.Description = fmt.Sprintf(format, args...)
	return &e
}

func checkSupported(c *server.ConsumerConfig) error {
	var field string
	switch {
	case c.PriorityPolicy != server.PriorityNone || len(c.PriorityGroups) > 0 || c.PinnedTTL > 0:
		field = "priority groups (priority_groups, priority_policy, priority_timeout)"
	case c.ReplayPolicy != server.ReplayInstant:
		field = "replay_policy original"
	case c.AckPolicy == server.AckFlowControl:
		field = "ack_policy flow_control"
	case c.SampleFrequency != "" && strings.TrimSuffix(c.SampleFrequency, "%") != "0":
		field = "sample_freq"
	case c.Direct:
		field = "direct"
	case c.Sourcing:
		field = "sourcing"
	default:
		return nil
	}
	return refusalf("Holdfast does not support %s on a consumer", field)
}

// check goes in JetStream's order, so that a configuration with two faults gets the same error.
func check(c *server.ConsumerConfig, stream *server.StreamConfig) error {
	checkMode := checkPull
	if IsPush(c) {
		checkMode = checkPush
	}
	return cmp.Or(
		checkNames(c), checkReplicas(c, stream), checkWaits(c), checkMode(c, stream), checkLimits(c, stream.ConsumerLimits),
		checkFilters(c), checkStart(c), checkRest(c),
	)
}

func checkNames(c *server.ConsumerConfig) error {
	switch {
	case len(c.Name) > names.Max || len(c.Durable) > names.Max:
		return server.NewJSConsumerNameTooLongError(names.Max)
	case c.Name != "" && !names.Valid(c.Name):
		return server.NewJSStreamInvalidConfigError(errors.New(`consumer name can not contain '.', '*', '>', '\', '/'`))
	case c.Durable != "" && !names.Valid(c.Durable):
		return server.NewJSStreamInvalidConfigError(errors.New(`consumer durable name can not contain '.', '*', '>', '\', '/'`))
	}
	return nil
}

func checkReplicas(c *server.ConsumerConfig, stream *server.StreamConfig) error {
	switch {
	case c.Replicas > max(stream.Replicas, 1):
		return server.NewJSConsumerReplicasExceedsStreamError()
	case c.Replicas < 0:
		return server.NewJSReplicasCountCannotBeNegativeError()
	case stream.Retention != server.LimitsPolicy && c.Replicas != 0 && c.Replicas != stream.Replicas:
		return server.NewJSConsumerReplicasShouldMatchStreamError()
	}
	return nil
}

func checkWaits(c *server.ConsumerConfig) error {
	switch {
	case len(c.BackOff) > 0 && slices.Min(c.BackOff) < 0:
		return server.NewJSConsumerBackOffNegativeError()
	case c.AckWait < 0:
		return server.NewJSConsumerAckWaitNegativeError()
	case c.MaxDeliver > 0 && len(c.BackOff) > c.MaxDeliver:
		return server.NewJSConsumerMaxDeliverBackoffError()
	case len(c.BackOff) > queueconf.MaxBackoff:
		return refusalf("backoff has %d steps, and Holdfast's limit is %d; the last one repeats", len(c.BackOff), queueconf.MaxBackoff)
	case len(c.Description) > server.JSMaxDescriptionLen:
		return server.NewJSConsumerDescriptionTooLongError(server.JSMaxDescriptionLen)
	}
	return nil
}

func checkPush(c *server.ConsumerConfig, stream *server.StreamConfig) error {
	captures := func(pattern string) bool { return names.Overlap(pattern, c.DeliverSubject) }
	switch tokens := strings.Split(c.DeliverSubject, "."); {
	case slices.Contains(tokens, "*") || slices.Contains(tokens, ">"):
		return server.NewJSConsumerDeliverToWildcardsError()
	case !server.IsValidSubject(c.DeliverSubject), len(tokens) > 1 && slices.Contains(routedReplyRoots, tokens[0]):
		return server.NewJSConsumerInvalidDeliverSubjectError()
	case slices.ContainsFunc(stream.Subjects, captures):
		return server.NewJSConsumerDeliverCycleError()
	case c.MaxWaiting != 0:
		return server.NewJSConsumerPushMaxWaitingError()
	case c.MaxAckPending > 0 && c.AckPolicy == server.AckNone:
		return server.NewJSConsumerMaxPendingAckPolicyRequiredError()
	case c.Heartbeat > 0 && c.Heartbeat < minHeartbeat:
		return server.NewJSConsumerSmallHeartbeatError()
	}
	return nil
}

func checkPull(c *server.ConsumerConfig, stream *server.StreamConfig) error {
	switch {
	case c.AckPolicy == server.AckNone && stream.Retention == server.WorkQueuePolicy:
		return server.NewJSConsumerPullRequiresAckError()
	case c.RateLimit > 0:
		return server.NewJSConsumerPullWithRateLimitError()
	case c.Heartbeat > 0:
		return server.NewJSConsumerHBRequiresPushError()
	case c.FlowControl:
		return server.NewJSConsumerFCRequiresPushError()
	case c.MaxRequestExpires != 0 && c.MaxRequestExpires < time.Millisecond:
		return server.NewJSConsumerMaxRequestExpiresTooSmallError()
	}
	return nil
}

func checkLimits(c *server.ConsumerConfig, limits server.StreamConsumerLimits) error {
	switch {
	case limits.MaxAckPending > 0 && c.MaxAckPending > limits.MaxAckPending:
		return server.NewJSConsumerMaxPendingAckExcessError(limits.MaxAckPending)
	case limits.InactiveThreshold > 0 && c.InactiveThreshold > limits.InactiveThreshold:
		return server.NewJSConsumerInactiveThresholdExcessError(limits.InactiveThreshold)
	}
	return nil
}

func checkFilters(c *server.ConsumerConfig) error {
	filters := Filters(c)
	switch {
	case c.FilterSubject != "" && len(c.FilterSubjects) > 0:
		return server.NewJSConsumerDuplicateFilterSubjectsError()
	case slices.Contains(filters, ""):
		return server.NewJSConsumerEmptyFilterError()
	case slices.ContainsFunc(filters, func(filter string) bool { return !server.IsValidSubject(filter) }):
		return server.NewJSStreamInvalidConfigError(server.ErrBadSubject)
	}
	if err := queueconf.CheckFilters(filters); err != nil {
		return refusalf("%v", err)
	}
	for i, filter := range filters {
		for _, earlier := range filters[:i] {
			if server.SubjectMatchesFilter(filter, earlier) || server.SubjectMatchesFilter(earlier, filter) {
				return server.NewJSConsumerOverlappingSubjectFiltersError()
			}
		}
	}
	return nil
}

func checkStart(c *server.ConsumerConfig) error {
	bySeq, byTime := c.DeliverPolicy == server.DeliverByStartSequence, c.DeliverPolicy == server.DeliverByStartTime
	var fault string
	switch {
	case bySeq && c.OptStartSeq == 0:
		fault = "start sequence is not set"
	case byTime && c.OptStartTime == nil:
		fault = "start time is not set"
	case !bySeq && c.OptStartSeq > 0:
		fault = "start sequence is also set"
	case !byTime && c.OptStartTime != nil:
		fault = "start time is also set"
	case c.DeliverPolicy == server.DeliverLastPerSubject && len(Filters(c)) == 0:
		fault = "filter subject is not set"
	default:
		return nil
	}
	policy := strings.ReplaceAll(c.DeliverPolicy.String(), "_", " ")
	return server.NewJSConsumerInvalidPolicyError(fmt.Errorf("consumer delivery policy is deliver %s, but optional %s", policy, fault))
}

func checkRest(c *server.ConsumerConfig) error {
	size := 0
	for key, value := range c.Metadata {
		size += len(key) + len(value)
	}
	switch {
	case c.FlowControl && c.Heartbeat == 0:
		return server.NewJSConsumerWithFlowControlNeedsHeartbeatsError()
	case c.Durable != "" && c.Name != "" && c.Name != c.Durable:
		return server.NewJSConsumerCreateDurableAndNameMismatchError()
	case PausedUntil(c).Year() < 0 || PausedUntil(c).Year() > 9999:
		return refusalf("pause_until is outside the years 0 to 9999, in UTC")
	case size > server.JSMaxMetadataLen:
		return server.NewJSConsumerMetadataLengthError(fmt.Sprintf("%dKB", server.JSMaxMetadataLen>>10))
	}
	return nil
}
