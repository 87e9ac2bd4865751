package natsnet

import (
	"errors"
	"log/slog"
	"time"

	"golang.org/x/time/rate"

	"github.com/holdfast/holdfast/cluster"
)

// The reasons for which a message is not sent.
var (
	errClosed       = errors.New("the transport is closed")
	errDisconnected = errors.New("NATS is not connected")
	errTooLarge     = errors.New("the message is too large")
	errQueueFull    = errors.New("the peer's send queue is full")
	errStalled      = errors.New("the peer has stopped taking messages")
)

// The reasons for which a message is not taken.
var (
	errMalformed = errors.New("malformed message")
	errVersion   = errors.New("unknown peer protocol version")
	errForeign   = errors.New("message from another cluster")
	errNoRoom    = errors.New("too many partly received messages")
)

const complaintInterval = 30 * time.Second

// complaints limits the log by cause, so that a frequent one hides no other.
type complaints struct {
	logger *slog.Logger
	known  map[error]*rate.Sometimes
	other  rate.Sometimes
}

func newComplaints(logger *slog.Logger) *complaints {
	c := &complaints{logger: logger, known: map[error]*rate.Sometimes{}, other: rate.Sometimes{Interval: complaintInterval}}
	for _, cause := range []error{errTooLarge, errQueueFull, errStalled, errMalformed, errVersion, errForeign, errNoRoom} {
		c.known[cause] = &rate.Sometimes{Interval: complaintInterval}
	}
	return c
}

func (c *complaints) log(what string, peer cluster.NodeID, cause error) {
	limit := &c.other
	for known, itsLimit := range c.known {
		if errors.Is(cause, known) {
			limit = itsLimit
		}
	}
	limit.Do(func() { c.logger.Warn(what, "peer", peer, "error", cause) })
}
