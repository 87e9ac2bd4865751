package queue

import (
	"bytes"
	"math"

	"github.com/holdfast/holdfast/internal/queueconf"
)

// These are the encodings that only feature level 1 uses. They are read for good, and
// written until a log is raised. They never change: a later setting is not in them.

const level1Checkpoint = 1

func (e *encoder) level1Definition(def *Definition) {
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

func (d *decoder) level1Definition() Definition {
	def := Definition{
		Name:      d.text(),
		Revision:  Revision(d.Uvarint()),
		Restoring: d.flag(),
		Bounds: queueconf.Bounds{
			DedupWindow: d.duration(),
			MaxAge:      d.duration(),
			MaxMessages: int64(d.UpTo(math.MaxInt64)),
			MaxBytes:    int64(d.UpTo(math.MaxInt64)),
		},
		Source: bytes.Clone(d.Field()),
	}
	for n := d.Count(); n > 0 && !d.Failed; n-- {
		g := GroupDefinition{
			ID:      GroupID(d.Fixed()),
			Name:    d.text(),
			FromNow: d.flag(),
			Paused:  d.flag(),
			Rules:   queueconf.Rules{AckWait: d.duration(), MaxUnconfirmed: int(d.UpTo(math.MaxInt32)), MaxDeliveries: d.tally()},
		}
		for waits := d.Count(); waits > 0 && !d.Failed; waits-- {
			g.Backoff = append(g.Backoff, d.duration())
		}
		def.Groups = append(def.Groups, g)
	}
	return def
}

// level1Outcomes numbers the outcomes that a Run can have.
var level1Outcomes = map[Outcome]uint64{Done: 0, Duplicate: 1, Full: 20012, TooManyIDs: 20017, EarlierRefused: 20020}

const level1RunsVersion = 1

func (e *encoder) level1Runs(runs []Run) {
	field := encoder{level1RunsVersion}
	for _, run := range runs {
		field.number(uint64(run.Count))
		field.number(level1Outcomes[run.Outcome])
		field.number(uint64(run.Seq))
	}
	e.bytes(field)
}

func (d *decoder) level1Runs() (runs []Run) {
	field := decoderOf(d.Field())
	field.Require(field.Byte() == level1RunsVersion)
	for field.More() {
		runs = append(runs, Run{Count: field.tally(), Outcome: field.level1Outcome(), Seq: field.seq()})
	}
	d.Require(!field.Failed)
	return runs
}

func (d *decoder) level1Outcome() Outcome {
	stored := d.Uvarint()
	for outcome, number := range level1Outcomes {
		if number == stored {
			return outcome
		}
	}
	d.Fail()
	return Done
}
