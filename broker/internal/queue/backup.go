package queue

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// A queue is backed up as a series of items, which name no address, partition or
// group ID and so fit any cluster. Each is its version and kind in one byte, its
// ordinal from 1, and its fields. The ordinal lets an import tell a repeat or a gap.
type itemKind byte

const (
	// itemMessage: seq, message.
	itemMessage itemKind = iota + 1
	// itemDone is what a group has confirmed of a chunk: name, a seq in it, slots.
	itemDone
	// itemNote: group's name, seq, note.
	itemNote
	// itemIDs: remembered IDs.
	itemIDs
	// itemEnd: the next seq.
	itemEnd

	// The rest need feature level 2, and are written only for a queue that uses it.

	// itemPosition comes before the messages: group's name, position.
	itemPosition
	// itemListed is like itemDone, for what a group lists.
	itemListed
	// itemTaken is like itemDone, for what any group has confirmed, and has no name.
	itemTaken
	// itemTimer comes after the messages: a schedule, or a marker that is owed.
	itemTimer
	// itemTotals comes before the messages, and after the position: group's name, totals.
	itemTotals
	// itemRollup comes after the messages, for a roll-up that has yet to remove some: its seq, subject.
	itemRollup
	// itemCopy comes after the messages: the CopyPhase.
	itemCopy
)

const (
	itemVersion = 1
	idsPerItem  = 256
)

type item struct {
	kind    itemKind
	ordinal uint64
	seq     Seq
	message Message
	group   string
	slots   bitmap
	note    note
	ids     []remembered
	timer   timer
	totals  totals
	subject string
	copy    CopyPhase
	position
}

func (it *item) level() cluster.Level {
	if it.kind > itemEnd {
		return cluster.Level2
	}
	return it.message.Level()
}

func (e *encoder) item(it *item) {
	e.byte(itemVersion<<4 | byte(it.kind))
	e.number(it.ordinal)
	e.number(uint64(it.seq))
	switch it.kind {
	case itemMessage:
		e.keptMessage(it.message)
	case itemTotals:
		e.text(it.group)
		e.totals(it.totals)
	case itemPosition:
		e.text(it.group)
		e.position(cluster.Level2, &it.position)
	case itemDone, itemListed, itemTaken:
		e.text(it.group)
		e.bitmap(it.slots)
	case itemNote:
		e.text(it.group)
		e.note(it.note)
	case itemIDs:
		e.remembered(it.ids)
	case itemTimer:
		e.timer(&it.timer)
	case itemRollup:
		e.text(it.subject)
	case itemCopy:
		e.number(uint64(it.copy))
	case itemEnd:
	}
}

func (d *decoder) item() item {
	heading := d.Byte()
	it := item{kind: itemKind(heading & 0x0f), ordinal: d.Uvarint(), seq: d.seq()}
	d.Require(heading>>4 == itemVersion && it.seq < maxSeq/2)
	switch it.kind {
	case itemMessage:
		d.message(&it.message)
	case itemTotals:
		it.group, it.totals = d.text(), d.totals()
	case itemPosition:
		it.group, it.position = d.text(), d.position(cluster.Level2)
	case itemDone, itemListed, itemTaken:
		it.group, it.slots = d.text(), d.bitmap()
	case itemNote:
		it.group, it.note = d.text(), d.note()
	case itemIDs:
		it.ids = d.remembered(nil)
	case itemTimer:
		it.timer = d.timer()
	case itemRollup:
		it.subject = d.text()
	case itemCopy:
		it.copy = d.copyPhase()
	case itemEnd:
	default:
		d.Fail()
	}
	return it
}

// Item is one checked item of a backup.
type Item struct {
	encoded []byte
	// Message is nil unless the item is one.
	Message *Message
	// Level is the feature level that a log must have reached to import it.
	Level cluster.Level
}

// ReadItems checks and splits a series of what Piece.Append wrote.
func ReadItems(data []byte) (items []Item, err error) {
	for d := decoderOf(data); d.More(); {
		start := d.Rest
		if version := start[0] >> 4; version != itemVersion {
			return nil, fmt.Errorf("the backup has format version %d, and this program reads version %d", version, itemVersion)
		}
		it := d.item()
		if d.Failed {
			return nil, errors.New("an item of the backup is malformed")
		}
		checked := Item{encoded: start[:len(start)-len(d.Rest)], Level: it.level()}
		if it.kind == itemMessage {
			checked.Message = new(it.message)
		}
		items = append(items, checked)
	}
	return items, nil
}

// AppendRecord appends the record that imports the item into a queue that is Restoring.
func (it Item) AppendRecord(buffer []byte, queue ID) []byte {
	return append(beginRecord(buffer, recordImport, queue), it.encoded...)
}

func (s *State) applyImport(d *decoder, at storagemgr.Address) Result {
	q, it := s.queues[ID(d.Uvarint())], d.item()
	switch {
	case d.Failed || q == nil || !q.Restoring || it.level() > s.level:
		return Result{Outcome: NoQueue}
	case it.ordinal <= q.imported:
		return Result{Outcome: Duplicate}
	case it.ordinal > q.imported+1 || q.whole,
		(it.kind == itemMessage || it.kind == itemEnd) && it.seq < q.backlog.next,
		it.kind == itemPosition && q.backlog.messages > 0:
		return Result{Outcome: OutOfOrder, Number: q.imported + 1}
	}
	switch it.kind {
	case itemMessage:
		if s.level > cluster.Level1 && !s.hasRoomForSubject(q, it.message.Subject) {
			return Result{Outcome: TooManySubjects}
		}
		q.add(it.seq, &it.message, Location{Address: at})
	case itemPosition, itemTotals, itemDone, itemListed, itemNote:
		g := q.groupNamed(it.group)
		if g == nil {
			return Result{Outcome: NoGroup}
		}
		q.importProgress(g, &it)
	case itemTaken:
		if c := q.backlog.chunk(it.seq.chunk()); c != nil && q.KeepUnmatched {
			addSlots(&q.taken, c.number, it.slots.and(c.live))
		}
	case itemIDs:
		if q.window.len()+len(it.ids) > s.maxQueueIDs {
			return Result{Outcome: TooManyIDs}
		}
		for _, r := range it.ids {
			if other, found := q.window.find(r.id); !found || s.level > cluster.Level1 && other.seq < r.seq {
				q.window.add(r)
				s.ids++
			}
		}
	case itemTimer:
		if outcome := q.addTimer(it.timer); outcome != Done {
			return Result{Outcome: outcome, Number: q.imported + 1}
		}
	case itemRollup:
		if _, found := q.findSubject([]byte(it.subject)); found {
			q.deferRollup(rollup{it.subject, min(it.seq, q.backlog.next)})
		}
	case itemCopy:
		q.copy = it.copy
	case itemEnd:
		q.backlog.next, q.whole = it.seq, true
		if q.window.len() > 0 && q.window.newest().seq == it.seq-1 {
			q.lastID = q.window.newest().id
		}
	}
	q.imported++
	return Result{}
}

// importProgress applies an item that is about one group.
func (q *queue) importProgress(g *group, it *item) {
	switch c := q.backlog.chunk(it.seq.chunk()); {
	case it.kind == itemPosition:
		q.groups.change(g, func() { g.position = it.position })
	case it.kind == itemTotals:
		it.totals.mark = q.markFor(g)
		g.numbering = &numbering{totals: it.totals, rest: it.totals.Reach}
	case c == nil:
	case it.kind == itemDone:
		q.confirm(g, c, it.slots)
	case it.kind == itemListed:
		listable := c.live.and(slotsFrom(c.number, g.start)).without(slotsFrom(c.number, g.listedTo))
		added := it.slots.and(listable).without(slotsIn(&g.listed, c.number))
		g.owedCount -= int64(g.owed(c).count())
		q.groups.list(g, c.number, added)
		g.owedCount += int64(g.owed(c).count())
		g.floor = min(g.floor, c.number.seq(0))
	default:
		q.annotate(g, c, only(it.seq.slot()), it.note)
	}
}
