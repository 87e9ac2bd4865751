package natsapi

import (
	"encoding/binary"
	"hash/maphash"
	"maps"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
)

// inheritedMemory is how long a put that was handed over may yet arrive from NATS as well. NATS
// has cut a route that is further behind.
const inheritedMemory = 15 * time.Second

// inheritedPuts knows the puts that the last primary handed over, since this one may hear the later
// of them itself. Each stands for one copy. The zero value knows none.
type inheritedPuts struct {
	seed    maphash.Seed
	counts  map[uint64]int
	until   time.Time
	scratch []byte
}

func newInheritedPuts(puts []*nats.Msg) inheritedPuts {
	p := inheritedPuts{seed: maphash.MakeSeed(), counts: make(map[uint64]int, len(puts)), until: time.Now().Add(inheritedMemory)}
	for _, m := range puts {
		p.counts[p.hash(m)]++
	}
	return p
}

// isCopy reports whether a put was handed over already.
func (p *inheritedPuts) isCopy(m *nats.Msg) bool {
	if p.counts == nil {
		return false
	}
	if len(p.counts) == 0 || time.Now().After(p.until) {
		*p = inheritedPuts{}
		return false
	}
	hash := p.hash(m)
	count := p.counts[hash]
	if count > 1 {
		p.counts[hash]--
	} else {
		delete(p.counts, hash)
	}
	return count > 0
}

func (p *inheritedPuts) hash(m *nats.Msg) uint64 {
	p.scratch = appendEnvelope(p.scratch[:0], m)
	p.scratch = binary.LittleEndian.AppendUint64(p.scratch, maphash.Bytes(p.seed, m.Data))
	return maphash.Bytes(p.seed, p.scratch)
}

// A put that is handed over is a series of fields, each of which follows its length as a uvarint:
//
//	subject, reply subject, (header name, header value)..., an empty field, body

func appendField[T string | []byte](out []byte, field T) []byte {
	return append(binary.AppendUvarint(out, uint64(len(field))), field...)
}

// appendEnvelope appends all but the body. It gives equal puts the same bytes.
func appendEnvelope(out []byte, m *nats.Msg) []byte {
	out = appendField(appendField(out, m.Subject), m.Reply)
	if len(m.Header) > 0 {
		for _, name := range slices.Sorted(maps.Keys(m.Header)) {
			for _, value := range m.Header[name] {
				// The colon keeps an empty name from ending the headers.
				out = appendField(appendField(out, name+":"), value)
			}
		}
	}
	return appendField(out, "")
}

func encodePuts(puts []*nats.Msg) (out []byte) {
	for _, m := range puts {
		out = appendField(appendEnvelope(out, m), m.Data)
	}
	return out
}

// decodePuts returns the puts before the first that is cut short.
func decodePuts(data []byte) (puts []*nats.Msg) {
	whole := true
	next := func() []byte {
		length, width := binary.Uvarint(data)
		if whole = whole && width > 0 && length <= uint64(len(data)-width); !whole {
			return nil
		}
		field := data[width:][:length:length]
		data = data[width+len(field):]
		return field
	}
	for {
		m := &nats.Msg{Subject: string(next()), Reply: string(next())}
		for name := next(); len(name) > 0; name = next() {
			if m.Header == nil {
				m.Header = nats.Header{}
			}
			m.Header.Add(string(name[:len(name)-1]), string(next()))
		}
		if m.Data = next(); !whole {
			return puts
		}
		puts = append(puts, m)
	}
}
