package delivery

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
)

// maxHostPulls is how many pulls may wait at one primary, and maxInboxPulls how many of a
// consumer's may have one inbox. The next is refused as one beyond max_waiting is.
const maxHostPulls, maxInboxPulls = 128 << 10, 4096

// pull is what is left of a request for messages.
type pull struct {
	messages int
	// bytes is zero if the request has no max_bytes.
	bytes int
	// expires is zero for never.
	expires   time.Time
	heartbeat time.Duration
	noWait    bool
	served    bool
}

// immediate reports whether the pull ends as soon as no message is ready. One with no_wait and an
// expiry waits for its first.
func (p *pull) immediate() bool { return p.noWait && (p.served || p.expires.IsZero()) }

// puller is the inbox of some pulls, which take turns. It lasts while it has any.
type puller struct {
	recipient
	pulls []*pull
	// taken counts all that it has had.
	taken int
}

func (h *Host) takePull(streamName, name, inbox string, header nats.Header, body []byte) {
	guard := h.service.config.Guard
	asked, refused := parsePull(body)
	switch {
	case !guard.Enabled():
		refused = badRequest("the JetStream API needs feature level 2")
	case !guard.Speaks(header):
		refused = statusRequiredLevel
	}
	if refused != "" {
		h.service.post(inbox, refused.header())
		return
	}
	h.mu.Lock()
	c := h.findConsumer(streamName, name)
	if c != nil {
		c.takePull(inbox, asked)
	}
	unknown := c == nil && !h.closed
	h.mu.Unlock()
	switch {
	case !unknown:
	case h.expects(streamName, name):
		h.service.owe(waiter{Stream: streamName, Consumer: name, Subject: inbox})
	default:
		h.postMissing(inbox, statusNoResponders)
	}
}

func (c *consumer) takePull(inbox string, asked pullRequest) {
	p, service := c.pullers[inbox], c.host.service
	switch refused := asked.exceeds(c.config); {
	case c.pusher != nil:
		service.post(inbox, statusPushBased.header())
		return
	case refused != "":
		service.post(inbox, refused.header())
		return
	case c.pulls-c.serving >= c.config.MaxWaiting, c.host.pulls >= maxHostPulls, p != nil && len(p.pulls) >= maxInboxPulls:
		c.refuseWaiting(inbox, asked.Heartbeat)
		return
	case p == nil:
		p = &puller{}
		p.open(c, inbox, "", p)
		c.pullers[inbox] = p
	}
	added := &pull{messages: asked.Batch, bytes: asked.MaxBytes, heartbeat: asked.Heartbeat, noWait: asked.NoWait}
	if asked.Expires != 0 {
		added.expires = time.Now().Add(asked.Expires)
	}
	place := len(p.pulls)
	if added.immediate() && place > 0 && !p.pulls[0].immediate() {
		// It cannot stay behind one that waits.
		place = 0
		p.withdraw()
	}
	p.pulls = slices.Insert(p.pulls, place, added)
	p.taken++
	c.pulls++
	c.host.pulls++
	p.advance()
}

// refuseWaiting says nothing to a client that expects heartbeats. That one pulls again when it
// misses them, where a status would have it do so at once and for ever.
func (c *consumer) refuseWaiting(inbox string, heartbeat time.Duration) {
	if heartbeat == 0 {
		c.host.service.post(inbox, statusMaxWaiting.header())
	}
}

// waiting counts the pulls that are not being sent their messages.
func (p *puller) waiting() int {
	if p.turn != nil && p.turn.serving {
		return len(p.pulls) - 1
	}
	return len(p.pulls)
}

// end removes a pull, and sends its last status unless that is nil.
func (p *puller) end(ended *pull, header []byte) {
	if header != nil {
		p.host.service.post(p.subject, header)
	}
	i := slices.Index(p.pulls, ended)
	p.pulls = slices.Delete(p.pulls, i, i+1)
	p.consumer.pulls--
	p.host.pulls--
	if len(p.pulls) == 0 {
		p.close()
		delete(p.consumer.pullers, p.subject)
	}
}

// endAll sends each pull a status, unless that is empty.
func (p *puller) endAll(s status) {
	var header []byte
	if s != "" {
		header = s.header()
	}
	for len(p.pulls) > 0 {
		p.end(p.pulls[len(p.pulls)-1], header)
	}
}

// tend ends the pulls that have expired. The one that has the turn is its source's to end, since
// messages may be on their way to it.
func (p *puller) tend(now time.Time) (next time.Time) {
	for i := 0; i < len(p.pulls); i++ {
		switch each := p.pulls[i]; {
		case each.expires.IsZero(), p.turn != nil && p.turn.pull == each:
		case now.Before(each.expires):
			next = earlier(next, each.expires)
		default:
			p.end(each, statusTimeout.withRest(each.messages, each.bytes))
			i--
		}
	}
	return next
}

func (p *puller) ask() *turn {
	first := p.pulls[0]
	t := &turn{
		pull: first, maxMessages: min(first.messages, turnMessages), maxBytes: min(cmp.Or(first.bytes, turnBytes), turnBytes), pullBytes: first.bytes,
		deadline: queue.Never,
	}
	if first.immediate() {
		t.deadline = immediately
	} else if !first.expires.IsZero() {
		t.deadline = queue.At(time.Now()).Add(max(time.Until(first.expires), 0))
	}
	return t
}

func (p *puller) count(t *turn, err error, _ time.Time) {
	served := t.pull
	served.messages -= t.sent
	served.served = served.served || t.sent > 0
	if t.pullBytes > 0 {
		served.bytes -= t.sentBytes
	}
	switch dry := err == nil && t.sent == 0 && !t.withdrawn; {
	case served.messages == 0 && served.bytes > 0:
		p.end(served, statusBatchCompleted.withRest(0, served.bytes))
	case served.messages == 0, t.pullBytes > 0 && served.bytes == 0, errors.Is(err, errNoSubscriber):
		p.end(served, nil)
	case errors.Is(err, errNoRoomInPull):
		p.end(served, statusExceedsMaxBytes.withRest(served.messages, served.bytes))
	case errors.Is(err, refusal.Limit):
		p.consumer.refuseWaiting(p.subject, served.heartbeat)
		p.end(served, nil)
	case dry && served.immediate():
		p.end(served, statusNoMessages.header())
	case dry && !t.probe:
		p.end(served, statusTimeout.withRest(served.messages, served.bytes))
	case t.sent > 0 && p.pulls[0] == served && !served.immediate():
		p.pulls = append(p.pulls[1:], served)
	}
}

func (p *puller) heartbeat() (period time.Duration, _ string) {
	for _, each := range p.pulls {
		if each.heartbeat > 0 && (period == 0 || each.heartbeat < period) {
			period = each.heartbeat
		}
	}
	return period, ""
}

func (p *puller) waiter() (waiter, bool) {
	return waiter{Stream: p.consumer.streamName, Consumer: p.consumer.name, Subject: p.subject}, true
}

// checkInterest drops the pulls if nobody would get their messages. A pull that comes meanwhile
// may be from a new subscriber.
func (p *puller) checkInterest() {
	h := p.host
	h.mu.Lock()
	taken := p.taken
	h.mu.Unlock()
	h.service.config.Leaf.Resolve(p.subject, func(reaches bool) {
		if reaches {
			return
		}
		h.mu.Lock()
		defer h.mu.Unlock()
		if p.taken == taken && !h.closed {
			p.endAll("")
		}
	})
}
