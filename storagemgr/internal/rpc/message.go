package rpc

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr/internal/rpc/rpcpb"
)

// The bounds on one partition's requests in progress. A client applies them to what it
// sends, and a server to what all its clients send. Past them a request fails as Busy.
const (
	MaxRequests = 1024
	MaxBytes    = 128 << 20
)

// kind says what a message is for. The numbers travel between nodes.
type kind uint32

const (
	// From a client.
	kindOpen kind = iota + 1
	kindRequest
	kindPoll
	kindResend
	kindDone

	// From a server.
	kindOpened
	kindMissing
	kindAnswer
	kindAnswered
	// kindForgotten says that the server has no such session.
	kindForgotten
)

type (
	// sessionID is chosen by the client and token by the server, both at random.
	sessionID uint64
	token     uint64
	// tag is below MaxRequests.
	tag      uint32
	sequence uint64
	// copyNumber counts the times that a request, or an answer, has been sent.
	copyNumber uint32
)

// Failure says how a request went wrong. It is a set of bits, which travel between
// nodes, and zero means success. Each but Failed stands for the storage manager's error
// of the same name.
type Failure uint32

// The bits.
const (
	// Failed is for an error that is none of the others.
	Failed Failure = 1 << iota
	NotPrimary
	Busy
	NoRoom
	TooLarge
	OutcomeUnknown
	Damaged
	Reclaimed
	Closed
)

// Result is the end of a request.
type Result struct {
	Failure Failure
	// Data is the reply, or the text of the failure.
	Data []byte
}

func failed(failure Failure, format string, args ...any) Result {
	return Result{Failure: failure, Data: fmt.Appendf(nil, format, args...)}
}

// Message is what a Client and a Server exchange.
type Message struct {
	address
	kind    kind
	copy    copyNumber
	timeout time.Duration
	failure Failure
	payload []byte
}

// address names the request that a message is about.
type address struct {
	partition cluster.PartitionID
	lease     cluster.LeaseID
	session   sessionID
	token     token
	tag       tag
	sequence  sequence
}

// ForServer reports whether the message is for a Server, and not for a Client.
func (m Message) ForServer() bool { return m.kind < kindOpened }

var errMalformed = errors.New("malformed request message")

// Encode returns the message's parts, which share its payload's memory:
//
//	| header length: 2 bytes | header, an rpcpb.Header | payload |
func (m Message) Encode() [][]byte {
	header, err := proto.MarshalOptions{}.MarshalAppend(make([]byte, 2, 64), &rpcpb.Header{
		Kind:               uint32(m.kind),
		Partition:          uint32(m.partition),
		Lease:              uint64(m.lease),
		Session:            uint64(m.session),
		Token:              uint64(m.token),
		Tag:                uint32(m.tag),
		Sequence:           uint64(m.sequence),
		Copy:               uint32(m.copy),
		TimeoutNanoseconds: int64(m.timeout),
		Failure:            uint32(m.failure),
	})
	if err != nil {
		panic(fmt.Sprintf("encode a request message: %v", err))
	}
	binary.LittleEndian.PutUint16(header, uint16(len(header)-2))
	return [][]byte{header, m.payload}
}

// Decode checks and decodes a peer's message, which then shares raw's memory.
func Decode(raw []byte) (Message, error) {
	if len(raw) < 2 {
		return Message{}, fmt.Errorf("%w: it has no header", errMalformed)
	}
	end := 2 + int(binary.LittleEndian.Uint16(raw))
	if end > len(raw) {
		return Message{}, fmt.Errorf("%w: it ends inside its header", errMalformed)
	}
	var h rpcpb.Header
	if err := proto.Unmarshal(raw[2:end], &h); err != nil {
		return Message{}, fmt.Errorf("%w: %w", errMalformed, err)
	}
	m := Message{
		address: address{
			partition: cluster.PartitionID(h.GetPartition()),
			lease:     cluster.LeaseID(h.GetLease()),
			session:   sessionID(h.GetSession()),
			token:     token(h.GetToken()),
			tag:       tag(h.GetTag()),
			sequence:  sequence(h.GetSequence()),
		},
		kind:    kind(h.GetKind()),
		copy:    copyNumber(h.GetCopy()),
		timeout: time.Duration(h.GetTimeoutNanoseconds()),
		failure: Failure(h.GetFailure()),
		payload: raw[end:],
	}
	switch {
	case m.kind < kindOpen || m.kind > kindForgotten:
		return Message{}, fmt.Errorf("%w: unknown kind %d", errMalformed, m.kind)
	case m.tag >= MaxRequests:
		return Message{}, fmt.Errorf("%w: tag %d", errMalformed, m.tag)
	case m.timeout < 0:
		return Message{}, fmt.Errorf("%w: a timeout of %v", errMalformed, m.timeout)
	}
	return m, nil
}
