package rpc

import (
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

const (
	// maxSessions bounds a partition's sessions, at twice the members that a cluster can
	// have. Past it the one unused for longest is forgotten.
	maxSessions = 512
	// clientSilence is how long a request or its answer is kept for a client that has
	// stopped polling.
	clientSilence = 15 * time.Second
)

// Request is what a Server asks its Handler to run.
type Request struct {
	Partition cluster.PartitionID
	Lease     cluster.LeaseID
	// Timeout is how much longer the client will wait. Zero means no limit.
	Timeout time.Duration
	Data    []byte
}

// Handler runs requests. Its methods are called with the server's lock held, and must
// not block.
type Handler interface {
	// IsPrimary reports whether this node is the active primary of the lease.
	IsPrimary(cluster.PartitionID, cluster.LeaseID) bool
	// Start runs a request on a new goroutine, which calls finish once and gives up the
	// result's memory. If this node is not the active primary, it returns false instead.
	Start(request Request, finish func(Result)) (cancel func(), started bool)
}

// Server is a node's side of the requests that it is sent. It is safe for concurrent use.
type Server struct {
	node    cluster.NodeID
	handler Handler
	// send is called with the lock held, so that messages leave in the order decided.
	send func(cluster.NodeID, Message)

	mu         sync.Mutex
	partitions map[cluster.PartitionID]*serverPartition
}

type serverPartition struct {
	sessions map[sessionID]*serverSession
	// running counts the requests that the handler has not finished. Bytes totals
	// those, and the answers that are kept.
	running, bytes int
}

type serverSession struct {
	client cluster.NodeID
	lease  cluster.LeaseID
	token  token
	used   time.Time
	latest map[tag]*serverRequest
}

// serverRequest is the latest request on a tag. It is running, answered or released.
type serverRequest struct {
	address address
	heard   time.Time
	// cancel is set while it is running, and answer while it is answered.
	cancel func()
	answer *Result
	copies copyNumber
}

// NewServer returns a server whose messages go to send, which must not block.
func NewServer(node cluster.NodeID, handler Handler, send func(cluster.NodeID, Message)) *Server {
	return &Server{node: node, handler: handler, send: send, partitions: make(map[cluster.PartitionID]*serverPartition)}
}

// Receive takes a client's message. It does not block.
func (s *Server) Receive(from cluster.NodeID, m Message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m.kind == kindOpen {
		m.token = s.open(from, m.address)
		s.send(from, Message{kind: kindOpened, address: m.address})
		return
	}
	p := s.partitions[m.partition]
	session := p.find(from, m.address)
	if session == nil || session.token != m.token {
		if m.kind != kindDone {
			s.send(from, Message{kind: kindForgotten, address: m.address})
		}
		return
	}
	session.used = time.Now()
	switch latest := session.latest[m.tag]; {
	case latest == nil || m.sequence > latest.address.sequence:
		s.receiveNew(p, session, m)
	case m.sequence == latest.address.sequence:
		latest.heard = session.used
		s.receiveKnown(p, from, latest, m)
	}
}

func (p *serverPartition) find(client cluster.NodeID, a address) *serverSession {
	if p == nil {
		return nil
	}
	if session := p.sessions[a.session]; session != nil && session.client == client && session.lease == a.lease {
		return session
	}
	return nil
}

// open returns the session's token, or zero if this node is not the primary.
func (s *Server) open(client cluster.NodeID, a address) token {
	if !s.handler.IsPrimary(a.partition, a.lease) {
		return 0
	}
	p := s.partitions[a.partition]
	if p == nil {
		p = &serverPartition{sessions: make(map[sessionID]*serverSession)}
		s.partitions[a.partition] = p
	}
	if session := p.find(client, a); session != nil {
		return session.token
	}
	p.forget(a.session)
	if len(p.sessions) >= maxSessions {
		p.forget(p.leastRecentlyUsed())
	}
	session := &serverSession{
		client: client, lease: a.lease, token: token(1 + rand.Uint64N(math.MaxUint64)),
		used: time.Now(), latest: make(map[tag]*serverRequest),
	}
	p.sessions[a.session] = session
	return session.token
}

func (p *serverPartition) leastRecentlyUsed() (oldest sessionID) {
	var used time.Time
	for id, session := range p.sessions {
		if used.IsZero() || session.used.Before(used) {
			oldest, used = id, session.used
		}
	}
	return oldest
}

func (p *serverPartition) forget(id sessionID) {
	if session := p.sessions[id]; session != nil {
		for _, request := range session.latest {
			p.release(request)
		}
		delete(p.sessions, id)
	}
}

// receiveNew takes a message about a request that has not arrived before.
func (s *Server) receiveNew(p *serverPartition, session *serverSession, m Message) {
	if m.kind != kindRequest && m.kind != kindDone {
		s.send(session.client, Message{kind: kindMissing, address: m.address, copy: m.copy})
		return
	}
	// The client reuses a tag only when it has finished with the request before.
	if previous := session.latest[m.tag]; previous != nil {
		p.release(previous)
	}
	request := &serverRequest{address: m.address, heard: session.used}
	session.latest[m.tag] = request
	if m.kind == kindRequest {
		s.start(p, session.client, request, m)
	}
}

// receiveKnown takes a message about a tag's latest request.
func (s *Server) receiveKnown(p *serverPartition, client cluster.NodeID, request *serverRequest, m Message) {
	switch {
	case m.kind == kindDone:
		p.release(request)
	case m.kind == kindRequest, request.cancel != nil:
		// It is a repeat, or the request is still running.
	case request.answer == nil:
		lost := failed(OutcomeUnknown, "outcome unknown: %s gave the request up, after %v with no word from this node", s.node, clientSilence)
		s.send(client, Message{kind: kindAnswer, address: request.address, failure: lost.Failure, payload: lost.Data})
	case m.kind == kindPoll:
		s.send(client, Message{kind: kindAnswered, address: request.address, copy: request.copies})
	case m.copy == request.copies:
		s.sendAnswer(client, request)
	}
}

func (s *Server) start(p *serverPartition, client cluster.NodeID, request *serverRequest, m Message) {
	size := len(m.payload)
	if p.running >= MaxRequests || p.bytes+size > MaxBytes {
		s.answer(p, client, request, failed(Busy, "%s has %d requests and %d bytes in progress", s.node, p.running, p.bytes))
		return
	}
	cancel, started := s.handler.Start(Request{Partition: m.partition, Lease: m.lease, Timeout: m.timeout, Data: m.payload}, func(result Result) {
		s.mu.Lock()
		defer s.mu.Unlock()
		p.running, p.bytes = p.running-1, p.bytes-size
		if request.cancel != nil {
			request.cancel = nil
			s.answer(p, client, request, result)
		}
	})
	if !started {
		s.answer(p, client, request, notPrimary(s.node, m.lease))
		return
	}
	p.running, p.bytes, request.cancel = p.running+1, p.bytes+size, cancel
}

func notPrimary(node cluster.NodeID, lease cluster.LeaseID) Result {
	return failed(NotPrimary, "%s is not the active primary in lease %d", node, lease)
}

// answer sends a result, and keeps it in case that is lost. It is kept even past
// MaxBytes, since its request was run; new requests are refused instead.
func (s *Server) answer(p *serverPartition, client cluster.NodeID, request *serverRequest, result Result) {
	request.answer = &result
	p.bytes += len(result.Data)
	s.sendAnswer(client, request)
}

func (s *Server) sendAnswer(client cluster.NodeID, request *serverRequest) {
	request.copies++
	s.send(client, Message{kind: kindAnswer, address: request.address, failure: request.answer.Failure, payload: request.answer.Data})
}

// release cancels a request or frees its answer. Its sequence number is still remembered.
func (p *serverPartition) release(request *serverRequest) {
	if request.cancel != nil {
		request.cancel()
	}
	if request.answer != nil {
		p.bytes -= len(request.answer.Data)
	}
	request.cancel, request.answer = nil, nil
}

// Expire releases the requests of clients that have gone silent, and forgets the unused
// sessions of leases that have ended. Call it about once a second.
func (s *Server) Expire() {
	s.mu.Lock()
	defer s.mu.Unlock()
	cutoff := time.Now().Add(-clientSilence)
	for partition, p := range s.partitions {
		for id, session := range p.sessions {
			for _, request := range session.latest {
				if request.heard.Before(cutoff) {
					p.release(request)
				}
			}
			if session.used.Before(cutoff) && !s.handler.IsPrimary(partition, session.lease) {
				p.forget(id)
			}
		}
	}
}

// HasAnswers reports whether any answer has yet to be acknowledged by its client.
func (s *Server) HasAnswers() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.partitions {
		for _, session := range p.sessions {
			for _, request := range session.latest {
				if request.answer != nil {
					return true
				}
			}
		}
	}
	return false
}
