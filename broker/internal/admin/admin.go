// Package admin answers the requests about the cluster itself: its status, and
// changes to its members and partitions.
package admin

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/wire"
)

// Config is what a Server needs.
type Config struct {
	Conn   *nats.Conn
	Prefix wire.Prefix
	Ledger *csl.Ledger
	Status func() wire.Status
	// MayReply reports whether a request with that reply subject is to be served.
	MayReply func(subject string) bool
	Logger   *slog.Logger
}

const (
	queueGroup = "holdfast"
	// maxWaiting bounds the requests of each kind that wait. NATS drops the rest.
	maxWaiting = 256
	// maxChanges bounds the changes under way. The rest are told "busy".
	maxChanges    = 16
	changeTimeout = 4 * time.Second
	// deference is how long a node that is cut off from the ledger lets the others
	// answer for the status first.
	deference = 200 * time.Millisecond
)

// Server is one node's.
type Server struct {
	Config
	stop    context.CancelFunc
	running sync.WaitGroup
}

// Start subscribes, and serves until Close.
//
// Every node answers a request for the status, and the caller takes the first
// answer: in a NATS queue group, a frozen node would swallow its share just when
// the status is most wanted.
func Start(config Config) (*Server, error) {
	requests := make(chan *nats.Msg, maxWaiting)
	subscription, err := config.Conn.ChanSubscribe(config.Prefix.Admin(wire.OpStatus), requests)
	if err != nil {
		return nil, fmt.Errorf("subscribe to the status subject: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{Config: config, stop: stop}
	s.running.Go(func() {
		defer unsubscribe(subscription)
		s.serveStatus(ctx, requests)
	})
	s.running.Go(func() { s.serveChanges(ctx) })
	return s, nil
}

// Close answers the changes under way, and stops.
func (s *Server) Close() {
	s.stop()
	s.running.Wait()
}

// unsubscribe fails only on a closed connection, which has no subscriptions.
func unsubscribe(subscription *nats.Subscription) { _ = subscription.Unsubscribe() }

func (s *Server) serveStatus(ctx context.Context, requests chan *nats.Msg) {
	for {
		var batch []*nats.Msg
		select {
		case m := <-requests:
			batch = append(batch, m)
		case <-ctx.Done():
			return
		}
		if view, _ := s.Ledger.Watch(); !view.Started || !view.Connected {
			select {
			case <-time.After(deference):
			case <-ctx.Done():
				return
			}
		}
		for range len(requests) {
			batch = append(batch, <-requests)
		}
		status := wire.Encode(s.Status())
		for _, m := range batch {
			if err := wire.Decode(m.Data, &struct{}{}); err != nil {
				s.reply(m, wire.ErrorReply(err))
			} else {
				s.reply(m, status)
			}
		}
	}
}

// serveChanges takes none until the node is in a cluster, so that one which never
// gets there takes no share of them.
func (s *Server) serveChanges(ctx context.Context) {
	for view, changed := s.Ledger.Watch(); !view.Started; view, changed = s.Ledger.Watch() {
		select {
		case <-changed:
		case <-ctx.Done():
			return
		}
	}
	requests := make(chan *nats.Msg, maxWaiting)
	for _, noun := range []wire.Op{"member", "partition"} {
		subscription, err := s.Conn.ChanQueueSubscribe(s.Prefix.Admin(noun, ">"), queueGroup, requests)
		if err != nil { // the connection has been closed
			return
		}
		defer unsubscribe(subscription)
	}
	places := make(chan struct{}, maxChanges)
	for {
		select {
		case m := <-requests:
			s.admit(ctx, m, places)
		case <-ctx.Done():
			return
		}
	}
}

func (s *Server) admit(ctx context.Context, m *nats.Msg, places chan struct{}) {
	if m.Reply != "" && !s.MayReply(m.Reply) {
		return
	}
	select {
	case places <- struct{}{}:
	default:
		s.reply(m, wire.ErrorReply(wire.Errorf(wire.CodeBusy, "%d changes to the cluster are under way; try again", maxChanges)))
		return
	}
	s.running.Go(func() {
		defer func() { <-places }()
		ctx, cancel := context.WithTimeout(ctx, changeTimeout)
		defer cancel()
		s.reply(m, s.answer(ctx, m))
	})
}

func (s *Server) reply(m *nats.Msg, body []byte) {
	if m.Reply == "" || !s.MayReply(m.Reply) {
		return
	}
	if limit := s.Conn.MaxPayload(); int64(len(body)) > limit {
		body = wire.ErrorReply(wire.Errorf(wire.CodeTooLarge,
			"the answer has %d bytes, and NATS's max_payload is %d; raise it, or read /status.json on a node's HTTP port", len(body), limit))
	}
	// A caller that hears nothing asks again.
	_ = s.Conn.Publish(m.Reply, body)
}
