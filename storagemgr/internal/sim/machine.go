package sim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// A record is a kind, a number and padding.
const (
	// putRecord adds the message of that number.
	putRecord = 'p'
	// confirmRecord removes all but that many of the newest messages.
	confirmRecord = 'c'

	recordHeader = 9
	// entrySize is a message's share of a checkpoint.
	entrySize = 24
)

var le = binary.LittleEndian

// messageID numbers the puts of a run. A body follows from its ID and length.
type messageID uint64

func record(kind byte, number uint64, padding int) []byte {
	b := le.AppendUint64(append(make([]byte, 0, recordHeader+padding), kind), number)
	for i := range padding {
		b = append(b, byte(number)+byte(i))
	}
	return b
}

// machine is a small queue. Like the real one it keeps addresses and not bodies, so
// it needs old frames. It also checks the order of the calls made to it.
type machine struct {
	w     *world
	node  *node
	store *filestore.Store

	applied cluster.Index
	// digest sums up every frame so far, in order.
	digest   uint64
	messages []message

	active            bool
	lease             cluster.LeaseID
	paused, discarded bool
}

type message struct {
	id      messageID
	address filestore.Address
}

func (m *machine) require(ok bool, what string) {
	if !ok {
		m.w.violate("state machine misused: %s: %s", m.node.id, what)
	}
}

func (m *machine) Apply(frame filestore.Frame) {
	m.require(!m.discarded && frame.Index() == m.applied+1, "a frame out of order")
	m.applied, m.digest = frame.Index(), m.digest*1099511628211+uint64(crc32.ChecksumIEEE(frame))
	for offset, data := range frame.Records() {
		if number := le.Uint64(data[1:]); data[0] == confirmRecord {
			m.messages = m.messages[max(0, len(m.messages)-int(number)):]
		} else {
			address := filestore.Address{Frame: frame.Index(), Offset: offset, Length: uint32(len(data))}
			m.messages = append(m.messages, message{messageID(number), address})
		}
	}
	m.w.oracle.applied(m, frame)
}

func (m *machine) OldestNeeded() (cluster.Index, bool) {
	if len(m.messages) == 0 {
		return 0, false
	}
	return m.messages[0].address.Frame, true
}

func (m *machine) Checkpoint() io.WriterTo {
	b := make([]byte, 0, 16+entrySize*len(m.messages))
	b = le.AppendUint64(le.AppendUint64(b, uint64(m.applied)), m.digest)
	for _, each := range m.messages {
		b = le.AppendUint64(le.AppendUint64(b, uint64(each.id)), uint64(each.address.Frame))
		b = le.AppendUint32(le.AppendUint32(b, each.address.Offset), each.address.Length)
	}
	return bytes.NewReader(b)
}

func (m *machine) Restore(checkpoint io.Reader) error {
	m.require(m.paused && !m.active, "restored while in use")
	b, err := io.ReadAll(checkpoint)
	if err != nil {
		return err
	}
	m.require(cluster.Index(le.Uint64(b)) > m.applied, "restored to an earlier state")
	m.applied, m.digest, m.messages = cluster.Index(le.Uint64(b)), le.Uint64(b[8:]), nil
	for b = b[16:]; len(b) > 0; b = b[entrySize:] {
		address := filestore.Address{Frame: cluster.Index(le.Uint64(b[8:])), Offset: le.Uint32(b[16:]), Length: le.Uint32(b[20:])}
		m.messages = append(m.messages, message{messageID(le.Uint64(b)), address})
	}
	m.w.oracle.checkState(m)
	return nil
}

func (m *machine) SetRole(active bool, lease cluster.LeaseID) {
	m.require(!m.discarded && active != m.active, "roles do not alternate")
	m.active, m.lease = active, lease
	if active {
		at, _ := m.w.oracle.committed.At(m.applied)
		m.require(at.Lease >= lease, "active before it has applied the earlier leases")
		m.w.counters["primaries activated"]++
	}
}

func (m *machine) Resume() { m.paused = false }
func (m *machine) Pause()  { m.paused = true }

func (m *machine) Discard() {
	m.require(m.paused && !m.active, "discarded while in use")
	m.discarded = true
}

// read checks messages' bodies as a consumer gets them. It returns the first damaged
// frame that it meets, or zero.
func (m *machine) read(messages []message) cluster.Index {
	addresses := make([]filestore.Address, len(messages))
	for i, each := range messages {
		addresses[i] = each.address
	}
	err := m.store.ReadRecords(addresses, func(i int, data []byte) error {
		if !bytes.Equal(data, record(putRecord, uint64(messages[i].id), len(data)-recordHeader)) {
			m.w.violate("wrong body: %s delivers message %d changed", m.node.id, messages[i].id)
		}
		return nil
	})
	if damage, ok := errors.AsType[*filestore.Damage](err); ok && m.node.everDamaged {
		return damage.Frame
	}
	if err != nil {
		m.w.violate("unreadable message: %s: %v", m.node.id, err)
	}
	return 0
}
