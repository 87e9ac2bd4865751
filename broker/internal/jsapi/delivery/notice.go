package delivery

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/internal/wake"
)

const (
	// A primary lists all its waiters this often, and the nodes remember them for noticeLifetime.
	noticePeriod   = 10 * time.Second
	noticeLifetime = 3 * noticePeriod
	// noticeWaiters is how many one notice lists, and maxNoticeBytes is more than those can take.
	noticeWaiters, maxNoticeBytes = 64, 640 << 10
	// noticeInboxLength is how many notices may wait. NATS drops the rest, which are repeated.
	noticeInboxLength = 1024
	// startingAsks is how often a node that starts asks for the lists. Its subscription may not have
	// reached every server the first time.
	startingAsks = 2
	// tellRetry is how soon a waiter that could not be reached is tried again.
	tellRetry = 50 * time.Millisecond
)

// notice is what nodes publish on <prefix>.node.waiting, for each other's rosters. It has those
// that a node cannot know of from the pulls that it has heard: the readers that push, and pulls
// from before it started.
type notice struct {
	// Ask is set by a node that has just started, and wants every primary's list.
	Ask       bool                `json:"ask,omitempty"`
	Partition cluster.PartitionID `json:"partition"`
	Lease     cluster.LeaseID     `json:"lease"`
	Waiters   []waiter            `json:"waiters,omitempty"`
}

func (s *Service) noticeSubject() string { return string(s.config.Prefix) + ".node.waiting" }

func (s *Service) publish(n notice) {
	_ = s.config.Conn.Publish(s.noticeSubject(), plainjson.Encode(n)) // the next list makes up for one that is lost
}

// keepRoster hears the notices, tells the waiters that are owed, and forgets those that have gone.
func (s *Service) keepRoster(ctx context.Context) {
	notices := make(chan *nats.Msg, noticeInboxLength)
	defer s.config.Conn.Subscribe(natsconn.Interest{Subject: s.noticeSubject(), Rank: natsconn.Shared, Inbox: notices}).Unsubscribe()
	lost := wake.New()
	defer s.config.Leaf.WatchLoss(lost.Raise)()
	ticker := timing.NewTicker(sweepPeriod)
	defer ticker.Stop()
	asks := 0
	ask := func() {
		if asks < startingAsks && s.config.Guard.Enabled() {
			asks++
			s.publish(notice{Ask: true})
		}
	}
	ask()
	for retry := (<-chan time.Time)(nil); ; {
		select {
		case m := <-notices:
			s.hear(m.Data)
		case <-ticker.C:
			ask()
			s.sweep()
		case <-lost:
			s.oweAll()
		case <-s.owing:
			retry = s.tellOwed()
		case <-retry:
			retry = s.tellOwed()
		case <-ctx.Done():
			return
		}
	}
}

func (s *Service) hear(data []byte) {
	var n notice
	if len(data) > maxNoticeBytes || json.Unmarshal(data, &n) != nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if n.Ask {
		for _, h := range s.hosts {
			h.listAll.Store(true)
			h.work.Raise()
		}
	}
	h, now := s.hosts[n.Partition], time.Now()
	replaced := h != nil && h.primary.Lease() > n.Lease
	for _, w := range n.Waiters {
		if names.Valid(w.Stream) && names.Valid(w.Consumer) && s.config.Guard.MayReach(w.Subject) {
			s.roster.noteListed(n.Partition, w, replaced, now)
		}
	}
	if replaced {
		s.owing.Raise()
	}
}

func (s *Service) sweep() {
	if s.config.Leaf.Serving() != nil {
		return // every subject seems to have no subscriber
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.roster.sweep(s.config.Leaf, time.Now())
}

// oweAll follows a break in the leaf connection, which loses deliveries and ends pulls.
func (s *Service) oweAll() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for partition := range s.hosts {
		s.roster.owePartition(partition)
	}
	s.owing.Raise()
}

// tellOwed returns when to call it again, or nil.
func (s *Service) tellOwed() <-chan time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	left := s.roster.tellOwed(s.config.Leaf, func(partition cluster.PartitionID, w waiter) bool {
		h := s.hosts[partition]
		return h == nil || h.tell(w)
	})
	if left {
		return time.After(tellRetry)
	}
	return nil
}

// tell says to a waiter that what it asked for is lost. Clients make an ordered consumer again
// when they hear that it is deleted, or see that they have missed some of its messages.
// It reports false if it is too early to say.
func (h *Host) tell(w waiter) (told bool) {
	h.mu.Lock()
	found := h.findConsumer(w.Stream, w.Consumer) != nil
	h.mu.Unlock()
	switch {
	case found && w.Push:
	case found:
		h.service.post(w.Subject, statusNewPrimary.header())
		h.work.Raise() // the consumer may have just needed a subscription to its acks
	case w.Push:
		h.service.post(w.Subject, heartbeat(beyondAll, ""))
	case h.expects(w.Stream, w.Consumer):
		return false
	default:
		h.postMissing(w.Subject, statusDeleted)
	}
	return true
}

// sayShutdown ends the pulls that no other node will take over.
func (s *Service) sayShutdown(ctx context.Context) {
	s.mu.Lock()
	for _, e := range s.roster.entries {
		if !e.Push && s.config.OnlyHere(e.partition) && s.config.Leaf.Reaches(e.Subject) {
			s.post(e.Subject, statusShutdown.header())
		}
	}
	s.mu.Unlock()
	s.settle(ctx)
}

// waiters lists those that a successor would have to tell.
func (h *Host) waiters() (all []waiter) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for r := range h.recipients {
		if w, listed := r.demand.waiter(); listed {
			all = append(all, w)
		}
	}
	return all
}

func (h *Host) announce(waiters []waiter) {
	for some := range slices.Chunk(waiters, noticeWaiters) {
		h.service.publish(notice{Partition: h.primary.Partition(), Lease: h.primary.Lease(), Waiters: some})
	}
}
