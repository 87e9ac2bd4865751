package natsconn

import (
	"context"
	"strconv"
	"sync"

	"github.com/nats-io/nats.go"
)

// requests matches replies to their requests. nats.go does that through a subscription of its
// own, which it would not retry after a refusal.
type requests struct {
	// inbox starts every reply subject.
	inbox string

	mu   sync.Mutex
	last uint64
	// waiting has an entry for each call in progress, by reply subject.
	waiting map[string]*request
}

type request struct {
	subject string
	// done is closed when reply or err is set.
	done  chan struct{}
	reply *nats.Msg
	err   error
}

func (r *requests) listen(c *Conn) {
	r.inbox, r.waiting = c.current.Load().NewInbox()+".", map[string]*request{}
	c.Subscribe(Interest{Subject: r.inbox + "*", Handler: r.receive})
}

// OwnInbox is a subject that only this connection listens on, and ignores. It needs Config.Requests.
func (c *Conn) OwnInbox() string { return c.requests.inbox + "0" }

// RequestWithContext returns the first reply. It needs Config.Requests. Its error is
// nats.ErrPermissionViolation if the server does not let the request be published.
func (c *Conn) RequestWithContext(ctx context.Context, subject string, data []byte) (*nats.Msg, error) {
	asked := &request{subject: subject, done: make(chan struct{})}
	reply := c.requests.add(asked)
	defer c.requests.remove(reply)
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := c.PublishRequest(subject, reply, data); err != nil {
		return nil, err
	}
	select {
	case <-asked.done:
		return asked.reply, asked.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (r *requests) add(asked *request) (reply string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last++
	reply = r.inbox + strconv.FormatUint(r.last, 36)
	r.waiting[reply] = asked
	return reply
}

// remove returns nil if the request has ended already.
func (r *requests) remove(reply string) *request {
	r.mu.Lock()
	defer r.mu.Unlock()
	asked := r.waiting[reply]
	delete(r.waiting, reply)
	return asked
}

func (r *requests) receive(m *nats.Msg) {
	asked := r.remove(m.Subject)
	if asked == nil {
		return
	}
	if len(m.Data) == 0 && m.Header.Get("Status") == "503" {
		asked.err = nats.ErrNoResponders
	} else {
		asked.reply = m
	}
	close(asked.done)
}

// fail ends the requests to a subject, and reports whether there were any.
func (r *requests) fail(subject string, err error) (found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for reply, asked := range r.waiting {
		if asked.subject == subject {
			delete(r.waiting, reply)
			asked.err, found = err, true
			close(asked.done)
		}
	}
	return found
}
