package wire

import (
	"bytes"
	"math"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/duration"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// Meaning is what a put's headers ask for. Its slices point into the headers, and are
// empty if not given.
type Meaning struct {
	ID    []byte
	Key   []byte
	Delay time.Duration
	// Options is nil for most puts.
	Options *PutOptions
}

// Dialect says by whose rules a put's headers are read.
type Dialect uint8

const (
	// Native takes names in any letter case, and refuses whatever is doubtful.
	Native Dialect = iota
	// JetStream takes that protocol's headers as nats-server does: in exact letter case, the
	// first of two, and an empty one as absent. Those that it does not know are only stored.
	JetStream
)

// PutCheck is all that decides whether a put is taken, short of the queue's subjects and state.
type PutCheck struct {
	Queue      string
	MaxPayload int64
	Dialect    Dialect
	// Stream is nil for a queue that is not one, which allows everything.
	Stream *queueconf.Stream
}

// CheckPut applies every rule that depends on a put alone, and reads its headers. The delivery
// headers must be gone already, as after EncodeHeaders, but for the HeaderSubject of a put in a batch.
func CheckPut(queue string, h Headers, bodySize int, maxPayload int64) (Meaning, error) {
	return (&PutCheck{Queue: queue, MaxPayload: maxPayload}).Read(h, bodySize)
}

// Read is CheckPut, by a dialect and a stream's rules.
func (c *PutCheck) Read(h Headers, bodySize int) (Meaning, error) {
	if err := c.checkSize(h.Size(), bodySize); err != nil || len(h) == 0 {
		return Meaning{}, err
	}
	r := headerReader{dialect: c.Dialect, queue: c.Queue, emptyBody: bodySize == 0}
	err := r.readAll(h)
	if err == nil && r.fields != nil {
		r.Options, err = c.options(r.fields, r.Delay)
	}
	if err != nil {
		return Meaning{}, err
	}
	return r.Meaning, nil
}

func (c *PutCheck) checkSize(headers, body int) error {
	size, headerLimit := headers+body, MaxHeaderBytes
	if c.Dialect == JetStream {
		headerLimit = math.MaxUint16
	}
	switch limit := c.MaxPayload - Headroom; {
	case c.Stream != nil && c.Stream.Sealed:
		return FaultSealed.Errorf(CodeConflict, "queue %q is a sealed stream, and takes no more puts", c.Queue)
	case c.Stream != nil && c.Stream.MaxMessageSize > 0 && size > c.Stream.MaxMessageSize:
		return FaultMessageSize.Errorf(CodeTooLarge,
			"body and headers have %d bytes, and the stream's max_msg_size is %d", size, c.Stream.MaxMessageSize)
	case int64(size) > limit:
		return FaultMessageSize.Errorf(CodeTooLarge,
			"body and headers have %d bytes, and the limit is %d; send less, or raise NATS's max_payload", size, limit)
	case headers > headerLimit:
		return FaultHeaderSize.Errorf(CodeTooLarge, "the headers have %d bytes, and the limit is %d", headers, headerLimit)
	}
	return nil
}

// headerReader takes a put's headers one at a time.
type headerReader struct {
	dialect Dialect
	// queue is empty for a message that has been stored before, perhaps under another name.
	queue     string
	emptyBody bool

	Meaning
	delay []byte
	// fields is nil until there is one.
	fields *fields
}

func (r *headerReader) readAll(h Headers) error {
	for name, value := range h.All() {
		if err := r.read(name, value); err != nil {
			return err
		}
	}
	return nil
}

func (r *headerReader) read(name, value []byte) error {
	switch {
	case r.dialect == Native && !isPlainName(name):
		return badHeader(name, "is not a header name: use printable ASCII with no space and none of "+separators)
	case r.dialect == JetStream && !fitsInLine(name):
		return badHeader(name, "is not a header name: it is empty, starts with a space, or has a colon or a control character")
	case bytes.ContainsAny(value, "\r\n"):
		return badHeader(name, "holds a line break")
	case starts(name, "Holdfast-"):
		return r.readHoldfast(name, value)
	case starts(name, "Nats-"), starts(name, "KV-"):
		return r.readJetStream(name, value)
	case r.emptyBody && is(name, "Status") && (r.dialect == Native || string(value) == "503"):
		return badHeader(name, "on an empty body would look like a server's error to a consumer; rename it or add a body")
	}
	return nil
}

func (r *headerReader) readHoldfast(name, value []byte) (err error) {
	switch {
	case is(name, HeaderKey):
		return setOnce(&r.Key, name, value, MaxKey)
	case is(name, HeaderDelay):
		if r.Delay, err = duration.Parse(string(value)); err != nil {
			return badHeader(name, "is wrong: "+err.Error())
		}
		return setOnce(&r.delay, name, value, MaxKey)
	}
	if which, found := r.find(name, Native); found {
		return r.setField(which, name, value)
	}
	return badHeader(name, "is not one of Holdfast's; a put may have "+HeaderDelay+", "+HeaderAt+", "+HeaderKey+" and "+HeaderPriority)
}

func (r *headerReader) readJetStream(name, value []byte) error {
	lenient := r.dialect == JetStream
	switch {
	case r.dialect.reads(name, HeaderID):
		if lenient {
			keepFirst(&r.ID, value)
			return nil
		}
		return setOnce(&r.ID, name, value, MaxID)
	case r.dialect.reads(name, HeaderExpectedStream):
		if r.queue == "" || string(value) == r.queue || lenient && len(value) == 0 {
			return nil
		}
		return Errorf(CodeWrongQueue, "%s is %.160q, but this is queue %q", HeaderExpectedStream, value, r.queue)
	}
	switch which, found := r.find(name, r.dialect); {
	case found && (lenient || which >= fieldCounter):
		keepFirst(&r.fields[which], value)
	case found:
		return r.setField(which, name, value)
	case !lenient && (starts(name, "Nats-Expected-") || starts(name, HeaderSchedule) || starts(name, "Nats-Batch-")):
		return badHeader(name, "asks for a JetStream feature that Holdfast does not have; leave it out")
	}
	return nil
}

// find says which field a header is, and makes room for its value.
func (r *headerReader) find(name []byte, dialect Dialect) (which field, found bool) {
	for which := range fieldCount {
		if dialect.reads(name, fieldNames[which]) {
			if r.fields == nil {
				r.fields = &fields{}
			}
			return which, true
		}
	}
	return 0, false
}

func (r *headerReader) setField(which field, name, value []byte) error {
	if len(value) == 0 {
		return badHeader(name, "is empty; give it a value, or leave it out")
	}
	return setOnce(&r.fields[which], name, value, MaxPutSubject)
}

func keepFirst(field *[]byte, value []byte) {
	if *field == nil {
		*field = value
	}
}

func (d Dialect) reads(name []byte, known string) bool {
	return string(name) == known || d == Native && is(name, known)
}

// separators cannot be in a plain name.
const separators = `"(),/:;<=>?@[\]{}`

// isPlainName reports whether nats.go can send a header of this name. Some clients send others.
func isPlainName(name []byte) bool {
	return len(name) > 0 && !bytes.ContainsFunc(name, func(r rune) bool { return r <= ' ' || r > '~' || strings.ContainsRune(separators, r) })
}

// fitsInLine reports whether a name would be read back from a block of NATS headers as it was written.
func fitsInLine(name []byte) bool {
	return len(name) > 0 && name[0] != ' ' && !bytes.ContainsFunc(name, func(r rune) bool { return r < ' ' || r == ':' })
}

func setOnce(field *[]byte, name, value []byte, limit int) error {
	switch {
	case len(value) > limit:
		return Errorf(CodeBadHeader, "header %q has %d bytes, and the limit is %d", name, len(value), limit)
	case len(*field) > 0 && !bytes.Equal(*field, value):
		return badHeader(name, "is given twice, with different values")
	}
	*field = value
	return nil
}

func badHeader(name []byte, why string) error {
	return Errorf(CodeBadHeader, "header %.100q %s", name, why)
}
