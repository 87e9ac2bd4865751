package wire

import (
	"bytes"
	"encoding/json"

	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// Policy is the settings that a group can override. Nil means not given.
type Policy struct {
	AckWait        *Duration   `json:"ack_wait,omitempty"`
	Backoff        *[]Duration `json:"backoff,omitempty"`
	MaxUnconfirmed *int        `json:"max_unconfirmed,omitempty"`
	// MaxDeliveries is zero for no limit.
	MaxDeliveries *int              `json:"max_deliveries,omitempty"`
	Rate          *queueconf.Rate   `json:"rate,omitempty"`
	OnDead        *queueconf.OnDead `json:"on_dead,omitempty"`
}

// Limits is the settings that bound what a queue keeps. Nil means not given.
type Limits struct {
	DedupWindow   *Duration            `json:"dedup_window,omitempty"`
	MaxAge        *Duration            `json:"max_age,omitempty"`
	MaxMessages   *int64               `json:"max_messages,omitempty"`
	MaxBytes      *int64               `json:"max_bytes,omitempty"`
	Retain        *queueconf.Retention `json:"retain,omitempty"`
	WhenFull      *queueconf.WhenFull  `json:"when_full,omitempty"`
	MaxPerSubject *int64               `json:"max_per_subject,omitempty"`
	KeepUnmatched *bool                `json:"keep_unmatched,omitempty"`
}

// Group is one entry of the groups setting: in JSON a name, or an object with a
// name and more.
type Group struct {
	Name    string   `json:"name"`
	Filters []string `json:"filters,omitempty"`
	From    Point    `json:"from,omitzero"`
	Policy
}

type groupObject Group

// Point is a place among a queue's messages.
type Point = queueconf.Point

// Conf converts a group to the engine's form.
func (g Group) Conf() queueconf.Group {
	return queueconf.Group{Name: g.Name, Filters: g.Filters, From: g.From, Policy: queueconf.Policy(g.Policy)}
}

// MarshalJSON implements json.Marshaler.
func (g Group) MarshalJSON() ([]byte, error) {
	if g.Policy == (Policy{}) && len(g.Filters) == 0 && g.From.IsZero() {
		return json.Marshal(g.Name)
	}
	return json.Marshal(groupObject(g))
}

// UnmarshalJSON implements json.Unmarshaler.
func (g *Group) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(data, []byte("{")) {
		return plainjson.Decode(data, (*groupObject)(g))
	}
	return json.Unmarshal(data, &g.Name)
}

// Settings is the request to create or update a queue. Nil means not given: the
// default in a create, and unchanged in an update. A zero limit is no limit. An
// update may not give Groups, which have operations of their own.
type Settings struct {
	Groups   []Group   `json:"groups,omitzero"`
	Subjects *[]string `json:"subjects,omitempty"`
	Limits
	Policy
}

// Limits and Policy have the same fields here as in queueconf, so they convert whole, and
// a setting that is added to only one of the two does not compile.

// Conf converts settings to the engine's form.
func (s Settings) Conf() queueconf.Settings {
	conf := queueconf.Settings{Subjects: s.Subjects, Limits: queueconf.Limits(s.Limits), Policy: queueconf.Policy(s.Policy)}
	if s.Groups != nil {
		conf.Groups = make([]queueconf.Group, len(s.Groups))
	}
	for i, g := range s.Groups {
		conf.Groups[i] = g.Conf()
	}
	return conf
}

// SettingsOf converts all but the groups from the engine's form.
func SettingsOf(conf queueconf.Settings) Settings {
	return Settings{Subjects: conf.Subjects, Limits: Limits(conf.Limits), Policy: Policy(conf.Policy)}
}

// Validate checks what is given, as far as that needs no cluster.
func (s Settings) Validate(prefix Prefix) error {
	err := s.Conf().Check()
	if err == nil && s.Subjects != nil {
		err = prefix.CheckCaptures(*s.Subjects)
	}
	if err != nil {
		return ErrorOf(err)
	}
	return nil
}

// Validate checks what is given.
func (p Policy) Validate() error { return Settings{Policy: p}.Validate(DefaultPrefix) }

// InfoRequest chooses the groups that a QueueInfo describes.
type InfoRequest struct {
	// Group, if given, is the only one.
	Group string `json:"group,omitempty"`
	// After is the name that the groups come after.
	After string `json:"after,omitempty"`
	// Limit is at most MaxPage, and is that if zero.
	Limit int `json:"limit,omitempty"`
}

// QueueInfo describes a queue. Its settings are at the top level, all given;
// the groups of the embedded Settings are hidden by Groups.
type QueueInfo struct {
	Name      string `json:"name"`
	Partition uint32 `json:"partition"`
	Primary   string `json:"primary"`
	Messages  uint64 `json:"messages"`
	Bytes     uint64 `json:"bytes"`
	LastSeq   uint64 `json:"last_seq"`
	// FirstSeq is the oldest kept message's.
	FirstSeq uint64 `json:"first_seq"`
	// Retained counts those of Messages that no group owes.
	Retained uint64 `json:"retained"`
	// Groups may be only some of GroupCount. Next is the After of the next page, or empty after the last.
	Groups     []GroupInfo `json:"groups"`
	GroupCount int         `json:"group_count"`
	Next       string      `json:"next,omitempty"`
	// Problem says why the queue is not ready, if NATS refuses one of its subscriptions.
	Problem string `json:"problem,omitempty"`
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
	// OldestAge is the longest that a ready, blocked or in flight message has been due.
	OldestAge Duration `json:"oldest_age"`
	Paused    bool     `json:"paused"`
	Filters   []string `json:"filters"`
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
	Name      string `json:"name"`
	Partition uint32 `json:"partition"`
	Primary   string `json:"primary"`
	// Groups has the first names, at most 256, and GroupCount counts all.
	Groups     []string `json:"groups"`
	GroupCount int      `json:"group_count,omitempty"`
	// Stream is set if the queue was made or changed through the JetStream API.
	Stream bool `json:"stream,omitempty"`
	// Messages and Bytes are nil if the answering node could not learn them.
	Messages *uint64 `json:"messages,omitempty"`
	Bytes    *uint64 `json:"bytes,omitempty"`
	// Retained counts those of Messages that no group owes.
	Retained uint64 `json:"retained,omitempty"`
	// Owed is nil then too, and may be at feature level 1 or while a very long queue is first counted.
	*Owed
	// Trouble has the gravest first.
	Trouble []Trouble `json:"trouble,omitempty"`
}

// Owed sums up what a queue's groups have not confirmed.
type Owed struct {
	// Backlog is the most messages that any group has neither confirmed nor given up as dead.
	Backlog uint64 `json:"backlog"`
	// Dead is the sum over the groups, and OldestAge the greatest.
	Dead      uint64   `json:"dead"`
	OldestAge Duration `json:"oldest_age"`
}

// OwedOrZero is for comparing queues.
func (q *QueueSummary) OwedOrZero() Owed {
	if q.Owed == nil {
		return Owed{}
	}
	return *q.Owed
}

// GroupAddRequest adds a group. Repeating it with equal filters and overrides succeeds.
type GroupAddRequest struct {
	From    Point    `json:"from,omitzero"`
	Filters []string `json:"filters,omitempty"`
	Policy
}

// Conf converts the request to the engine's form.
func (r GroupAddRequest) Conf(name string) queueconf.Group {
	return Group{Name: name, Filters: r.Filters, From: r.From, Policy: r.Policy}.Conf()
}

// Validate checks the request.
func (r GroupAddRequest) Validate() error {
	return GroupUpdateRequest{Filters: &r.Filters, Policy: r.Policy}.Validate()
}

// GroupUpdateRequest changes what it gives.
type GroupUpdateRequest struct {
	// Reset first drops all of the group's overrides. Its filters stay.
	Reset   bool      `json:"reset,omitempty"`
	Filters *[]string `json:"filters,omitempty"`
	Policy
}

// Conf converts the request to the engine's form.
func (r GroupUpdateRequest) Conf() queueconf.GroupChange {
	return queueconf.GroupChange{Reset: r.Reset, Filters: r.Filters, Policy: queueconf.Policy(r.Policy)}
}

// Validate checks the request.
func (r GroupUpdateRequest) Validate() error {
	if r.Filters != nil {
		if err := queueconf.CheckFilters(*r.Filters); err != nil {
			return ErrorOf(err)
		}
	}
	return r.Policy.Validate()
}

// SeekRequest has a group owe every kept message that it matches from a point on, and none before.
type SeekRequest struct {
	To *Point `json:"to"`
}

// SeekReply says where a seek has put a group.
type SeekReply struct {
	Seq uint64 `json:"seq"`
}
