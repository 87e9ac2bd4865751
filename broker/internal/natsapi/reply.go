package natsapi

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/wire"
)

// flushPatience is how long anything waits for NATS to take what was sent.
const flushPatience = time.Second

// replier is the way back to clients. Its outbox never blocks; its connection may.
type replier struct {
	conn      *natsconn.Conn
	prefix    wire.Prefix
	directory func() *catalog.Directory
	outbox    *outbox
	dropped   atomic.Uint64
}

func newReplier(config Config) *replier {
	r := &replier{conn: config.Conn, prefix: config.Prefix, directory: config.Engine.Directory}
	r.outbox = newOutbox(config.Conn, &r.dropped)
	go r.outbox.run()
	return r
}

// admits reports whether a request is to be served, and counts those that are not.
func (r *replier) admits(m *nats.Msg) bool {
	// NATS lets no client give such a reply subject, so the request is a real JetStream's delivery.
	delivered := strings.HasPrefix(m.Reply, "$JS.ACK.")
	if m.Reply == "" || (delivered || r.prefix.MayReach(m.Reply)) && !r.directory().Captures(m.Reply) {
		return true
	}
	r.dropped.Add(1)
	return false
}

// send queues a reply. It does nothing if the subject is empty.
func (r *replier) send(subject string, body []byte) { r.outbox.add(subject, "", body) }

func (r *replier) refuse(subject string, err error) { r.send(subject, wire.ErrorReply(err)) }

// answer sends the body, or else the error, or else says that the body does not fit.
func (r *replier) answer(subject string, body []byte, err error) {
	if limit := r.conn.MaxPayload(); err == nil && int64(len(body)) > limit {
		err = wire.Errorf(wire.CodeTooLarge, "the reply has %d bytes, and NATS's max_payload is %d; raise that", len(body), limit)
	}
	if err != nil {
		body = wire.ErrorReply(err)
	}
	r.send(subject, body)
}

// flush waits until the NATS server has acted on all that was sent. If it cannot be
// reached there is nothing to wait for: subscriptions are sent again on reconnecting.
func (r *replier) flush(ctx context.Context) {
	if r.conn.IsConnected() {
		ctx, cancel := context.WithTimeout(ctx, flushPatience)
		defer cancel()
		_ = r.conn.FlushWithContext(ctx)
	}
}

func (r *replier) close() {
	r.outbox.close()
	r.flush(context.Background())
}
