package queueconf

import (
	"encoding/json"
	"time"
)

// Stream is what a queue has beyond its Settings if it was made or changed through the JetStream API.
type Stream struct {
	// Config is the stream's configuration as that API gives it back.
	Config  json.RawMessage `json:"config"`
	Created time.Time       `json:"created"`
	StreamRules
}

// StreamRules is the part of a Stream that the queue's state goes by.
type StreamRules struct {
	// FirstSeq, if not zero, is the sequence number of a new queue's first message.
	FirstSeq uint64 `json:"first_seq,omitempty"`
	// Sealed refuses every put and every removal that is asked for.
	Sealed bool `json:"sealed,omitempty"`
	// RefusePerSubject refuses a put beyond max_per_subject, which would otherwise remove the subject's oldest.
	RefusePerSubject bool `json:"refuse_per_subject,omitempty"`
	// MarkerTTL, if not zero, is the age limit of the marker that is put when a subject's last message expires.
	MarkerTTL time.Duration `json:"marker_ttl,omitempty"`
}
