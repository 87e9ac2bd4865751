package jsapi

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/consumerconf"
	"github.com/holdfast/holdfast/broker/internal/jsapi/delivery"
	"github.com/holdfast/holdfast/broker/internal/queue"
)

// create makes a consumer or updates one, as the request's action allows.
func (s *streamConsumers) create(ctx context.Context, asked server.CreateConsumerRequest) (*server.ConsumerInfo, error) {
	stream, err := streamConfigOf(s.api.config.Prefix, s.queue)
	if err != nil {
		return nil, err
	}
	config, err := s.complete(asked, &stream)
	if err != nil {
		return nil, err
	}
	r, isReader := s.host.Reader(s.queue.Name, config.Name)
	if consumerconf.IsPush(config) && !isReader && s.queue.Group(config.Name) == nil {
		// Clients subscribe first, and expect the answer before the messages.
		defer s.host.DelayPush(s.queue.Name, config.Name)()
	}
	switch {
	case isReader:
		err = s.updateReader(ctx, r, config, asked.Action)
	case consumerconf.IsReader(config, &stream) && s.queue.Group(config.Name) == nil && asked.Action != server.ActionUpdate:
		state, err := s.host.OpenReader(ctx, s.queue, config, stream.MaxConsumers)
		if err != nil {
			return nil, err
		}
		if consumerconf.IsPush(config) {
			s.host.Settle(ctx)
		}
		return s.describe(state), nil
	default:
		err = s.setGroup(ctx, asked, config)
	}
	if err != nil {
		return nil, err
	}
	return s.info(ctx, config.Name)
}

// complete returns a request's configuration as it would be stored for a new consumer.
func (s *streamConsumers) complete(asked server.CreateConsumerRequest, stream *server.StreamConfig) (*server.ConsumerConfig, error) {
	config := &asked.Config
	setPause(config, consumerconf.PausedUntil(config))
	if err := consumerconf.Complete(config, stream, asked.Pedantic); err != nil {
		return nil, err
	}
	if consumerconf.IsPush(config) && !s.api.replies.mayReach(config.DeliverSubject) {
		return nil, apiErrorf(server.JSConsumerInvalidDeliverSubject,
			"invalid push consumer deliver subject: %.300q is reserved, too long, or one that a stream captures", config.DeliverSubject)
	}
	return config, nil
}

// checkUpdate refuses a configuration for a consumer that exists. It keeps the consumer's pause,
// which has a call of its own.
func (s *streamConsumers) checkUpdate(was, now *server.ConsumerConfig, action server.ConsumerAction) error {
	setPause(now, consumerconf.PausedUntil(was))
	if action == server.ActionCreate && !consumerconf.Equal(was, now) {
		return server.NewJSConsumerAlreadyExistsError()
	}
	if err := consumerconf.CheckUpdate(was, now); err != nil {
		return err
	}
	if was.DeliverSubject != now.DeliverSubject && s.api.config.Leaf.Reaches(was.DeliverSubject) {
		return server.NewJSConsumerNameExistError()
	}
	return nil
}

func (s *streamConsumers) updateReader(ctx context.Context, r delivery.Reader, config *server.ConsumerConfig, action server.ConsumerAction) error {
	s.host.Settle(ctx)
	if err := s.checkUpdate(r.Config(), config, action); err != nil {
		return err
	}
	if config.Durable != "" {
		return server.NewJSConsumerCreateError(errors.New("a consumer with mem_storage and no acks can not be made durable"))
	}
	return r.Configure(ctx, s.queue, config)
}

// setGroup checks the request again within the edit, where the stream cannot change meanwhile.
func (s *streamConsumers) setGroup(ctx context.Context, asked server.CreateConsumerRequest, completed *server.ConsumerConfig) error {
	lastSeq, err := s.lastMatch(ctx, completed)
	if err != nil {
		return err
	}
	if consumerconf.IsPush(completed) {
		s.host.Settle(ctx)
	}
	return s.change(ctx, func(d *catalog.Draft) error {
		stream, err := specConfig(s.api.config.Prefix, d.Name, d.Spec)
		if err != nil {
			return err
		}
		config, err := s.complete(asked, &stream)
		if err != nil {
			return err
		}
		if g, exists := d.Group(config.Name); exists {
			return s.updateGroup(d, g, &stream, config, asked.Action)
		}
		if err := s.checkNewGroup(d, &stream, config, asked.Action); err != nil {
			return err
		}
		g := consumerconf.NewGroup(config, time.Now().UTC())
		g.FromSeq = max(g.FromSeq, lastSeq)
		d.SetGroup(g)
		return nil
	})
}

// lastMatch returns where a consumer with deliver_policy last starts, or zero.
func (s *streamConsumers) lastMatch(ctx context.Context, c *server.ConsumerConfig) (queue.Seq, error) {
	if c.DeliverPolicy != server.DeliverLast {
		return 0, nil
	}
	found, err := s.api.config.Engine.Get(ctx, s.queue.Name, engine.Get{Kind: engine.GetLast, Subjects: consumerconf.Filters(c)})
	if err != nil || len(found.List) == 0 {
		return 0, err
	}
	return found.List[0].Seq, nil
}

func (s *streamConsumers) checkNewGroup(d *catalog.Draft, stream *server.StreamConfig, c *server.ConsumerConfig, action server.ConsumerAction) error {
	switch {
	case action == server.ActionUpdate:
		return server.NewJSConsumerDoesNotExistError()
	case stream.MaxConsumers > 0 && d.GroupCount()+len(s.host.ReaderNames(d.Name)) >= stream.MaxConsumers:
		return server.NewJSMaximumConsumersLimitError()
	case stream.Retention == server.WorkQueuePolicy:
		return consumerconf.CheckWorkQueue(c, d.Groups())
	}
	return nil
}

func (s *streamConsumers) updateGroup(
	d *catalog.Draft, g queue.GroupSpec, stream *server.StreamConfig, c *server.ConsumerConfig, action server.ConsumerAction,
) error {
	was, err := consumerconf.Describe(&g, d.Spec.Settings.Policy)
	if err != nil {
		return err
	}
	if err := s.checkUpdate(&was, c, action); err != nil || consumerconf.Equal(&was, c) {
		return err
	}
	if stream.Retention == server.WorkQueuePolicy {
		if err := consumerconf.CheckWorkQueue(c, d.Groups()); err != nil {
			return err
		}
	}
	consumerconf.Apply(&g, c)
	d.SetGroup(g)
	return nil
}
