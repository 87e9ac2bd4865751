package wire

import (
	"bytes"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The headers of a delivery. They are stripped from a put.
const (
	HeaderSeq        = "Holdfast-Seq"
	HeaderDeliveries = "Holdfast-Deliveries"
	HeaderTime       = "Holdfast-Time" // of the put, in RFC 3339 with nanoseconds, UTC
	HeaderSubject    = "Holdfast-Subject"
	HeaderAck        = "Holdfast-Ack"
)

// HeaderEnd marks the message that ends a short or empty fetch.
const HeaderEnd = "Holdfast-End"

// The values of HeaderEnd.
const (
	EndEmpty = "empty"
	EndMoved = "moved"
	EndError = "error" // the body is an error reply
)

// Headers is a message's headers in a compact form: for each value, a name and
// the value, both preceded by their length as a uvarint.
type Headers []byte

// EncodeHeaders converts a nats.Header, in order of name, less the delivery headers.
func EncodeHeaders(header map[string][]string) Headers {
	if len(header) == 0 {
		return nil
	}
	var h Headers
	for _, name := range slices.Sorted(maps.Keys(header)) {
		if IsDeliveryHeader(name) {
			continue
		}
		for _, value := range header[name] {
			h = h.Add(name, value)
		}
	}
	return h
}

// IsDeliveryHeader reports whether name is one that a delivery adds and a put loses.
func IsDeliveryHeader(name string) bool {
	for _, ours := range [...]string{HeaderSeq, HeaderDeliveries, HeaderTime, HeaderSubject, HeaderAck} {
		if strings.EqualFold(name, ours) {
			return true
		}
	}
	return false
}

// Add appends one value.
func (h Headers) Add(name, value string) Headers { return appendField(appendField(h, name), value) }

// All yields each name and value. It stops early if h is malformed.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(name, value []byte) bool) {
		for r := readerOf(h); r.More(); {
			name, value := r.Field(), r.Field()
			if r.Failed || !yield(name, value) {
				return
			}
		}
	}
}

// WellFormed reports whether h is whole pairs of name and value.
func (h Headers) WellFormed() bool {
	r := readerOf(h)
	for r.More() {
		r.Field()
		r.Field()
	}
	return !r.Failed
}

// Map converts h to a nats.Header, which is nil if h is empty.
func (h Headers) Map() map[string][]string {
	if len(h) == 0 {
		return nil
	}
	header := make(map[string][]string)
	for name, value := range h.All() {
		header[string(name)] = append(header[string(name)], string(value))
	}
	return header
}

// The headers by which a NATS server traces a message. With them a publisher has the server send
// a report to a subject of its choice, or withhold the message.
const (
	tracePrefix     = "Nats-Trace-"
	headerTraceDest = tracePrefix + "Dest"
	// traceDisabled, in headerTraceDest, has the server ignore headerTraceParent.
	traceDisabled = "trace disabled"
	// headerTraceParent is the W3C's, which NATS follows in an account that has a trace destination.
	headerTraceParent = "traceparent"
)

// WithoutTracing returns h less NATS's own trace headers, in any letter case. They were for the
// put's way to the queue. It allocates only if there are any.
func (h Headers) WithoutTracing() Headers {
	return h.Without(func(name []byte) bool { return starts(name, tracePrefix) })
}

// Without returns h less the headers whose names are unwanted. It allocates only if there are any.
func (h Headers) Without(unwanted func(name []byte) bool) Headers {
	for name := range h.All() {
		if unwanted(name) {
			return h.copyWithout(unwanted)
		}
	}
	return h
}

func (h Headers) copyWithout(unwanted func(name []byte) bool) (kept Headers) {
	for name, value := range h.All() {
		if !unwanted(name) {
			kept = appendField(appendField(kept, name), value)
		}
	}
	return kept
}

// AddToDelivery adds stored headers to those of a NATS message, so that the server acts on none.
// It would do so with the node's permissions. A stream's message may have names that nats.go cannot
// send, and those are left out.
//
// A traceparent belongs to the consumer, and is kept. The server is told to ignore it, since it
// drops a message whose publisher may not publish to the account's trace destination.
func (h Headers) AddToDelivery(header map[string][]string, serverVersion func() string) {
	for name, value := range h.All() {
		if starts(name, tracePrefix) || !isPlainName(name) {
			continue
		}
		if is(name, headerTraceParent) && knowsTraceDisabled(serverVersion()) {
			header[headerTraceDest] = []string{traceDisabled}
		}
		key := string(name)
		header[key] = append(header[key], string(value))
	}
}

// knowsTraceDisabled is false for the servers that would log an error for each such message.
func knowsTraceDisabled(serverVersion string) bool {
	major, rest, _ := strings.Cut(serverVersion, ".")
	digits, _, _ := strings.Cut(rest, ".")
	minor, _ := strconv.Atoi(digits) // anything else counts as 0
	return major != "2" || minor >= 14
}

// Size is what h counts toward NATS's max_payload.
func (h Headers) Size() int {
	if len(h) == 0 {
		return 0
	}
	size := len("NATS/1.0\r\n\r\n")
	for name, value := range h.All() {
		size += len(name) + len(value) + len(": \r\n")
	}
	return size
}

func is(name []byte, known string) bool { return len(name) == len(known) && starts(name, known) }

func starts(name []byte, prefix string) bool {
	return len(name) >= len(prefix) && bytes.EqualFold(name[:len(prefix)], []byte(prefix))
}
