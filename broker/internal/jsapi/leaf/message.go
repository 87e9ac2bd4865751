package leaf

import (
	"bytes"
	"cmp"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// The server takes a subject from a reply subject that starts with ackPrefix and has ackDots
	// before the @.
	ackPrefix, ackDots = "$JS.ACK.", 8
	// lineFactor is by how much a leaf's lines may be longer than max_control_line.
	lineFactor = 16
	// lineOverhead is more than a line takes beyond its subjects and queue groups.
	lineOverhead = 64
)

// Message is a delivery or a status.
type Message struct {
	// Subject is the one that the subscriber sees. It needs a Reply under $JS.ACK with at least
	// nine tokens. If it is empty, the subscriber sees the one that the message is sent to.
	Subject []byte
	// Reply may be empty.
	Reply []byte
	// Header is empty, or the whole block, from "NATS/1.0" to the empty line.
	Header []byte
	Body   []byte
}

// Batch is messages for one subject, which are written together. It is for one goroutine.
type Batch struct {
	session *session
	to      string
	// groups has a space and a name for each queue group. A leaf's message reaches only those
	// that it names.
	groups  string
	maxLine int
	encoded *buffer
	// err is why nothing can be added.
	err error
}

// Batch starts a batch. It goes to a subject's plain subscribers, and each message to one member
// of each queue group.
func (c *Conn) Batch(to string) *Batch {
	b := &Batch{session: c.current.Load(), to: to, maxLine: lineFactor * cmp.Or(c.config.MaxControlLine, server.MAX_CONTROL_LINE_SIZE)}
	switch {
	case b.session == nil:
		b.err = ErrDown
	case to == "" || strings.ContainsAny(to, separators) || !b.session.interest.permits(to):
		b.err = ErrBadSubject
	default:
		b.groups = b.session.interest.groupsOn(to, b.maxLine/2)
	}
	return b
}

// separators would end a subject early, and the rest would be read as more of the protocol.
const separators = " \t\r\n"

// Add copies a message. After an error the batch is as it was. Whatever would make the server
// close the connection is refused here.
func (b *Batch) Add(m Message) error {
	size := len(m.Header) + len(m.Body)
	switch {
	case b.err != nil:
		return b.err
	case int64(size) > b.session.maxPayload.Load():
		return ErrTooLarge
	case !m.wellFormed() || len(b.to)+len(b.groups)+len(m.Reply)+len(m.Subject)+lineOverhead > b.maxLine:
		return ErrBadSubject
	case b.encoded == nil:
		b.encoded = newBuffer()
	}
	verb := "LMSG "
	if len(m.Header) > 0 {
		verb = "HMSG "
	}
	out := append(append(b.encoded.bytes, verb...), b.to...)
	switch {
	case b.groups == "":
	case len(m.Reply) > 0:
		out = append(out, " +"...)
	default:
		out = append(out, " |"...)
	}
	if len(m.Reply) > 0 {
		out = append(append(out, ' '), m.Reply...)
	}
	if len(m.Subject) > 0 {
		out = append(append(out, '@'), m.Subject...)
	}
	out = append(out, b.groups...)
	if len(m.Header) > 0 {
		out = strconv.AppendInt(append(out, ' '), int64(len(m.Header)), 10)
	}
	out = append(strconv.AppendInt(append(out, ' '), int64(size), 10), "\r\n"...)
	b.encoded.bytes = append(append(append(out, m.Header...), m.Body...), "\r\n"...)
	return nil
}

func (m *Message) wellFormed() bool {
	if hasSeparator(m.Reply) || hasSeparator(m.Subject) {
		return false
	}
	if len(m.Subject) == 0 {
		return true
	}
	// A name in an earlier token may have an @.
	last := bytes.LastIndexByte(m.Reply, '.')
	return bytes.HasPrefix(m.Reply, []byte(ackPrefix)) && bytes.Count(m.Reply, []byte(".")) >= ackDots && bytes.IndexByte(m.Reply[last:], '@') < 0
}

func hasSeparator(subject []byte) bool {
	for _, b := range subject {
		if b <= ' ' && strings.IndexByte(separators, b) >= 0 {
			return true
		}
	}
	return false
}

// Send hands the messages over to be written, and empties the batch. It waits while the
// connection is behind. After an error none of them has been sent.
func (b *Batch) Send() error {
	encoded := b.encoded
	if encoded == nil {
		return nil
	}
	b.encoded = nil
	return b.session.out.send(encoded)
}

// Post sends one message, behind every batch whose Send has returned. It never waits.
func (c *Conn) Post(to string, m Message) error {
	b := c.Batch(to)
	if err := b.Add(m); err != nil {
		return err
	}
	return b.session.out.post(b.encoded)
}
