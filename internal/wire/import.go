package wire

import (
	"encoding/binary"
	"hash/crc32"
	"math"
)

// The admin operations by which holdfast import fills a queue. Each may be repeated. They are
// refused with CodeConflict once the queue has stored a message that they did not bring.
const (
	OpImportPage   Op = "import.page"   // .<queue>  ImportPage → ImportReceipt
	OpImportMatch  Op = "import.match"  // .<queue>  ImportMatch → ImportMatched
	OpImportFinish Op = "import.finish" // .<queue>  → Done
)

const (
	// MaxImportMessages is the most in one ImportPage.
	MaxImportMessages = 4096
	// MaxImportRuns is the most in one ImportMatch, which then fits in MaxRequest.
	MaxImportRuns = 1400
	// maxImportSeq is well below the highest seq that a queue gives out.
	maxImportSeq = 1 << 60
)

// ImportedMessage is a message with the seq and the time that it had elsewhere.
type ImportedMessage struct {
	Seq uint64
	// Time is in nanoseconds since 1970.
	Time    int64
	Subject []byte
	Headers Headers
	Body    []byte
}

// Append adds the message to an encoded ImportPage.
func (m *ImportedMessage) Append(out []byte) []byte {
	return append(m.appendAllButBody(out), m.Body...)
}

func (m *ImportedMessage) appendAllButBody(out []byte) []byte {
	out = binary.AppendUvarint(binary.AppendUvarint(out, m.Seq), uint64(m.Time))
	return binary.AppendUvarint(appendField(appendField(out, m.Subject), m.Headers), uint64(len(m.Body)))
}

// Sum is a checksum of all of the message. It is never zero.
func (m *ImportedMessage) Sum() uint32 {
	return max(crc32.Update(crc32.ChecksumIEEE(m.appendAllButBody(nil)), crc32.IEEETable, m.Body), 1)
}

// ImportPage has all the messages that the source has after one seq and through another. The
// queue must have reached the first, and then reaches the second. A page from 0 through 0 only
// begins an import, or resumes one.
//
//	version:1 after:uvarint through:uvarint { seq:uvarint time:uvarint subject:field headers:field body:field }…
type ImportPage struct {
	After, Through uint64
	Messages       []ImportedMessage
}

// Append appends the page's encoding.
func (p *ImportPage) Append(out []byte) []byte {
	out = binary.AppendUvarint(binary.AppendUvarint(append(out, BatchVersion), p.After), p.Through)
	for i := range p.Messages {
		out = p.Messages[i].Append(out)
	}
	return out
}

// DecodeImportPage checks the structure of all of data. The result points into it.
func DecodeImportPage(data []byte) (p ImportPage, err error) {
	r, err := open(data, "import page")
	if err != nil {
		return p, err
	}
	p.After, p.Through = r.UpTo(maxImportSeq), r.UpTo(maxImportSeq)
	r.Require(p.After <= p.Through)
	for last := p.After; r.More(); {
		m := ImportedMessage{Seq: r.UpTo(p.Through), Time: int64(r.UpTo(math.MaxInt64 / 2)), Subject: r.Field(), Headers: r.headers(), Body: r.Field()}
		r.Require(m.Seq > last && m.Time > 0 && len(p.Messages) < MaxImportMessages)
		last, p.Messages = m.Seq, append(p.Messages, m)
	}
	if r.Failed {
		return ImportPage{}, malformed("import page")
	}
	return p, nil
}

// ImportReceipt is the reply to an ImportPage.
type ImportReceipt struct {
	LastSeq uint64 `json:"last_seq"`
	// Sums has the Sum of each of the page's messages as it was read back from the log. It is
	// zero for one that the queue's retention or limits have removed already.
	Sums []uint32 `json:"sums"`
}

// ImportMatch says which messages the source has after one seq and through another. The queue
// removes any others that it has there.
type ImportMatch struct {
	After   uint64 `json:"after"`
	Through uint64 `json:"through"`
	// Runs has the first and the last seq of each run of messages, in order.
	Runs [][2]uint64 `json:"runs"`
}

// Validate checks that the runs rise, and lie in the range.
func (m ImportMatch) Validate() error {
	last := m.After
	for _, run := range m.Runs {
		if run[0] <= last || run[1] < run[0] {
			return Errorf(CodeBadRequest, "the runs must rise, from above %q", "after")
		}
		last = run[1]
	}
	if last > m.Through || m.Through > maxImportSeq {
		return Errorf(CodeBadRequest, "%q must be at least the end of the last run, and at most %d", "through", maxImportSeq)
	}
	return nil
}

// ImportMatched is the reply to an ImportMatch.
type ImportMatched struct {
	// Lacking counts the source's messages that the queue does not have. LastLacking has some of the highest.
	Lacking     uint64   `json:"lacking"`
	LastLacking []uint64 `json:"last_lacking,omitempty"`
}
