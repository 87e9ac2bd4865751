package queue

import "github.com/holdfast/holdfast/internal/wire"

// Outcome says what applying a record did.
type Outcome byte

// The outcomes. After any but the first two, the record stored nothing.
const (
	// Done means that the record took effect.
	Done Outcome = iota
	// Duplicate means that the put, batch or import was applied before.
	Duplicate
	// NoQueue means that the queue is gone, or is not in a state to take the record.
	NoQueue
	// NoGroup means that the group is gone.
	NoGroup
	// TooManyMessages means that the queue is at its MaxMessages.
	TooManyMessages
	// TooManyBytes means that the message would take the queue past its MaxBytes.
	TooManyBytes
	// TooManyIDs means that no more message IDs can be remembered.
	TooManyIDs
	// TooManyProducers means that no more producers can be remembered.
	TooManyProducers
	// OutOfOrder means that the batch or import is not the next, nor a known repeat.
	OutOfOrder
)

// Code is the error that a client is given for an outcome, or zero for none.
func (o Outcome) Code() wire.Code {
	return [...]wire.Code{
		NoQueue:          wire.CodeNoQueue,
		NoGroup:          wire.CodeNoGroup,
		TooManyMessages:  wire.CodeQueueFull,
		TooManyBytes:     wire.CodeQueueFull,
		TooManyIDs:       wire.CodeLimit,
		TooManyProducers: wire.CodeBusy,
		OutOfOrder:       wire.CodeOutOfOrder,
	}[o]
}

// Result is the answer to a record.
type Result struct {
	Outcome Outcome
	// Number is a put's seq, what was expected in place of something OutOfOrder,
	// or how many messages a purge or a revival touched.
	Number uint64
	// Reply is the reply to a batch that is Done or a Duplicate. It must not be changed.
	Reply []byte
}

// Append appends r's encoding to buffer.
func (r Result) Append(buffer []byte) []byte {
	e := encoder(buffer)
	e.byte(byte(r.Outcome))
	e.number(r.Number)
	e.raw(r.Reply)
	return e
}

// ReadResult decodes what Result.Append wrote. The result points into encoded.
func ReadResult(encoded []byte) (Result, error) {
	d := decoder{rest: encoded}
	r := Result{Outcome: Outcome(d.byte()), Number: d.number()}
	if d.failed || r.Outcome > OutOfOrder {
		return Result{}, ErrMalformed
	}
	r.Reply = d.rest
	return r, nil
}
