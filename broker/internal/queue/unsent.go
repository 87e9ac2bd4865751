package queue

import (
	"maps"
	"slices"
)

// Unsent is the batches of one group that had been chosen and had not left, at some moment.
type Unsent struct {
	Group   GroupID
	from    *dispatcher
	serials []uint32
}

// Unsent returns a group's as they are now. A group that does not exist has none.
func (p *Primary) Unsent(queue ID, group string) Unsent {
	_, g, err := p.findGroup(queue, group)
	if err != nil || g.dispatcher == nil {
		return Unsent{}
	}
	return Unsent{Group: g.ID, from: g.dispatcher, serials: slices.Collect(maps.Keys(g.dispatcher.unsent))}
}

// AllSent reports whether Sent has since been called for each of the batches.
func (p *Primary) AllSent(u Unsent) bool {
	return !slices.ContainsFunc(u.serials, func(serial uint32) bool {
		_, unsent := u.from.unsent[serial]
		return unsent
	})
}
