package client

import (
	"context"
	"errors"
	"slices"
	"sort"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// Message is what a put stores. Every field may be left out. A put copies it, so
// its memory can be used again as soon as the call returns.
type Message struct {
	Body   []byte
	Header nats.Header
	// ID makes the queue store a repeat within its DedupWindow only once. The
	// client's own retries do not need it; a program that starts over does.
	ID string
	// Key holds the message back, in each group, until the one before it with the
	// same key is confirmed or dead.
	Key string
	// Delay holds the message back for this long.
	Delay time.Duration
	// At holds it back until then. Give Delay or At, not both.
	At time.Time
	// TTL is the message's own MaxAge. The queue's holds too, unless this is [Forever].
	TTL time.Duration
	// Subject is what to store it under, which must match one of the queue's Subjects. The
	// default is the queue's own, "hf.put.<queue>".
	Subject string
	// Priority is from 0 to 9. Among ready messages, higher goes first. Order per key still holds.
	Priority int
	// Rollup deletes the earlier messages on the subject.
	Rollup bool
	// ExpectLastSeq, if not nil, must be the queue's LastSeq, or the put fails with [ErrConflict].
	ExpectLastSeq *uint64
	// ExpectSubjectSeq is the same for the last kept message on the subject. Zero expects none.
	ExpectSubjectSeq *uint64
}

// appendHeaders encodes the headers of m, with those that its other fields stand for.
func (m *Message) appendHeaders(h wire.Headers) wire.Headers {
	h = append(h, wire.EncodeHeaders(m.Header)...)
	if m.ID != "" {
		h = h.Add(wire.HeaderID, m.ID)
	}
	if m.Key != "" {
		h = h.Add(wire.HeaderKey, m.Key)
	}
	if m.Delay > 0 {
		h = h.Add(wire.HeaderDelay, wire.Duration(m.Delay).String())
	}
	if !m.At.IsZero() {
		h = h.Add(wire.HeaderAt, m.At.UTC().Format(time.RFC3339Nano))
	}
	if m.TTL == Forever {
		h = h.Add(wire.HeaderTTL, "never")
	} else if m.TTL != 0 {
		h = h.Add(wire.HeaderTTL, wire.Duration(m.TTL).String())
	}
	if m.Subject != "" {
		h = h.Add(wire.HeaderSubject, m.Subject)
	}
	if m.Priority != 0 {
		h = h.Add(wire.HeaderPriority, strconv.Itoa(m.Priority))
	}
	if m.Rollup {
		h = h.Add(wire.HeaderRollup, "sub")
	}
	if m.ExpectLastSeq != nil {
		h = h.Add(wire.HeaderExpectedLastSeq, strconv.FormatUint(*m.ExpectLastSeq, 10))
	}
	if m.ExpectSubjectSeq != nil {
		h = h.Add(wire.HeaderExpectedSubjectSeq, strconv.FormatUint(*m.ExpectSubjectSeq, 10))
	}
	return h
}

// Receipt says that a put is on disk on a majority of its queue's replicas.
type Receipt struct {
	// Seq is the message's number in its queue, from 1.
	Seq uint64
	// Duplicate is set if a message with the same ID was there already. Seq is then that one's.
	Duplicate bool
}

// Pending is a put that is under way. It may be copied, waited for more than
// once, or dropped.
type Pending struct {
	batch *batch
	index int
}

// Wait returns the put's outcome. If ctx ends first, the put goes on, and the
// error is both ctx's and [ErrOutcomeUnknown].
func (p Pending) Wait(ctx context.Context) (Receipt, error) {
	if p.batch == nil {
		return Receipt{}, errors.New("the put was never accepted; see the error of PutAsync")
	}
	if err := p.batch.await(ctx); err != nil {
		return Receipt{}, err
	}
	return p.batch.outcome(p.index)
}

// batch is puts that travel together. The Producer fills it under its lock, then
// its sender owns it, and once done is closed it does not change.
type batch struct {
	// data has room for the header, and then the puts.
	data  []byte
	count int

	done chan struct{}
	// Either runs covers every put, or err is the outcome of all.
	runs []outcomeRun
	err  error
}

// outcomeRun is the outcome of the puts of a batch from start to the next run's start.
type outcomeRun struct {
	start   int
	first   Receipt
	refusal error
}

func (b *batch) await(ctx context.Context) error {
	select {
	case <-b.done:
		return nil
	default:
	}
	select {
	case <-b.done:
		return nil
	case <-ctx.Done():
		return request.OutcomeUnknown(ctx.Err())
	}
}

func (b *batch) outcome(index int) (Receipt, error) {
	if b.err != nil {
		return Receipt{}, b.err
	}
	r := b.runs[sort.Search(len(b.runs), func(i int) bool { return b.runs[i].start > index })-1]
	if r.refusal != nil {
		return Receipt{}, r.refusal
	}
	return Receipt{Seq: r.first.Seq + uint64(index-r.start), Duplicate: r.first.Duplicate}, nil
}

// failure returns the error of the first put that has one.
func (b *batch) failure() error {
	for _, r := range b.runs {
		if r.refusal != nil {
			return r.refusal
		}
	}
	return b.err
}

func runsOf(outcomes []wire.Outcome, queue string) []outcomeRun {
	runs, start := make([]outcomeRun, len(outcomes)), 0
	detailed := slices.ContainsFunc(outcomes, func(o wire.Outcome) bool { return o.Detail != "" })
	for i, outcome := range outcomes {
		runs[i] = outcomeRun{start: start, first: Receipt{Seq: outcome.Seq, Duplicate: outcome.Duplicate}}
		if outcome.Refusal != 0 {
			runs[i].refusal = refusal(outcome, queue, detailed)
		}
		start += outcome.Count
	}
	return runs
}
