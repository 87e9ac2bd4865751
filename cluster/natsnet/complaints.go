package natsnet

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
	// A stranger is forgotten after strangerLifetime of silence.
	strangerLifetime = 5 * time.Second
	maxStrangers     = 16
)

type stranger struct {
	cause error
	heard time.Time
}

// complaints limits the log by cause, so that a frequent one hides no other.
type complaints struct {
	logger *slog.Logger
	known  map[error]*rate.Sometimes
	other  rate.Sometimes

	mu      sync.Mutex
	refused map[cluster.NodeID]stranger
}

func newComplaints(logger *slog.Logger) *complaints {
	c := &complaints{logger: logger, known: map[error]*rate.Sometimes{}, other: rate.Sometimes{Interval: logInterval}}
	c.refused = map[cluster.NodeID]stranger{}
	for _, cause := range []error{errTooLarge, errQueueFull, errStalled, errMalformed, errVersion, errForeign, errNoRoom} {
		c.known[cause] = &rate.Sometimes{Interval: logInterval}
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

func (c *complaints) noteStranger(peer cluster.NodeID, cause error, now time.Time) {
	if !errors.Is(cause, errVersion) && !errors.Is(cause, errForeign) || peer.Validate() != nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgetStrangers(now)
	if _, known := c.refused[peer]; known || len(c.refused) < maxStrangers {
		c.refused[peer] = stranger{cause, now}
	}
}

func (c *complaints) strangers(now time.Time) (sentences []string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.forgetStrangers(now)
	for _, peer := range slices.Sorted(maps.Keys(c.refused)) {
		sentences = append(sentences, fmt.Sprintf("refusing node %s: %v", peer, c.refused[peer].cause))
	}
	return sentences
}

func (c *complaints) forgetStrangers(now time.Time) {
	maps.DeleteFunc(c.refused, func(_ cluster.NodeID, s stranger) bool { return now.Sub(s.heard) > strangerLifetime })
}
