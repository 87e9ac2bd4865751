package queue

import (
	"iter"
	"slices"
	"time"
)

// remembered is a message ID, and the put that first used it.
type remembered struct {
	id   MessageID
	seq  Seq
	time millis
}

// ordinal counts the IDs that a window has remembered before some one.
type ordinal uint64

// idsPerBlock is how many consecutive ordinals share a block.
const idsPerBlock = 4096

type idBlock struct {
	// items never change, so a snapshot can share them.
	items []remembered
	// The items' times lie between these. They need not rise: they are from many clocks.
	earliest, latest millis
}

// window remembers a queue's recent message IDs, at about 48 bytes each. No call takes
// longer than it does to go through a few blocks, or through the list of blocks.
//
// An ID may be used again before it has been forgotten. It then has several items, and only the
// last is found.
type window struct {
	// blocks is oldest first, and holds the ordinals from first up to end.
	blocks     []idBlock
	first, end ordinal

	// An index never shrinks. One that has become far too large is replaced, and is kept as
	// former until the ordinals before formerEnd, which only it has, are forgotten.
	index, former idIndex
	formerEnd     ordinal
}

func (w *window) len() int { return int(w.end - w.first) }

// item returns the one that an index's cell stands for, or nil if that is forgotten.
func (w *window) item(cell idCell) *remembered {
	if !cell.within(w.first, w.end) {
		return nil
	}
	at := w.first + cell.after(w.first)
	return &w.blocks[at/idsPerBlock-w.first/idsPerBlock].items[min(at%idsPerBlock, at-w.first)]
}

// cell returns id's cell in an index, or nil.
func (w *window) cell(index *idIndex, id MessageID) *idCell {
	for cell := range index.candidates(id) {
		if r := w.item(*cell); r != nil && r.id == id {
			return cell
		}
	}
	return nil
}

// find returns the last use of id.
func (w *window) find(id MessageID) (remembered, bool) {
	for _, index := range [...]*idIndex{&w.index, &w.former} {
		if cell := w.cell(index, id); cell != nil {
			return *w.item(*cell), true
		}
	}
	return remembered{}, false
}

// add remembers a use of an ID.
func (w *window) add(r remembered) {
	if len(w.blocks) == 0 || w.end%idsPerBlock == 0 {
		block := idBlock{earliest: r.time}
		if w.len() >= idsPerBlock {
			block.items = make([]remembered, 0, idsPerBlock)
		}
		w.blocks = append(w.blocks, block)
	}
	block := &w.blocks[len(w.blocks)-1]
	block.items = append(block.items, r)
	block.earliest, block.latest = min(block.earliest, r.time), max(block.latest, r.time)
	if cell := w.cell(&w.index, r.id); cell != nil {
		*cell = cellOf(cell.hash(), w.end)
	} else {
		w.index.add(r.id, w.first, w.end)
	}
	w.end++
}

// newest returns the item that was added last. There must be one.
func (w *window) newest() remembered {
	items := w.blocks[len(w.blocks)-1].items
	return items[len(items)-1]
}

// forget drops the IDs before the first that is less than span old, and returns how many.
func (w *window) forget(now Instant, span time.Duration) int {
	isOld := func(at millis) bool { return at.instant().Add(span) <= now }
	old := 0
	for _, block := range w.blocks {
		if isOld(block.latest) {
			old += len(block.items)
			continue
		}
		young := slices.IndexFunc(block.items, func(r remembered) bool { return !isOld(r.time) })
		if young >= 0 {
			old += young
			break
		}
		old += len(block.items)
	}
	if old > 0 {
		w.drop(old)
	}
	return old
}

// movedIDs is how many items one call of forgetAround may move. It is applied with the records.
const movedIDs = 4 * idsPerBlock

func isAhead(at millis, now Instant) bool { return at.instant() > now.Add(clockSlack) }

// forgetAround is forget, but does not stop at an item from a clock that was ahead. It moves
// that one to the end.
func (w *window) forgetAround(now Instant, span time.Duration) int {
	before := w.len()
	w.forget(now, span)
	for moves := min(w.len(), movedIDs); moves > 0 && w.len() > 0 && isAhead(w.blocks[0].items[0].time, now); moves-- {
		r := w.blocks[0].items[0]
		last, _ := w.find(r.id)
		w.drop(1)
		if last == r {
			w.add(r)
		}
		w.forget(now, span)
	}
	return before - w.len()
}

// firstToForget returns the time of the item at which forgetAround would stop. If all are
// ahead, it returns a time that is no later than any of theirs.
func (w *window) firstToForget(now Instant) millis {
	earliest := maxMillis
	for _, block := range w.blocks {
		if isAhead(block.earliest, now) {
			earliest = min(earliest, block.earliest)
			continue
		}
		for _, r := range block.items {
			if !isAhead(r.time, now) {
				return r.time
			}
			earliest = min(earliest, r.time)
		}
	}
	return earliest
}

// drop forgets the oldest count IDs. Their cells stay in the index until it needs the room.
func (w *window) drop(count int) {
	if count == w.len() {
		*w = window{}
		return
	}
	w.first += ordinal(count)
	for count >= len(w.blocks[0].items) {
		count -= len(w.blocks[0].items)
		w.blocks[0], w.blocks = idBlock{}, w.blocks[1:]
	}
	w.blocks[0].items = w.blocks[0].items[count:]
	if w.first >= w.formerEnd {
		w.former = idIndex{}
		if w.index.cells > 16*max(w.len(), minBucketCells) {
			w.index, w.former, w.formerEnd = idIndex{}, w.index, w.end
		}
	}
}

// all yields the items, oldest first.
func (w *window) all() iter.Seq[remembered] {
	return func(yield func(remembered) bool) {
		for _, block := range w.blocks {
			for _, r := range block.items {
				if !yield(r) {
					return
				}
			}
		}
	}
}

// take drops up to count of the oldest items, and returns them.
func (w *window) take(count int) (items []remembered) {
	for r := range w.all() {
		if len(items) == count {
			break
		}
		items = append(items, r)
	}
	w.drop(len(items))
	return items
}

// snapshot returns a copy that has no index.
func (w *window) snapshot() window {
	return window{blocks: slices.Clone(w.blocks), first: w.first, end: w.end}
}

func (e *encoder) remembered(items []remembered) {
	e.count(len(items))
	var last remembered
	for _, r := range items {
		e.raw(r.id[:])
		e.signed(int64(r.seq - last.seq))
		e.signed(int64(r.time - last.time))
		last = r
	}
}

func (d *decoder) remembered(into []remembered) []remembered {
	var r remembered
	for n := d.Count(); n > 0 && !d.Failed; n-- {
		r.id = d.messageID()
		r.seq += Seq(d.Varint())
		r.time += millis(d.Varint())
		d.Require(r.seq <= maxSeq && r.time >= 0 && r.time <= maxMillis)
		into = append(into, r)
	}
	return into
}
