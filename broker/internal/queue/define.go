package queue

import (
	"hash/crc32"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/plainjson"
)

// DefineRecord makes or changes a queue to match the given revision of the catalog.
// The level is one that the log has been seen to reach.
func DefineRecord(level cluster.Level, queue ID, catalog Revision, def Definition) []byte {
	kind := recordDefine
	if level == cluster.Level1 {
		kind = recordLevel1Define
	}
	e := beginRecord(nil, kind, queue)
	e.number(uint64(catalog))
	e.definition(level, &def)
	return e
}

func (s *State) applyDefine(d *decoder, level cluster.Level) {
	id, catalog, def := ID(d.Uvarint()), Revision(d.Uvarint()), d.definition(level)
	q := s.queues[id]
	switch {
	case d.Failed, q == nil && catalog < s.catalog, q != nil && !def.supersedes(&q.Definition):
		return
	case q == nil:
		q = &queue{common: &s.common, id: id, backlog: backlog{next: 1}}
		if !def.Restoring {
			q.backlog.next = Seq(min(max(def.FirstSeq, 1), uint64(maxSeq)))
		}
		s.queues[id] = q
	}
	s.catalog = max(s.catalog, catalog)
	removed := q.redefine(def)
	s.sweep(q)
	q.rearm()
	s.primary.redefined(q, q.groups.all, removed)
}

// supersedes also holds for the same revision with another OwnSubject, which level 1 lacks.
func (def *Definition) supersedes(other *Definition) bool {
	return def.Revision > other.Revision || def.Revision == other.Revision && def.OwnSubject != "" && def.OwnSubject != other.OwnSubject
}

// redefine takes on a newer definition, and returns the groups that it removes.
func (q *queue) redefine(def Definition) (removed []*group) {
	before, defined := q.Definition, def.Groups
	def.Groups = nil
	q.Definition = def
	stays := make(map[GroupID]bool, len(defined))
	for i := range defined {
		q.setGroup(&defined[i])
		stays[defined[i].ID] = true
	}
	removed = slices.DeleteFunc(slices.Clone(q.groups.all), func(g *group) bool { return stays[g.ID] })
	for _, g := range removed {
		q.removeGroup(g)
	}
	if q.level == cluster.Level1 {
		return removed
	}
	restored := before.Restoring && !q.Restoring
	retainedAreTaken := !before.KeepUnmatched && q.KeepUnmatched && q.retained.count > 0
	if restored || retainedAreTaken || before.Retain != 0 && q.Retain == 0 || before.KeepUnmatched && !q.KeepUnmatched {
		q.sweepAgainFrom(1)
	}
	if q.MaxPerSubject > 0 && (restored || q.MaxPerSubject != before.MaxPerSubject) {
		q.trimFrom = 1
	}
	if !q.KeepUnmatched {
		q.taken = table[bitmap]{}
	}
	return removed
}

// GroupRecord adds or changes some of a queue's groups, and removes some, at a cost that does not
// depend on the others. It brings the queue to a revision, of the given revision of the catalog.
func GroupRecord(queue ID, catalog, revision Revision, changed []GroupDefinition, removed []GroupID) []byte {
	e := beginRecord(nil, recordGroups, queue)
	e.number(uint64(catalog))
	e.number(uint64(revision))
	e.bytes(plainjson.Encode(changed))
	for _, id := range removed {
		e.fixed(uint64(id))
	}
	return e
}

func (s *State) applyGroups(d *decoder) {
	q, catalog, revision := s.queues[ID(d.Uvarint())], Revision(d.Uvarint()), Revision(d.Uvarint())
	var defined []GroupDefinition
	d.Require(plainjson.Decode(d.Field(), &defined) == nil)
	d.checkGroups(defined)
	var ids []GroupID
	for d.More() {
		ids = append(ids, GroupID(d.Fixed()))
	}
	if d.Failed || q == nil || revision <= q.Revision {
		return
	}
	s.catalog, q.Revision = max(s.catalog, catalog), revision
	var changed, removed []*group
	for _, id := range ids {
		if g := q.group(id); g != nil {
			q.removeGroup(g)
			removed = append(removed, g)
		}
	}
	for i := range defined {
		changed = append(changed, q.setGroup(&defined[i]))
	}
	s.sweep(q)
	s.primary.redefined(q, changed, removed)
}

// setGroup adds a group, or changes the one that has its ID.
func (q *queue) setGroup(def *GroupDefinition) *group {
	g := q.group(def.ID)
	switch {
	case g == nil:
		g = &group{GroupDefinition: *def}
		q.place(g)
		q.groups.add(g)
	case g.Name != def.Name || !slices.Equal(g.Filters, def.Filters):
		q.groups.remove(g)
		g.GroupDefinition = *def
		q.refilter(g)
		q.groups.add(g)
	default:
		g.GroupDefinition = *def
	}
	return g
}

// place gives a new group its start. In a queue that is being restored, the backup does.
func (q *queue) place(g *group) {
	var start Seq
	switch {
	case q.Restoring && q.level > cluster.Level1:
	case g.FromNow:
		start = q.backlog.next
	case g.LastPerSubject:
		start, g.lastOnlyTo = min(g.FromSeq, maxSeq/2), q.backlog.next
	default:
		start = min(g.FromSeq, maxSeq/2)
	}
	q.oweFrom(g, start)
}

// oweFrom makes a group that owes nothing owe all from a seq on, until it is narrowed.
func (q *queue) oweFrom(g *group, start Seq) {
	g.start, g.listedTo, g.reached, g.owedCount = start, 0, 0, q.backlog.countFrom(start)
	q.retained.removeFrom(start)
	g.beginNarrowing()
}

// refilter applies a group's new filters to what it still owes, and to all that comes after the
// messages that it has reached.
func (q *queue) refilter(g *group) {
	if from := max(g.start, g.reached); from < g.listedTo {
		g.owedCount += q.backlog.countFrom(from) - q.backlog.countFrom(g.listedTo)
		for n, slots := range g.listed.from(from.chunk()) {
			g.owedCount -= int64(slots.and(slotsFrom(n, from)).count())
		}
		q.groups.unlist(g, from.chunk(), slotsFrom(from.chunk(), from))
		g.strayLister = g.strayLister || g.listed.next(from.chunk()+1) != nil
		g.listed.deleteFrom(from.chunk() + 1)
		q.retained.removeFrom(from)
		g.listedTo, g.floor = from, 0
	}
	g.beginNarrowing()
}

// removeGroup leaves what only the group owed to the sweep.
func (q *queue) removeGroup(g *group) {
	q.groups.remove(g)
	if g.owedCount > 0 {
		q.sweepAgainFrom(g.start)
	}
	g.debts, g.listedTo = debts{}, maxSeq // it may still be among the listers
	if q.level > cluster.Level1 {
		q.removedNames |= nameBit(g.Name)
	}
}

func nameBit(group string) uint64 { return 1 << (crc32.ChecksumIEEE([]byte(group)) % 64) }

// DropRecord deletes a queue that the given revision of the catalog lacks.
func DropRecord(queue ID, catalog Revision) []byte {
	e := beginRecord(nil, recordDrop, queue)
	e.number(uint64(catalog))
	return e
}

func (s *State) applyDrop(d *decoder) {
	id, catalog := ID(d.Uvarint()), Revision(d.Uvarint())
	q := s.queues[id]
	if d.Failed || q != nil && catalog < q.Revision {
		return // that catalog is from before the queue's time
	}
	s.catalog = max(s.catalog, catalog)
	if q != nil {
		delete(s.queues, id)
		s.ids -= q.window.len()
		s.producers -= len(q.producers.known)
		s.subjectBytes -= q.backlog.subjects.bytes
		s.primary.dropped(q)
		q.disarm()
		q.readers.end(ErrNoQueue)
	}
}
