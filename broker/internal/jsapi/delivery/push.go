package delivery

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast/broker/internal/jsapi/consumerconf"
	"github.com/holdfast/holdfast/broker/internal/jsapi/leaf"
	"github.com/holdfast/holdfast/broker/internal/queue"
)

const (
	flowControlRoot = "$JS.FC."
	// With flow control, a subscriber may be firstWindow behind at first. That doubles with each
	// answer, up to lastWindow, which is half of what clients hold by default.
	firstWindow, lastWindow = 2 << 20, 32 << 20
	// rateBurst is how many bytes may go at once whatever rate_limit_bps is, as in JetStream by default.
	rateBurst = 1 << 20
	// minTouchPeriod is the shortest time between two touches of a consumer that is held back.
	minTouchPeriod = 10 * time.Millisecond
)

// pusher is a push consumer's deliver subject.
type pusher struct {
	recipient
	// group is the NATS queue group that must listen there, or empty.
	group string
	// bound is set while the subject has a subscriber, and wasBound once it has had one.
	bound, wasBound bool
	// limiter counts bytes. It is nil without rate_limit_bps.
	limiter *rate.Limiter
	flow    flowControl
}

// flowControl counts the bytes that a subscriber has not shown that it has handled. It shows that
// by answering a request that follows them.
type flowControl struct {
	window, behind int
	// request is the reply subject of the one that is unanswered, and covers the bytes before it.
	request string
	covers  int
}

func newPusher(c *consumer) *pusher {
	p := &pusher{group: c.config.DeliverGroup}
	p.open(c, c.config.DeliverSubject, p.group, p)
	return p
}

// configure follows a change in the consumer's configuration.
func (p *pusher) configure() {
	switch limit := rate.Limit(float64(p.consumer.config.RateLimit) / 8); {
	case limit == 0:
		p.limiter = nil
	case p.limiter == nil:
		p.limiter = rate.NewLimiter(limit, rateBurst)
	default:
		p.limiter.SetLimit(limit)
	}
	p.retryAt = time.Time{}
	p.bind()
}

func (p *pusher) listened() bool {
	config := &p.host.service.config
	return config.Leaf.Listens(p.subject, p.group) && config.Guard.MayReach(p.subject)
}

func (p *pusher) checkInterest() {
	p.host.mu.Lock()
	defer p.host.mu.Unlock()
	if !p.closed && !p.host.closed {
		p.bind()
	}
}

func (p *pusher) bind() {
	switch listened := p.listened(); {
	case listened == p.bound:
	case listened:
		if p.wasBound {
			// A heartbeat at once shows a client that has reconnected whether it has missed anything.
			p.lastSent = time.Time{}
		} else {
			p.lastSent = time.Now()
		}
		p.bound, p.wasBound, p.flow = true, true, flowControl{window: firstWindow}
		if w, listed := p.waiter(); listed {
			p.host.unlisted = append(p.host.unlisted, w)
			p.host.work.Raise()
		}
	default:
		p.bound = false
		p.withdraw()
		p.consumer.source.touch()
	}
	p.advance()
}

func (p *pusher) stalled() bool {
	c := p.consumer
	return c.config.FlowControl && p.flow.behind >= p.flow.window || p.host.delayed[consumerName{c.streamName, c.name}] > 0
}

type consumerName struct{ stream, consumer string }

// DelayPush has a push consumer, which need not exist yet, start no turn until resume is called.
func (h *Host) DelayPush(streamName, name string) (resume func()) {
	key := consumerName{streamName, name}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.delayed[key]++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.delayed[key]--; h.delayed[key] > 0 {
			return
		}
		delete(h.delayed, key)
		if c := h.findConsumer(streamName, name); c != nil && c.pusher != nil {
			c.pusher.advance()
		}
	}
}

// tend keeps a consumer from counting as unused while it has a subscriber and no turn.
func (p *pusher) tend(now time.Time) time.Time {
	limit := consumerconf.IdleLimit(p.consumer.config)
	if limit == 0 || !p.bound || p.turn != nil || !p.stalled() && !now.Before(p.retryAt) {
		return time.Time{}
	}
	p.consumer.source.touch()
	return now.Add(max(limit/2, minTouchPeriod))
}

func (p *pusher) ask() *turn {
	if !p.bound || p.stalled() {
		return nil
	}
	t := &turn{maxMessages: turnMessages, maxBytes: turnBytes, deadline: queue.Never}
	if p.consumer.config.FlowControl {
		// The request goes at half the window, so that its answer can come before the rest is used.
		t.maxBytes = min(t.maxBytes, p.flow.window/2, p.flow.window-p.flow.behind)
	}
	if p.limiter != nil {
		t.maxBytes = min(t.maxBytes, max(int(p.limiter.Tokens()), 1))
	}
	return t
}

func (p *pusher) count(t *turn, err error, now time.Time) {
	if p.consumer.config.FlowControl {
		p.flow.behind += t.sentBytes
		p.requestFlowControl()
	}
	for rest := t.sentBytes; p.limiter != nil && rest > 0; rest -= p.limiter.Burst() {
		if wait := p.limiter.ReserveN(now, min(rest, p.limiter.Burst())).DelayFrom(now); wait > 0 {
			p.retryAt = now.Add(wait)
		}
	}
	if err != nil && !p.host.closed {
		p.bound = p.bound && p.listened() // a queue may have come to capture the subject
	}
}

func (p *pusher) requestFlowControl() {
	if p.flow.request != "" || p.flow.behind < p.flow.window/2 || !p.bound {
		return
	}
	c := p.consumer
	p.flow.request, p.flow.covers = flowControlRoot+c.streamName+"."+c.name+"."+strconv.FormatUint(uint64(rand.Uint32()), 36), p.flow.behind
	// If this is lost, the heartbeats name it.
	p.host.service.reply(p.subject, leaf.Message{Reply: []byte(p.flow.request), Header: statusFlowControl.header()})
}

func (h *Host) takeFlowControl(subject string) {
	streamName, rest, _ := strings.Cut(subject[len(flowControlRoot):], ".")
	name, _, _ := strings.Cut(rest, ".")
	h.mu.Lock()
	defer h.mu.Unlock()
	if c := h.findConsumer(streamName, name); c != nil && c.pusher != nil && c.pusher.flow.request == subject {
		p := c.pusher
		p.flow = flowControl{window: min(2*p.flow.window, lastWindow), behind: p.flow.behind - p.flow.covers}
		p.requestFlowControl()
		p.advance()
	}
}

func (p *pusher) heartbeat() (time.Duration, string) {
	if !p.bound {
		return 0, ""
	}
	return p.consumer.config.Heartbeat, p.flow.request
}

// waiter lists only a reader, since the next primary goes on pushing for a group.
func (p *pusher) waiter() (waiter, bool) {
	c := p.consumer
	return waiter{Stream: c.streamName, Consumer: c.name, Subject: p.subject, Push: true}, p.bound && c.reader != nil && c.config.Heartbeat > 0
}
