package wire

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// Policy is the settings that a group can override. Nil means not given.
type Policy struct {
	AckWait        *Duration   `json:"ack_wait,omitempty"`
	Backoff        *[]Duration `json:"backoff,omitempty"`
	MaxUnconfirmed *int        `json:"max_unconfirmed,omitempty"`
	// MaxDeliveries is zero for no limit.
	MaxDeliveries *int `json:"max_deliveries,omitempty"`
}

// Over returns p, with what it does not give taken from base.
func (p Policy) Over(base Policy) Policy {
	return Policy{
		AckWait:        cmp.Or(p.AckWait, base.AckWait),
		Backoff:        cmp.Or(p.Backoff, base.Backoff),
		MaxUnconfirmed: cmp.Or(p.MaxUnconfirmed, base.MaxUnconfirmed),
		MaxDeliveries:  cmp.Or(p.MaxDeliveries, base.MaxDeliveries),
	}
}

// Validate checks what is given.
func (p Policy) Validate() error {
	const most = 1<<31 - 1
	switch {
	case p.AckWait != nil && *p.AckWait <= 0:
		return Errorf(CodeBadSettings, "ack_wait must be more than zero")
	case p.Backoff != nil && len(*p.Backoff) > MaxBackoff:
		return Errorf(CodeLimit, "backoff has %d steps, and the limit is %d; the last one repeats", len(*p.Backoff), MaxBackoff)
	case p.MaxUnconfirmed != nil && (*p.MaxUnconfirmed < 1 || *p.MaxUnconfirmed > most):
		return Errorf(CodeBadSettings, "max_unconfirmed must be from 1 to %d", most)
	case p.MaxDeliveries != nil && (*p.MaxDeliveries < 0 || *p.MaxDeliveries > most):
		return Errorf(CodeBadSettings, "max_deliveries must be from 1 to %d, or 0 for no limit", most)
	}
	return nil
}

// Group is one entry of the groups setting: in JSON a name, or an object with a
// name and overrides.
type Group struct {
	Name string `json:"name"`
	Policy
}

type groupObject Group

// MarshalJSON implements json.Marshaler.
func (g Group) MarshalJSON() ([]byte, error) {
	if g.Policy == (Policy{}) {
		return json.Marshal(g.Name)
	}
	return json.Marshal(groupObject(g))
}

// UnmarshalJSON implements json.Unmarshaler.
func (g *Group) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		return decodeStrictly(data, (*groupObject)(g))
	}
	return json.Unmarshal(data, &g.Name)
}

// Settings is the request to create or update a queue. Nil means not given: the
// default in a create, and unchanged in an update. A zero limit is no limit. An
// update may not give Groups, which have operations of their own.
type Settings struct {
	Groups      []Group   `json:"groups,omitzero"`
	Subjects    *[]string `json:"subjects,omitempty"`
	DedupWindow *Duration `json:"dedup_window,omitempty"`
	MaxAge      *Duration `json:"max_age,omitempty"`
	MaxMessages *int64    `json:"max_messages,omitempty"`
	MaxBytes    *int64    `json:"max_bytes,omitempty"`
	Policy
}

// DefaultSettings gives every setting.
func DefaultSettings() Settings {
	return Settings{
		Groups: []Group{{Name: DefaultGroup}}, Subjects: &[]string{}, DedupWindow: new(Duration(DefaultDedupWindow)),
		MaxAge: new(Duration), MaxMessages: new(int64), MaxBytes: new(int64),
		Policy: Policy{
			AckWait: new(Duration(DefaultAckWait)), Backoff: &[]Duration{},
			MaxUnconfirmed: new(DefaultMaxUnconfirmed), MaxDeliveries: new(int),
		},
	}
}

// Over returns s, with what it does not give taken from base. Groups and subjects
// come out sorted, so that equal settings have equal encodings.
func (s Settings) Over(base Settings) Settings {
	if s.Groups == nil {
		s.Groups = base.Groups
	}
	s.Groups = slices.Clone(s.Groups)
	slices.SortFunc(s.Groups, func(a, b Group) int { return strings.Compare(a.Name, b.Name) })
	if s.Subjects = cmp.Or(s.Subjects, base.Subjects); s.Subjects != nil {
		s.Subjects = new(append([]string{}, *s.Subjects...))
		slices.Sort(*s.Subjects)
	}
	s.DedupWindow = cmp.Or(s.DedupWindow, base.DedupWindow)
	s.MaxAge = cmp.Or(s.MaxAge, base.MaxAge)
	s.MaxMessages = cmp.Or(s.MaxMessages, base.MaxMessages)
	s.MaxBytes = cmp.Or(s.MaxBytes, base.MaxBytes)
	s.Policy = s.Policy.Over(base.Policy)
	return s
}

// Validate checks what is given, as far as that needs no other queue.
func (s Settings) Validate(prefix Prefix) error {
	switch {
	case s.Groups != nil && len(s.Groups) == 0:
		return Errorf(CodeBadSettings, "a queue needs at least one group, or nothing could read it")
	case len(s.Groups) > MaxGroups:
		return Errorf(CodeLimit, "there are %d groups, and the limit is %d", len(s.Groups), MaxGroups)
	case s.MaxMessages != nil && *s.MaxMessages < 0:
		return Errorf(CodeBadSettings, "max_messages cannot be negative; 0 is no limit")
	case s.MaxBytes != nil && *s.MaxBytes < 0:
		return Errorf(CodeBadSettings, "max_bytes cannot be negative; 0 is no limit")
	}
	for i, group := range s.Groups {
		if err := cmp.Or(CheckGroupName(group.Name), group.Validate()); err != nil {
			return err
		}
		if slices.ContainsFunc(s.Groups[:i], func(g Group) bool { return g.Name == group.Name }) {
			return Errorf(CodeBadSettings, "group %q is named twice", group.Name)
		}
	}
	if s.Subjects != nil {
		if err := checkSubjects(prefix, *s.Subjects); err != nil {
			return err
		}
	}
	return s.Policy.Validate()
}

func checkSubjects(prefix Prefix, subjects []string) error {
	if len(subjects) > MaxSubjects {
		return Errorf(CodeLimit, "there are %d subjects, and the limit is %d; use wildcards", len(subjects), MaxSubjects)
	}
	for i, subject := range subjects {
		if err := prefix.CheckCapture(subject); err != nil {
			return err
		}
		for _, earlier := range subjects[:i] {
			if Overlap(earlier, subject) {
				return Errorf(CodeSubjectOverlap, "subjects %q and %q overlap, so a message would be stored twice", earlier, subject)
			}
		}
	}
	return nil
}

// QueueInfo describes a queue. Its settings are at the top level, all given;
// the groups of the embedded Settings are hidden by Groups.
type QueueInfo struct {
	Name      string      `json:"name"`
	Partition uint32      `json:"partition"`
	Primary   string      `json:"primary"`
	Messages  uint64      `json:"messages"`
	Bytes     uint64      `json:"bytes"`
	LastSeq   uint64      `json:"last_seq"`
	Groups    []GroupInfo `json:"groups"`
	Settings
}

// GroupInfo describes a group. Its Policy holds only what the group overrides.
type GroupInfo struct {
	Name     string `json:"name"`
	Ready    uint64 `json:"ready"`
	Delayed  uint64 `json:"delayed"`
	InFlight uint64 `json:"in_flight"`
	Blocked  uint64 `json:"blocked"`
	Dead     uint64 `json:"dead"`
	// OldestAge is that of the oldest message that is neither confirmed nor dead.
	OldestAge Duration `json:"oldest_age"`
	Paused    bool     `json:"paused"`
	Policy
}

// ListRequest asks for queues in order of name.
type ListRequest struct {
	// After is the name that the page comes after.
	After string `json:"after,omitempty"`
	// Limit is DefaultPage if zero, and at most MaxPage.
	Limit int `json:"limit,omitempty"`
}

// QueueList is a page of queues. It may be cut short to fit max_payload.
type QueueList struct {
	Queues []QueueSummary `json:"queues"`
	Total  int            `json:"total"`
	// Next is the After of the next page, or empty after the last.
	Next string `json:"next,omitempty"`
}

// QueueSummary is a queue's line in a list.
type QueueSummary struct {
	Name      string   `json:"name"`
	Partition uint32   `json:"partition"`
	Primary   string   `json:"primary"`
	Groups    []string `json:"groups"`
	// Messages and Bytes are nil if the answering node could not learn them.
	Messages *uint64 `json:"messages,omitempty"`
	Bytes    *uint64 `json:"bytes,omitempty"`
}

// Where a new group starts.
const (
	FromOldest = "oldest" // the oldest kept message; the default
	FromNow    = "now"
)

// GroupAddRequest adds a group. Repeating it with equal overrides succeeds.
type GroupAddRequest struct {
	From string `json:"from,omitempty"`
	Policy
}

// Validate checks the request.
func (r GroupAddRequest) Validate() error {
	if r.From != "" && r.From != FromOldest && r.From != FromNow {
		return Errorf(CodeBadRequest, "from is %.40q, and must be %q or %q", r.From, FromOldest, FromNow)
	}
	return r.Policy.Validate()
}

// GroupUpdateRequest changes the overrides that it gives.
type GroupUpdateRequest struct {
	// Reset first drops all of the group's overrides.
	Reset bool `json:"reset,omitempty"`
	Policy
}
