package natsapi

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// adminQueueGroup has NATS give each admin request to one node.
	adminQueueGroup = "holdfast"
	// maxQueueRequests is how many requests about queues a node works on at once, and
	// also how many calls from other nodes.
	maxQueueRequests = 1024
	// maxClusterChanges is the same for changes to members and partitions.
	maxClusterChanges = 16
	// queuePatience and clusterPatience are how long those may take.
	queuePatience   = 10 * time.Second
	clusterPatience = 4 * time.Second
)

// adminRequest is an admin request, with its subject taken apart.
type adminRequest struct {
	op           wire.Op
	queue, group string
	body         []byte
	// endTurn lets another page be made while this request waits. Only limitPages sets it.
	endTurn func()
}

// handler does an admin request, and returns the reply.
type handler func(context.Context, adminRequest) ([]byte, error)

// operation is how an admin operation is named and done.
type operation struct {
	// names is how many follow the operation in the subject: a queue's, then a group's.
	names int
	// onCluster is set for a change to members or partitions.
	onCluster bool
	handle    handler
}

// withJSON makes a handler of a function whose request and reply are JSON.
func withJSON[Request, Reply any](do func(context.Context, adminRequest, Request) (Reply, error)) handler {
	return func(ctx context.Context, r adminRequest) ([]byte, error) {
		var request Request
		if err := wire.Decode(r.body, &request); err != nil {
			return nil, err
		}
		reply, err := do(ctx, r, request)
		if err != nil {
			return nil, err
		}
		return wire.Encode(reply), nil
	}
}

// noFields is the request of an operation that takes none.
type noFields struct{}

var done = wire.Done{OK: true}

// budget bounds the requests of one kind that are in progress. Past it they are told "busy".
type budget struct {
	places   chan struct{}
	patience time.Duration
}

// dispatcher answers admin requests and other nodes' calls, each on a goroutine of its own.
type dispatcher struct {
	inbox      chan *nats.Msg
	replies    *replier
	operations map[wire.Op]operation
	serveCall  func(context.Context, nodeCall) ([]byte, error)

	queueRequests, clusterChanges, nodeCalls budget
	running                                  sync.WaitGroup
}

func newDispatcher(replies *replier, operations map[wire.Op]operation, serveCall func(context.Context, nodeCall) ([]byte, error)) *dispatcher {
	return &dispatcher{
		inbox: make(chan *nats.Msg, 4*maxQueueRequests), replies: replies, operations: operations, serveCall: serveCall,
		queueRequests:  budget{make(chan struct{}, maxQueueRequests), queuePatience},
		clusterChanges: budget{make(chan struct{}, maxClusterChanges), clusterPatience},
		nodeCalls:      budget{make(chan struct{}, maxQueueRequests), queuePatience},
	}
}

func (d *dispatcher) run(ctx context.Context) {
	defer d.running.Wait()
	for {
		select {
		case m := <-d.inbox:
			if !d.replies.admits(m) {
				continue
			}
			if err := d.dispatch(ctx, m); err != nil {
				d.replies.refuse(m.Reply, err)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (d *dispatcher) dispatch(ctx context.Context, m *nats.Msg) error {
	prefix := d.replies.prefix
	if _, _, isAdmin := prefix.ParseAdmin(m.Subject); !isAdmin {
		call, err := parseNodeCall(prefix, m.Subject, m.Data)
		if err != nil {
			return err
		}
		return d.start(ctx, d.nodeCalls, m.Reply, func(ctx context.Context) ([]byte, error) { return d.serveCall(ctx, call) })
	}
	request, op, err := parseAdmin(prefix, d.operations, m.Subject, m.Data)
	if err != nil {
		return err
	}
	within := d.queueRequests
	if op.onCluster {
		within = d.clusterChanges
	}
	return d.start(ctx, within, m.Reply, func(ctx context.Context) ([]byte, error) { return op.handle(ctx, request) })
}

func (d *dispatcher) start(ctx context.Context, within budget, reply string, do func(context.Context) ([]byte, error)) error {
	select {
	case within.places <- struct{}{}:
	default:
		return wire.Errorf(wire.CodeBusy, "%d such requests are in progress, which is the limit; try again", cap(within.places))
	}
	d.running.Go(func() {
		defer func() { <-within.places }()
		ctx, cancel := context.WithTimeout(ctx, within.patience)
		defer cancel()
		body, err := do(ctx)
		d.replies.answer(reply, body, err)
	})
	return nil
}

func parseAdmin(prefix wire.Prefix, operations map[wire.Op]operation, subject string, body []byte) (adminRequest, operation, error) {
	name, operands, _ := prefix.ParseAdmin(subject)
	r := adminRequest{op: name, body: body}
	op, known := operations[name]
	switch {
	case !known:
		return r, op, unknownOperation(operations, subject, name)
	case op.names == 0 && len(operands) > 0:
		return r, op, wire.Errorf(wire.CodeUnknownOperation, "%.300q is not an admin operation; %s takes its names in the request, not the subject", subject, name)
	case len(operands) < op.names:
		return r, op, wire.Errorf(wire.CodeBadName, "the subject must be %s", prefix.Admin(name, []string{"<queue>", "<group>"}[:op.names]...))
	case op.names == 0:
		return r, op, nil
	case op.names == 1:
		r.queue = strings.Join(operands, ".")
		return r, op, wire.CheckQueueName(r.queue)
	}
	r.queue, r.group = operands[0], strings.Join(operands[1:], ".")
	return r, op, cmp.Or(wire.CheckQueueName(r.queue), wire.CheckGroupName(r.group))
}

func unknownOperation(operations map[wire.Op]operation, subject string, name wire.Op) error {
	noun, _, _ := strings.Cut(string(name), ".")
	var verbs []string
	for known := range operations {
		if verb, found := strings.CutPrefix(string(known), noun+"."); found {
			verbs = append(verbs, verb)
		}
	}
	slices.Sort(verbs)
	return wire.Errorf(wire.CodeUnknownOperation, "%.300q is not an admin operation; %.40s takes %s", subject, noun, strings.Join(verbs, ", "))
}
