package delivery

import (
	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/jsapi/consumerconf"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// stream is one queue, as a Host knows it. The Host's lock guards it.
type stream struct {
	host    *Host
	listing *catalog.Listing
	// consumers has the readers, the groups that push, and those that have been pulled from.
	consumers map[string]*consumer
	// readers counts those among them.
	readers int
	// These say which subscriptions have been asked for.
	takesAcks, takesFlowControl bool
}

func (h *Host) updateStream(q *catalog.Listing) {
	if q.Unreadable != nil || q.Restoring {
		h.removeStream(q.ID)
		return
	}
	s := h.byID[q.ID]
	if s == nil {
		if earlier := h.streams[q.Name]; earlier != nil {
			h.removeStream(earlier.listing.ID)
		}
		s = &stream{host: h}
		h.byID[q.ID], h.streams[q.Name] = s, s
	}
	// Going through the groups of every native queue would slow a failover.
	changes := q.ConsumerChanges
	if len(s.consumers) > 0 {
		changes = q.GroupChanges
	}
	was := s.listing
	s.listing = q
	if h.numbered[q.ID] {
		s.takeAcks() // a native group may be owed one, and have no pull to show it
	}
	if s.readers > 0 && !q.OnlyGroupsDiffer(was) && !keepsAll(q) {
		s.abandonReaders()
	}
	for before, now := range changes(was) {
		s.updateGroup(before, now)
	}
}

// keepsAll reports whether a queue keeps the messages that no group is owed. A reader of any other would miss them.
func keepsAll(q *catalog.Listing) bool {
	spec, err := q.Spec()
	return err == nil && spec.Settings.Limits.Resolve().Retain == queueconf.Forever
}

func (s *stream) updateGroup(was, now *queue.GroupSpec) {
	if was != nil && (now == nil || now.ID != was.ID) {
		if c := s.consumers[was.Name]; c != nil && c.group == was.ID {
			c.remove()
		}
	}
	if now == nil {
		return
	}
	c := s.consumers[now.Name]
	if c != nil && c.group != now.ID {
		c.remove() // a reader that was given the name at the same moment
		c = nil
	}
	if now.Consumer != nil {
		s.takeAcks()
	}
	switch config, err := consumerconf.Stored(now); {
	case err != nil:
		s.host.service.config.Logger.Error("a consumer cannot be served", "queue", s.listing.Name, "group", now.Name, "error", err)
	case c != nil:
		c.configure(&config)
	case consumerconf.IsPush(&config):
		s.addGroup(now, &config)
	}
}

func (s *stream) addGroup(g *queue.GroupSpec, config *server.ConsumerConfig) *consumer {
	s.takeAcks()
	c := s.addConsumer(g.Name)
	c.group, c.source = g.ID, groupSource{c}
	c.configure(config)
	return c
}

func (s *stream) takeAcks() {
	if !s.takesAcks {
		s.takesAcks = true
		s.host.subscriptions.want(ackRoot, s.listing.Name, true)
	}
}

func (s *stream) takeFlowControl() {
	if !s.takesFlowControl {
		s.takesFlowControl = true
		s.host.subscriptions.want(flowControlRoot, s.listing.Name, true)
	}
}

func (h *Host) removeStream(id queue.ID) {
	s := h.byID[id]
	if s == nil {
		return
	}
	for _, c := range s.consumers {
		c.remove()
	}
	delete(h.byID, id)
	delete(h.streams, s.listing.Name)
	h.subscriptions.want(ackRoot, s.listing.Name, false)
	h.subscriptions.want(flowControlRoot, s.listing.Name, false)
}

// findConsumer returns a reader or a group, or nil. The caller holds the lock.
func (h *Host) findConsumer(streamName, name string) *consumer {
	s := h.streams[streamName]
	if s == nil || h.closed {
		return nil
	}
	if c := s.consumers[name]; c != nil {
		return c
	}
	g := s.listing.Group(name)
	if g == nil {
		return nil
	}
	config, err := consumerconf.Stored(g)
	if err != nil {
		return nil // updateGroup has logged it
	}
	return s.addGroup(g, &config)
}

// expects reports whether the catalog has a group that the Host has yet to be given. A new primary
// hears of a queue only once its log has the queue's latest change.
func (h *Host) expects(streamName, name string) bool {
	q := h.service.config.Engine.Directory().Get(streamName)
	return q != nil && !q.Restoring && q.Group(name) != nil
}

// postMissing says that there is no such consumer, unless this primary has been replaced. A client
// that is told so of its durable consumer stops for good.
func (h *Host) postMissing(to string, s status) {
	h.primary.AfterBarrier(func(err error) {
		if err == nil {
			h.service.post(to, s.header())
		}
	})
}

// Listing returns a queue as the Host was last told of it, or nil.
func (h *Host) Listing(name string) *catalog.Listing {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.streams[name]; s != nil {
		return s.listing
	}
	return nil
}
