package queue

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// Priority puts a ready message before those with a lower one.
type Priority uint8

// MaxPriority is the highest Priority.
const MaxPriority Priority = 9

// Message is what a put stores. Its slices are not copied.
type Message struct {
	Time  Instant
	Key   Key
	Delay time.Duration
	// Subject is empty for the queue's own put subject.
	Subject []byte
	// Headers are opaque here.
	Headers []byte
	Body    []byte

	// The rest needs feature level 2.

	Priority Priority
	// TTL, if not zero, is the message's own limit on its age. The queue's max_age holds
	// too, unless it is queueconf.Forever.
	TTL time.Duration
	// Surcharge counts toward the queue's bytes, beside the headers and the body.
	Surcharge uint32
	// Marker is set for a message that says that its subject's last one has gone. No
	// marker is owed when it expires itself.
	Marker bool
	// Schedule, if not empty, makes the message a schedule for as long as it is kept. See ScheduleFrom.
	Schedule []byte
	Terms
}

// Terms are what a put asks of the queue besides storing its message. They are decided when
// its record is applied, and are not kept with a message that is carried or backed up.
type Terms struct {
	Rollup Rollup
	// LastSeq, if not nil, must be the sequence number that the queue gave out last.
	LastSeq *Seq
	// SubjectSeq, if not nil, must be that of the last kept message on a subject, or zero if
	// there is none. The subject is OfSubject, or if that is empty the message's own.
	SubjectSeq *Seq
	OfSubject  []byte
	// LastID, if not zero, must be the ID of the put that was stored last.
	LastID MessageID
	// AtSeq, if not zero, is the sequence number to store the message at. If the queue is
	// past it, the put is a Duplicate. It is for copying messages from elsewhere.
	AtSeq Seq
	// Occasion, if not nil, is what the put has to do with a schedule or a marker.
	Occasion *Occasion
}

// Rollup says which earlier messages a put removes.
type Rollup uint8

// The roll-ups.
const (
	RollupNone Rollup = iota
	RollupSubject
	RollupAll
)

// The flags of a message's content say which optional fields it has.
const (
	contentKey = 1 << iota
	contentDelay
	contentSubject
	contentHeaders
	contentPriority
	contentTTL
	contentSurcharge
	contentMarker
	contentSchedule
	contentRollup
	contentLastSeq
	contentSubjectSeq
	contentLastID
	contentAtSeq
	contentOccasion

	contentKnown  = 1<<iota - 1
	contentLevel1 = contentPriority - 1
)

func (m *Message) size() int { return len(m.Headers) + len(m.Body) }

// Level returns the feature level that a log must have reached to take the message.
func (m *Message) Level() cluster.Level {
	if m.flags() > contentLevel1 {
		return cluster.Level2
	}
	return cluster.Level1
}

func flagIf[Flag byte | int](set bool, flag Flag) Flag {
	if set {
		return flag
	}
	return 0
}

func (m *Message) flags() uint64 {
	return uint64(flagIf(m.Key != 0, contentKey) |
		flagIf(m.Delay > 0, contentDelay) |
		flagIf(len(m.Subject) > 0, contentSubject) |
		flagIf(len(m.Headers) > 0, contentHeaders) |
		flagIf(m.Priority > 0, contentPriority) |
		flagIf(m.TTL > 0, contentTTL) |
		flagIf(m.Surcharge > 0, contentSurcharge) |
		flagIf(m.Marker, contentMarker) |
		flagIf(len(m.Schedule) > 0, contentSchedule) |
		flagIf(m.Rollup != RollupNone, contentRollup) |
		flagIf(m.LastSeq != nil, contentLastSeq) |
		flagIf(m.SubjectSeq != nil, contentSubjectSeq) |
		flagIf(m.LastID != MessageID{}, contentLastID) |
		flagIf(m.AtSeq != 0, contentAtSeq) |
		flagIf(m.Occasion != nil, contentOccasion))
}

func (e *encoder) content(m *Message) {
	flags := m.flags()
	e.number(flags)
	if flags&contentKey != 0 {
		e.fixed(uint64(m.Key))
	}
	if flags&contentDelay != 0 {
		e.number(uint64(m.Delay))
	}
	if flags&contentSubject != 0 {
		e.bytes(m.Subject)
	}
	if flags&contentHeaders != 0 {
		e.bytes(m.Headers)
	}
	if flags > contentLevel1 {
		e.level2Content(flags, m)
	}
	e.bytes(m.Body)
}

// level2Content brings each value into its range, since no replica could apply a record with any other.
func (e *encoder) level2Content(flags uint64, m *Message) {
	if flags&contentPriority != 0 {
		e.number(uint64(min(m.Priority, MaxPriority)))
	}
	if flags&contentTTL != 0 {
		e.number(uint64(m.TTL))
	}
	if flags&contentSurcharge != 0 {
		e.number(uint64(m.Surcharge))
	}
	if flags&contentSchedule != 0 {
		e.bytes(m.Schedule)
	}
	if flags&contentRollup != 0 {
		e.number(uint64(min(m.Rollup, RollupAll)))
	}
	if flags&contentLastSeq != 0 {
		e.seq(*m.LastSeq)
	}
	if flags&contentSubjectSeq != 0 {
		e.seq(*m.SubjectSeq)
		e.bytes(m.OfSubject)
	}
	if flags&contentLastID != 0 {
		e.raw(m.LastID[:])
	}
	if flags&contentAtSeq != 0 {
		e.seq(m.AtSeq)
	}
	if flags&contentOccasion != 0 {
		e.occasion(m.Occasion)
	}
}

// content reads all of m but its Time, and returns its flags.
func (d *decoder) content(m *Message) (flags uint64) {
	*m = Message{Time: m.Time}
	flags = d.UpTo(contentKnown)
	if flags&contentKey != 0 {
		m.Key = Key(d.Fixed())
	}
	if flags&contentDelay != 0 {
		m.Delay = d.duration()
	}
	if flags&contentSubject != 0 {
		m.Subject = d.Field()
	}
	if flags&contentHeaders != 0 {
		m.Headers = d.Field()
	}
	if flags > contentLevel1 {
		d.level2Content(flags, m)
	}
	m.Body = d.Field()
	return flags
}

func (d *decoder) level2Content(flags uint64, m *Message) {
	if flags&contentPriority != 0 {
		m.Priority = Priority(d.UpTo(uint64(MaxPriority)))
	}
	if flags&contentTTL != 0 {
		m.TTL = d.duration()
	}
	if flags&contentSurcharge != 0 {
		m.Surcharge = d.tally()
	}
	m.Marker = flags&contentMarker != 0
	if flags&contentSchedule != 0 {
		m.Schedule = d.Field()
	}
	if flags&contentRollup != 0 {
		m.Rollup = Rollup(d.UpTo(uint64(RollupAll)))
	}
	if flags&contentLastSeq != 0 {
		m.LastSeq = new(d.seq())
	}
	if flags&contentSubjectSeq != 0 {
		m.SubjectSeq, m.OfSubject = new(d.seq()), d.Field()
	}
	if flags&contentLastID != 0 {
		m.LastID = d.messageID()
	}
	if flags&contentAtSeq != 0 {
		m.AtSeq = d.seq()
	}
	if flags&contentOccasion != 0 {
		m.Occasion = d.occasion()
	}
}

func (e *encoder) message(m *Message) {
	e.fixed(uint64(m.Time))
	e.content(m)
}

// keptMessage writes a message that has been stored before.
func (e *encoder) keptMessage(m Message) {
	m.Terms = Terms{}
	e.message(&m)
}

func (d *decoder) message(m *Message) {
	m.Time = d.stamp()
	d.content(m)
}
