package peernet

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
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

const (
	logInterval = 30 * time.Second
	// A refused peer is forgotten after refusedLifetime of silence.
	refusedLifetime = 5 * time.Second
	maxRefused      = 16
)

type refusedPeer struct {
	cause error
	heard time.Time
}

// errorLog limits the log by cause, so that a frequent one hides no other. It also
// remembers which peers are being refused.
type errorLog struct {
	logger *slog.Logger
	known  map[error]*rate.Sometimes
	other  rate.Sometimes

	mu      sync.Mutex
	refused map[cluster.NodeID]refusedPeer
}

func newErrorLog(logger *slog.Logger) *errorLog {
	c := &errorLog{logger: logger, known: map[error]*rate.Sometimes{}, other: rate.Sometimes{Interval: logInterval}}
	c.refused = map[cluster.NodeID]refusedPeer{}
	for _, cause := range []error{errTooLarge, errQueueFull, errStalled, errMalformed, errVersion, errForeign, errNoRoom} {
		c.known[cause] = &rate.Sometimes{Interval: logInterval}
	}
	return c
}

func (c *errorLog) log(what string, peer cluster.NodeID, cause error) {
	limit := &c.other
	for known, itsLimit := range c.known {
		if errors.Is(cause, known) {
			limit = itsLimit
		}
	}
	limit.Do(func() { c.logger.Warn(what, "peer", peer, "error", cause) })
}

func (c *errorLog) noteRefused(peer cluster.NodeID, cause error, now time.Time) {
	if !errors.Is(cause, errVersion) && !errors.Is(cause, errForeign) || peer.Validate() != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expireRefused(now)
	if _, known := c.refused[peer]; known || len(c.refused) < maxRefused {
		c.refused[peer] = refusedPeer{cause, now}
	}
}

func (c *errorLog) describeRefused(now time.Time) (sentences []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expireRefused(now)
	for _, peer := range slices.Sorted(maps.Keys(c.refused)) {
		sentences = append(sentences, fmt.Sprintf("refusing node %s: %v", peer, c.refused[peer].cause))
	}
	return sentences
}

func (c *errorLog) expireRefused(now time.Time) {
	maps.DeleteFunc(c.refused, func(_ cluster.NodeID, s refusedPeer) bool { return now.Sub(s.heard) > refusedLifetime })
}
