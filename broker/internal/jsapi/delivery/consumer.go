package delivery

import (
	"context"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/jsapi/consumerconf"
	"github.com/holdfast/holdfast/broker/internal/queue"
)

// source is where a consumer's messages come from. Its methods are called under the Host's lock.
type source interface {
	// begin has a turn served. It ends with one call of the turn's finish.
	begin(t *turn)
	// withdraw has a turn finished soon, though it has had nothing.
	withdraw(t *turn)
	// touch counts as a use, against the inactivity threshold.
	touch()
}

// consumer is a group or a reader. The Host's lock guards it, but for the fields that never change.
type consumer struct {
	host   *Host
	stream *stream
	// These never change. The group is zero for a reader, and the reader nil for a group.
	streamName, name string
	group            queue.GroupID
	reader           *reader
	source           source
	// ackPrefix starts the reply subject of each delivery, and ownSubject is that of a message that has none.
	ackPrefix  string
	ownSubject []byte

	// config is replaced whole.
	config *server.ConsumerConfig
	// last is the latest delivery, once lastKnown is set.
	last      position
	lastKnown bool
	pullers   map[string]*puller
	pusher    *pusher
	// pulls counts those that wait, and serving the turns that have begun to send. A client may
	// have all of a pull, and send the next, before that turn has finished.
	pulls, serving int
}

func (s *stream) addConsumer(name string) *consumer {
	q := s.listing
	c := &consumer{
		host: s.host, stream: s, streamName: q.Name, name: name, pullers: map[string]*puller{},
		ackPrefix: ackRoot + q.Name + "." + name + ".", ownSubject: []byte(s.host.service.config.Prefix.Put(q.Name)),
	}
	if s.consumers == nil {
		s.consumers = map[string]*consumer{}
	}
	s.consumers[name] = c
	return c
}

// configure gives a consumer its first configuration, or a later one.
func (c *consumer) configure(config *server.ConsumerConfig) {
	was := c.config
	c.config = config
	if !consumerconf.IsPush(config) {
		return
	}
	if config.FlowControl {
		c.stream.takeFlowControl()
	}
	if c.pusher != nil && (was.DeliverSubject != config.DeliverSubject || was.DeliverGroup != config.DeliverGroup) {
		c.pusher.close()
		c.pusher = nil
	}
	if c.pusher == nil {
		c.pusher = newPusher(c)
	}
	c.pusher.configure()
}

// remove ends a consumer that has been deleted, and its pulls.
func (c *consumer) remove() {
	for _, p := range c.pullers {
		p.endAll(statusDeleted)
	}
	if c.pusher != nil {
		c.pusher.close()
	}
	if c.reader != nil {
		c.reader.stop()
		c.stream.readers--
		c.host.readerBytes -= c.reader.configBytes
	}
	delete(c.stream.consumers, c.name)
}

// State describes a consumer. Its Config may be shared, and must not be changed.
type State struct {
	Config  *server.ConsumerConfig
	Created time.Time
	queue.Progress
}

// Presence says who waits for a consumer's messages.
type Presence struct {
	// Pulls counts those that wait, and Bound is set if a push consumer has a subscriber.
	Pulls int
	Bound bool
}

// Settle waits until NATS has the deliveries so far, and has told of its subscribers. A reply
// that follows it does not overtake those deliveries.
func (h *Host) Settle(ctx context.Context) { h.service.settle(ctx) }

// Presence describes a consumer's clients, as of the last Settle or later.
func (h *Host) Presence(streamName, name string) (p Presence) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.streams[streamName]
	if s == nil || s.consumers[name] == nil {
		return p
	}
	c := s.consumers[name]
	for _, puller := range c.pullers {
		if h.service.config.Leaf.Reaches(puller.subject) {
			p.Pulls += puller.waiting()
		}
	}
	p.Bound = c.pusher != nil && c.pusher.listened()
	return p
}
