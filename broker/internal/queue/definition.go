package queue

import (
	"bytes"
	"encoding/json"
	"time"
	"unicode/utf8"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/plainjson"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// Definition is what the ledger says about a queue, with every default and override
// resolved, so that no replica's behaviour depends on its own build's defaults. Its
// slices are shared and must not be changed.
//
// The log and checkpoints hold it as JSON, and then Source.
type Definition struct {
	Name     string   `json:"name"`
	Revision Revision `json:"revision"`
	// Restoring is set while the queue is being filled from a backup. It then takes
	// imports, and neither takes puts nor delivers.
	Restoring bool `json:"restoring,omitempty"`
	// OwnSubject is what a message that was put with no subject counts as having.
	OwnSubject string `json:"own_subject,omitempty"`
	queueconf.Bounds
	queueconf.StreamRules
	Groups []GroupDefinition `json:"groups,omitempty"`
	// Source is the encoded Spec that all this came from, kept for reports and backups.
	Source []byte `json:"-"`
}

// GroupDefinition is one group's part of a Definition.
type GroupDefinition struct {
	ID   GroupID `json:"id"`
	Name string  `json:"name"`
	// FromNow makes a new group skip the messages that the queue already holds.
	FromNow bool `json:"from_now,omitempty"`
	// FromSeq, if not zero, makes a new group skip those before it.
	FromSeq Seq `json:"from_seq,omitempty"`
	// LastPerSubject makes a new group skip all but each subject's last.
	LastPerSubject bool `json:"last_per_subject,omitempty"`
	// Filters, if there are any, are patterns of which a message's subject must match one.
	Filters []string `json:"filters,omitempty"`
	Paused  bool     `json:"paused,omitempty"`
	queueconf.Rules
	queueconf.ConsumerRules
	// Source is the encoded spec of a group that its queue's Source leaves out.
	Source json.RawMessage `json:"source,omitempty"`
}

// outOfDeliveries reports whether a message that was delivered count times may not be again.
func (g *GroupDefinition) outOfDeliveries(count uint32) bool {
	return g.MaxDeliveries > 0 && count >= g.MaxDeliveries
}

// backoff is the wait after delivery number count has failed.
func (g *GroupDefinition) backoff(count uint32) time.Duration {
	if len(g.Backoff) == 0 || count == 0 {
		return 0
	}
	return g.Backoff[min(count, uint32(len(g.Backoff)))-1]
}

func (e *encoder) definition(level cluster.Level, def *Definition) {
	if level == cluster.Level1 {
		e.level1Definition(def)
		return
	}
	e.bytes(plainjson.Encode(def))
	e.bytes(def.Source)
}

func (d *decoder) definition(level cluster.Level) (def Definition) {
	if level == cluster.Level1 {
		def = d.level1Definition()
	} else {
		d.Require(plainjson.Decode(d.Field(), &def) == nil)
		def.Source = bytes.Clone(d.Field())
	}
	d.checkGroups(def.Groups)
	d.Require(utf8.ValidString(def.Name))
	return def
}

func (d *decoder) checkGroups(groups []GroupDefinition) {
	seen := map[GroupID]bool{0: true}
	for i := range groups {
		g := &groups[i]
		d.Require(!seen[g.ID] && utf8.ValidString(g.Name))
		seen[g.ID] = true
	}
}
