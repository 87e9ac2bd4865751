package nodesim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

// history is all that clients have asked of one queue, and been told.
type history struct {
	plan  *queuePlan
	trace *trace

	mu       sync.Mutex
	clock    moment
	puts     []*put
	fetches  []*fetch
	confirms []*confirm
	purges   []*purge
	fates    []*fate
	infos    []*info
	peeks    []*peek
	edits    []*edit
	reports  []*report
	// times has when each moment was, from the first.
	times []time.Time
	// damaged is set if the run's faults can keep a message from being read.
	damaged bool
	// emptied is an info that showed nothing owed, after all else had been answered.
	emptied *info
}

// moment orders the beginnings and ends of a history's requests. Virtual time cannot,
// since much happens in one instant of it.
type moment uint64

const never moment = math.MaxUint64

type outcome string

const (
	done outcome = "done"
	// refused means that the request has had no effect, and never will.
	refused outcome = "refused"
	// unknown means that it may take effect at any time after it began.
	unknown outcome = "unknown"
)

func outcomeOf(err error) outcome {
	reason, known := errors.AsType[*refusal.Error](err)
	switch {
	case err == nil:
		return done
	case !known, reason.Reason == refusal.OutcomeUnknown, reason.Reason == refusal.Internal:
		return unknown
	}
	return refused
}

// request is what every kind has.
type request struct {
	node cluster.NodeID
	// ended is never if the outcome is unknown.
	began, ended     moment
	beganAt, endedAt time.Time
	outcome          outcome
	err              error
}

// begin adds a request to its list in the history.
func begin[R interface{ base() *request }](h *history, list *[]R, r R, node cluster.NodeID) R {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tick()
	*r.base() = request{node: node, began: h.clock, ended: never, beganAt: time.Now(), outcome: unknown}
	*list = append(*list, r)
	return r
}

func (h *history) tick() { h.clock, h.times = h.clock+1, append(h.times, time.Now()) }

// lastBefore returns the last moment before a time. Every request that ended at that time or later ended after it.
func (h *history) lastBefore(t time.Time) moment {
	count, _ := slices.BinarySearchFunc(h.times, t, time.Time.Compare)
	return moment(count)
}

func (r *request) base() *request { return r }

// end notes a request's outcome, and returns err. The request must not change after that.
func (h *history) end(r interface{ base() *request }, err error) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.tick()
	base := r.base()
	base.outcome, base.err, base.endedAt = outcomeOf(err), err, time.Now()
	if base.outcome != unknown {
		base.ended = h.clock
	}
	h.trace.note("%s %v", h.plan.name, r)
	h.trace.count("requests "+string(base.outcome), 1)
	if reason, ok := errors.AsType[*refusal.Error](err); ok {
		h.trace.count("answered "+string(reason.Reason), 1)
	}
	return err
}

func (r *request) String() string {
	text := fmt.Sprintf("at %s from %s to %s: %s", r.node, r.beganAt.UTC().Format("4:05.0000"), r.endedAt.UTC().Format("4:05.0000"), r.outcome)
	if r.err != nil {
		text += fmt.Sprintf(" (%.60v)", r.err)
	}
	return text
}

// label is a put's number. Its body starts with that, so each body belongs to one put.
type label uint64

const labelSize = 8

// filler is what bodies are cut from.
var filler = func() []byte {
	data := make([]byte, 2*largeBody)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	return data
}()

func (l label) body(size int) []byte {
	return append(binary.BigEndian.AppendUint64(make([]byte, 0, labelSize+size), uint64(l)), filler[l%largeBody:][:size]...)
}

type put struct {
	request
	label   label
	size    int
	id, key string
	delay   time.Duration
	stored  engine.Stored

	subject             string
	priority            queue.Priority
	ttl                 time.Duration
	rollup              bool
	lastSeq, subjectSeq *queue.Seq
}

func (p *put) String() string {
	text := fmt.Sprintf("put #%d id=%q key=%q delay=%v", p.label, p.id, p.key, p.delay)
	if p.subject != "" {
		text += fmt.Sprintf(" subject=%s priority=%d ttl=%v rollup=%v", p.subject, p.priority, p.ttl, p.rollup)
	}
	if p.lastSeq != nil {
		text += fmt.Sprint(" after=", *p.lastSeq)
	}
	if p.subjectSeq != nil {
		text += fmt.Sprint(" after on subject=", *p.subjectSeq)
	}
	return fmt.Sprintf("%s %+v %v", text, p.stored, &p.request)
}

// sighting is a message that a fetch or a peek returned.
type sighting struct {
	seq queue.Seq
	// label is zero if the body is not one that any put could have had.
	label label
	size  int
}

func sightingOf(seq queue.Seq, body []byte) sighting {
	s := sighting{seq: seq, size: len(body) - labelSize}
	if s.size >= 0 && s.size <= largeBody {
		l := label(binary.BigEndian.Uint64(body))
		if bytes.Equal(body[labelSize:], filler[l%largeBody:][:s.size]) {
			s.label = l
		}
	}
	return s
}

func (s sighting) String() string { return fmt.Sprintf("%d=#%d", s.seq, s.label) }

type fetch struct {
	request
	group    *groupPlan
	groupID  queue.GroupID
	primary  *engine.Primary
	numbered bool
	// deliveries, stamps and seen go together.
	deliveries []queue.Delivery
	stamps     []queue.Instant
	seen       []sighting
}

func (f *fetch) String() string {
	if f.numbered && len(f.deliveries) > 0 {
		return fmt.Sprintf("fetch %s %v numbers=%d-%d %v", f.group.name, f.seen, f.firstNumber(), f.lastNumber(), &f.request)
	}
	return fmt.Sprintf("fetch %s %v %v", f.group.name, f.seen, &f.request)
}

type confirm struct {
	request
	group  *groupPlan
	seq    queue.Seq
	action queue.Action
	// uncounted is for queue.ActionNak.
	uncounted bool
}

func (c *confirm) String() string {
	actions := map[queue.Action]string{
		queue.ActionAck: "ack", queue.ActionNak: "nak", queue.ActionProgress: "progress", queue.ActionTerm: "term", queue.ActionRelease: "release",
	}
	if c.uncounted {
		actions[queue.ActionNak] = "uncounted nak"
	}
	return fmt.Sprintf("%s %s %d %v", actions[c.action], c.group.name, c.seq, &c.request)
}

type purge struct{ request }

func (p *purge) String() string { return fmt.Sprint("purge ", &p.request) }

// fate is a retry or a discard of dead messages: of all, if seqs is empty.
type fate struct {
	request
	group *groupPlan
	fate  queue.Fate
	seqs  []queue.Seq
}

func (f *fate) String() string {
	return fmt.Sprintf("%s %s %v %v", [...]string{queue.Retry: "retry", queue.Discard: "discard"}[f.fate], f.group.name, f.seqs, &f.request)
}

// edit is a delete or a release of some messages, a seek of a group to one, or a purge of a subject up to one.
type edit struct {
	request
	kind    editKind
	subject string
	group   *groupPlan
	seqs    []queue.Seq
}

type editKind string

const (
	deletion     editKind = "delete"
	release      editKind = "release"
	seek         editKind = "seek"
	subjectPurge editKind = "purge"
)

func (e *edit) String() string {
	if e.kind == seek {
		return fmt.Sprintf("seek %s %v %v", e.group.name, e.seqs, &e.request)
	}
	return fmt.Sprintf("%s %s %v %v", e.kind, e.subject, e.seqs, &e.request)
}

type info struct {
	request
	engine.Info
	// bySubject is nil unless the counts were asked for.
	bySubject map[string]uint64
}

func (i *info) String() string {
	return fmt.Sprintf("info messages=%d last=%d primary=%s %v %v", i.Messages, i.LastSeq, i.Primary, i.bySubject, &i.request)
}

// report is a group's progress.
type report struct {
	request
	queue.Progress
	group *groupPlan
}

func (r *report) String() string { return fmt.Sprintf("progress %+v %v", r.Progress, &r.request) }

// peek lists the kept messages, or a group's dead ones, from one seq up to another or to the end.
type peek struct {
	request
	how    string
	deadIn *groupPlan
	// subject and key, if not empty, leave the other messages out.
	subject, key string
	from, next   queue.Seq
	// inSteps is set if the list is not of one moment.
	inSteps bool
	seen    []sighting
}

func (p *peek) String() string {
	return fmt.Sprintf("%s dead=%v subject=%q key=%q from=%d next=%d %v %v", p.how, p.deadIn != nil, p.subject, p.key, p.from, p.next, p.seen, &p.request)
}
