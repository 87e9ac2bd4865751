package wire

// The headers that have a meaning on a put.
const (
	HeaderID             = "Nats-Msg-Id"
	HeaderExpectedStream = "Nats-Expected-Stream"
	HeaderDelay          = "Holdfast-Delay"
	HeaderKey            = "Holdfast-Key"
)

// These need feature level 2.
const (
	HeaderPriority = "Holdfast-Priority"
	HeaderAt       = "Holdfast-At" // in RFC 3339
	HeaderTTL      = "Nats-TTL"    // a duration, a number of seconds, or TTLNever
	HeaderRollup   = "Nats-Rollup" // RollupSubject or RollupAll

	HeaderExpectedLastSeq    = "Nats-Expected-Last-Sequence"
	HeaderExpectedSubjectSeq = "Nats-Expected-Last-Subject-Sequence"
	HeaderExpectedSubject    = "Nats-Expected-Last-Subject-Sequence-Subject"
	HeaderExpectedLastID     = "Nats-Expected-Last-Msg-Id"

	HeaderSchedule         = "Nats-Schedule"
	HeaderScheduleTimeZone = "Nats-Schedule-Time-Zone"
	HeaderScheduleTarget   = "Nats-Schedule-Target"
	HeaderScheduleSource   = "Nats-Schedule-Source"
	HeaderScheduleTTL      = "Nats-Schedule-TTL"
	HeaderScheduleRollup   = "Nats-Schedule-Rollup"
	// HeaderScheduler names the schedule that a message comes from, and HeaderScheduleNext says
	// when that fires again, or is SchedulePurge. A put may have both, to end a schedule.
	HeaderScheduler    = "Nats-Scheduler"
	HeaderScheduleNext = "Nats-Schedule-Next"

	// HeaderMarkerReason is on a message that says that its subject's last one has gone.
	HeaderMarkerReason = "Nats-Marker-Reason"
)

// The values of those headers that are words.
const (
	TTLNever      = "never"
	RollupSubject = "sub"
	RollupAll     = "all"
	SchedulePurge = "purge"
)

// field numbers the headers that need feature level 2, or that JetStream acts on.
type field uint8

const (
	fieldPriority field = iota
	fieldAt
	fieldSubject
	fieldTTL
	fieldRollup
	fieldLastSeq
	fieldSubjectSeq
	fieldOfSubject
	fieldLastID
	fieldSchedule
	fieldTimeZone
	fieldTarget
	fieldSource
	fieldScheduleTTL
	fieldScheduleRollup
	fieldScheduler
	fieldScheduleNext
	fieldBatch
	// Feature level 1 stores the rest, and does not act on them.
	fieldCounter
	fieldStreamSource
	fieldMarkerReason
	fieldKVOperation

	fieldCount
)

var fieldNames = [fieldCount]string{
	fieldPriority:       HeaderPriority,
	fieldAt:             HeaderAt,
	fieldSubject:        HeaderSubject,
	fieldTTL:            HeaderTTL,
	fieldRollup:         HeaderRollup,
	fieldLastSeq:        HeaderExpectedLastSeq,
	fieldSubjectSeq:     HeaderExpectedSubjectSeq,
	fieldOfSubject:      HeaderExpectedSubject,
	fieldLastID:         HeaderExpectedLastID,
	fieldSchedule:       HeaderSchedule,
	fieldTimeZone:       HeaderScheduleTimeZone,
	fieldTarget:         HeaderScheduleTarget,
	fieldSource:         HeaderScheduleSource,
	fieldScheduleTTL:    HeaderScheduleTTL,
	fieldScheduleRollup: HeaderScheduleRollup,
	fieldScheduler:      HeaderScheduler,
	fieldScheduleNext:   HeaderScheduleNext,
	fieldBatch:          "Nats-Batch-Id",
	fieldCounter:        "Nats-Incr",
	fieldStreamSource:   "Nats-Stream-Source",
	fieldMarkerReason:   HeaderMarkerReason,
	fieldKVOperation:    "KV-Operation",
}

// fields has the value of each that a put gives, and nil for the others.
type fields [fieldCount][]byte

func (f *fields) has(which field) bool { return len(f[which]) > 0 }

// Fault is a reason for refusing a put that JetStream tells apart, and a Code does not.
// It is an error itself, so errors.Is(err, FaultTTL) works.
type Fault string

// The faults.
const (
	FaultMessageSize       Fault = "message size"
	FaultHeaderSize        Fault = "header size"
	FaultSealed            Fault = "sealed"
	FaultTTL               Fault = "TTL"
	FaultTTLOff            Fault = "TTLs are off"
	FaultRollup            Fault = "roll-up"
	FaultRollupOff         Fault = "roll-ups are off"
	FaultNoSubjectSeq      Fault = "no sequence number for the subject"
	FaultSchedulesOff      Fault = "schedules are off"
	FaultSchedule          Fault = "schedule"
	FaultTimeZone          Fault = "time zone"
	FaultTarget            Fault = "schedule's target"
	FaultSource            Fault = "schedule's source"
	FaultScheduleTTL       Fault = "schedule's TTL"
	FaultScheduleRollup    Fault = "schedule's roll-up"
	FaultScheduler         Fault = "scheduler"
	FaultCounter           Fault = "counter"
	FaultAtomicBatch       Fault = "atomic batch"
	FaultFastBatch         Fault = "fast batch"
	FaultSourcedFromStream Fault = "sourced from a stream"
)

func (f Fault) Error() string { return string(f) }

// Errorf is the package's Errorf, for an error that also matches f.
func (f Fault) Errorf(code Code, format string, args ...any) error {
	return faultError{Errorf(code, format, args...), f}
}

// BadHeader refuses a put for one header. The reason follows the header's name.
func (f Fault) BadHeader(name, why string) error {
	return f.Errorf(CodeBadHeader, "header %q %s", name, why)
}

type faultError struct {
	reply *Error
	fault Fault
}

func (e faultError) Error() string   { return e.reply.Error() }
func (e faultError) Unwrap() []error { return []error{e.reply, e.fault} }
