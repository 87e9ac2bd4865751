package queue

import (
	"bytes"
	"maps"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
)

// A chunk is hot while its entries are in memory. The primary writes those of full chunks to the
// log, in index records, and applying one makes its chunks cold: the state keeps only the record's
// address. A chunk whose entries are changed is hot again.
//
// An index record comes after every message that it has an entry for. So it is never the oldest
// frame needed, and is never carried.

const (
	// An index record is read whole, so it ends once it has this many bytes.
	indexRecordBytes = 16 << 10
	// indexStride is about how many bytes of index records are made at once, beyond what may stay hot.
	indexStride = 1 << 20
	// hotChunkCost is added to the size of a chunk's entries, so that few chunks are ever looked through.
	hotChunkCost = 32
)

// indexRecord is where some cold chunks' entries lie.
type indexRecord struct {
	address storagemgr.Address
	log     IndexLog
}

// Cooling is some hot chunks that are to be made cold. It is safe to use while the State goes on changing.
type Cooling []coolingChunk

type coolingChunk struct {
	queue  ID
	number chunkNumber
	data   []byte
}

// Cooling returns the oldest hot chunks, if the full ones take more than hotBytes. Otherwise it
// returns none. With zero, even those that are still being filled are returned.
func (s *State) Cooling(hotBytes int) (chunks Cooling) {
	if s.level == cluster.Level1 || s.cooled {
		return nil
	}
	size := 0
	for id, q := range s.queues {
		b := &q.backlog
		if q.indexing() || hotBytes > 0 && b.firstSeq().chunk() == b.next.chunk() {
			continue
		}
		isHot := func(b *bounds) bool { return b.hot }
		for c := b.nextWith(0, isHot); c != nil && size <= hotBytes+indexStride; c = b.nextWith(c.number+1, isHot) {
			if c.number < b.next.chunk() || hotBytes == 0 {
				chunks, size = append(chunks, coolingChunk{id, c.number, c.data}), size+len(c.data)+hotChunkCost
			}
		}
	}
	if size <= hotBytes {
		s.cooled = true
		return nil
	}
	return chunks
}

// Records returns the index records for the chunks.
func (chunks Cooling) Records() (records [][]byte) {
	byQueue := map[ID][]encoder{}
	for _, c := range chunks {
		own := byQueue[c.queue]
		if len(own) == 0 || len(own[len(own)-1]) >= indexRecordBytes {
			own = append(own, beginRecord(nil, recordIndex, c.queue))
			byQueue[c.queue] = own
		}
		own[len(own)-1].number(uint64(c.number))
		own[len(own)-1].bytes(c.data)
	}
	for _, id := range slices.Sorted(maps.Keys(byQueue)) {
		for _, record := range byQueue[id] {
			records = append(records, record)
		}
	}
	return records
}

// anyCold reports whether some chunk is cold.
func (b *backlog) anyCold() bool {
	return slices.ContainsFunc(b.chunks.pages, func(p *page[chunk]) bool {
		return p.packed != nil || slices.ContainsFunc(p.values, func(c chunk) bool { return c.cold != nil })
	})
}

// mayCool is false for a chunk with a schedule, whose entry is needed whenever that comes due.
func (c *chunk) mayCool() bool { return c.cold == nil && !c.scheduled }

// applyIndex passes over the chunks that have changed since the record was made.
func (s *State) applyIndex(d *decoder, at storagemgr.Address) {
	q, record := s.queues[ID(d.Uvarint())], &indexRecord{at, s.log}
	for d.More() {
		n, data := chunkNumber(d.Uvarint()), d.Field()
		if d.Failed || q == nil || q.indexing() {
			continue
		}
		if c := q.backlog.chunk(n); c != nil && c.mayCool() && bytes.Equal(c.data, data) {
			q.backlog.chunks.edit(n).cool(record)
		}
	}
	if q != nil {
		q.pack(s.leastPacked, packStride)
	}
}

func (c *chunk) cool(record *indexRecord) {
	// A copy that came from a checkpoint has taken its flags from the live entries alone.
	if (c.conditional || c.extended) && c.live.count() != int(c.encoded) {
		c.summarize()
	}
	c.data, c.cold = nil, record
}

// summarize works out the bounds and the flags afresh.
func (c *chunk) summarize() {
	was := *c
	c.bounds, c.conditional, c.extended = noBounds, false, false
	for e := range was.entries(was.live) {
		c.include(e)
	}
}

// warm makes the newest chunk hot, so that entries can be added to it.
func (b *backlog) warm(c *chunk) {
	c.data, c.cold = slices.Clone(c.encoding()), nil
	b.last = c.lastEntry()
}

// lastEntry returns the one that the next is encoded against.
func (c *chunk) lastEntry() (last entry) {
	for e := range c.entries(slotsFrom(c.number, 0)) {
		last = *e
	}
	return last
}
