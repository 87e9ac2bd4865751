package jsapi

import (
	"bytes"
	"context"
	"errors"
	"math"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/jsapi/consumerconf"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

// streamAPI serves the calls on the account, its streams and their messages.
type streamAPI struct {
	engine  *engine.Engine
	ledger  Ledger
	prefix  wire.Prefix
	replies *replier
	// details bounds the infos that list subjects or deleted messages.
	details places
}

func newStreamAPI(config Config, replies *replier) *streamAPI {
	return &streamAPI{engine: config.Engine, ledger: config.Ledger, prefix: config.Prefix, replies: replies, details: make(places, maxOfLargeRoute)}
}

func (a *streamAPI) routes() []route {
	return []route{
		{verb: "INFO", kind: server.JSApiAccountInfoResponseType, handle: a.account},
		{verb: "STREAM.NAMES", kind: server.JSApiStreamNamesResponseType, handle: withJSON(a.names)},
		{verb: "STREAM.LIST", kind: server.JSApiStreamListResponseType, large: true, handle: withJSON(a.list)},
		{verb: "STREAM.CREATE", names: streamName, kind: server.JSApiStreamCreateResponseType, handle: withJSON(a.create)},
		{verb: "STREAM.UPDATE", names: streamName, kind: server.JSApiStreamUpdateResponseType, handle: withJSON(a.update)},
		{verb: "STREAM.INFO", names: streamName, kind: server.JSApiStreamInfoResponseType, handle: withJSON(a.info)},
		{verb: "STREAM.DELETE", names: streamName, kind: server.JSApiStreamDeleteResponseType, handle: withNoBody(a.delete)},
		{verb: "STREAM.PURGE", names: streamName, kind: server.JSApiStreamPurgeResponseType, handle: withJSON(a.purge)},
		{verb: "STREAM.MSG.GET", names: streamName, kind: server.JSApiMsgGetResponseType, handle: withJSON(a.getMessage)},
		{verb: "STREAM.MSG.DELETE", names: streamName, kind: server.JSApiMsgDeleteResponseType, handle: a.deleteMessage},
	}
}

// createdStream is the reply to a create. JetStream says did_create of a repeat too.
type createdStream struct {
	*server.StreamInfo
	DidCreate bool `json:"did_create"`
}

// create adds a queue with no group. Repeating it with an equal configuration succeeds.
func (a *streamAPI) create(ctx context.Context, r request, asked server.StreamConfigRequest) (createdStream, error) {
	if err := checkNewStream(r.stream, &asked.StreamConfig); err != nil {
		return createdStream{}, err
	}
	c, err := completeStream(asked)
	if err != nil {
		return createdStream{}, err
	}
	_, err = a.engine.CreateStream(ctx, c.Name, settingsOf(a.prefix, &c), storedStream(&c), func(existing *queue.Spec) error {
		was, err := specConfig(a.prefix, c.Name, existing)
		if err == nil && !bytes.Equal(plainjson.Encode(was), plainjson.Encode(c)) {
			return server.NewJSStreamNameExistError()
		}
		return err
	})
	if err != nil {
		return createdStream{}, err
	}
	info, err := a.describeChanged(ctx, c.Name)
	return createdStream{info, true}, err
}

// update replaces a queue's whole configuration. One that was made through Holdfast's API is a
// stream like any other from then on.
func (a *streamAPI) update(ctx context.Context, r request, asked server.StreamConfigRequest) (*server.StreamInfo, error) {
	complete, err := completeStream(asked)
	switch {
	case err != nil:
		return nil, err
	case complete.Name != r.stream:
		return nil, server.NewJSStreamMismatchError()
	}
	_, err = a.engine.Change(ctx, r.stream, func(d *catalog.Draft) error {
		was, err := specConfig(a.prefix, d.Name, d.Spec)
		if err != nil {
			return err
		}
		c := complete
		if was.Duplicates == 0 && asked.Duplicates == 0 {
			c.Duplicates = 0 // only Holdfast's API can turn de-duplication off, and this was not asked to turn it on
		}
		if err := completeUpdate(&was, &c); err != nil {
			return err
		}
		if err := limitsFitConsumers(d, was.ConsumerLimits, c.ConsumerLimits); err != nil {
			return err
		}
		stream := storedStream(&c)
		stream.FirstSeq = 0 // it is for a new queue only
		if d.Spec.Stream != nil {
			stream.FirstSeq = d.Spec.Stream.FirstSeq
		}
		d.Spec.Settings, d.Spec.Stream = changedSettings(a.prefix, &was, &c).Over(d.Spec.Settings), &stream
		return nil
	})
	if err != nil {
		return nil, err
	}
	return a.describeChanged(ctx, r.stream)
}

// limitsFitConsumers refuses new consumer limits that some of a stream's consumers are beyond.
func limitsFitConsumers(d *catalog.Draft, was, limits server.StreamConsumerLimits) error {
	const maxNamed = 16
	if limits == was {
		return nil
	}
	var beyond []string
	for g := range d.Groups() {
		config, err := consumerconf.Stored(g)
		idleTooLong := err == nil && limits.InactiveThreshold > 0 && config.InactiveThreshold > limits.InactiveThreshold
		pending := *g.Over(d.Spec.Settings.Policy).MaxUnconfirmed
		// The highest max_unconfirmed stands for no limit, which JetStream lets pass.
		tooManyPending := limits.MaxAckPending > 0 && pending > limits.MaxAckPending && pending < math.MaxInt32
		if (idleTooLong || tooManyPending) && len(beyond) < maxNamed {
			beyond = append(beyond, g.Name)
		}
	}
	if len(beyond) > 0 {
		return apiErrorf(server.JSStreamUpdateErrF, "change to limits violates consumers: %s", strings.Join(beyond, ", "))
	}
	return nil
}

// describeChanged never gives an error that would say that nothing was changed.
func (a *streamAPI) describeChanged(ctx context.Context, name string) (*server.StreamInfo, error) {
	info, _, err := a.describe(ctx, name, engine.ContentsRequest{})
	if err != nil && !errors.Is(err, refusal.NoQueue) {
		return nil, refusal.OutcomeUnknown.Errorf("the change is made, but the stream cannot be described now: %v", err)
	}
	return info, err
}

func (a *streamAPI) delete(ctx context.Context, r request) (success, error) {
	return success{true}, a.engine.Delete(ctx, r.stream)
}

type purged struct {
	success
	Purged uint64 `json:"purged"`
}

func (a *streamAPI) purge(ctx context.Context, r request, asked server.JSApiStreamPurgeRequest) (purged, error) {
	if asked.Sequence > 0 && asked.Keep > 0 {
		return purged{}, server.NewJSBadRequestError()
	}
	purge := engine.Purge{Subjects: patterns(asked.Subject), Before: queue.Seq(asked.Sequence), Keep: asked.Keep}
	// A purge of all subjects past the end also sets the next sequence number.
	purge.SkipTo = asked.Subject == "" || asked.Subject == ">"
	count, err := a.engine.PurgeSome(ctx, r.stream, purge)
	denied := apiErrorf(server.JSStreamPurgeFailedF, "stream purge not permitted")
	return purged{success{true}, count}, a.wordRemoval(r.stream, err, denied)
}

// deleteMessage removes the message at once. Its bytes go when their segment is reclaimed, even
// if the request asks for erasure.
func (a *streamAPI) deleteMessage(ctx context.Context, r request) (any, error) {
	if isEmpty(r.body) {
		return nil, server.NewJSBadRequestError()
	}
	var asked server.JSApiMsgDeleteRequest
	if err := decode(r.body, &asked); err != nil {
		return nil, err
	}
	count, err := a.engine.DeleteMessages(ctx, r.stream, []queue.Seq{queue.Seq(asked.Seq)})
	if err == nil && count == 0 {
		return nil, server.NewJSSequenceNotFoundError(asked.Seq)
	}
	return success{true}, a.wordRemoval(r.stream, err, apiErrorf(server.JSStreamMsgDeleteFailedF, "message delete not permitted"))
}

// wordRemoval says which rule of a stream has refused a removal, if one has.
func (a *streamAPI) wordRemoval(name string, err, denied error) error {
	if !errors.Is(err, refusal.Conflict) {
		return err
	}
	if q := a.engine.Directory().Get(name); q != nil && q.Stream != nil && q.Stream.Sealed {
		return server.NewJSStreamSealedError()
	}
	return denied
}

// patterns returns a request's one filter as the engine takes them.
func patterns(filter string) []string {
	if filter == "" {
		return nil
	}
	return []string{filter}
}
