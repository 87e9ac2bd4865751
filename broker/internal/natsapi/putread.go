package natsapi

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/broker/internal/schedule"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/wire"
)

// putReader turns the headers of one queue's puts into what the engine takes.
type putReader struct {
	to      *catalog.Listing
	prefix  wire.Prefix
	primary *engine.Primary
	check   wire.PutCheck
	// usedLevel2 is set once a put has had a header that the first release's clients do not send.
	usedLevel2 bool
}

// read completes a put that has its subject and body. An error is for what is wrong with the put
// whatever the queue. What the queue's settings or the feature level rule out becomes put.Refusal.
func (r *putReader) read(headers wire.Headers, put *engine.Put) error {
	if len(put.Subject) > wire.MaxPutSubject {
		return wire.Errorf(wire.CodeTooLarge, "the subject has %d bytes, and the limit is %d", len(put.Subject), wire.MaxPutSubject)
	}
	meaning, err := r.check.Read(headers, len(put.Body))
	switch {
	case err != nil && r.check.Stream == nil:
		return err
	case err != nil:
		put.Refusal = err
		r.usedLevel2 = r.usedLevel2 || errors.Is(err, wire.FaultTTLOff) || errors.Is(err, wire.FaultRollupOff) || errors.Is(err, wire.FaultSchedulesOff)
		return nil
	}
	put.ID, put.Key, put.Delay, put.Headers = meaning.ID, meaning.Key, meaning.Delay, headers.WithoutTracing()
	if meaning.Options != nil {
		put.Refusal = r.readOptions(meaning.Options, put)
	}
	if stream := r.check.Stream; stream != nil {
		put.Headers, put.TTL = wire.Headers(put.Headers).WithLeastTTL(put.TTL, stream, r.to.MaxPerSubject)
		put.Surcharge = wire.Headers(put.Headers).Surcharge(put.Subject, stream)
	}
	return nil
}

func (r *putReader) readOptions(o *wire.PutOptions, put *engine.Put) error {
	r.usedLevel2 = r.usedLevel2 || o.Level2Header != ""
	switch level1 := r.primary.Level() == cluster.Level1; {
	case level1 && o.Level2Header != "":
		return wire.Errorf(wire.CodeBadHeader, "header %q needs a feature level above 1; see holdfast status", o.Level2Header)
	case level1:
		return nil
	case r.to.RefusesRollups() && o.Rollup != "":
		return r.errNoRollups(wire.HeaderRollup)
	case r.to.RefusesRollups() && o.Schedule.Spec != "":
		return r.errNoRollups(wire.HeaderSchedule)
	}
	if len(o.Subject) > 0 {
		if err := r.readSubject(o.Subject, put); err != nil {
			return err
		}
	}
	put.Priority, put.TTL, put.Marker = queue.Priority(o.Priority), o.TTL, o.Marker && r.check.Stream != nil
	terms := termsOf(o)
	if terms.Rollup == queue.RollupNone && terms.LastSeq == nil && terms.SubjectSeq == nil && len(o.LastID) == 0 &&
		o.At.IsZero() && o.Schedule.Spec == "" && terms.Occasion == nil {
		return nil
	}
	put.Options = &engine.PutOptions{At: o.At, Terms: terms}
	if len(o.Cancels) > 0 && (!wire.IsSubject(string(o.Cancels)) || string(o.Cancels) == string(put.Subject)) {
		return wire.FaultScheduler.BadHeader(wire.HeaderScheduler, "must be the subject of a schedule, and not the put's own")
	}
	if o.Schedule.Spec != "" {
		return r.readSchedule(o, put)
	}
	return nil
}

func (r *putReader) errNoRollups(header string) error {
	return wire.FaultRollupOff.BadHeader(header, fmt.Sprintf("removes earlier messages, and queue %q was made at feature level 1, where no put could; "+
		"to allow that, update the queue's settings once, as with 'holdfast queue update %s --retain 0', which changes nothing else", r.to.Name, r.to.Name))
}

func termsOf(o *wire.PutOptions) queue.Terms {
	terms := queue.Terms{
		LastSeq: (*queue.Seq)(o.LastSeq), SubjectSeq: (*queue.Seq)(o.SubjectSeq), OfSubject: o.OfSubject, LastID: queue.MessageIDOf(o.LastID),
	}
	if len(o.Cancels) > 0 {
		terms.Occasion = queue.Cancelling(o.Cancels)
	}
	switch o.Rollup {
	case wire.RollupSubject:
		terms.Rollup = queue.RollupSubject
	case wire.RollupAll:
		terms.Rollup = queue.RollupAll
	}
	return terms
}

// readSubject is for a put in a batch, which names its subject in a header.
func (r *putReader) readSubject(subject []byte, put *engine.Put) error {
	put.Headers = wire.Headers(put.Headers).Without(func(name []byte) bool { return strings.EqualFold(string(name), wire.HeaderSubject) })
	if string(subject) == r.prefix.Put(r.to.Name) {
		return nil
	}
	if why := r.whyNotCaptured(string(subject)); why != "" {
		return wire.Errorf(wire.CodeBadHeader, "subject %s", why)
	}
	put.Subject = subject
	return nil
}

// whyNotCaptured says why a subject is not one of the queue's, or returns "".
func (r *putReader) whyNotCaptured(subject string) string {
	if names.Reserved(subject, string(r.prefix)) {
		return wire.WhyNotAmong(subject, nil, r.to.Name)
	}
	return wire.WhyNotAmong(subject, r.to.Subjects, r.to.Name)
}

// readSchedule makes a put a schedule, which replaces all that is on its subject.
func (r *putReader) readSchedule(o *wire.PutOptions, put *engine.Put) error {
	s := o.Schedule
	subject, target, source := string(put.Subject), string(s.Target), string(s.Source)
	timing, err := schedule.Parse(s.Spec, s.TimeZone)
	switch {
	case errors.Is(err, schedule.ErrTimeZone):
		return wire.FaultTimeZone.BadHeader(wire.HeaderScheduleTimeZone, "is wrong: "+err.Error())
	case err != nil:
		return wire.FaultSchedule.BadHeader(wire.HeaderSchedule, "is wrong: "+err.Error())
	case !timing.Seconds && r.check.Dialect == wire.JetStream:
		return wire.FaultSchedule.BadHeader(wire.HeaderSchedule, "needs six fields on a stream, the first for the seconds")
	case timing.First(queue.At(time.Now())) == queue.Never:
		return wire.FaultSchedule.BadHeader(wire.HeaderSchedule, "is wrong: "+schedule.ErrNever.Error())
	case subject == "":
		return wire.FaultSchedule.BadHeader(wire.HeaderSchedule,
			"needs a put with a subject of its own, which names the schedule; give one of the queue's subjects, or use holdfast schedule add")
	case max(len(subject), len(target)) > wire.MaxScheduleSubject:
		return wire.FaultTarget.BadHeader(wire.HeaderScheduleTarget, fmt.Sprintf("and the schedule's own subject may each have %d bytes", wire.MaxScheduleSubject))
	case target == "" || target == subject:
		return wire.FaultTarget.BadHeader(wire.HeaderScheduleTarget, "must give a subject other than the schedule's own")
	case r.whyNotCaptured(target) != "":
		return wire.FaultTarget.BadHeader(wire.HeaderScheduleTarget, "is wrong: "+r.whyNotCaptured(target))
	case source == subject || source == target:
		return wire.FaultSource.BadHeader(wire.HeaderScheduleSource, "must differ from the schedule's own subject and from its target")
	case source != "" && r.whyNotCaptured(source) != "":
		return wire.FaultSource.BadHeader(wire.HeaderScheduleSource, "is wrong: "+r.whyNotCaptured(source))
	}
	headers := wire.Headers(put.Headers)
	if r.check.Dialect == wire.Native {
		headers = headers.Canonical()
	}
	if o.Rollup == "" {
		headers = slices.Clip(headers).Add(wire.HeaderRollup, wire.RollupSubject)
	}
	put.Headers, put.Options.Timing, put.Options.Rollup = headers, timing, queue.RollupSubject
	return nil
}

// copiedPut returns the put that stores a message which JetStream has stored before. Its headers are
// all kept, and only those act that last as long as the message.
func copiedPut(to *catalog.Listing, subject []byte, headers wire.Headers, body []byte, maxPayload int64) (engine.Put, error) {
	if len(subject) > wire.MaxPutSubject {
		return engine.Put{}, wire.Errorf(wire.CodeTooLarge, "the subject has %d bytes, and the limit is %d", len(subject), wire.MaxPutSubject)
	}
	headers = headers.WithoutTracing()
	meaning, err := wire.CheckStored(headers, len(body), maxPayload)
	if err != nil {
		return engine.Put{}, err
	}
	put := engine.Put{ID: meaning.ID, Key: meaning.Key, Delay: meaning.Delay, Subject: subject, Headers: headers, Body: body}
	if stream := to.Stream; stream != nil {
		put.Surcharge = headers.Surcharge(subject, stream)
	}
	o := meaning.Options
	if o == nil {
		return put, nil
	}
	put.Priority, put.Marker, put.Options = queue.Priority(o.Priority), o.Marker, &engine.PutOptions{At: o.At}
	// A server that is older than these headers stores them on any stream, and they mean nothing there.
	if to.Stream == nil || to.Stream.AllowTTL {
		put.TTL = o.TTL
	}
	if o.Schedule.Spec != "" && (to.Stream == nil || to.Stream.AllowSchedules) {
		if put.Options.Timing, err = schedule.Parse(o.Schedule.Spec, o.Schedule.TimeZone); err != nil {
			return engine.Put{}, wire.FaultSchedule.BadHeader(wire.HeaderSchedule, "is wrong: "+err.Error())
		}
	}
	return put, nil
}
