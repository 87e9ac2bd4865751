package client

import (
	"crypto/rand"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// maxUnfilledBatches is how many batches may be on their way before the next waits
	// to be full. A few keep latency low; more would only make batches smaller.
	maxUnfilledBatches = 3
	// senderIdleTimeout is how long an idle sender keeps its goroutine and subscription.
	senderIdleTimeout = 2 * time.Second
)

// numbering is the ID and the counter by which the queue recognises a repeated put.
type numbering struct {
	id wire.ProducerID
	// next is the counter of the next put.
	next uint64
}

func newNumbering() (n numbering) {
	_, _ = rand.Read(n.id[:]) // it never fails
	return n
}

// sentBatch is a batch that has been given its counters.
type sentBatch struct {
	*batch
	first uint64
	// began is when the batch was first sent, and lastSent when its latest copy was.
	began, lastSent time.Time
	// copies names the requests that carried the batch and may have been stored.
	copies []requestID
}

func (b *sentBatch) answered() bool { return b.runs != nil }

// requestID numbers a sender's or a consumer's requests. It is the last token of the reply subject.
type requestID uint64

// sender runs while a producer has work. It sends batches in rounds: any sign
// that one was lost or turned away ends the round, and the next starts again from
// the oldest unanswered batch, alone at first. The queue stores batches only in
// order and only once, so sending too much is always safe.
type sender struct {
	*Producer
	caller      request.Caller
	subject     string
	inbox       string
	permissions request.PermissionWatch
	lookup      *request.QueueLookup

	// inFlight is oldest first. The first sent of them have gone out in this round.
	inFlight []*sentBatch
	sent     int
	window   int
	// The requests after roundAfter belong to this round.
	lastRequest, roundAfter requestID
	probes                  []requestID

	// lastProgress is when the oldest batch became the oldest, or the last one ended.
	lastProgress time.Time
	resumeAt     time.Time
	probeAt      time.Time
	answerTime   answerTime
	// lastErr is what ended the last round.
	lastErr error
}

func (p *Producer) send() {
	caller := p.client.caller
	s := &sender{
		Producer: p, caller: caller, subject: caller.Prefix.PutBatch(p.queue), inbox: caller.Conn.NewInbox() + ".",
		permissions: request.WatchPermissions(caller.Conn), lookup: caller.QueueLookup(p.queue),
		window: wire.ProducerWindow, lastProgress: time.Now(),
	}
	defer s.lookup.Forget()
	// A reply that finds this full is dropped, and made up for like any lost one.
	replies := make(chan *nats.Msg, 4*wire.ProducerWindow)
	subscription, err := caller.Conn.ChanSubscribe(s.inbox+"*", replies)
	if err == nil {
		defer request.Unsubscribe(subscription)
		subscription.SetClosedHandler(func(string) { p.wake.Raise() })
		err = s.run(subscription, replies)
		if err == nil {
			return
		}
	} else if errors.Is(err, nats.ErrConnectionClosed) {
		err = request.Closed(caller.Conn)
	}
	s.giveUp(err)
	for !p.endSender() {
		s.giveUp(err)
	}
}

// run returns nil once the producer has let it end, or else why it cannot go on.
func (s *sender) run(subscription *nats.Subscription, replies <-chan *nats.Msg) error {
	timer := time.NewTimer(senderIdleTimeout)
	defer timer.Stop()
	for {
		if !subscription.IsValid() && len(replies) == 0 {
			return request.Closed(s.caller.Conn)
		}
		now := time.Now()
		s.checkSilence(now)
		s.transmit(now)
		next := s.lastProgress.Add(senderIdleTimeout)
		switch {
		case len(s.inFlight) > 0 && s.sent == 0:
			next = s.resumeAt
		case len(s.inFlight) > 0:
			next = s.probeAt
		case !now.Before(next) && s.endSender():
			return nil
		}
		timer.Reset(next.Sub(now))
		select {
		case reply := <-replies:
			s.receive(reply)
			for range len(replies) {
				s.receive(<-replies)
			}
		case <-s.wake:
		case <-timer.C:
		}
	}
}

// checkSilence sends a probe, or gives up, if the oldest batch has gone unanswered for long.
func (s *sender) checkSilence(now time.Time) {
	if len(s.inFlight) == 0 {
		return
	}
	if now.Sub(s.lastProgress) >= s.caller.Patience || now.Sub(s.inFlight[0].began) >= wire.ProducerPatience {
		if s.lastErr == nil {
			s.lastErr = request.NoReply(s.subject)
		}
		s.giveUp(request.GaveUp(s.lastErr, s.caller.Patience))
		return
	}
	if s.sent == 0 || now.Before(s.probeAt) {
		return
	}
	if err := s.permissions.Check(s.subject); err != nil {
		s.inFlight[0].copies = nil // NATS refused every copy, so none was stored
		s.giveUp(err)
		return
	}
	if err := s.permissions.Check(s.inbox + "*"); err != nil {
		s.giveUp(err)
		return
	}
	s.scheduleProbe(now)
	if id, ok := s.publish(s.header(nil, s.inFlight[0].first), now); ok {
		s.probes = append(s.probes, id)
	}
}

func (s *sender) scheduleProbe(now time.Time) {
	if len(s.inFlight) > 0 {
		s.probeAt = s.answerTime.nextProbe(s.inFlight[0].began, now, now.Sub(s.lastProgress))
	}
}

// transmit sends what the round's window allows.
func (s *sender) transmit(now time.Time) {
	for s.sent < s.window && !now.Before(s.resumeAt) {
		if s.sent == len(s.inFlight) && !s.startBatch(now) {
			return
		}
		if b := s.inFlight[s.sent]; !b.answered() {
			s.header(b.data[:0], b.first)
			id, ok := s.publish(b.data, now)
			if !ok {
				continue
			}
			b.copies, b.lastSent = append(b.copies, id), now
		}
		s.sent++
		if s.sent == 1 {
			s.scheduleProbe(now)
		}
	}
}

// startBatch gives the producer's next batch its counters, if one is due.
func (s *sender) startBatch(now time.Time) bool {
	next := s.take(len(s.inFlight) < maxUnfilledBatches)
	if next == nil {
		return false
	}
	if len(s.inFlight) == 0 {
		s.lastProgress = now
	}
	s.inFlight = append(s.inFlight, &sentBatch{batch: next, first: s.numbering.next, began: now})
	s.numbering.next += uint64(next.count)
	return true
}

func (s *sender) header(out []byte, first uint64) []byte {
	return wire.PutBatch{Producer: s.numbering.id, Strict: s.options.StopOnError, First: first, Settled: s.inFlight[0].first}.AppendHeader(out)
}

// publish sends a request, or else ends the round or gives up.
func (s *sender) publish(data []byte, now time.Time) (requestID, bool) {
	s.lastRequest++
	err := request.Publish(s.caller.Conn, s.subject, s.inbox+strconv.FormatUint(uint64(s.lastRequest), 10), data)
	switch {
	case err == nil:
	case request.Transient(err):
		s.endRound(err, now)
	default:
		s.giveUp(err)
	}
	return s.lastRequest, err == nil
}

func (s *sender) receive(reply *nats.Msg) {
	number, err := strconv.ParseUint(strings.TrimPrefix(reply.Subject, s.inbox), 10, 64)
	if err != nil {
		return
	}
	id, now, failure := requestID(number), time.Now(), request.Failure(reply)
	if i := slices.Index(s.probes, id); i >= 0 {
		s.probes = s.probes[i+1:]
		s.handleProbeReply(id, failure, now)
		return
	}
	i := slices.IndexFunc(s.inFlight, func(b *sentBatch) bool { return !b.answered() && slices.Contains(b.copies, id) })
	if i < 0 {
		return
	}
	b := s.inFlight[i]
	if failure == nil {
		var outcomes []wire.Outcome
		outcomes, failure = wire.DecodeOutcomes(reply.Data, b.count)
		if failure == nil {
			b.runs = runsOf(outcomes, s.queue)
			s.answerTime.note(now.Sub(b.lastSent))
			s.advance(now)
			return
		}
	} else if request.StoredNothing(failure) && !errors.Is(failure, wire.CodeBusy) {
		// Busy may come from a primary that has been replaced, while its successor stores this copy.
		b.copies = slices.DeleteFunc(b.copies, func(other requestID) bool { return other == id })
	}
	if id <= s.roundAfter {
		return
	}
	// A permanent error is final only for the oldest batch. A later one meets it
	// again when those before it have their outcomes.
	failure = s.lookup.Explain(failure)
	if i == 0 && !request.Transient(failure) {
		s.giveUp(failure)
	} else {
		s.endRound(failure, now)
	}
}

// handleProbeReply ends the round if the oldest batch was sent before the probe. Replies
// come in order, so that batch or its reply has been lost.
func (s *sender) handleProbeReply(id requestID, failure error, now time.Time) {
	if s.sent == 0 || !slices.ContainsFunc(s.inFlight[0].copies, func(sent requestID) bool { return sent > s.roundAfter && sent < id }) {
		return
	}
	if failure == nil {
		failure = request.NoReply(s.subject)
	}
	if !errors.Is(failure, wire.CodeBusy) { // a busy primary is there, and will answer
		s.endRound(s.lookup.Explain(failure), now)
	}
}

// advance completes the oldest batches that have been answered.
func (s *sender) advance(now time.Time) {
	for len(s.inFlight) > 0 && s.inFlight[0].answered() {
		s.complete(s.inFlight[0].batch)
		s.inFlight[0], s.inFlight = nil, s.inFlight[1:]
		s.sent, s.window = max(s.sent-1, 0), min(s.window+1, wire.ProducerWindow)
		s.lastProgress, s.lastErr = now, nil
		s.scheduleProbe(now)
		s.lookup.Forget()
	}
	if len(s.inFlight) == 0 {
		s.probes, s.resumeAt = nil, now
	}
}

func (s *sender) endRound(lastErr error, now time.Time) {
	s.lastErr, s.roundAfter, s.probes = lastErr, s.lastRequest, nil
	s.sent, s.window, s.resumeAt = 0, 1, now.Add(request.RetryDelay(now.Sub(s.lastProgress)))
}

// giveUp fails every put that has no outcome. Later ones go under a new ID,
// because nobody knows which counter the queue expects of the old.
func (s *sender) giveUp(cause error) {
	// Batches are stored only in order, so once one is known not to be stored, no later one is.
	mayBeStored := true
	for _, b := range s.inFlight {
		if b.answered() {
			continue
		}
		mayBeStored = mayBeStored && len(b.copies) > 0
		if mayBeStored {
			b.err = request.OutcomeUnknown(cause)
		} else {
			b.err = cause
		}
	}
	s.abandon(s.inFlight, cause)
	s.numbering, s.permissions = newNumbering(), request.WatchPermissions(s.caller.Conn)
	s.inFlight, s.sent, s.window, s.probes = nil, 0, wire.ProducerWindow, nil
	s.lastProgress, s.resumeAt, s.lastErr = time.Now(), time.Time{}, nil
	s.lookup.Forget()
}
