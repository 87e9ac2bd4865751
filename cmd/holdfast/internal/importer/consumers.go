package importer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// pausedUntil holds back a push consumer whose deliveries would reach the source's subscribers.
var pausedUntil = time.Date(2100, time.January, 1, 0, 0, 0, 0, time.UTC)

// consumer is the import of a durable one.
type consumer struct {
	source consumerInfo
	// applied is the configuration that the copy was last given, or that was refused.
	applied []byte
	refused bool
	// placed is where the copy was last moved to.
	placed wire.Point
	// inUse is set once the copy has delivered a message. It is then left alone.
	inUse bool
}

func (c *consumerInfo) filters() []string {
	if only := field[string](c.Config, "filter_subject"); only != "" {
		return []string{only}
	}
	return field[[]string](c.Config, "filter_subjects")
}

func (c *consumer) matches(subject string) bool {
	filters := c.source.filters()
	return len(filters) == 0 || slices.ContainsFunc(filters, func(filter string) bool { return names.Overlap(filter, subject) })
}

// isBefore reports whether the copy was placed at a message or earlier.
func (c *consumer) isBefore(m wire.ImportedMessage) bool {
	return c.placed.Seq <= m.Seq && !c.placed.Time.After(time.Unix(0, m.Time))
}

// copyConsumers makes, changes and removes the copies of the stream's durable consumers.
func (s *stream) copyConsumers(ctx context.Context) error {
	theirs, err := s.sides.source.consumers(ctx, s.name)
	if err != nil {
		return err
	}
	listed, err := s.sides.target.consumers(ctx, s.name)
	if err != nil {
		return err
	}
	ours, present := map[string]consumerInfo{}, map[string]bool{}
	for _, info := range listed {
		ours[info.Name] = info
	}
	for _, info := range theirs {
		present[info.Name] = true
	}
	// Those that are gone go first, since on a work queue a new one may have their filters.
	for name, c := range s.consumers {
		if present[name] {
			continue
		}
		if _, copied := ours[name]; copied && !c.refused && ours[name].Delivered.Consumer == 0 {
			if err := s.sides.target.change(ctx, "CONSUMER.DELETE."+s.name+"."+name, nil); err != nil && !hasCode(err, codeNoConsumer) {
				return err
			}
		}
		delete(s.consumers, name)
	}
	for _, info := range theirs {
		if field[string](info.Config, "durable_name") == "" {
			s.note("its ephemeral consumers are left out; their clients make new ones")
			continue
		}
		copied, exists := ours[info.Name]
		if err := s.copyConsumer(ctx, info, exists, copied.Delivered.Consumer > 0); err != nil {
			return fmt.Errorf("consumer %s: %w", info.Name, err)
		}
	}
	return nil
}

func (s *stream) copyConsumer(ctx context.Context, info consumerInfo, exists, inUse bool) error {
	c := s.consumers[info.Name]
	if c == nil || !exists && !c.refused {
		c = &consumer{} // its copy may have been removed for being idle
		s.consumers[info.Name] = c
	}
	c.source, c.inUse = info, inUse
	if inUse {
		s.note("consumer %s has already delivered messages here, so it is left as it is", info.Name)
		return nil
	}
	if info.Unconfirmed > 0 && field[string](s.source.Config, "retention") != "workqueue" {
		s.note("consumer %s has unconfirmed messages; unless they are confirmed by the end, its copy goes on from the first of them, and repeats later ones", info.Name)
	}
	wanted := maps.Clone(info.Config)
	if s.sides.shared && field[string](wanted, "deliver_subject") != "" {
		wanted["pause_until"] = wire.Encode(pausedUntil)
	}
	encoded := wire.Encode(wanted)
	if bytes.Equal(encoded, c.applied) {
		return nil
	}
	err := wire.CheckGroupName(info.Name)
	if err == nil {
		err = s.sides.target.change(ctx, "CONSUMER.DURABLE.CREATE."+s.name+"."+info.Name, map[string]any{"stream_name": s.name, "config": wanted})
	}
	if err != nil && !refused(err) && !errors.Is(err, wire.CodeBadName) {
		return err
	}
	c.applied, c.refused = encoded, err != nil
	if c.refused {
		s.note("consumer %s is not carried: %v", info.Name, err)
	}
	return nil
}

// placeConsumers moves each copy to where its source was when the round began.
func (s *stream) placeConsumers(ctx context.Context) error {
	for name, c := range s.consumers {
		to := s.position(&c.source)
		if c.refused || c.inUse || to == c.placed {
			continue
		}
		if err := s.seek(ctx, name, to); err != nil {
			return fmt.Errorf("consumer %s: %w", name, err)
		}
		c.placed = to
	}
	return nil
}

// seek may be repeated after a failover, since nobody uses the consumer yet.
func (s *stream) seek(ctx context.Context, consumer string, to wire.Point) error {
	for retries := 3; ; retries-- {
		_, err := request.Call[wire.SeekReply](ctx, s.sides.admin, wire.OpGroupSeek, wire.SeekRequest{To: &to}, s.name, consumer)
		if retries == 0 || !errors.Is(err, wire.CodeOutcomeUnknown) {
			return err
		}
	}
}

// position returns a point before which a consumer owes nothing. JetStream does not say which
// messages above its ack floor are confirmed, so those are owed again.
func (s *stream) position(c *consumerInfo) wire.Point {
	state := s.source.State
	filtered := len(c.filters()) > 0
	next := c.AckFloor.Stream + 1
	switch policy := field[string](c.Config, "deliver_policy"); {
	case field[string](s.source.Config, "retention") == "workqueue":
		// What a work queue still has is unconfirmed, even if it has run out of deliveries.
		next = state.FirstSeq
	case c.Unconfirmed == 0:
		next = c.Delivered.Stream + 1
	case c.AckFloor.Consumer > 0:
	// Until the first confirm, the floor may not show where the consumer started.
	case !filtered && state.NumDeleted == 0 && policy != "last_per_subject" && c.Delivered.Stream >= c.Delivered.Consumer:
		next = max(next, c.Delivered.Stream-c.Delivered.Consumer+1, field[uint64](c.Config, "opt_start_seq"))
	case next > 1:
	case policy == "by_start_time":
		return wire.Point{Time: field[time.Time](c.Config, "opt_start_time")}
	case policy == "new" && c.Cluster != nil:
		return wire.Point{Time: c.Created.Add(-time.Second)} // another server's clock stamped the messages
	case policy == "new":
		return wire.Point{Time: c.Created}
	}
	// The consumer was described after the stream, and may be past what has been copied.
	return wire.Point{Seq: max(min(next, s.last+1), field[uint64](c.Config, "opt_start_seq"), 1)}
}
