package delivery

import (
	"bytes"
	"encoding/json"
	"strconv"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

const (
	// maxPullBytes bounds a pull's body.
	maxPullBytes = 4 << 10
	// minHeartbeat is the shortest period of a pull's heartbeats, whatever it asks for.
	minHeartbeat = 5 * time.Millisecond
	// maxExpires keeps the end of a pull within the range of a queue.Instant.
	maxExpires = 100 * 365 * 24 * time.Hour
)

// pullRequest is the body of a pull, with Batch at least 1 and MaxBytes at least 0.
type pullRequest server.JSApiConsumerGetNextRequest

// parsePull reads nothing, a number or JSON. The status is empty unless the pull is refused.
func parsePull(body []byte) (pullRequest, status) {
	var r pullRequest
	switch body = bytes.TrimSpace(body); {
	case len(body) > maxPullBytes:
		return pullRequest{}, badRequest("a pull may have at most " + strconv.Itoa(maxPullBytes) + " bytes")
	case len(body) == 0, string(body) == "+NXT": // older clients send the word for an ack that also pulls
	case body[0] != '{':
		var err error
		if r.Batch, err = strconv.Atoi(string(body)); err != nil {
			return pullRequest{}, badRequest("a pull must be a number or JSON")
		}
	case json.Unmarshal(body, &r) != nil:
		// The decoder's error may quote the body, which cannot go in a header.
		return pullRequest{}, badRequest("invalid JSON")
	}
	var why string
	switch {
	case r.Heartbeat > 0 && r.Heartbeat > r.Expires/2:
		why = "heartbeat value too large"
	case r.MinPending != 0 || r.MinAckPending != 0:
		why = "Not a Overflow Priority consumer"
	case r.Id != "":
		why = "Not a Pinned Client Priority consumer"
	case r.Priority < 0 || r.Priority > 9:
		why = "Priority must be between 0 and 9"
	case r.Priority != 0 || r.Group != "":
		why = "Holdfast does not support priority groups"
	default:
		r.Batch, r.MaxBytes, r.Expires = max(r.Batch, 1), max(r.MaxBytes, 0), min(r.Expires, maxExpires)
		if r.Heartbeat = max(r.Heartbeat, 0); r.Heartbeat > 0 {
			r.Heartbeat = max(r.Heartbeat, minHeartbeat)
		}
		return r, ""
	}
	return pullRequest{}, badRequest(why)
}

// exceeds returns the status that refuses a pull beyond its consumer's limits, or "".
func (r *pullRequest) exceeds(c *server.ConsumerConfig) status {
	switch {
	case c.MaxRequestBatch > 0 && r.Batch > c.MaxRequestBatch:
		return exceeded("MaxRequestBatch", c.MaxRequestBatch)
	case c.MaxRequestExpires > 0 && r.Expires > c.MaxRequestExpires:
		return exceeded("MaxRequestExpires", c.MaxRequestExpires)
	case c.MaxRequestMaxBytes > 0 && r.MaxBytes > c.MaxRequestMaxBytes:
		return exceeded("MaxRequestMaxBytes", c.MaxRequestMaxBytes)
	}
	return ""
}
