package rpc

import (
	"bytes"
	"context"
	"time"

	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// The time between polls doubles from firstPoll to longestPoll.
	firstPoll   = 50 * time.Millisecond
	longestPoll = 400 * time.Millisecond
	// lateAnswer is how long a call waits for a primary that is alive, after its lease has
	// ended. The answers of one that hands over can arrive after the ledger's news of that.
	lateAnswer = time.Second
)

// call is one request in progress at its client.
type call struct {
	client  *Client
	to      Target
	session *clientSession
	size    int
	wake    wake.Signal
	// address lacks the token.
	address address

	// heard is guarded by the client's lock.
	heard heard

	// Only the caller's goroutine uses these.
	request []byte
	token   token
	// copies is zero until the request has been sent.
	copies copyNumber
}

// heard is what the server has said about a call since it last looked.
type heard struct {
	answer *Result
	// refused says that the server would not open the session, and forgotten that it
	// no longer has it.
	refused, forgotten bool
	// lostRequest and lostAnswer name a copy that did not arrive.
	lostRequest, lostAnswer copyNumber
}

func (c *call) hear(m Message) {
	switch m.kind {
	case kindAnswer:
		if c.heard.answer == nil {
			c.heard.answer = &Result{Failure: m.failure, Data: m.payload}
		}
	case kindOpened:
		c.heard.refused = true
	case kindForgotten:
		c.heard.forgotten = true
	case kindMissing:
		c.heard.lostRequest = max(c.heard.lostRequest, m.copy)
	case kindAnswered:
		c.heard.lostAnswer = max(c.heard.lostAnswer, m.copy)
	}
	c.wake.Raise()
}

// Call sends a request, and waits for its result. It keeps none of the request's memory,
// and shares none of the result's. A call that gets no answer fails as OutcomeUnknown
// if the request was sent, and otherwise as NotPrimary.
func (c *Client) Call(ctx context.Context, to Target, request []byte) Result {
	if !c.ledger.IsAlive(to.Node) {
		return failed(NotPrimary, "its primary, %s, is not reachable", to.Node)
	}
	begun := c.begin(to, len(request))
	if begun == nil {
		return failed(Busy, "this node has as many requests in progress as it may: %d, or %d MiB", MaxRequests, MaxBytes>>20)
	}
	defer c.end(begun)
	begun.request = bytes.Clone(request)
	result := begun.run(ctx)
	if begun.copies > 0 {
		begun.send(Message{kind: kindDone})
	}
	return Result{Failure: result.Failure, Data: bytes.Clone(result.Data)}
}

func (c *call) run(ctx context.Context) Result {
	interval := firstPoll
	poll := time.NewTimer(interval)
	defer poll.Stop()
	// tooLate is nil until the lease has ended.
	var tooLate <-chan time.Time
	// stopped is why the call may wait no longer.
	var stopped string
	for opening := false; ; {
		news, token := c.look()
		current, changed := c.client.ledger.IsCurrent(c.to)
		switch {
		case news.answer != nil:
			return *news.answer
		case news.forgotten:
			return c.giveUp("it restarted, or forgot this node's session")
		case stopped != "":
			return c.giveUp(stopped)
		case !current && (c.copies == 0 || !c.client.ledger.IsAlive(c.to.Node)):
			return c.giveUp("its lease ended")
		case !current && tooLate == nil:
			tooLate = time.After(lateAnswer)
		}

		c.token = token
		switch {
		case token == 0 && news.refused:
			return notPrimary(c.to.Node, c.to.Lease)
		case token == 0 && !opening:
			opening = true
			c.send(Message{kind: kindOpen})
		case token != 0 && (c.copies == 0 || news.lostRequest == c.copies):
			c.sendRequest(ctx)
		case news.lostAnswer != 0:
			c.send(Message{kind: kindResend, copy: news.lostAnswer})
		}

		select {
		case <-c.wake:
		case <-changed:
		case <-poll.C:
			c.poll()
			interval = min(2*interval, longestPoll)
			poll.Reset(interval)
		case <-tooLate:
			stopped = "its lease ended"
		case <-ctx.Done():
			stopped = ctx.Err().Error()
		case <-c.client.closed:
			stopped = "this node's manager closed"
		}
	}
}

func (c *call) look() (heard, token) {
	c.client.mu.Lock()
	defer c.client.mu.Unlock()
	news := c.heard
	c.heard = heard{}
	return news, c.session.token
}

func (c *call) giveUp(why string) Result {
	if c.copies == 0 {
		return failed(NotPrimary, "the request was not sent to %s: %s", c.to.Node, why)
	}
	return failed(OutcomeUnknown, "outcome unknown: %s has not answered: %s", c.to.Node, why)
}

func (c *call) sendRequest(ctx context.Context) {
	m := Message{kind: kindRequest, payload: c.request}
	if deadline, ok := ctx.Deadline(); ok {
		m.timeout = max(time.Until(deadline), 1)
	}
	c.copies++
	c.send(m)
}

func (c *call) poll() {
	if c.copies == 0 {
		c.send(Message{kind: kindOpen})
	} else {
		c.send(Message{kind: kindPoll, copy: c.copies})
	}
}

func (c *call) send(m Message) {
	m.address = c.address
	m.token = c.token
	c.client.send(c.to.Node, m)
}
