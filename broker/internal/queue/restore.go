package queue

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"github.com/holdfast/holdfast/internal/wire"
)

// blockReader is a decoder over one block after another. It keeps the first error.
type blockReader struct {
	decoder
	from   *bufio.Reader
	buffer bytes.Buffer
	err    error
}

// nextBlock requires the last block to be used up, and reports whether there is
// another. The buffer grows as bytes arrive, never by the length that they claim.
func (r *blockReader) nextBlock() bool {
	if r.err == nil {
		r.err = r.finish()
	}
	if r.err == nil {
		var length uint64
		if length, r.err = binary.ReadUvarint(r.from); r.err == nil {
			r.buffer.Reset()
			_, r.err = io.CopyN(&r.buffer, r.from, int64(min(length, math.MaxInt64)))
		}
	}
	if r.rest = r.buffer.Bytes(); r.err != nil {
		r.fail()
	}
	return r.err == nil
}

// list reads what writeList wrote. Each call of read takes some of a block's
// items, and returns how many.
func (r *blockReader) list(read func() int) {
	r.nextBlock()
	for left := int(r.upTo(math.MaxInt32)); left > 0 && r.nextBlock(); {
		for r.more() {
			left -= read()
		}
		r.require(left >= 0)
	}
}

// Restore reads the state that Capture.WriteTo wrote.
func Restore(checkpoint io.Reader) (*State, error) {
	r := &blockReader{from: bufio.NewReaderSize(checkpoint, 64<<10)}
	var heading [len(checkpointMagic) + 1]byte
	if _, err := io.ReadFull(r.from, heading[:]); err != nil {
		return nil, fmt.Errorf("reading the queues' checkpoint: %w", err)
	}
	if string(heading[:len(checkpointMagic)]) != checkpointMagic {
		return nil, fmt.Errorf("this is no checkpoint of queues: %w", ErrMalformed)
	}
	if version := heading[len(checkpointMagic)]; version != checkpointVersion {
		return nil, fmt.Errorf("the queues' checkpoint has format version %d, and this program reads version %d", version, checkpointVersion)
	}

	s := NewState()
	r.nextBlock()
	s.catalog = Revision(r.number())
	for left := r.number(); left > 0 && r.nextBlock(); left-- {
		q := r.queue()
		r.require(s.queues[q.id] == nil)
		q.unpacker, s.queues[q.id] = &s.unpacker, q
		s.ids += len(q.window.recent)
		s.producers += len(q.producers.known)
	}
	if r.err == nil {
		if _, err := r.from.ReadByte(); errors.Is(err, io.EOF) {
			r.err = r.finish()
		} else {
			r.err = errors.Join(ErrMalformed, err)
		}
	}
	if r.err != nil {
		return nil, fmt.Errorf("reading the queues' checkpoint: %w", r.err)
	}
	return s, nil
}

func (r *blockReader) queue() *queue {
	q := &queue{id: ID(r.number()), Definition: r.definition()}
	q.backlog.next, q.imported, q.whole = r.seq(), r.number(), r.flag()
	r.require(q.backlog.next > 0)
	for _, def := range q.Groups {
		g := &group{GroupDefinition: def, start: r.seq()}
		r.require(g.start <= q.backlog.next)
		q.groups = append(q.groups, g)
	}
	r.list(func() int {
		r.chunk(&q.backlog)
		return 1
	})
	r.list(func() int {
		before := len(q.window.recent)
		q.window.recent = r.remembered(q.window.recent)
		return len(q.window.recent) - before
	})
	r.require(q.window.index())
	r.list(func() int {
		q.producers.remember(r.producer())
		return 1
	})
	for _, g := range q.groups {
		r.group(q, g)
	}
	return q
}

// chunk reads a chunk, and works out all that follows from its entries.
func (d *decoder) chunk(b *backlog) {
	c := chunk{number: chunkNumber(d.upTo(uint64(maxSeq.chunk()))), live: d.bitmap(), data: bytes.Clone(d.bytes()), oldest: noFrame}
	var e entry
	var encoded bitmap
	entries := decoder{rest: c.data}
	for previous := -1; entries.more(); previous = int(e.slot) {
		entries.entry(&e)
		entries.require(int(e.slot) > previous && e.time >= 0 && e.time <= maxMillis)
		encoded.set(e.slot)
		if c.encoded++; c.live.has(e.slot) {
			c.note(&e)
			b.count(&e, 1)
		}
	}
	d.require(!entries.failed && !c.live.empty() && c.live.without(encoded).empty() && c.number.seq(e.slot) < b.next)
	d.require(len(b.chunks) == 0 || b.chunks[len(b.chunks)-1].number < c.number)
	if !d.failed {
		b.chunks, b.last = append(b.chunks, c), e
	}
}

func (d *decoder) producer() (id wire.ProducerID, p producer) {
	copy(id[:], d.raw(len(id)))
	p.next, p.refused, p.heard = d.number(), d.flag(), d.instant()
	for n := d.upTo(wire.ProducerWindow); n > 0; n-- {
		p.answers = append(p.answers, answer{d.number(), bytes.Clone(d.bytes())})
	}
	return id, p
}

func (r *blockReader) group(q *queue, g *group) {
	r.list(func() int {
		n, done := chunkNumber(r.number()), r.bitmap()
		r.require(q.backlog.chunk(n) != nil && done.and(slotsFrom(n, q.backlog.next)).empty())
		store(&g.done, n, done)
		return 1
	})
	for i := range q.backlog.chunks {
		g.owedCount += int64(g.owed(&q.backlog.chunks[i]).count())
	}
	r.list(func() int {
		c := q.backlog.chunk(chunkNumber(r.number()))
		sent, deadline, noted := r.bitmap(), r.instant(), r.bitmap()
		if r.require(c != nil && sent.or(noted).without(g.owed(c)).empty()); r.failed {
			return 1
		}
		g.annotate(c.number, sent, note{standing: inFlight, count: 1, time: deadline})
		for slot := range noted.slots() {
			g.annotate(c.number, only(slot), r.note())
		}
		return 1
	})
}
