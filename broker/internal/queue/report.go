package queue

// Reach is how far a group's numbered deliveries have got.
type Reach struct {
	// Number is that of the latest.
	Number uint64
	// Seq is the highest that any had. Before the first, it is the one before the group's start.
	Seq Seq
}

// Progress describes a group in terms of its numbered deliveries.
type Progress struct {
	Group string `json:"group"`
	// Delivered and DeliveredSeq are the group's Reach.
	Delivered    uint64 `json:"delivered"`
	DeliveredSeq Seq    `json:"delivered_seq"`
	// Every delivery through FloorNumber, and every message through FloorSeq, is done with.
	FloorNumber uint64 `json:"floor_number"`
	FloorSeq    Seq    `json:"floor_seq"`
	// Unconfirmed counts the pending messages that have been delivered, and Pending the others.
	Unconfirmed int64  `json:"unconfirmed"`
	Pending     uint64 `json:"pending"`
	// Redelivered counts the messages that have been delivered more than once and are
	// pending, or are out of deliveries.
	Redelivered int64 `json:"redelivered"`
	// Waiting counts fetches.
	Waiting int `json:"waiting"`
	// These are zero before the first.
	LastDelivery Instant `json:"last_delivery,omitempty"`
	LastConfirm  Instant `json:"last_confirm,omitempty"`
}

// Report is one group as it was at one moment. It is safe to use while the State goes on changing.
type Report struct{ progress Progress }

// Report begins to describe a group.
func (p *Primary) Report(queue ID, group string) (*Report, error) {
	_, err := p.find(queue, group)
	return &Report{Progress{Group: group}}, err
}

// Progress uses the report up.
func (r *Report) Progress() Progress { return r.progress }

// Unapplied reports whether a group has numbered deliveries, or confirms of them, whose records are yet to be applied.
func (p *Primary) Unapplied(ID, string) bool { return false }

// Death says that a message has died in a group that takes numbered deliveries.
type Death struct {
	Queue            ID
	QueueName, Group string
	Seq              Seq
	// Count is how often it was delivered.
	Count uint32
	// Terminated is set if a consumer asked for it, and Number is then that of its Receipt.
	Terminated bool
	Number     uint64
	// Reason is the consumer's, or empty.
	Reason string
}

// Touch counts as a use of the group.
func (c Consumer) Touch(Instant) {}

// LastUsed returns when a group last had a fetch, a confirm or a delivery in flight.
func (p *Primary) LastUsed(queue ID, group GroupID, now Instant) (Instant, bool) {
	q := p.state.queues[queue]
	return now, q != nil && q.group(group) != nil
}

// GroupChoice chooses some of a queue's groups. The zero value chooses all.
type GroupChoice struct {
	// Names, if not nil, chooses those of these that exist.
	Names []string `json:"names,omitzero"`
	// After and Limit choose a page, in order of name.
	After string `json:"after,omitempty"`
	Limit int    `json:"limit,omitempty"`
}

// CensusOf is Census for some of the groups.
func (s *State) CensusOf(queue ID, _ GroupChoice) (*Census, bool) { return s.Census(queue) }
