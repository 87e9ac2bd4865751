package queue

import (
	"hash/maphash"
	"math/bits"
	"slices"
	"time"
)

// remembered is a message ID, and the put that first used it.
type remembered struct {
	id   MessageID
	seq  Seq
	time millis
}

// window remembers a queue's recent message IDs, at about 48 bytes each and with
// no pointer for the collector to follow.
type window struct {
	// recent is oldest first. Its items never change, so a capture can share them.
	recent []remembered
	// forgotten counts the items that have left recent, and may wrap around.
	forgotten uint32
	// table is an open-addressed index of recent. A used cell holds the item's
	// ordinal since the window began, with the top bit set.
	table []uint32
	seed  maphash.Seed
}

const cellUsed = 1 << 31

func (w *window) item(cell uint32) *remembered { return &w.recent[(cell-w.forgotten)&^cellUsed] }

func (w *window) home(id MessageID) int {
	return int(maphash.Comparable(w.seed, id) & uint64(len(w.table)-1))
}

func (w *window) after(place int) int { return (place + 1) & (len(w.table) - 1) }

// place returns the cell that holds id, or the empty one where it belongs.
func (w *window) place(id MessageID) int {
	place := w.home(id)
	for w.table[place] != 0 && w.item(w.table[place]).id != id {
		place = w.after(place)
	}
	return place
}

// find returns the seq of the message that used id.
func (w *window) find(id MessageID) (Seq, bool) {
	if len(w.recent) == 0 {
		return 0, false
	}
	if cell := w.table[w.place(id)]; cell != 0 {
		return w.item(cell).seq, true
	}
	return 0, false
}

// add remembers an ID that find does not know.
func (w *window) add(r remembered) {
	w.recent = append(w.recent, r)
	if 2*len(w.recent) > len(w.table) {
		w.index()
		return
	}
	w.table[w.place(r.id)] = (w.forgotten + uint32(len(w.recent)-1)) | cellUsed
}

// index builds the table afresh, and reports whether the IDs are all different.
func (w *window) index() (distinct bool) {
	if len(w.recent) == 0 {
		*w = window{}
		return true
	}
	w.seed = maphash.MakeSeed()
	w.table = make([]uint32, 2<<bits.Len(uint(len(w.recent))))
	for i := range w.recent {
		place := w.place(w.recent[i].id)
		if w.table[place] != 0 {
			return false
		}
		w.table[place] = (w.forgotten + uint32(i)) | cellUsed
	}
	return true
}

// forget drops the IDs that are at least span old, and returns how many.
func (w *window) forget(now Instant, span time.Duration) int {
	old := 0
	for old < len(w.recent) && w.recent[old].time.instant().Add(span) <= now {
		old++
	}
	if old == 0 {
		return 0
	}
	if left := len(w.recent) - old; left*16 <= len(w.table) {
		w.recent = slices.Clone(w.recent[old:])
		w.index()
		return old
	}
	for range old {
		w.vacate(w.place(w.recent[0].id))
		w.recent = w.recent[1:]
		w.forgotten++
	}
	return old
}

// vacate empties a cell, and moves up the cells whose search passes through it.
func (w *window) vacate(hole int) {
	mask := len(w.table) - 1
	for place := w.after(hole); w.table[place] != 0; place = w.after(place) {
		home := w.home(w.item(w.table[place]).id)
		if (place-home)&mask >= (place-hole)&mask {
			w.table[hole], hole = w.table[place], place
		}
	}
	w.table[hole] = 0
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
