package wire

import (
	"slices"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// These limits leave room in Headroom for all that a delivery adds to a message.
const (
	// MaxPutSubject is the most bytes in a message's subject.
	MaxPutSubject = names.MaxFilter
	// MaxScheduleSubject is that for a schedule and for its target, since a fired message has both.
	MaxScheduleSubject = 768
	// addedHeaders bounds what a node adds to a message's headers before it stores it.
	addedHeaders = MaxScheduleSubject + 256
)

// CheckStored is CheckPut for a message that has been stored before, here or by JetStream. It
// refuses only what could not be delivered. The Meaning has what lasts of a put: no expectation,
// roll-up or end of a schedule, and no option that is malformed.
func CheckStored(h Headers, bodySize int, maxPayload int64) (Meaning, error) {
	r := headerReader{dialect: JetStream, emptyBody: bodySize == 0}
	if err := r.readAll(h); err != nil {
		return Meaning{}, err
	}
	headerSize := h.Size()
	if f := r.fields; f != nil {
		r.Options = f.lasting()
		if f.has(fieldScheduler) || f.has(fieldSchedule) || f.has(fieldTTL) {
			headerSize -= min(headerSize, addedHeaders)
		}
	}
	return r.Meaning, (&PutCheck{MaxPayload: maxPayload}).checkSize(headerSize, bodySize)
}

// Lasting is the Meaning that CheckStored gives, for headers that have passed it. Its Options are not nil.
func (h Headers) Lasting() Meaning {
	r := headerReader{dialect: JetStream, fields: &fields{}}
	_ = r.readAll(h)
	r.Options = r.fields.lasting()
	return r.Meaning
}

func (f *fields) lasting() *PutOptions {
	o := &PutOptions{Marker: f.isMarker(), Schedule: f.schedule()}
	o.TTL, _ = Native.parseTTL(string(f[fieldTTL]))
	_, _ = readPriority(f, o), readAt(f, o, 0)
	return o
}

// ForFiring returns a stored message's headers, less those that were for its own put and do not
// pass to the messages that a schedule makes of it.
func (h Headers) ForFiring() Headers {
	return h.Without(func(name []byte) bool {
		return starts(name, HeaderSchedule) || starts(name, "Nats-Expected-") ||
			is(name, HeaderID) || is(name, HeaderTTL) || is(name, HeaderRollup) || is(name, HeaderDelay) || is(name, HeaderAt)
	})
}

// Canonical returns h with the names of the headers that act in their exact letter case. It is for a
// message whose headers are read again, by Lasting.
func (h Headers) Canonical() (canonical Headers) {
	for name, value := range h.All() {
		if i := slices.IndexFunc(fieldNames[:], func(known string) bool { return is(name, known) }); i >= 0 {
			name = []byte(fieldNames[i])
		}
		canonical = appendField(appendField(canonical, name), value)
	}
	return canonical
}

// WithLeastTTL raises a message's TTL to the stream's for markers. A marker from before the message could
// otherwise outlive it, and no new one would follow. That cannot be if a subject keeps one message.
func (h Headers) WithLeastTTL(ttl time.Duration, stream *queueconf.Stream, maxPerSubject int64) (Headers, time.Duration) {
	least := stream.MarkerTTL.Truncate(time.Second)
	if ttl == 0 || ttl >= least || maxPerSubject == 1 {
		return h, ttl
	}
	h = h.copyWithout(func(name []byte) bool { return is(name, HeaderTTL) })
	return h.Add(HeaderTTL, strconv.FormatInt(int64(least/time.Second), 10)), least
}

// Surcharge is how many bytes JetStream counts for a message beyond its body and len(h).
func (h Headers) Surcharge(subject []byte, stream *queueconf.Stream) uint32 {
	const inMemory, inFile, headerLength = 16, 30, 4
	fixed := inFile
	switch {
	case stream.InMemory:
		fixed = inMemory
	case len(h) > 0:
		fixed += headerLength
	}
	return uint32(max(fixed+len(subject)+h.Size()-len(h), 0))
}
