package queue

import (
	"bytes"
	"math"
	"time"
)

// Definition is what the ledger says about a queue, with every default and
// override resolved. Its slices are shared and must not be changed.
type Definition struct {
	Name     string
	Revision Revision
	// Restoring is set while the queue is being filled from a backup. It then takes
	// imports, and neither takes puts nor delivers.
	Restoring   bool
	DedupWindow time.Duration
	// Zero means no limit, for each of these three.
	MaxAge      time.Duration
	MaxMessages int64
	MaxBytes    int64

	Groups []GroupDefinition
	// Source is the ledger's own form of all this, kept for reports and backups.
	Source []byte
}

// GroupDefinition is one group's part of a Definition.
type GroupDefinition struct {
	ID   GroupID
	Name string
	// FromNow makes a new group skip the messages that the queue already holds.
	FromNow bool
	Paused  bool

	AckWait        time.Duration
	Backoff        []time.Duration
	MaxUnconfirmed int
	// MaxDeliveries is zero for no limit.
	MaxDeliveries uint32
}

// spent reports whether a message that was delivered count times may not be again.
func (g *GroupDefinition) spent(count uint32) bool {
	return g.MaxDeliveries > 0 && count >= g.MaxDeliveries
}

// backoff is the wait after delivery number count has failed.
func (g *GroupDefinition) backoff(count uint32) time.Duration {
	if len(g.Backoff) == 0 || count == 0 {
		return 0
	}
	return g.Backoff[min(count, uint32(len(g.Backoff)))-1]
}

func (e *encoder) definition(def *Definition) {
	e.text(def.Name)
	e.number(uint64(def.Revision))
	e.flag(def.Restoring)
	e.number(uint64(def.DedupWindow))
	e.number(uint64(def.MaxAge))
	e.number(uint64(def.MaxMessages))
	e.number(uint64(def.MaxBytes))
	e.bytes(def.Source)
	e.count(len(def.Groups))
	for _, g := range def.Groups {
		e.fixed(uint64(g.ID))
		e.text(g.Name)
		e.flag(g.FromNow)
		e.flag(g.Paused)
		e.number(uint64(g.AckWait))
		e.count(g.MaxUnconfirmed)
		e.number(uint64(g.MaxDeliveries))
		e.count(len(g.Backoff))
		for _, wait := range g.Backoff {
			e.number(uint64(wait))
		}
	}
}

func (d *decoder) definition() Definition {
	def := Definition{
		Name:        d.text(),
		Revision:    Revision(d.number()),
		Restoring:   d.flag(),
		DedupWindow: d.duration(),
		MaxAge:      d.duration(),
		MaxMessages: int64(d.upTo(math.MaxInt64)),
		MaxBytes:    int64(d.upTo(math.MaxInt64)),
		Source:      bytes.Clone(d.bytes()),
	}
	seen := map[GroupID]bool{0: true}
	for n := d.count(); n > 0 && !d.failed; n-- {
		g := GroupDefinition{
			ID:             GroupID(d.fixed()),
			Name:           d.text(),
			FromNow:        d.flag(),
			Paused:         d.flag(),
			AckWait:        d.duration(),
			MaxUnconfirmed: int(d.upTo(math.MaxInt32)),
			MaxDeliveries:  d.tally(),
		}
		for waits := d.count(); waits > 0 && !d.failed; waits-- {
			g.Backoff = append(g.Backoff, d.duration())
		}
		d.require(!seen[g.ID])
		seen[g.ID] = true
		def.Groups = append(def.Groups, g)
	}
	return def
}
