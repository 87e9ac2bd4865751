package wire

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// MaxPriority is the highest value of HeaderPriority.
const MaxPriority = 9

// PutOptions is the part of a Meaning that came with feature level 2.
type PutOptions struct {
	// Level2Header names a header that feature level 1 refuses, if the put has one.
	Level2Header string

	// Subject is for a put in a batch.
	Subject  []byte
	Priority uint8
	At       time.Time
	// TTL may be queueconf.Forever.
	TTL time.Duration
	// Rollup is empty, RollupSubject or RollupAll.
	Rollup string
	// Marker is set for a message after whose expiry its subject needs no marker.
	Marker bool

	LastSeq, SubjectSeq *uint64
	OfSubject, LastID   []byte

	Schedule ScheduleHeaders
	// Cancels is the subject of a schedule that the put ends.
	Cancels []byte
}

// ScheduleHeaders is what a put says of its schedule. It has none if Spec is empty.
type ScheduleHeaders struct {
	Spec, TimeZone string
	Target, Source []byte
	// TTL and Rollup are the values of those headers on each message that is fired.
	TTL, Rollup string
}

// allowed returns the stream's rules, or else rules that allow everything.
func (c *PutCheck) allowed() queueconf.PutRules {
	if c.Stream == nil {
		return queueconf.PutRules{AllowRollup: true, AllowTTL: true, AllowSchedules: true}
	}
	return c.Stream.PutRules
}

// options reads the fields. Of several faults it finds the one that nats-server would.
func (c *PutCheck) options(f *fields, delay time.Duration) (*PutOptions, error) {
	o := &PutOptions{Subject: f[fieldSubject], Marker: f.isMarker()}
	for which := range fieldCounter {
		if f.has(which) {
			o.Level2Header = fieldNames[which]
			break
		}
	}
	if f.has(fieldBatch) {
		return nil, FaultAtomicBatch.BadHeader(fieldNames[fieldBatch], "asks for an atomic batch, which Holdfast does not have; leave it out")
	}
	return o, cmp.Or(
		c.readTTL(f, o), c.readExpectations(f, o), c.readSchedule(f, o), c.readCancel(f, o), c.readRollup(f, o),
		readPriority(f, o), readAt(f, o, delay), c.checkUnsupported(f),
	)
}

// checkUnsupported refuses two headers on a stream. Other queues store them, as the first release did.
func (c *PutCheck) checkUnsupported(f *fields) error {
	switch {
	case c.Stream == nil:
	case f.has(fieldCounter):
		return FaultCounter.BadHeader(fieldNames[fieldCounter], "asks for a counter, which Holdfast does not have; leave it out")
	case f.has(fieldStreamSource):
		return FaultSourcedFromStream.BadHeader(fieldNames[fieldStreamSource], "is only for a stream's sources; leave it out")
	}
	return nil
}

func (f *fields) isMarker() bool {
	return f.has(fieldMarkerReason) || string(f[fieldKVOperation]) == "PURGE"
}

func readPriority(f *fields, o *PutOptions) error {
	if !f.has(fieldPriority) {
		return nil
	}
	priority, err := strconv.ParseUint(string(f[fieldPriority]), 10, 8)
	if err != nil || priority > MaxPriority {
		return badHeader([]byte(HeaderPriority), fmt.Sprintf("is %.40q, and must be a number from 0 to %d", f[fieldPriority], MaxPriority))
	}
	o.Priority = uint8(priority)
	return nil
}

func readAt(f *fields, o *PutOptions, delay time.Duration) error {
	if !f.has(fieldAt) {
		return nil
	}
	at, err := time.Parse(time.RFC3339Nano, string(f[fieldAt]))
	switch {
	case err != nil:
		return badHeader([]byte(HeaderAt), fmt.Sprintf(`is %.60q, and must be a time in RFC 3339, such as "2030-01-31T09:00:00Z"`, f[fieldAt]))
	case delay > 0:
		return badHeader([]byte(HeaderAt), "cannot go with "+HeaderDelay+"; give one of them")
	}
	o.At = at
	return nil
}

func (c *PutCheck) readTTL(f *fields, o *PutOptions) (err error) {
	if !f.has(fieldTTL) {
		return nil
	}
	switch o.TTL, err = c.Dialect.parseTTL(string(f[fieldTTL])); {
	case err != nil:
		return FaultTTL.BadHeader(HeaderTTL, "is wrong: "+err.Error())
	case o.TTL != 0 && !c.allowed().AllowTTL:
		return FaultTTLOff.BadHeader(HeaderTTL, "needs the stream's allow_msg_ttl")
	}
	return nil
}

// parseTTL reads a message's own age. JetStream's are whole seconds.
func (d Dialect) parseTTL(text string) (time.Duration, error) {
	if strings.EqualFold(text, TTLNever) {
		return queueconf.Forever, nil
	}
	ttl, err := time.ParseDuration(text)
	if seconds, notNumber := strconv.ParseUint(text, 10, 63); err != nil && notNumber == nil {
		ttl, err = time.Duration(min(seconds, uint64(duration.Max/time.Second)))*time.Second, nil
	}
	switch {
	case err != nil || ttl <= 0:
		return 0, fmt.Errorf(`%.40q is not a duration above zero such as "90s", a number of seconds, or %q`, text, TTLNever)
	case d == Native:
		return min(ttl, duration.Max), nil
	case ttl < time.Second:
		return 0, errors.New("a stream's message lasts at least a second")
	}
	return min(ttl, duration.Max).Truncate(time.Second), nil
}

func (c *PutCheck) readExpectations(f *fields, o *PutOptions) (err error) {
	o.OfSubject, o.LastID = f[fieldOfSubject], f[fieldLastID]
	if f.has(fieldOfSubject) && !f.has(fieldSubjectSeq) {
		return FaultNoSubjectSeq.BadHeader(HeaderExpectedSubject, "needs "+HeaderExpectedSubjectSeq)
	}
	// A subject may have * or > inside a token, which a pattern may not.
	if subject := string(o.OfSubject); c.Dialect == Native && subject != "" && !IsSubject(subject) {
		if err := names.CheckFilter(subject); err != nil {
			return badHeader([]byte(HeaderExpectedSubject), fmt.Sprintf("is %.300q, which %v", subject, err))
		}
	}
	if o.SubjectSeq, err = c.readSeq(f, fieldSubjectSeq); err != nil {
		return err
	}
	o.LastSeq, err = c.readSeq(f, fieldLastSeq)
	return err
}

func (c *PutCheck) readSeq(f *fields, which field) (*uint64, error) {
	if !f.has(which) {
		return nil, nil
	}
	seq, err := strconv.ParseUint(string(f[which]), 10, 64)
	switch {
	case err == nil:
		return &seq, nil
	case c.Dialect == JetStream:
		return new(uint64(math.MaxUint64)), nil // no message has it
	}
	return nil, badHeader([]byte(fieldNames[which]), fmt.Sprintf("is %.40q, and must be a sequence number", f[which]))
}

func (f *fields) schedule() ScheduleHeaders {
	return ScheduleHeaders{
		Spec: string(f[fieldSchedule]), TimeZone: string(f[fieldTimeZone]), Target: f[fieldTarget], Source: f[fieldSource],
		TTL: string(f[fieldScheduleTTL]), Rollup: string(f[fieldScheduleRollup]),
	}
}

// readSchedule leaves the timing, and whether the subjects are the queue's, to the node.
func (c *PutCheck) readSchedule(f *fields, o *PutOptions) error {
	if !f.has(fieldSchedule) {
		for which := fieldTimeZone; which <= fieldScheduleRollup && c.Dialect == Native; which++ {
			if f.has(which) {
				return FaultSchedule.BadHeader(fieldNames[which], "needs "+HeaderSchedule)
			}
		}
		return nil
	}
	s := f.schedule()
	_, ttlErr := c.Dialect.parseTTL(cmp.Or(s.TTL, TTLNever))
	switch {
	case !c.allowed().AllowSchedules:
		return FaultSchedulesOff.BadHeader(HeaderSchedule, "needs the stream's allow_msg_schedules")
	case f[fieldTimeZone] != nil && s.TimeZone == "":
		return FaultTimeZone.BadHeader(HeaderScheduleTimeZone, "is empty; give it a value, or leave it out")
	case ttlErr != nil:
		return FaultScheduleTTL.BadHeader(HeaderScheduleTTL, "is wrong: "+ttlErr.Error())
	case s.Rollup != "" && s.Rollup != RollupSubject:
		return FaultScheduleRollup.BadHeader(HeaderScheduleRollup, "can only be "+RollupSubject)
	case s.TTL != "" && !c.allowed().AllowTTL:
		return FaultTTLOff.BadHeader(HeaderScheduleTTL, "needs the stream's allow_msg_ttl")
	case f.has(fieldRollup) && !bytes.EqualFold(f[fieldRollup], []byte(RollupSubject)):
		return FaultScheduleRollup.BadHeader(HeaderRollup, "can only be "+RollupSubject+" on a schedule, which replaces all on its subject")
	}
	o.Schedule = s
	return nil
}

func (c *PutCheck) readCancel(f *fields, o *PutOptions) error {
	switch {
	case !f.has(fieldScheduleNext) && !f.has(fieldScheduler):
		return nil
	case string(f[fieldScheduleNext]) != SchedulePurge || !f.has(fieldScheduler):
		return FaultScheduler.Errorf(CodeBadHeader, "headers %q and %q are for ending a schedule: give its subject in the first, and %q in the second",
			HeaderScheduler, HeaderScheduleNext, SchedulePurge)
	case !c.allowed().AllowSchedules:
		return FaultSchedulesOff.BadHeader(HeaderScheduler, "needs the stream's allow_msg_schedules")
	}
	o.Cancels = f[fieldScheduler]
	return nil
}

func (c *PutCheck) readRollup(f *fields, o *PutOptions) error {
	switch o.Rollup = strings.ToLower(string(f[fieldRollup])); {
	case o.Rollup == "" && !f.has(fieldSchedule):
	case !c.allowed().AllowRollup:
		return FaultRollupOff.BadHeader(HeaderRollup, "needs the stream's allow_rollup_hdrs, and no deny_purge")
	case o.Rollup != "" && o.Rollup != RollupSubject && o.Rollup != RollupAll:
		return RollupError(o.Rollup)
	}
	return nil
}

// RollupError refuses a value of HeaderRollup, which JetStream's own error repeats.
type RollupError string

func (e RollupError) Error() string { return e.Unwrap().Error() }

// Unwrap returns the error in this protocol.
func (e RollupError) Unwrap() error {
	return FaultRollup.BadHeader(HeaderRollup, fmt.Sprintf("is %.40q, and must be %s or %s", string(e), RollupSubject, RollupAll))
}
