package serve

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// request is the subject of a fetch or a confirm, taken apart.
type request struct {
	verb, group string
	// tail is whatever follows the group.
	tail string
}

func (s *Server) splitRequest(subject string) (r request) {
	rest, _ := s.prefix.Cut(subject)
	r.verb, rest, _ = strings.Cut(rest, ".")
	_, rest, _ = strings.Cut(rest, ".")
	r.group, r.tail, _ = strings.Cut(rest, ".")
	return r
}

// ticket is the tail of a delivery's reply subject, in base 36:
//
//	<group ID>.<seq>.<attempt>[.<last seq>]
//
// It names no node or partition, so it outlives a primary. The last seq is for a
// NATS message that holds many deliveries.
type ticket struct {
	group       queue.GroupID
	first, last queue.Seq
	attempt     queue.Attempt
}

const ticketBase = 36

func (t ticket) append(out []byte) []byte {
	out = strconv.AppendUint(append(out, '.'), uint64(t.group), ticketBase)
	out = strconv.AppendUint(append(out, '.'), uint64(t.first), ticketBase)
	out = strconv.AppendUint(append(out, '.'), uint64(t.attempt), ticketBase)
	if t.last != t.first {
		out = strconv.AppendUint(append(out, '.'), uint64(t.last), ticketBase)
	}
	return out
}

func parseTicket(tail string) (ticket, bool) {
	var numbers [4]uint64
	count := 0
	for token := range strings.SplitSeq(tail, ".") {
		number, err := strconv.ParseUint(token, ticketBase, 64)
		if err != nil || count == len(numbers) {
			return ticket{}, false
		}
		numbers[count] = number
		count++
	}
	t := ticket{queue.GroupID(numbers[0]), queue.Seq(numbers[1]), queue.Seq(numbers[3]), queue.Attempt(numbers[2])}
	if count == 3 {
		t.last = t.first
	}
	return t, count >= 3
}

func groupToken(id queue.GroupID) wire.GroupToken {
	return binary.LittleEndian.AppendUint64(nil, uint64(id))
}

// parseGroupToken returns zero, which is no group's ID, for a token of another's making.
func parseGroupToken(token wire.GroupToken) queue.GroupID {
	if len(token) != 8 {
		return 0
	}
	return queue.GroupID(binary.LittleEndian.Uint64(token))
}
