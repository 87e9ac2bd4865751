package wire

import (
	"encoding/binary"
	"iter"
	"math"
	"time"
)

// The bounds of batched puts.
const (
	// MaxBatchPuts is the most puts in one batch.
	MaxBatchPuts = 4096
	// ProducerWindow is the most batches that a producer may have unanswered.
	ProducerWindow = 64
	// ProducerPatience is the longest that a client may go on sending one batch.
	// A queue remembers a producer for ten minutes, and the gap allows for the nodes'
	// clocks to differ.
	ProducerPatience = 2 * time.Minute
)

// ProducerID names one ordered stream of puts. It is random.
type ProducerID [16]byte

// PutBatch is many puts in one request. A producer numbers its puts from zero,
// and sends a batch again, with the same First and the same puts, until it has
// the batch's outcomes.
//
// For each producer the queue keeps, as replicated state: next, the counter that
// it expects; the outcomes of the batches from Settled on, at most the last
// ProducerWindow; and whether a Strict producer has had a refusal. When a batch
// is applied:
//
//   - An unknown producer, new or forgotten, starts with next = Settled. That is
//     safe because none is forgotten within ProducerPatience. A partition that
//     can remember no more producers answers a new one with CodeBusy instead.
//   - First == next: each put is stored, found to be a duplicate by its
//     Nats-Msg-Id, or refused. All three use up its counter, so a refusal is final
//     and the puts behind it go on. With Strict they do not: after one refusal,
//     every later put of the producer is refused with CodeEarlierRefused, so what
//     is stored is a prefix of what was sent.
//   - First < next: nothing is stored, and the reply is the remembered outcomes,
//     the same as the first time. If there are none for First, CodeOutOfOrder.
//   - First > next: CodeOutOfOrder. An earlier batch was lost or turned away, and
//     the client sends everything again from Settled.
//
// The reply is the outcomes (AppendOutcomes), after commit. Or it is an error
// reply for the whole batch, which uses up no counter and says nothing about other
// copies of it. A batch with a put that fails CheckPut gets such an error; clients
// run the same check first. So only what depends on the queue's state or settings, such
// as CodeQueueFull, is an outcome.
//
// A put's HeaderSubject, if it has one, is the subject to store it under.
//
// A batch of no puts is a probe, sent when replies are overdue. It changes
// nothing, and is answered with no outcomes, behind the replies to all batches
// that came before it. Whatever is still unanswered then has been lost.
//
//	version:1 flags:1 producer:16 first:8 settled:8 { headers:field body:field }…
//
// Fixed-width numbers are little-endian; a field is a uvarint length and its bytes.
type PutBatch struct {
	Producer ProducerID
	Strict   bool
	// First is the counter of the first put.
	First uint64
	// Settled is the lowest counter whose outcome the producer lacks. It is at most First.
	Settled uint64

	// Count is the number of puts. DecodePutBatch sets it.
	Count int
	puts  []byte
}

// PutBatchHeaderSize is the length of a batch of no puts.
const PutBatchHeaderSize = 34

const flagStrict = 1

// AppendHeader starts the batch's encoding. AppendPut continues it.
func (b PutBatch) AppendHeader(out []byte) []byte {
	var flags byte
	if b.Strict {
		flags = flagStrict
	}
	out = append(append(out, BatchVersion, flags), b.Producer[:]...)
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(out, b.First), b.Settled)
}

// AppendPut adds one put to an encoded batch.
func AppendPut(out []byte, headers Headers, body []byte) []byte {
	return appendField(appendField(out, headers), body)
}

// DecodePutBatch checks the structure of all of data. The result points into it.
func DecodePutBatch(data []byte) (PutBatch, error) {
	r, err := open(data, "put batch")
	if err != nil {
		return PutBatch{}, err
	}
	flags := r.Byte()
	b := PutBatch{Strict: flags == flagStrict}
	copy(b.Producer[:], r.Take(len(b.Producer)))
	b.First, b.Settled = r.Fixed(), r.Fixed()
	for b.puts = r.Rest; r.More(); b.Count++ {
		r.headers()
		r.Field()
	}
	switch {
	case r.Failed || flags > flagStrict || b.Settled > b.First || b.First > math.MaxInt64:
		return PutBatch{}, malformed("put batch")
	case b.Count > MaxBatchPuts:
		return PutBatch{}, Errorf(CodeLimit, "the batch has %d puts, and the limit is %d", b.Count, MaxBatchPuts)
	}
	return b, nil
}

// Puts yields the headers and body of each put of a decoded batch.
func (b PutBatch) Puts() iter.Seq2[Headers, []byte] {
	return func(yield func(Headers, []byte) bool) {
		for r := readerOf(b.puts); r.More(); {
			if !yield(r.Field(), r.Field()) {
				return
			}
		}
	}
}

// Outcome is what became of Count neighbouring puts of a batch: they have the
// sequence numbers from Seq up, or were all refused for one reason.
type Outcome struct {
	Count     int
	Seq       uint64
	Duplicate bool
	Refusal   Code
	// Detail, if not empty, is the refusal's description. It is sent only in answer to a
	// batch that uses feature level 2, since older clients cannot read it.
	Detail string
}

// kindDetailed is added to the kind of an outcome that has a Detail.
const kindDetailed = 1 << 16

// AddOutcome appends next to runs, or makes the last run longer if it can.
func AddOutcome(runs []Outcome, next Outcome) []Outcome {
	if len(runs) > 0 {
		last := &runs[len(runs)-1]
		follows := next.Refusal != 0 || next.Seq == last.Seq+uint64(last.Count)
		if follows && next.Refusal == last.Refusal && next.Duplicate == last.Duplicate && next.Detail == last.Detail {
			last.Count += next.Count
			return runs
		}
	}
	return append(runs, next)
}

// AppendOutcomes encodes the reply to a PutBatch. Kind is 0 for stored, 1 for
// duplicate, and otherwise the refusal's Code, plus 65536 if a detail follows.
//
//	version:1 { count:uvarint kind:uvarint seq:uvarint [detail:field] }…
func AppendOutcomes(out []byte, runs []Outcome) []byte {
	out = append(out, BatchVersion)
	for _, run := range runs {
		kind := uint64(run.Refusal)
		if run.Duplicate {
			kind = 1
		}
		if run.Detail != "" {
			kind += kindDetailed
		}
		out = binary.AppendUvarint(binary.AppendUvarint(binary.AppendUvarint(out, uint64(run.Count)), kind), run.Seq)
		if run.Detail != "" {
			out = appendField(out, run.Detail)
		}
	}
	return out
}

// DecodeOutcomes reads the reply to a PutBatch of count puts, or returns the *Error that it holds.
func DecodeOutcomes(data []byte, count int) ([]Outcome, error) {
	if err := ReplyError(data); err != nil {
		return nil, err
	}
	r, err := open(data, "put batch's reply")
	if err != nil {
		return nil, err
	}
	var runs []Outcome
	for r.More() {
		run := Outcome{Count: int(r.UpTo(uint64(count)))}
		kind := r.UpTo(kindDetailed + math.MaxUint16)
		if kind == 1 {
			run.Duplicate = true
		} else {
			run.Refusal = Code(kind % kindDetailed)
		}
		run.Seq = r.Uvarint()
		if kind >= kindDetailed {
			run.Detail = string(r.Field())
			r.Require(run.Detail != "" && run.Refusal > 1)
		}
		if run.Count == 0 || run.Refusal == 0 && run.Seq == 0 {
			r.Fail()
		}
		count -= run.Count
		runs = append(runs, run)
	}
	if r.Failed || count != 0 {
		return nil, malformed("put batch's reply")
	}
	return runs, nil
}
