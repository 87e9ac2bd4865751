package jsapi

import (
	"sync/atomic"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/wire"
)

// flushPatience is how long anything waits for NATS to take what was sent.
const flushPatience = time.Second

// replier is the way back to clients, and decides where anything may be sent.
type replier struct {
	conn      *natsconn.Conn
	prefix    wire.Prefix
	directory func() *catalog.Directory

	// answered counts the API's replies, and failed those that were errors.
	answered, failed, dropped atomic.Uint64
}

// mayReach reports whether a client may have messages sent to a subject, as a reply subject or a
// deliver subject.
func (r *replier) mayReach(subject string) bool {
	return r.prefix.MayReach(subject) && server.IsValidPublishSubject(subject) && !r.directory().Captures(subject)
}

// admits reports whether a message is to be served, and counts those that are not.
func (r *replier) admits(m *nats.Msg) bool {
	if m.Reply != "" && !r.mayReach(m.Reply) {
		r.dropped.Add(1)
		return false
	}
	return true
}

// answer sends a handler's reply, or else its error, or else says that the reply does not fit.
// It does nothing if the subject is empty, and may wait for NATS.
func (r *replier) answer(subject, kind string, reply any, err error) {
	var body []byte
	if err == nil {
		body = encodeReply(kind, reply)
		if limit := r.conn.MaxPayload(); int64(len(body)) > limit {
			err = apiErrorf(server.JSStreamGeneralErrorF, "the reply has %d bytes, and NATS's max_payload is %d; raise that", len(body), limit)
		}
	}
	r.answered.Add(1)
	if err != nil {
		r.failed.Add(1)
		body = plainjson.Encode(server.ApiResponse{Type: kind, Error: apiError(err)})
	}
	if subject != "" && r.conn.Publish(subject, body) != nil {
		r.dropped.Add(1)
	}
}

// encodeReply returns a struct's JSON, with the field "type" before its own.
func encodeReply(kind string, reply any) []byte {
	fields := plainjson.Encode(reply)[len("{"):]
	out := append([]byte(`{"type":"`), kind...)
	if out = append(out, '"'); len(fields) > len("}") {
		out = append(out, ',')
	}
	return append(out, fields...)
}
