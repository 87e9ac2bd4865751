package jsapi

import (
	"bytes"
	"context"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/plainjson"
)

// apiLevel is the level of JetStream's API that is spoken. What a level has that Holdfast lacks
// is refused by name.
const apiLevel = 5

// route is one call of the API that any node takes.
type route struct {
	// verb is the subject between the root and the names, such as "STREAM.MSG.GET".
	verb string
	// names says what follows the verb.
	names nameShape
	// kind is the reply's type, such as server.JSApiMsgGetResponseType.
	kind string
	// large is set if the reply may take much memory. Few of those are worked on at once.
	large  bool
	handle handler
}

// nameShape says which names a subject has after its verb.
type nameShape uint8

const (
	noNames nameShape = iota
	streamName
	consumerName // after the stream's
	// optionalNames is a stream's name, and then perhaps a consumer's, and then perhaps a filter.
	optionalNames
	anyNames
)

// request is a call of the API, with its subject taken apart.
type request struct {
	stream, consumer string
	// filter is whatever follows the consumer's name.
	filter string
	header nats.Header
	body   []byte
}

// handler does a request. Its reply is a struct, such as a *server.StreamInfo, to whose fields the
// route's kind is added; so it must not embed server.ApiResponse. Its error is a *server.ApiError,
// or else one of the engine's, which apiError words.
type handler func(context.Context, request) (reply any, err error)

// withJSON makes a handler of a function that takes JSON. An empty body gives the zero Request.
func withJSON[Request, Reply any](do func(context.Context, request, Request) (Reply, error)) handler {
	return func(ctx context.Context, r request) (any, error) {
		var asked Request
		if err := decode(r.body, &asked); err != nil {
			return nil, err
		}
		return do(ctx, r, asked)
	}
}

// withNoBody makes a handler of a function that takes nothing but names.
func withNoBody[Reply any](do func(context.Context, request) (Reply, error)) handler {
	return func(ctx context.Context, r request) (any, error) {
		if !isEmpty(r.body) {
			return nil, server.NewJSNotEmptyRequestError()
		}
		return do(ctx, r)
	}
}

// success is the reply of a request that has nothing else to say.
type success struct {
	Success bool `json:"success"`
}

// decode reads a request's JSON, and refuses a field that it does not know. It leaves into
// unchanged if the body is empty.
func decode(body []byte, into any) error {
	if body = bytes.TrimSpace(body); len(body) == 0 {
		return nil
	}
	if err := plainjson.Decode(body, into); err != nil {
		return server.NewJSInvalidJSONError(err)
	}
	return nil
}

// isEmpty reports whether a body is nothing, or an object with no fields.
func isEmpty(body []byte) bool { return decode(body, &struct{}{}) == nil }

// routes finds a route by its verb.
type routes map[string]route

// maxVerbTokens is the most that any verb has.
const maxVerbTokens = 3

// find takes apart what follows the root in a subject. The longest verb wins.
func (rs routes) find(ending string) (found route, r request, ok bool) {
	tokens := strings.SplitN(ending, ".", maxVerbTokens+1)
	for count := min(len(tokens), maxVerbTokens); count > 0 && !ok; count-- {
		found, ok = rs[strings.Join(tokens[:count], ".")]
	}
	if !ok {
		return route{}, request{}, false
	}
	var rest string
	r.stream, rest, _ = strings.Cut(strings.TrimPrefix(ending[len(found.verb):], "."), ".")
	r.consumer, r.filter, _ = strings.Cut(rest, ".")
	return found, r, found.names.fits(r)
}

func (shape nameShape) fits(r request) bool {
	switch shape {
	case noNames:
		return r.stream == ""
	case streamName:
		return r.stream != "" && r.consumer == ""
	case consumerName:
		return r.consumer != "" && r.filter == ""
	case optionalNames:
		return r.stream != ""
	default:
		return true
	}
}

// needsHigherLevel reports whether a request's header asks for more than apiLevel.
func needsHigherLevel(header nats.Header) bool {
	asked := header.Get(server.JSRequiredApiLevel)
	level, err := strconv.Atoi(asked)
	return asked != "" && (err != nil || level > apiLevel)
}

// unsupportedRoutes refuses, by name, the calls that JetStream has and Holdfast has not.
func unsupportedRoutes() (all []route) {
	const (
		useBackup  = "use holdfast backup and holdfast restore"
		useCluster = "replicas and primaries belong to partitions; see holdfast status"
	)
	for _, u := range []struct{ verb, kind, hint string }{
		{"STREAM.SNAPSHOT", server.JSApiStreamSnapshotResponseType, useBackup},
		{"STREAM.RESTORE", server.JSApiStreamRestoreResponseType, useBackup},
		{"STREAM.PEER.REMOVE", server.JSApiStreamRemovePeerResponseType, useCluster},
		{"STREAM.PEER.EVACUATE", server.JSApiStreamEvacuatePeerResponseType, useCluster},
		{"STREAM.CANCEL_MOVE", server.JSApiStreamCancelMoveResponseType, useCluster},
		{"STREAM.LEADER.STEPDOWN", server.JSApiStreamLeaderStepDownResponseType, useCluster},
		{"CONSUMER.LEADER.STEPDOWN", server.JSApiConsumerLeaderStepDownResponseType, useCluster},
		{"CONSUMER.PEER.REMOVE", server.JSApiConsumerRemovePeerResponseType, useCluster},
		{"CONSUMER.PEER.EVACUATE", server.JSApiConsumerEvacuatePeerResponseType, useCluster},
		{"CONSUMER.UNPIN", server.JSApiConsumerUnpinResponseType, "there are no priority groups"},
		{"META.LEADER.STEPDOWN", server.JSApiLeaderStepDownResponseType, useCluster},
		{"META.RESCUE", server.JSApiMetaRescueResponseType, "use holdfast recover"},
		{"SERVER.REMOVE", server.JSApiMetaServerRemoveResponseType, useCluster},
		{"SERVER.EVACUATE", server.JSApiMetaServerEvacuateResponseType, useCluster},
		{"ACCOUNT.PURGE", server.JSApiAccountPurgeResponseType, "delete the streams one by one"},
		{"ACCOUNT.STREAM.MOVE", server.JSApiStreamUpdateResponseType, useCluster},
		{"ACCOUNT.STREAM.CANCEL_MOVE", server.JSApiStreamUpdateResponseType, useCluster},
	} {
		refuse := func(context.Context, request) (any, error) {
			return nil, apiErrorf(server.JSBadRequestErr, "Holdfast does not support %s; %s", u.verb, u.hint)
		}
		all = append(all, route{verb: u.verb, names: anyNames, kind: u.kind, handle: refuse})
	}
	return all
}
