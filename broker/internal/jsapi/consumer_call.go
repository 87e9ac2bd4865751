package jsapi

import (
	"context"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/consumerconf"
	"github.com/holdfast/holdfast/broker/internal/jsapi/delivery"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// consumerVerb says what a consumerCall asks for. The values travel between nodes.
type consumerVerb string

const (
	verbCreate       consumerVerb = "create"
	verbInfo         consumerVerb = "info"
	verbNames        consumerVerb = "names"
	verbList         consumerVerb = "list"
	verbDeleteReader consumerVerb = "delete reader"
	verbPause        consumerVerb = "pause"
	verbPlanReset    consumerVerb = "plan reset"
)

// consumerCall is a request on its way to a stream's primary.
type consumerCall struct {
	Verb       consumerVerb                  `json:"verb"`
	Name       string                        `json:"name,omitempty"`
	Create     *server.CreateConsumerRequest `json:"create,omitempty"`
	Offset     int                           `json:"offset,omitempty"`
	PauseUntil time.Time                     `json:"pause_until,omitzero"`
	Seq        uint64                        `json:"seq,omitempty"`
}

// streamConsumers is one stream's consumers, at its primary, for one call.
type streamConsumers struct {
	api   *consumerAPI
	host  *delivery.Host
	queue *catalog.Listing
}

func (s *streamConsumers) answer(ctx context.Context, call consumerCall) (reply any, err error) {
	switch {
	case call.Verb == verbCreate && call.Create != nil:
		return s.create(ctx, *call.Create)
	case call.Verb == verbInfo:
		return s.info(ctx, call.Name)
	case call.Verb == verbNames:
		return s.names(call.Offset), nil
	case call.Verb == verbList:
		return s.list(ctx, call.Offset)
	case call.Verb == verbDeleteReader:
		if r, found := s.host.Reader(s.queue.Name, call.Name); found {
			return true, r.Remove()
		}
		return false, nil
	case call.Verb == verbPause:
		return s.pause(ctx, call.Name, call.PauseUntil)
	case call.Verb == verbPlanReset:
		return s.planReset(ctx, call.Name, queue.Seq(min(call.Seq, 1<<62)))
	}
	return nil, refusal.UnknownOperation.Errorf("the stream's primary does not know the call %.40q", call.Verb)
}

// change edits the stream, and goes on with the result.
func (s *streamConsumers) change(ctx context.Context, edit catalog.Edit) error {
	q, err := s.api.config.Engine.Change(ctx, s.queue.Name, func(d *catalog.Draft) error {
		if d.ID != s.queue.ID {
			return engine.ErrMoved // the stream has been made again, perhaps in another partition
		}
		return edit(d)
	})
	if err == nil {
		s.queue = q
	}
	return err
}

type pauseReply struct {
	Paused     bool          `json:"paused"`
	PauseUntil time.Time     `json:"pause_until"`
	Remaining  time.Duration `json:"pause_remaining,omitempty"`
}

// pause with a time that has passed resumes a consumer, though Holdfast's API paused it.
func (s *streamConsumers) pause(ctx context.Context, name string, until time.Time) (reply pauseReply, err error) {
	if r, found := s.host.Reader(s.queue.Name, name); found {
		config := *r.Config()
		setPause(&config, until)
		err = r.Configure(ctx, s.queue, &config)
	} else {
		err = s.change(ctx, func(d *catalog.Draft) error { return pauseGroup(d, name, until) })
	}
	left := max(time.Until(until), 0)
	return pauseReply{Paused: left > 0, PauseUntil: until, Remaining: left}, err
}

func pauseGroup(d *catalog.Draft, name string, until time.Time) error {
	g, found := d.Group(name)
	if !found {
		return server.NewJSConsumerNotFoundError()
	}
	config, err := consumerconf.Stored(&g)
	if err != nil {
		return err
	}
	if g.Paused = false; g.Consumer != nil || !until.IsZero() {
		setPause(&config, until)
		consumerconf.Store(&g, &config)
	}
	d.SetGroup(g)
	return nil
}

// setPause also sets the level of the API that the configuration needs, which only a pause raises.
func setPause(c *server.ConsumerConfig, until time.Time) {
	if until.IsZero() {
		c.PauseUntil, c.Metadata = nil, withRequiredLevel(c.Metadata, 0)
	} else {
		c.PauseUntil, c.Metadata = &until, withRequiredLevel(c.Metadata, 1)
	}
}

// resetPlan says where a reset takes a consumer. Done is set for a reader, which is there already.
type resetPlan struct {
	To   queue.Seq `json:"to"`
	Done bool      `json:"done"`
}

// planReset checks a reset to a sequence number, or with zero to just after the ack floor.
func (s *streamConsumers) planReset(ctx context.Context, name string, to queue.Seq) (resetPlan, error) {
	state, err := s.state(ctx, name)
	if err != nil {
		return resetPlan{}, err
	}
	if to == 0 {
		to = state.FloorSeq + 1
	} else if err := s.checkReset(ctx, state.Config, to); err != nil {
		return resetPlan{}, err
	}
	r, isReader := s.host.Reader(s.queue.Name, name)
	if isReader {
		err = r.Seek(ctx, s.queue, to)
	}
	return resetPlan{to, isReader}, err
}

func (s *streamConsumers) checkReset(ctx context.Context, c *server.ConsumerConfig, to queue.Seq) (err error) {
	start := consumerconf.StartSeq(c)
	if c.OptStartTime != nil {
		start, err = s.api.config.Engine.SeqAt(ctx, s.queue.Name, engine.Point{Time: queue.At(consumerconf.StartTime(c))})
	}
	if err != nil {
		return err
	}
	return consumerconf.CheckReset(c, to, start)
}
