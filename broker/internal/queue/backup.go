package queue

import (
	"errors"
	"fmt"
	"slices"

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
}

func (e *encoder) item(it *item) {
	e.byte(itemVersion<<4 | byte(it.kind))
	e.number(it.ordinal)
	e.number(uint64(it.seq))
	switch it.kind {
	case itemMessage:
		e.keptMessage(it.message)
	case itemDone:
		e.text(it.group)
		e.bitmap(it.slots)
	case itemNote:
		e.text(it.group)
		e.note(it.note)
	case itemIDs:
		e.remembered(it.ids)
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
	case itemDone:
		it.group, it.slots = d.text(), d.bitmap()
	case itemNote:
		it.group, it.note = d.text(), d.note()
	case itemIDs:
		it.ids = d.remembered(nil)
	case itemEnd:
	default:
		d.Fail()
	}
	return it
}

// Export gives out one queue of a Capture, item by item.
type Export struct {
	Definition
	Messages, Bytes int64

	queue *queue
	// next is the first chunk that has not been listed.
	next    chunkNumber
	ordinal uint64
	ahead   []Piece
	ended   bool
}

// Exports returns an Export of each queue, less those that are being restored.
// It uses the capture up.
func (c *Capture) Exports() (exports []*Export) {
	for _, q := range c.queues {
		if !q.Restoring {
			exports = append(exports, &Export{Definition: q.Definition, Messages: q.backlog.messages, Bytes: q.backlog.bytes, queue: q})
		}
	}
	return exports
}

// Piece is an item, less the message that it may need from the log.
type Piece struct {
	// Ref is zero unless the item is a message.
	Ref
	// Size is the message's, or else a bound on the item's.
	Size int
	item item
}

// Append appends the item. A message's Piece needs the message at its Location.
func (p *Piece) Append(buffer []byte, m Message) []byte {
	e, it := encoder(buffer), p.item
	it.message = m
	e.item(&it)
	return e
}

// Ahead returns some of the next pieces, or none after the last.
func (x *Export) Ahead() []Piece {
	if len(x.ahead) > 0 || x.ended {
		return x.ahead
	}
	q := x.queue
	switch c := q.backlog.chunks.next(x.next); {
	case c != nil:
		x.chunk(c)
		x.next = c.number + 1
	case q.window.len() > 0:
		ids := q.window.take(idsPerItem)
		x.add(Piece{Size: len(ids) * 36, item: item{kind: itemIDs, ids: ids}})
	default:
		x.add(Piece{item: item{kind: itemEnd, seq: q.backlog.next}})
		x.ended = true
	}
	return x.ahead
}

// Advance passes the first n of the pieces that Ahead returned.
func (x *Export) Advance(n int) { x.ahead = x.ahead[n:] }

func (x *Export) add(p Piece) {
	x.ordinal++
	p.item.ordinal = x.ordinal
	x.ahead = append(x.ahead, p)
}

// chunk lists a chunk's messages, and then each group's part in them. A delivery
// in flight cannot be confirmed in another cluster, so it counts as returned.
func (x *Export) chunk(c *chunk) {
	x.ahead = slices.Grow(x.ahead, c.live.count())
	for e := range c.entries(c.live) {
		seq := c.number.seq(e.slot)
		x.add(Piece{Ref: Ref{e.Location, x.queue.id, seq}, Size: int(e.size), item: item{kind: itemMessage, seq: seq}})
	}
	for _, g := range x.queue.groups {
		if done := c.live.without(g.owed(c)); !done.empty() {
			x.add(Piece{Size: len(g.Name) + 40, item: item{kind: itemDone, group: g.Name, seq: c.number.seq(0), slots: done}})
		}
		m := g.delivered.get(c.number)
		if m == nil {
			continue
		}
		for slot := range m.sent.or(m.noted).slots() {
			seq := c.number.seq(slot)
			n := m.note(slot)
			if n.phase == inFlight {
				// The delivery that the backup cuts short does not count.
				n = note{phase: returned, charges: n.undone()}
			}
			x.add(Piece{Size: len(g.Name) + len(n.reason), item: item{kind: itemNote, group: g.Name, seq: seq, note: n}})
		}
	}
}

// Item is one checked item of a backup.
type Item struct {
	encoded []byte
	// Message is nil unless the item is one.
	Message *Message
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
		checked := Item{encoded: start[:len(start)-len(d.Rest)]}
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
	case d.Failed || q == nil || !q.Restoring:
		return Result{Outcome: NoQueue}
	case it.ordinal <= q.imported:
		return Result{Outcome: Duplicate}
	case it.ordinal > q.imported+1 || q.whole,
		(it.kind == itemMessage || it.kind == itemEnd) && it.seq < q.backlog.next:
		return Result{Outcome: OutOfOrder, Number: q.imported + 1}
	}
	switch it.kind {
	case itemMessage:
		q.add(it.seq, &it.message, Location{Address: at})
	case itemDone, itemNote:
		g, c := q.groupNamed(it.group), q.backlog.chunk(it.seq.chunk())
		switch {
		case g == nil:
			return Result{Outcome: NoGroup}
		case c == nil:
		case it.kind == itemDone:
			q.confirm(g, c, it.slots)
		default:
			q.annotate(g, c, only(it.seq.slot()), it.note)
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
	case itemEnd:
		q.backlog.next, q.whole = it.seq, true
	}
	q.imported++
	return Result{}
}
