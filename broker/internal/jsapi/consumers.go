package jsapi

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/delivery"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/refusal"
)

// generatedName is the length of the name that a consumer is given if it asks for none.
const generatedName = 12

// consumerAPI serves the calls on consumers. Any node takes one, and relays it to the stream's
// primary, since only that knows the readers and who waits for messages.
type consumerAPI struct {
	config   Config
	replies  *replier
	delivery *delivery.Service
	// enabled is set once the feature level has been seen to allow the API. It never falls.
	enabled atomic.Bool
}

func newConsumerAPI(config Config, root root, replies *replier) *consumerAPI {
	a := &consumerAPI{config: config, replies: replies}
	a.delivery = delivery.New(delivery.Config{
		Conn: config.Conn, Valve: config.Valve, Leaf: config.Leaf, Prefix: config.Prefix, Root: string(root), Guard: a,
		Engine: config.Engine, OnlyHere: a.onlyHere, Logger: config.Logger,
	})
	return a
}

func (a *consumerAPI) onlyHere(id cluster.PartitionID) bool {
	view, _ := a.config.Ledger.Watch()
	return int(id) < len(view.Partitions) && len(view.Partitions[id].Replicas) == 1 && view.Partitions[id].Replicas[0].Node == a.config.Node
}

func (a *consumerAPI) routes() []route {
	return []route{
		{verb: "CONSUMER.CREATE", names: optionalNames, kind: server.JSApiConsumerCreateResponseType, handle: a.createWith(nameFromSubject)},
		{verb: "CONSUMER.DURABLE.CREATE", names: optionalNames, kind: server.JSApiConsumerCreateResponseType, handle: a.createWith(durableFromSubject)},
		{verb: "CONSUMER.INFO", names: consumerName, kind: server.JSApiConsumerInfoResponseType, handle: withNoBody(a.info)},
		{verb: "CONSUMER.NAMES", names: streamName, kind: server.JSApiConsumerNamesResponseType, large: true, handle: withJSON(a.names)},
		{verb: "CONSUMER.LIST", names: streamName, kind: server.JSApiConsumerListResponseType, large: true, handle: withJSON(a.list)},
		{verb: "CONSUMER.DELETE", names: consumerName, kind: server.JSApiConsumerDeleteResponseType, handle: withNoBody(a.delete)},
		{verb: "CONSUMER.PAUSE", names: consumerName, kind: server.JSApiConsumerPauseResponseType, handle: withJSON(a.pause)},
		{verb: "CONSUMER.RESET", names: consumerName, kind: server.JSApiConsumerResetResponseType, handle: withJSON(a.reset)},
	}
}

func (a *consumerAPI) listen(primary *engine.Primary) engine.Listener {
	return a.delivery.Listen(primary)
}

// MayReach implements delivery.Guard.
func (a *consumerAPI) MayReach(subject string) bool { return a.replies.mayReach(subject) }

// Admits implements delivery.Guard.
func (a *consumerAPI) Admits(m *nats.Msg) bool { return a.replies.admits(m) }

// Speaks implements delivery.Guard.
func (a *consumerAPI) Speaks(header nats.Header) bool {
	return header == nil || !needsHigherLevel(header)
}

// Enabled implements delivery.Guard.
func (a *consumerAPI) Enabled() bool {
	if !a.enabled.Load() {
		view, _ := a.config.Ledger.Watch()
		a.enabled.CompareAndSwap(false, view.Level > cluster.Level1)
	}
	return a.enabled.Load()
}

// createWith returns the handler of one form of subject, whose own rules name applies.
func (a *consumerAPI) createWith(name func(request, *server.ConsumerConfig) error) handler {
	return withJSON(func(ctx context.Context, r request, asked server.CreateConsumerRequest) (*server.ConsumerInfo, error) {
		switch {
		case asked.Stream != r.stream:
			return nil, server.NewJSStreamMismatchError()
		case strings.ContainsAny(r.consumer, `\/`), r.consumer == "" && strings.ContainsAny(asked.Config.Name, `\/`):
			return nil, server.NewJSConsumerNameContainsPathSeparatorsError()
		}
		if err := name(r, &asked.Config); err != nil {
			return nil, err
		}
		return relay[*server.ConsumerInfo](ctx, a, r.stream, consumerCall{Verb: verbCreate, Name: asked.Config.Name, Create: &asked})
	})
}

func nameFromSubject(r request, c *server.ConsumerConfig) error {
	switch {
	case r.consumer == "" && c.Durable != "":
		return server.NewJSConsumerEphemeralWithDurableNameError()
	case r.consumer != "" && c.Durable != "" && c.Durable != r.consumer:
		return server.NewJSConsumerDurableNameNotMatchSubjectError()
	case r.filter != "" && len(c.FilterSubjects) > 0:
		return server.NewJSConsumerMultipleFiltersNotAllowedError()
	case r.filter != "" && r.filter != c.FilterSubject:
		// Permissions may allow only some filters, by the subject.
		return server.NewJSConsumerCreateFilterSubjectMismatchError()
	case r.consumer != "":
		c.Name = r.consumer
	case c.Name == "":
		// It is named here, so that a call that is repeated after a failover makes no second one.
		c.Name = rand.Text()[:generatedName]
	}
	return nil
}

func durableFromSubject(r request, c *server.ConsumerConfig) error {
	switch {
	case r.consumer == "" || r.filter != "":
		return server.NewJSConsumerDurableNameNotInSubjectError()
	case c.Durable == "":
		return server.NewJSConsumerDurableNameNotSetError()
	case c.Durable != r.consumer:
		return server.NewJSConsumerDurableNameNotMatchSubjectError()
	}
	c.Name = r.consumer
	return nil
}

func (a *consumerAPI) info(ctx context.Context, r request) (*server.ConsumerInfo, error) {
	return relay[*server.ConsumerInfo](ctx, a, r.stream, consumerCall{Verb: verbInfo, Name: r.consumer})
}

func (a *consumerAPI) names(ctx context.Context, r request, asked server.ApiPagedRequest) (consumerPage[string], error) {
	return relay[consumerPage[string]](ctx, a, r.stream, consumerCall{Verb: verbNames, Offset: asked.Offset})
}

func (a *consumerAPI) list(ctx context.Context, r request, asked server.ApiPagedRequest) (consumerPage[*server.ConsumerInfo], error) {
	return relay[consumerPage[*server.ConsumerInfo]](ctx, a, r.stream, consumerCall{Verb: verbList, Offset: asked.Offset})
}

// infos describes all of a stream's consumers.
func (a *consumerAPI) infos(ctx context.Context, stream string) (all []*server.ConsumerInfo, err error) {
	for offset := 0; ; {
		page, err := a.list(ctx, request{stream: stream}, server.ApiPagedRequest{Offset: offset})
		if err != nil {
			return nil, err
		}
		if all, offset = append(all, page.Consumers...), page.Offset+page.Limit; offset >= page.Total {
			return all, nil
		}
	}
}

// delete removes a group from this node, since a relayed call that was repeated would not find it.
func (a *consumerAPI) delete(ctx context.Context, r request) (success, error) {
	wasReader, err := relay[bool](ctx, a, r.stream, consumerCall{Verb: verbDeleteReader, Name: r.consumer})
	if err == nil && !wasReader {
		_, err = a.config.Engine.Change(ctx, r.stream, catalog.RemoveGroup(r.consumer))
	}
	return success{err == nil}, err
}

func (a *consumerAPI) pause(ctx context.Context, r request, asked server.JSApiConsumerPauseRequest) (pauseReply, error) {
	return relay[pauseReply](ctx, a, r.stream, consumerCall{Verb: verbPause, Name: r.consumer, PauseUntil: asked.PauseUntil.UTC()})
}

type resetReply struct {
	*server.ConsumerInfo
	ResetSeq uint64 `json:"reset_seq"`
}

// reset moves a group from this node, since a relayed call may be repeated and a seek must not be.
func (a *consumerAPI) reset(ctx context.Context, r request, asked server.JSApiConsumerResetRequest) (resetReply, error) {
	plan, err := relay[resetPlan](ctx, a, r.stream, consumerCall{Verb: verbPlanReset, Name: r.consumer, Seq: asked.Seq})
	if err == nil && !plan.Done {
		_, err = a.config.Engine.Seek(ctx, r.stream, r.consumer, engine.Point{Seq: plan.To})
	}
	if err != nil {
		return resetReply{}, err
	}
	info, err := a.info(ctx, r)
	if err != nil {
		return resetReply{}, err
	}
	// Deliveries may already have followed, and the reply is of the moment before them.
	info.Delivered = server.SequenceInfo{Stream: uint64(plan.To - 1)}
	info.AckFloor = info.Delivered
	return resetReply{info, uint64(plan.To)}, nil
}

// relayedReply is how a call ended at the primary, unless the engine refused it.
type relayedReply[Reply any] struct {
	Reply Reply            `json:"reply"`
	Error *server.ApiError `json:"error,omitempty"`
}

// relay has a stream's primary do a call.
func relay[Reply any](ctx context.Context, a *consumerAPI, stream string, call consumerCall) (Reply, error) {
	var r relayedReply[Reply]
	// Not every time that can be read can be written.
	request, err := json.Marshal(call)
	if err != nil {
		return r.Reply, server.NewJSInvalidJSONError(err)
	}
	encoded, err := a.config.Engine.Relay(ctx, stream, request)
	switch {
	case err != nil:
	case json.Unmarshal(encoded, &r) != nil:
		err = refusal.Internal.Errorf("the reply of the stream's primary is malformed")
	case r.Error != nil:
		err = r.Error
	}
	return r.Reply, err
}

// Respond implements engine.Responder.
func (s *Server) Respond(ctx context.Context, partition cluster.PartitionID, stream string, request []byte) ([]byte, error) {
	var call consumerCall
	if err := json.Unmarshal(request, &call); err != nil {
		return nil, refusal.Internal.Errorf("a call on a consumer is malformed: %v", err)
	}
	host := s.consumers.delivery.Host(partition)
	if host == nil {
		return nil, engine.ErrMoved
	}
	q := host.Listing(stream)
	if q == nil {
		return nil, refusal.NoSuchQueue(stream)
	}
	reply, err := (&streamConsumers{api: s.consumers, host: host, queue: q}).answer(ctx, call)
	if known, ok := errors.AsType[*server.ApiError](err); ok {
		return plainjson.Encode(relayedReply[any]{Error: known}), nil
	} else if err != nil {
		return nil, err
	}
	return plainjson.Encode(relayedReply[any]{Reply: reply}), nil
}
