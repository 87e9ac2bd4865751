package leaf

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// The server is given up on after maxSilences pings with no line from it. They are counted, and
	// not timed, so that a pause of this process ends nothing.
	usualPingInterval, maxSilences = time.Second, 8
	// maxServerLine bounds one line from the server.
	maxServerLine = 4 << 20
)

var errSilent = errors.New("the server does not answer pings")

// session is one TCP connection to the server, and what the server has said on it.
type session struct {
	config   *Config
	watchers *watchers
	socket   net.Conn
	// stream is the socket, or TLS over it.
	stream net.Conn
	lines  *bufio.Scanner

	interest *interest
	out      *outbox
	// maxPayload is the lower of serverPayload and the account's limit.
	serverPayload, maxPayload atomic.Int64
	jetStream                 atomic.Bool
	// silences counts the pings since the server's last line.
	silences atomic.Int32
}

func newSession(socket net.Conn, config *Config, watchers *watchers) *session {
	s := &session{config: config, watchers: watchers, socket: socket, interest: newInterest(config.Barred), out: newOutbox()}
	s.use(socket)
	return s
}

func (s *session) use(stream net.Conn) {
	s.stream, s.lines = stream, bufio.NewScanner(stream)
	s.lines.Buffer(make([]byte, 32<<10), maxServerLine)
}

// run returns why the session ended, once its goroutines have.
func (s *session) run(ctx context.Context) error {
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	var running sync.WaitGroup
	running.Go(func() { end(s.read()) })
	running.Go(func() { end(s.out.write(ctx, s.stream, s.config.Pacer)) })
	running.Go(func() { end(s.keepAlive(ctx)) })
	<-ctx.Done()
	_ = s.socket.Close() // there is nothing more to do with it
	running.Wait()
	return context.Cause(ctx)
}

func (s *session) next() (op, error) {
	if !s.lines.Scan() {
		return op{}, cmp.Or(s.lines.Err(), io.EOF)
	}
	return parse(s.lines.Text())
}

// read never waits for anything but the server, which would buffer for it without limit.
func (s *session) read() error {
	for {
		op, err := s.next()
		if err == nil {
			err = s.handle(op)
		}
		if err != nil {
			return err
		}
		s.silences.Store(0)
	}
}

func (s *session) handle(op op) error {
	switch op.kind {
	case opSubscribe, opUnsubscribe:
		if s.interest.set(op.subscription, op.kind == opSubscribe) {
			s.watchers.tell(op.subscription)
		}
	case opPing:
		s.out.pong()
	case opPong:
		return s.out.ponged()
	case opInfo:
		s.jetStream.Store(op.info.JetStream)
		if op.info.MaxPayload > 0 {
			s.serverPayload.Store(op.info.MaxPayload)
		}
		if export := op.info.Export; export != nil {
			s.interest.restrict(export.Allow, export.Deny)
		}
	case opOK:
	}
	return nil
}

func (s *session) keepAlive(ctx context.Context) error {
	ticker := time.NewTicker(cmp.Or(s.config.pingInterval, usualPingInterval))
	defer ticker.Stop()
	for s.silences.Add(1) <= maxSilences {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return ctx.Err()
		}
		s.out.roundTrip(func(error) {})
		s.limitPayload()
	}
	return errSilent
}

// limitPayload may wait for the node's ordinary connection.
func (s *session) limitPayload() {
	limit := s.serverPayload.Load()
	if s.config.AccountPayload != nil {
		limit = min(limit, cmp.Or(s.config.AccountPayload(), limit))
	}
	s.maxPayload.Store(limit)
}
