package queue

import "github.com/holdfast/holdfast/internal/refusal"

// Outcome says what applying a record did.
type Outcome byte

// The outcomes. After any but the first two, the record stored nothing.
const (
	// Done means that the record took effect.
	Done Outcome = iota
	// Duplicate means that the put, batch or import was applied before.
	Duplicate
	// NoQueue means that the queue is gone, or is not in a state to take the record.
	NoQueue
	// NoGroup means that the group is gone.
	NoGroup
	// TooManyMessages means that the queue is at its MaxMessages.
	TooManyMessages
	// TooManyBytes means that the message would take the queue past its MaxBytes.
	TooManyBytes
	// TooManyIDs means that no more message IDs can be remembered.
	TooManyIDs
	// TooManyProducers means that no more producers can be remembered.
	TooManyProducers
	// OutOfOrder means that the batch or import is not the next, nor a known repeat.
	OutOfOrder
	// Full stands for TooManyMessages and TooManyBytes alike, in a Run.
	Full
	// EarlierRefused means that an earlier put of a strict producer was refused.
	EarlierRefused
	// ExpiresFirst, from level 2, means that the message would expire before it is due.
	ExpiresFirst
	// Sealed means that the queue takes no more changes to its messages.
	Sealed
	// SubjectFull means that the subject is at its MaxPerSubject, and the queue refuses more.
	SubjectFull
	// TooManySubjects means that the queue or its partition can index no more subjects.
	TooManySubjects
	// WrongLastSeq and WrongSubjectSeq mean that a put's Terms expect another seq than the result's.
	WrongLastSeq
	WrongSubjectSeq
	// WrongLastID means that they expect another ID.
	WrongLastID
	// NotIndexed means that the subjects of messages from feature level 1 are still being read.
	NotIndexed
	// Declined means that the primary refused a put of a batch before it made the record.
	Declined
	// TooManySchedules means that the queue or its partition can have no more.
	TooManySchedules
	// NotSchedule means that the put would cancel a message that is no schedule.
	NotSchedule
	// NotOwed means that the firing or the marker has been stored already, or is no longer wanted.
	NotOwed

	outcomeCount
)

// Refused reports whether the outcome is any but Done and Duplicate.
func (o Outcome) Refused() bool { return o > Duplicate }

// Reason says why a record or a put was Refused.
func (o Outcome) Reason() refusal.Reason {
	return [outcomeCount]refusal.Reason{
		NoQueue:          refusal.NoQueue,
		NoGroup:          refusal.NoGroup,
		TooManyMessages:  refusal.QueueFull,
		TooManyBytes:     refusal.QueueFull,
		TooManyIDs:       refusal.Limit,
		TooManyProducers: refusal.Limit,
		OutOfOrder:       refusal.OutOfOrder,
		Full:             refusal.QueueFull,
		EarlierRefused:   refusal.EarlierRefused,
		ExpiresFirst:     refusal.BadHeader,
		Sealed:           refusal.Conflict,
		SubjectFull:      refusal.QueueFull,
		TooManySubjects:  refusal.Limit,
		WrongLastSeq:     refusal.Conflict,
		WrongSubjectSeq:  refusal.Conflict,
		WrongLastID:      refusal.Conflict,
		NotIndexed:       refusal.Busy,
		Declined:         refusal.BadHeader,
		TooManySchedules: refusal.Limit,
		NotSchedule:      refusal.Conflict,
		NotOwed:          refusal.Conflict,
	}[o]
}

// Run is what became of Count neighbouring puts of a batch. They have the sequence
// numbers from Seq up, or were all refused for one reason.
type Run struct {
	Seq     Seq
	Count   uint32
	Outcome Outcome
}

// continuation is the Seq of a put that continues the run. That of a refusal is its Result's Number.
func (r *Run) continuation() Seq {
	if r.Outcome.Refused() {
		return r.Seq
	}
	return r.Seq + Seq(r.Count)
}

// addToRuns notes the result of the next put, in the last run if it continues that.
func addToRuns(runs []Run, outcome Outcome, seq Seq) []Run {
	if outcome == TooManyMessages || outcome == TooManyBytes {
		outcome = Full
	}
	if len(runs) > 0 {
		if last := &runs[len(runs)-1]; outcome == last.Outcome && seq == last.continuation() {
			last.Count++
			return runs
		}
	}
	return append(runs, Run{Seq: seq, Count: 1, Outcome: outcome})
}

func (e *encoder) runs(runs []Run) {
	e.count(len(runs))
	for _, run := range runs {
		e.number(uint64(run.Count))
		e.byte(byte(run.Outcome))
		e.number(uint64(run.Seq))
	}
}

func (d *decoder) runs() (runs []Run) {
	for n := d.Count(); n > 0 && !d.Failed; n-- {
		runs = append(runs, Run{Count: d.tally(), Outcome: d.outcome(), Seq: d.seq()})
	}
	return runs
}

func (d *decoder) outcome() Outcome { return Outcome(d.UpTo(uint64(outcomeCount - 1))) }

// Result is the answer to a record.
type Result struct {
	Outcome Outcome
	// Number is a put's seq, what was expected in place of something OutOfOrder,
	// or how many messages a purge or a fate touched.
	Number uint64
	// Runs covers the puts of a batch that is Done or a Duplicate. It must not be changed.
	Runs []Run
}

// Append appends r's encoding to buffer. That carries a result from the state machine
// to the record's appender, in one process; it is never stored.
func (r Result) Append(buffer []byte) []byte {
	e := encoder(buffer)
	e.byte(byte(r.Outcome))
	e.number(r.Number)
	e.runs(r.Runs)
	return e
}

// ReadResult decodes what Result.Append wrote.
func ReadResult(encoded []byte) (Result, error) {
	d := decoderOf(encoded)
	r := Result{Outcome: d.outcome(), Number: d.Uvarint(), Runs: d.runs()}
	return r, d.finish()
}
