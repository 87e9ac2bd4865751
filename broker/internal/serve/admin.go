package serve

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// adminQueueGroup has NATS give each admin request to one node.
	adminQueueGroup = "holdfast"
	// maxAdminRequests is how many a node, and also a primary, works on at once.
	maxAdminRequests = 1024
	// adminPatience is how long a request waits for the ledger and for a primary.
	adminPatience = 10 * time.Second
	// lookPatience is how long a request that changes nothing waits for there to be a primary.
	lookPatience = 2 * time.Second
)

var errAdminBusy = wire.Errorf(wire.CodeBusy, "%d admin requests are in progress, which is the limit; try again", maxAdminRequests)

// order is an admin request.
type order struct {
	op           wire.Op
	queue, group string
	body         []byte
}

// operation is how an admin operation is named and done.
type operation struct {
	// names is how many follow the operation in the subject: a queue's, then a group's.
	names int
	do    func(s *Server, ctx context.Context, o order) ([]byte, error)
}

var operations = map[wire.Op]operation{
	wire.OpQueueCreate: {1, (*Server).createQueue},
	wire.OpQueueInfo:   {1, (*Server).passOn},
	wire.OpQueueList:   {0, (*Server).listQueues},
	wire.OpQueueUpdate: {1, (*Server).updateQueue},
	wire.OpQueuePurge:  {1, (*Server).passOn},
	wire.OpQueueDelete: {1, (*Server).deleteQueue},
	wire.OpQueuePeek:   {1, (*Server).passOn},

	wire.OpGroupAdd:    {2, (*Server).addGroup},
	wire.OpGroupUpdate: {2, (*Server).updateGroup},
	wire.OpGroupRemove: {2, (*Server).removeGroup},
	wire.OpGroupPause:  {2, (*Server).pauseGroup},
	wire.OpGroupResume: {2, (*Server).pauseGroup},

	wire.OpDeadList:    {2, (*Server).passOn},
	wire.OpDeadRetry:   {2, (*Server).passOn},
	wire.OpDeadDiscard: {2, (*Server).passOn},

	wire.OpBackupOpen:    {0, (*Server).passOnBackup},
	wire.OpBackupRead:    {0, (*Server).passOnBackup},
	wire.OpBackupClose:   {0, (*Server).passOnBackup},
	wire.OpRestorePage:   {1, (*Server).restorePage},
	wire.OpRestoreFinish: {1, (*Server).finishRestore},
}

func (s *Server) takeRequests(ctx context.Context, requests <-chan *nats.Msg) {
	s.serveEach(ctx, requests, s.running.Go, func(ctx context.Context, m *nats.Msg) ([]byte, error) {
		o, do, err := s.parseOrder(m.Subject, m.Data)
		if err != nil {
			return nil, err
		}
		return do.do(s, ctx, o)
	})
}

// serveEach answers each request on a goroutine of its own, which spawn starts.
func (s *Server) serveEach(
	ctx context.Context, requests <-chan *nats.Msg, spawn func(func()), serve func(context.Context, *nats.Msg) ([]byte, error),
) {
	busy := make(chan struct{}, maxAdminRequests)
	for {
		var m *nats.Msg
		select {
		case m = <-requests:
		case <-ctx.Done():
			return
		}
		if !s.admits(m) {
			continue
		}
		if len(busy) == cap(busy) {
			s.outbox.post(m.Reply, wire.ErrorReply(errAdminBusy))
			continue
		}
		busy <- struct{}{}
		spawn(func() {
			defer func() { <-busy }()
			ctx, cancel := context.WithTimeout(ctx, adminPatience)
			defer cancel()
			reply, err := serve(ctx, m)
			if limit := s.conn.MaxPayload(); err == nil && int64(len(reply)) > limit {
				err = wire.Errorf(wire.CodeTooLarge, "the reply has %d bytes, and NATS's max_payload is %d; raise that", len(reply), limit)
			}
			if err != nil {
				reply = wire.ErrorReply(clientError(err))
			}
			s.outbox.post(m.Reply, reply)
		})
	}
}

func (s *Server) parseOrder(subject string, body []byte) (order, operation, error) {
	op, names, _ := s.prefix.ParseAdmin(subject)
	o := order{op: op, body: body}
	do, known := operations[op]
	switch {
	case !known, do.names == 0 && len(names) > 0:
		return o, do, wire.Errorf(wire.CodeUnknownOperation, "%.300q is not an admin operation", subject)
	case len(names) < do.names:
		return o, do, wire.Errorf(wire.CodeBadName, "the subject must be %s", s.prefix.Admin(op, []string{"<queue>", "<group>"}[:do.names]...))
	case do.names == 0:
		return o, do, nil
	case do.names == 1:
		o.queue = strings.Join(names, ".")
		return o, do, wire.CheckQueueName(o.queue)
	}
	o.queue, o.group = names[0], strings.Join(names[1:], ".")
	if err := wire.CheckQueueName(o.queue); err != nil {
		return o, do, err
	}
	return o, do, wire.CheckGroupName(o.group)
}

// noRequest refuses fields in the request of an operation that has none.
func noRequest(body []byte) error { return wire.Decode(body, &struct{}{}) }

// open returns the named queue, if it is one that clients may use.
func (d *directory) open(name string) (*listing, error) {
	switch q := d.get(name); {
	case q == nil:
		return nil, errNoQueue(name)
	case q.restoring:
		return nil, wire.Errorf(wire.CodeNoQueue, "queue %q is not fully restored; let the restore finish, run it again, or delete the queue", name)
	default:
		return q, nil
	}
}

// passOn has a queue's primary answer. The ledger is asked only if this node's own
// catalog does not lead to the queue, so looking at one needs no ledger majority.
func (s *Server) passOn(ctx context.Context, o order) (reply []byte, err error) {
	c := call{op: o.op, group: o.group, body: o.body, patience: lookPatience}
	if o.op == wire.OpQueuePurge || o.op == wire.OpDeadRetry || o.op == wire.OpDeadDiscard {
		c.once, c.patience = true, 0
	}
	ask := func(d *directory) ([]byte, error) {
		q, err := d.open(o.queue)
		if err != nil {
			return nil, err
		}
		c.partition, c.revision, c.queue = q.partition, q.revision, q.id
		reply, err := s.call(ctx, c)
		if errors.Is(err, wire.CodeNoQueue) {
			err = errNoQueue(o.queue)
		}
		return reply, err
	}
	d, _ := s.refresh()
	if reply, err = ask(d); !errors.Is(err, wire.CodeNoQueue) {
		return reply, err
	}
	if d, err = s.current(ctx); err != nil {
		return nil, err
	}
	return ask(d)
}
