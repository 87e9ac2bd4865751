package queue

import (
	"bytes"
	"encoding/binary"
	"time"
)

const (
	// unpackEffort is what it costs to decode a chunk, in a Step's allowance.
	unpackEffort = chunkSpan / 4
	// searchShare is how many chunks a search passes for each that it gathers keys from, and the most of those.
	searchShare = 64
	// searchPatience is the effort for which, in each second, fetches wait for searches. After that
	// messages of a lower priority go meanwhile.
	searchPatience = 8 * stepEffort
	// fewKeys is how many are looked for in a chunk's bytes before it is decoded.
	fewKeys = 16
	// maxSearched is how many keys' searches are remembered. Forgetting one only costs time.
	maxSearched = 64 << 10
)

// keySearch keeps order per key for the lookahead. Before a message that has a key can go, all
// earlier ones with that key must have been lined up. A search finds those in one pass, for many
// keys at once. So the messages of a key that are lined up are always its oldest.
type keySearch struct {
	// wanted is empty unless a search is under way. That has yet to look from next up to end.
	wanted    map[Key]struct{}
	next, end Seq
	// searched has, for some keys, the seq before which all of their messages are lined up.
	searched map[Key]Seq
	// patience is what is left of searchPatience until renewed.
	patience int
	renewed  Instant
}

func (s *keySearch) searching() bool { return len(s.wanted) > 0 }

// want adds a key to a search that has not begun.
func (s *keySearch) want(key Key, cursor, end Seq, now Instant) {
	if !s.searching() {
		s.next, s.end = maxSeq, 0
	}
	if now >= s.renewed.Add(time.Second) || now < s.renewed {
		s.patience, s.renewed = searchPatience, now
	}
	setKey(&s.wanted, key, struct{}{})
	s.next, s.end = min(s.next, max(cursor, s.searched[key])), max(s.end, end)
}

// searchKeys goes on with a search, and leaves half of the Step's allowance for deliveries.
func (d *dispatcher) searchKeys(now Instant) {
	for d.ahead != nil && d.ahead.searching() {
		if d.primary.effort <= stepEffort/2 {
			d.markDue()
			return
		}
		d.searchChunk(now)
	}
}

// searchChunk lines up the messages of one more chunk that have the wanted keys, or ends the search.
func (d *dispatcher) searchChunk(now Instant) {
	a, effort := d.ahead, 1
	defer func() { d.primary.effort, a.patience = d.primary.effort-effort, a.patience-effort }()
	c := d.nextOwed(max(a.next, d.cursor))
	if c == nil || max(a.next, c.number.seq(0)) >= a.end {
		if len(a.searched) > maxSearched {
			a.searched = nil
		}
		for key := range a.wanted {
			setKey(&a.searched, key, max(a.end, a.searched[key]))
		}
		a.wanted = nil
		return
	}
	a.next = (c.number + 1).seq(0)
	slots := d.notLinedUp(c, a.end)
	if slots.empty() && c.number == d.cursor.chunk() {
		d.scan(now) // spares the next search this chunk
		return
	}
	if slots.empty() || !c.conditional {
		return
	}
	effort += d.effortToRead(c)
	if len(a.wanted) <= fewKeys {
		if effort += len(a.wanted); !c.mayHaveKey(a.wanted) {
			return
		}
	}
	effort += unpackEffort
	var found bitmap
	entries := d.queue.unpacker.unpack(c)
	for slot := range slots.slots() {
		if _, wanted := a.wanted[entries[slot].key]; wanted {
			found.set(slot)
		}
	}
	addSlots(&a.linedUp, c.number, found)
	d.lineUp(c, found, now)
}

// mayHaveKey relies on an entry's key being encoded as its eight bytes.
func (c *chunk) mayHaveKey(keys map[Key]struct{}) bool {
	var encoded [8]byte
	data := c.encoding()
	for key := range keys {
		binary.LittleEndian.PutUint64(encoded[:], uint64(key))
		if bytes.Contains(data, encoded[:]) {
			return true
		}
	}
	return false
}
