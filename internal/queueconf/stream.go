package queueconf

import (
	"encoding/json"
	"time"
)

// Stream is what a queue has beyond its Settings if it was made or changed through the JetStream API.
type Stream struct {
	// Config is the stream's configuration as that API gives it back.
	Config      json.RawMessage `json:"config"`
	AllowDirect bool            `json:"allow_direct,omitempty"`
	StreamRules
	PutRules
}

// PutRules is the part of a Stream that decides how a put is taken, before it reaches the log.
type PutRules struct {
	// NoAck leaves what is published on the stream's subjects unanswered.
	NoAck          bool `json:"no_ack,omitempty"`
	AllowRollup    bool `json:"allow_rollup,omitempty"`
	AllowTTL       bool `json:"allow_ttl,omitempty"`
	AllowSchedules bool `json:"allow_schedules,omitempty"`
	// MaxMessageSize, if above zero, bounds a message's headers and body together.
	MaxMessageSize int `json:"max_message_size,omitempty"`
	// InMemory counts a message's bytes as JetStream's memory storage does. It is synced all the same.
	InMemory bool `json:"in_memory,omitempty"`
}

// StreamRules is the part of a Stream that the queue's state goes by.
type StreamRules struct {
	// FirstSeq, if not zero, is the sequence number of a new queue's first message.
	FirstSeq uint64 `json:"first_seq,omitempty"`
	// Sealed refuses every put and every removal that is asked for.
	Sealed bool `json:"sealed,omitempty"`
	// DenyDelete and DenyPurge each refuse one kind of removal.
	DenyDelete bool `json:"deny_delete,omitempty"`
	DenyPurge  bool `json:"deny_purge,omitempty"`
	// RefusePerSubject refuses a put beyond max_per_subject, which would otherwise remove the subject's oldest.
	RefusePerSubject bool `json:"refuse_per_subject,omitempty"`
	// MarkerTTL, if not zero, is the age limit of the marker that is put when a subject's last message expires.
	MarkerTTL time.Duration `json:"marker_ttl,omitempty"`
}
