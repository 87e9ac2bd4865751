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
	// eagerFlights is how many batches may be on their way before the next waits
	// to be full. A few keep latency low; more would only make batches smaller.
	eagerFlights = 3
	// linger is how long an idle sender keeps its goroutine and subscription.
	linger = 2 * time.Second
	// The silence after which a probe asks whether the primary is still there.
	// It grows with the time since the last reply.
	minProbeAfter = 25 * time.Millisecond
	maxProbeAfter = time.Second
)

// stream is a producer as the queue knows it.
type stream struct {
	id wire.ProducerID
	// next is the counter of the next put.
	next uint64
}

func newStream() (s stream) {
	_, _ = rand.Read(s.id[:]) // it never fails
	return s
}

// flight is a batch that has been given its counters.
type flight struct {
	*batch
	first uint64
	began time.Time
	// tickets names the copies that were sent and may have been stored.
	tickets []ticket
}

func (f *flight) answered() bool { return f.runs != nil }

// ticket numbers a sender's requests, and ends their reply subjects.
type ticket uint64

// sender runs while a producer has work. It sends batches in rounds: any sign
// that one was lost or turned away ends the round, and the next starts again from
// the oldest unanswered batch, alone at first. The queue stores batches only in
// order and only once, so sending too much is always safe.
type sender struct {
	*Producer
	caller  request.Caller
	subject string
	inbox   string
	guard   request.Guard
	inquiry *request.Inquiry

	// flights is oldest first. The first sent of them have gone out in this round.
	flights []*flight
	sent    int
	window  int
	// issued is the last ticket. Those after roundAfter belong to this round.
	issued, roundAfter ticket
	probes             []ticket

	// progress is when the oldest flight became the oldest, or the last one ended.
	progress time.Time
	resumeAt time.Time
	probeAt  time.Time
	// trouble is what ended the last round.
	trouble error
}

func (p *Producer) send() {
	caller := p.client.caller
	s := &sender{
		Producer: p, caller: caller, subject: caller.Prefix.PutBatch(p.queue), inbox: caller.Conn.NewInbox() + ".",
		guard: request.NewGuard(caller.Conn), inquiry: caller.Inquiry(p.queue),
		window: wire.ProducerWindow, progress: time.Now(),
	}
	defer s.inquiry.Forget()
	// A reply that finds this full is dropped, and made up for like any lost one.
	replies := make(chan *nats.Msg, 4*wire.ProducerWindow)
	subscription, err := caller.Conn.ChanSubscribe(s.inbox+"*", replies)
	if err == nil {
		defer request.Unsubscribe(subscription)
		subscription.SetClosedHandler(func(string) { p.wake.Raise() })
		if err = s.run(subscription, replies); err == nil {
			return
		}
	}
	for s.giveUp(err); !p.retire(); {
		s.giveUp(err)
	}
}

// run returns nil once the producer has let it retire, or else why it cannot go on.
func (s *sender) run(subscription *nats.Subscription, replies <-chan *nats.Msg) error {
	timer := time.NewTimer(linger)
	defer timer.Stop()
	for {
		if !subscription.IsValid() && len(replies) == 0 {
			return nats.ErrConnectionClosed
		}
		now := time.Now()
		s.watch(now)
		s.transmit(now)
		next := s.progress.Add(linger)
		switch {
		case len(s.flights) > 0 && s.sent == 0:
			next = s.resumeAt
		case len(s.flights) > 0:
			next = s.probeAt
		case !now.Before(next) && s.retire():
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

// watch acts on the time that the oldest flight has gone unanswered.
func (s *sender) watch(now time.Time) {
	if len(s.flights) == 0 {
		return
	}
	if now.Sub(s.progress) >= s.caller.Patience || now.Sub(s.flights[0].began) >= wire.ProducerPatience {
		if s.trouble == nil {
			s.trouble = request.Silence(s.subject)
		}
		s.giveUp(request.Exhausted(s.trouble, s.caller.Patience))
		return
	}
	if s.sent == 0 || now.Before(s.probeAt) {
		return
	}
	if err := s.guard.Check(s.subject); err != nil {
		s.flights[0].tickets = nil // NATS passed none on
		s.giveUp(err)
		return
	}
	if err := s.guard.Check(s.inbox + "*"); err != nil {
		s.giveUp(err)
		return
	}
	s.scheduleProbe(now)
	if t, ok := s.publish(s.header(nil, s.flights[0].first), now); ok {
		s.probes = append(s.probes, t)
	}
}

func (s *sender) scheduleProbe(now time.Time) {
	s.probeAt = now.Add(min(max(now.Sub(s.progress)/8, minProbeAfter), maxProbeAfter))
}

// transmit sends what the round's window allows.
func (s *sender) transmit(now time.Time) {
	for s.sent < s.window && !now.Before(s.resumeAt) {
		if s.sent == len(s.flights) && !s.admit(now) {
			return
		}
		if f := s.flights[s.sent]; !f.answered() {
			s.header(f.data[:0], f.first)
			t, ok := s.publish(f.data, now)
			if !ok {
				continue
			}
			f.tickets = append(f.tickets, t)
		}
		if s.sent++; s.sent == 1 {
			s.scheduleProbe(now)
		}
	}
}

// admit makes a flight of the producer's next batch, if one is due.
func (s *sender) admit(now time.Time) bool {
	b := s.take(len(s.flights) < eagerFlights)
	if b == nil {
		return false
	}
	if len(s.flights) == 0 {
		s.progress = now
	}
	s.flights = append(s.flights, &flight{batch: b, first: s.stream.next, began: now})
	s.stream.next += uint64(b.count)
	return true
}

func (s *sender) header(out []byte, first uint64) []byte {
	return wire.PutBatch{Producer: s.stream.id, Strict: s.options.StopOnError, First: first, Settled: s.flights[0].first}.AppendHeader(out)
}

// publish sends a request, or else ends the round or gives up.
func (s *sender) publish(data []byte, now time.Time) (ticket, bool) {
	s.issued++
	err := request.Publish(s.caller.Conn, s.subject, s.inbox+strconv.FormatUint(uint64(s.issued), 10), data)
	switch {
	case err == nil:
	case request.Passing(err):
		s.endRound(err, now)
	default:
		s.giveUp(err)
	}
	return s.issued, err == nil
}

func (s *sender) receive(reply *nats.Msg) {
	number, err := strconv.ParseUint(strings.TrimPrefix(reply.Subject, s.inbox), 10, 64)
	if err != nil {
		return
	}
	t, now, failure := ticket(number), time.Now(), request.Failure(reply)
	if i := slices.Index(s.probes, t); i >= 0 {
		s.probes = s.probes[i+1:]
		s.probed(t, failure, now)
		return
	}
	i := slices.IndexFunc(s.flights, func(f *flight) bool { return !f.answered() && slices.Contains(f.tickets, t) })
	if i < 0 {
		return
	}
	f := s.flights[i]
	if failure == nil {
		var outcomes []wire.Outcome
		if outcomes, failure = wire.DecodeOutcomes(reply.Data, f.count); failure == nil {
			f.runs = runsOf(outcomes, s.queue)
			s.advance(now)
			return
		}
	} else if request.Harmless(failure) {
		f.tickets = slices.DeleteFunc(f.tickets, func(other ticket) bool { return other == t })
	}
	if t <= s.roundAfter {
		return
	}
	// A lasting error is final only for the oldest flight. A later one meets it
	// again when those before it have their outcomes.
	if failure = s.inquiry.Explain(failure); i == 0 && !request.Passing(failure) {
		s.giveUp(failure)
	} else {
		s.endRound(failure, now)
	}
}

// probed hears the reply to a probe, which comes behind those to all earlier requests.
func (s *sender) probed(t ticket, failure error, now time.Time) {
	if s.sent == 0 || !slices.ContainsFunc(s.flights[0].tickets, func(sent ticket) bool { return sent > s.roundAfter && sent < t }) {
		return
	}
	if failure == nil {
		failure = request.Silence(s.subject)
	}
	if !errors.Is(failure, wire.CodeBusy) { // a busy primary is there, and will answer
		s.endRound(s.inquiry.Explain(failure), now)
	}
}

// advance completes the oldest flights that have been answered.
func (s *sender) advance(now time.Time) {
	for len(s.flights) > 0 && s.flights[0].answered() {
		s.complete(s.flights[0].batch)
		s.flights[0], s.flights = nil, s.flights[1:]
		s.sent, s.window = max(s.sent-1, 0), min(s.window+1, wire.ProducerWindow)
		s.progress, s.trouble = now, nil
		s.scheduleProbe(now)
		s.inquiry.Forget()
	}
	if len(s.flights) == 0 {
		s.probes, s.resumeAt = nil, now
	}
}

func (s *sender) endRound(trouble error, now time.Time) {
	s.trouble, s.roundAfter, s.probes = trouble, s.issued, nil
	s.sent, s.window, s.resumeAt = 0, 1, now.Add(request.Pause(now.Sub(s.progress)))
}

// giveUp fails every put that has no outcome. Later ones go under a new ID,
// because nobody knows which counter the queue expects of the old.
func (s *sender) giveUp(cause error) {
	// No batch is stored ahead of an earlier one, so certainty carries forward.
	doubt := true
	for _, f := range s.flights {
		if f.answered() {
			continue
		}
		if doubt = doubt && len(f.tickets) > 0; doubt {
			f.err = request.Doubt(cause)
		} else {
			f.err = cause
		}
	}
	s.abandon(s.flights, cause)
	s.stream, s.guard = newStream(), request.NewGuard(s.caller.Conn)
	s.flights, s.sent, s.window, s.probes = nil, 0, wire.ProducerWindow, nil
	s.progress, s.resumeAt, s.trouble = time.Now(), time.Time{}, nil
	s.inquiry.Forget()
}
