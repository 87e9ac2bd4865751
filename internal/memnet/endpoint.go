package memnet

import (
	"bytes"
	"sync"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// laneLength bounds the deliveries that wait at an endpoint. Beyond it they are lost.
const laneLength = 8192

// Endpoint is one node's cluster.Transport on a Network.
type Endpoint struct {
	network       *Network
	self          cluster.NodeID
	control, bulk chan func()
	stop          chan struct{}
	stopOnce      sync.Once
	running       sync.WaitGroup

	mu          sync.RWMutex
	cluster     cluster.ID
	handlers    map[cluster.Topic]func(cluster.Message)
	unreachable func(cluster.NodeID)
}

var _ cluster.Transport = (*Endpoint)(nil)

func newEndpoint(network *Network, self cluster.NodeID) *Endpoint {
	e := &Endpoint{
		network:  network,
		self:     self,
		control:  make(chan func(), laneLength),
		bulk:     make(chan func(), laneLength),
		stop:     make(chan struct{}),
		handlers: map[cluster.Topic]func(cluster.Message){},
	}
	e.running.Go(func() { e.run(e.control) })
	e.running.Go(func() { e.run(e.bulk) })
	return e
}

// Self implements cluster.Transport.
func (e *Endpoint) Self() cluster.NodeID { return e.self }

// Bind implements cluster.Transport.
func (e *Endpoint) Bind(id cluster.ID) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.cluster = id
}

// Handle implements cluster.Transport.
func (e *Endpoint) Handle(topic cluster.Topic, handler func(cluster.Message)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.handlers[topic] = handler
}

// HandleUnreachable implements cluster.Transport.
func (e *Endpoint) HandleUnreachable(handler func(cluster.NodeID)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.unreachable = handler
}

// Send implements cluster.Transport.
func (e *Endpoint) Send(to cluster.NodeID, topic cluster.Topic, parts ...[]byte) {
	receiver, open := e.network.route(e, to)
	if !open {
		return
	}
	if receiver == nil {
		if topic == cluster.TopicHeartbeat {
			e.enqueue(topic, func() { e.hint(to) })
		}
		return
	}
	e.mu.RLock()
	m := cluster.Message{From: e.self, Cluster: e.cluster}
	e.mu.RUnlock()
	m.Payload = bytes.Join(parts, nil)
	if len(m.Payload) > cluster.MaxMessage {
		return
	}
	arrival := time.Now().Add(e.network.latency)
	receiver.enqueue(topic, func() {
		time.Sleep(time.Until(arrival))
		receiver.deliver(topic, m)
	})
}

// Close detaches the node, as its death would, and waits for running handlers.
func (e *Endpoint) Close() error {
	e.network.detach(e)
	e.stopOnce.Do(func() { close(e.stop) })
	e.running.Wait()
	return nil
}

func (e *Endpoint) enqueue(topic cluster.Topic, delivery func()) {
	queue := e.control
	if topic.Bulk() {
		queue = e.bulk
	}
	select {
	case queue <- delivery:
	default:
	}
}

func (e *Endpoint) run(queue <-chan func()) {
	for {
		select {
		case delivery := <-queue:
			delivery()
		case <-e.stop:
			return
		}
	}
}

func (e *Endpoint) deliver(topic cluster.Topic, m cluster.Message) {
	e.mu.RLock()
	handler, bound := e.handlers[topic], e.cluster
	e.mu.RUnlock()
	if handler != nil && (topic == cluster.TopicDiscovery || bound != 0 && bound == m.Cluster) {
		handler(m)
	}
}

func (e *Endpoint) hint(node cluster.NodeID) {
	e.mu.RLock()
	handler := e.unreachable
	e.mu.RUnlock()
	if handler != nil {
		handler(node)
	}
}
