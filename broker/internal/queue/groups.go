package queue

import (
	"cmp"
	"slices"
	"strings"

	"github.com/nats-io/nats-server/v2/server/gsl"
)

// fewGroups is how many are searched one by one.
const fewGroups = 8

// groups is a queue's groups, indexed so that work on a message costs by those that it concerns.
// A snapshot has only all.
type groups struct {
	// all is in order of name.
	all []*group
	// byID is nil while there are few.
	byID map[GroupID]*group

	// Each group is in one of these two, in no order. A broad one owes every new message, and a
	// filtered one those that match.
	broad    []*group
	filtered *gsl.GenericSublist[*group]
	// narrowing has, in order of ID, the groups that are being narrowed.
	narrowing []*group
	// listers has, for each chunk, the groups that list some of its messages. It may have others too.
	listers map[chunkNumber][]*group
	// lagging is the place in broad of the last group that was found to owe a message.
	lagging int
}

func (q *queue) group(id GroupID) *group {
	if q.groups.byID != nil {
		return q.groups.byID[id]
	}
	for _, g := range q.groups.all {
		if g.ID == id {
			return g
		}
	}
	return nil
}

func (q *queue) groupNamed(name string) *group {
	if i, found := q.groups.search(name); found {
		return q.groups.all[i]
	}
	return nil
}

func (gs *groups) search(name string) (int, bool) {
	return slices.BinarySearchFunc(gs.all, name, func(g *group, name string) int { return strings.Compare(g.Name, name) })
}

// index works out the rest from all, which may be in any order.
func (gs *groups) index() {
	all := gs.all
	*gs = groups{}
	for _, g := range all {
		gs.add(g)
		for n := range g.listed.from(0) {
			setKey(&gs.listers, n, append(gs.listers[n], g))
		}
	}
}

// add puts a group after any that have the same name.
func (gs *groups) add(g *group) {
	i, _ := gs.search(g.Name + "\x00")
	gs.all = slices.Insert(gs.all, i, g)
	switch {
	case gs.byID != nil:
		gs.byID[g.ID] = g
	case len(gs.all) > fewGroups:
		for _, g := range gs.all {
			setKey(&gs.byID, g.ID, g)
		}
	}
	gs.enter(g)
}

func (gs *groups) remove(g *group) {
	first, _ := gs.search(g.Name)
	gs.all = deleteAt(gs.all, first+slices.Index(gs.all[first:], g))
	deleteKey(&gs.byID, g.ID)
	gs.leave(g)
}

// change keeps the index right through a change to a group's filters or position.
func (gs *groups) change(g *group, change func()) {
	gs.leave(g)
	change()
	gs.enter(g)
}

func (gs *groups) enter(g *group) {
	if g.narrowFrom != 0 {
		gs.narrowing = slices.Insert(gs.narrowing, gs.narrowingPlace(g), g)
	}
	if g.listedTo < maxSeq {
		gs.broad = append(gs.broad, g)
		return
	}
	if gs.filtered == nil {
		gs.filtered = gsl.NewSublist[*group]()
	}
	for _, pattern := range g.Filters {
		_ = gs.filtered.Insert(pattern, g) // a malformed one matches nothing
	}
}

func (gs *groups) leave(g *group) {
	if g.narrowFrom != 0 {
		gs.narrowing = deleteAt(gs.narrowing, gs.narrowingPlace(g))
	}
	if g.listedTo < maxSeq {
		gs.broad = withoutGroup(gs.broad, g)
		return
	}
	for _, pattern := range g.Filters {
		_ = gs.filtered.Remove(pattern, g) // it may have been malformed, or a repeat
	}
}

func (gs *groups) narrowingPlace(g *group) int {
	i, _ := slices.BinarySearchFunc(gs.narrowing, g.ID, func(other *group, id GroupID) int { return cmp.Compare(other.ID, id) })
	return i
}

// withoutGroup takes a group out of a list that has no order. The newest are found soonest.
func withoutGroup(list []*group, g *group) []*group {
	for i, other := range slices.Backward(list) {
		if other == g {
			last := len(list) - 1
			list[i], list[last] = list[last], nil
			return list[:last]
		}
	}
	return list
}

// list adds to what a group lists.
func (gs *groups) list(g *group, n chunkNumber, slots bitmap) {
	if !slots.empty() && g.listed.get(n) == nil {
		setKey(&gs.listers, n, append(gs.listers[n], g))
	}
	addSlots(&g.listed, n, slots)
}

// unlist takes from what a group lists.
func (gs *groups) unlist(g *group, n chunkNumber, slots bitmap) {
	switch listed := slotsIn(&g.listed, n); {
	case listed.and(slots).empty():
	case listed.without(slots).empty():
		g.listed.delete(n)
		gs.setListers(n, withoutGroup(gs.listers[n], g))
	default:
		*g.listed.edit(n) = listed.without(slots)
	}
}

// prune forgets the listers of chunk n that list nothing of it.
func (gs *groups) prune(n chunkNumber) {
	gs.setListers(n, slices.DeleteFunc(gs.listers[n], func(g *group) bool { return g.listed.get(n) == nil }))
}

func (gs *groups) setListers(n chunkNumber, listers []*group) {
	if len(listers) == 0 {
		deleteKey(&gs.listers, n)
	} else {
		gs.listers[n] = listers
	}
}

// unowed returns those of some messages that no group, one aside, still owes.
func (gs *groups) unowed(c *chunk, slots bitmap, aside *group) bitmap {
	for _, g := range gs.listers[c.number] {
		if slots.empty() {
			return slots
		}
		if g != aside {
			slots = slots.without(g.owed(c))
		}
	}
	for left := len(gs.broad); left > 0 && !slots.empty(); left-- {
		gs.lagging %= len(gs.broad)
		if g := gs.broad[gs.lagging]; g != aside {
			slots = slots.without(g.owed(c))
		}
		if !slots.empty() {
			gs.lagging++
		}
	}
	return slots
}

// offer makes a new message owed by the groups that it is for, and reports whether there are any.
func (q *queue) offer(seq Seq, subject subjectID) (owed bool) {
	for _, g := range q.groups.broad {
		if seq >= max(g.start, g.listedTo) {
			g.owe()
			owed = true
		}
	}
	if len(q.groups.broad) == len(q.groups.all) || q.Restoring {
		return owed // a backup says which messages each group lists
	}
	q.groups.filtered.Match(q.subjectName(subject), func(g *group) {
		if seq >= max(g.start, g.reached) && !slotsIn(&g.listed, seq.chunk()).has(seq.slot()) {
			q.groups.list(g, seq.chunk(), only(seq.slot()))
			g.owe()
			owed = true
		}
	})
	return owed
}

func (g *group) owe() {
	g.owedCount++
	if d := g.dispatcher; d != nil && len(d.waiting) > 0 {
		d.markDue()
	}
}
