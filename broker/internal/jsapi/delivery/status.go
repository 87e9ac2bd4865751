package delivery

import (
	"fmt"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

// status is the code and the description of a message that has only a header.
type status string

const (
	statusHeartbeat       status = "100 Idle Heartbeat"
	statusFlowControl     status = "100 FlowControl Request"
	statusNoMessages      status = "404 No Messages"
	statusTimeout         status = "408 Request Timeout"
	statusBatchCompleted  status = "409 Batch Completed"
	statusExceedsMaxBytes status = "409 Message Size Exceeds MaxBytes"
	statusMaxWaiting      status = "409 Exceeded MaxWaiting"
	statusPushBased       status = "409 Consumer is push based"
	statusDeleted         status = "409 Consumer Deleted"
	statusNewPrimary      status = "409 Leadership Change"
	statusShutdown        status = "409 Server Shutdown"
	statusRequiredLevel   status = "412 Required Api Level"
	statusNoResponders    status = "503"
)

func badRequest(why string) status { return status("400 Bad Request - " + why) }

func exceeded(limit string, value any) status {
	return status(fmt.Sprintf("409 Exceeded %s of %v", limit, value))
}

func (s status) header() []byte { return fmt.Appendf(nil, "NATS/1.0 %s\r\n\r\n", s) }

// withRest says how much of a pull was not sent, which the client is then free to ask for again.
func (s status) withRest(messages, bytes int) []byte {
	return fmt.Appendf(nil, "NATS/1.0 %s\r\n%s: %d\r\n%s: %d\r\n\r\n",
		s, server.JSPullRequestPendingMsgs, messages, server.JSPullRequestPendingBytes, bytes)
}

// position is a consumer's latest delivery.
type position struct {
	// number counts the consumer's deliveries.
	number uint64
	seq    queue.Seq
}

// beyondAll is a position that no client has seen, with a number that every client can parse. A
// heartbeat that has it makes an ordered push consumer start again from the last message it got.
var beyondAll = position{number: 1<<53 - 1}

// heartbeat names the flow control request that is unanswered, if there is one.
func heartbeat(at position, unanswered string) []byte {
	header := fmt.Appendf(nil, "NATS/1.0 %s\r\n%s: %d\r\n%s: %d\r\n", statusHeartbeat, server.JSLastConsumerSeq, at.number, server.JSLastStreamSeq, at.seq)
	if unanswered != "" {
		header = fmt.Appendf(header, "%s: %s\r\n", server.JSConsumerStalled, unanswered)
	}
	return append(header, "\r\n"...)
}
