package wire

import (
	"cmp"
	"slices"
	"strconv"
	"time"
)

// PutReply has the shape of JetStream's publish acknowledgement.
type PutReply struct {
	Queue     string `json:"stream"`
	Seq       uint64 `json:"seq"`
	Duplicate bool   `json:"duplicate,omitempty"`
}

// Append encodes r with no allocation. Of what a queue's name may hold, only a quote needs escaping.
func (r PutReply) Append(out []byte) []byte {
	out = append(out, `{"stream":"`...)
	for _, c := range []byte(r.Queue) {
		if c == '"' {
			out = append(out, '\\')
		}
		out = append(out, c)
	}
	out = append(out, `","seq":`...)
	out = strconv.AppendUint(out, r.Seq, 10)
	if r.Duplicate {
		out = append(out, `,"duplicate":true`...)
	}
	return append(out, '}')
}

// FetchRequest asks for messages. The first is sent even if it is larger than MaxBytes.
type FetchRequest struct {
	Batch    int   `json:"batch,omitempty"`
	MaxBytes int64 `json:"max_bytes,omitempty"`
	// Wait is for the first message. "0s" does not wait.
	Wait *Duration `json:"wait,omitempty"`
}

// Limits checks the request and fills in the defaults.
func (r FetchRequest) Limits() (batch int, maxBytes int64, wait time.Duration, err error) {
	wait = DefaultFetchWait
	if r.Wait != nil {
		wait = time.Duration(*r.Wait)
	}
	switch {
	case r.Batch < 0 || r.MaxBytes < 0:
		err = Errorf(CodeBadRequest, "batch and max_bytes cannot be negative")
	case r.Batch > MaxFetchBatch:
		err = Errorf(CodeLimit, "batch is %d, and the limit is %d", r.Batch, MaxFetchBatch)
	case wait > MaxFetchWait:
		err = Errorf(CodeLimit, "wait is %s, and the limit is %s", Duration(wait), Duration(MaxFetchWait))
	}
	return cmp.Or(r.Batch, DefaultFetchBatch), cmp.Or(r.MaxBytes, DefaultFetchBytes), wait, err
}

// PageRequest asks for messages in order of sequence number.
type PageRequest struct {
	// From is the lowest sequence number wanted.
	From uint64 `json:"from,omitempty"`
	// Limit is DefaultPage if zero, and at most MaxPage.
	Limit int `json:"limit,omitempty"`
}

// PageSize checks the limit of a request for a page, and fills in the default.
func PageSize(limit int) (int, error) {
	if limit < 0 || limit > MaxPage {
		return 0, Errorf(CodeLimit, "limit is %d, and must be from 1 to %d", limit, MaxPage)
	}
	return cmp.Or(limit, DefaultPage), nil
}

// MessagePage is part of a list of messages. It may be cut short to fit max_payload, and
// even be empty if a search has found nothing in one step.
type MessagePage struct {
	Messages []StoredMessage `json:"messages"`
	// Next is the From of the next page, or zero after the last.
	Next uint64 `json:"next,omitempty"`
}

// StoredMessage is a message that is looked at and not consumed.
type StoredMessage struct {
	Seq     uint64              `json:"seq"`
	Time    time.Time           `json:"time"`
	Subject string              `json:"subject"`
	Headers map[string][]string `json:"headers,omitempty"`
	// Body is base64 in JSON. It is shorter than Size if the whole does not fit in a reply.
	Body       []byte `json:"body"`
	Size       int    `json:"size"`
	Deliveries uint32 `json:"deliveries,omitempty"`
	// Reason says why a dead message is dead.
	Reason   string `json:"reason,omitempty"`
	Priority uint8  `json:"priority,omitempty"`
	// State is given with a group.
	State State `json:"state,omitempty"`
	// Due is when its delay or back-off ends.
	Due time.Time `json:"due,omitzero"`
}

// DeadRequest chooses dead messages: those listed, or all.
type DeadRequest struct {
	Seqs []uint64 `json:"seqs,omitempty"`
	All  bool     `json:"all,omitempty"`
}

// Validate refuses a request that chooses both ways, or neither.
func (r DeadRequest) Validate() error {
	if r.All == (len(r.Seqs) > 0) {
		return Errorf(CodeBadRequest, `give either "seqs", a list of sequence numbers, or "all":true`)
	}
	return nil
}

// SeqsRequest chooses messages by sequence number, at most MaxPage of them.
type SeqsRequest struct {
	Seqs []uint64 `json:"seqs"`
}

// Validate checks the request.
func (r SeqsRequest) Validate() error {
	switch {
	case len(r.Seqs) == 0 || slices.Contains(r.Seqs, 0):
		return Errorf(CodeBadRequest, `give "seqs", a list of sequence numbers, which start at 1`)
	case len(r.Seqs) > MaxPage:
		return Errorf(CodeLimit, "there are %d sequence numbers, and the limit is %d", len(r.Seqs), MaxPage)
	}
	return nil
}

// PurgeRequest deletes all messages, or only those whose subjects match a pattern.
type PurgeRequest struct {
	// Subject is refused if it is given and empty, since a mistake would delete everything.
	Subject *string `json:"subject,omitempty"`
}

// Count says how many messages an operation changed.
type Count struct {
	Count uint64 `json:"count"`
}

// Done is the reply of an operation that has nothing else to say.
type Done struct {
	OK bool `json:"ok"`
}
