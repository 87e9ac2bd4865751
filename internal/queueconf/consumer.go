package queueconf

import (
	"encoding/json"
	"time"
)

// Consumer is what a group has beyond its settings if it was made or changed through the JetStream API.
type Consumer struct {
	// Config is the consumer's configuration as that API gives it back.
	Config  json.RawMessage `json:"config"`
	Created time.Time       `json:"created"`
	// Pushes is set if it counts as unused as soon as it has no subscriber, whatever is unconfirmed.
	Pushes bool `json:"pushes,omitempty"`
	ConsumerRules
}

// ConsumerRules is the part of a Consumer that the primary goes by.
type ConsumerRules struct {
	Confirms Confirms `json:"confirms,omitempty"`
	// AckWaits, if given, has the ack_wait of each delivery in turn. The last repeats.
	AckWaits []time.Duration `json:"ack_waits,omitempty"`
	// PausedUntil pauses the group until then.
	PausedUntil time.Time `json:"paused_until,omitzero"`
	// IdleLimit, if not zero, removes the group once nobody has used it for so long.
	IdleLimit time.Duration `json:"idle_limit,omitempty"`
}

// Confirms says what confirms a message.
type Confirms string

// The ways to confirm.
const (
	// ConfirmEach needs a confirm for each message.
	ConfirmEach Confirms = ""
	// ConfirmEarlier lets a confirm stand for all earlier messages too.
	ConfirmEarlier Confirms = "earlier"
	// ConfirmNone takes a message for confirmed once it has been sent.
	ConfirmNone Confirms = "none"
)
