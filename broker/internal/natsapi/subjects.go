package natsapi

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// requestSubject is the subject of a fetch or a confirm, taken apart.
type requestSubject struct {
	verb, group string
	// tail is whatever follows the group.
	tail string
}

func splitRequest(prefix wire.Prefix, subject string) (r requestSubject) {
	rest, _ := prefix.Cut(subject)
	r.verb, rest, _ = strings.Cut(rest, ".")
	_, rest, _ = strings.Cut(rest, ".")
	r.group, r.tail, _ = strings.Cut(rest, ".")
	return r
}

// deliveryRef is the tail of a delivery's reply subject, in base 36:
//
//	<group ID>.<seq>.<attempt>[.<last seq>]
//
// It names no node or partition, so it outlives a primary. The last seq is for a
// NATS message that holds many deliveries.
type deliveryRef struct {
	group       queue.GroupID
	first, last queue.Seq
	attempt     queue.Attempt
}

const refBase = 36

func (r deliveryRef) append(out []byte) []byte {
	out = strconv.AppendUint(append(out, '.'), uint64(r.group), refBase)
	out = strconv.AppendUint(append(out, '.'), uint64(r.first), refBase)
	out = strconv.AppendUint(append(out, '.'), uint64(r.attempt), refBase)
	if r.last != r.first {
		out = strconv.AppendUint(append(out, '.'), uint64(r.last), refBase)
	}
	return out
}

func parseDeliveryRef(tail string) (deliveryRef, bool) {
	var numbers [4]uint64
	count := 0
	for token := range strings.SplitSeq(tail, ".") {
		number, err := strconv.ParseUint(token, refBase, 64)
		if err != nil || count == len(numbers) {
			return deliveryRef{}, false
		}
		numbers[count] = number
		count++
	}
	r := deliveryRef{queue.GroupID(numbers[0]), queue.Seq(numbers[1]), queue.Seq(numbers[3]), queue.Attempt(numbers[2])}
	if count == 3 {
		r.last = r.first
	}
	return r, count >= 3
}

func groupToken(id queue.GroupID) wire.GroupToken {
	return binary.LittleEndian.AppendUint64(nil, uint64(id))
}

// parseGroupToken returns zero, which is no group's ID, for a token that groupToken did not make.
func parseGroupToken(token wire.GroupToken) queue.GroupID {
	if len(token) != 8 {
		return 0
	}
	return queue.GroupID(binary.LittleEndian.Uint64(token))
}
