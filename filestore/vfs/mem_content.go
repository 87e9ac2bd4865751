package vfs

import (
	"maps"
	"math"
	"slices"
)

// content is a file's bytes. Applying the unsynced changes to the durable image
// gives the cached one, unless a failed sync dropped some.
type content struct {
	cached  image
	durable image
	writes  []sectorWrite // unsynced, oldest first
	resizes []resize      // unsynced, oldest first
	dropped bool
	space   int64 // how much of the file, from its start, has disk space

	unreadable unreadableSectors
}

type sectorWrite struct {
	index int64
	data  *sector
}

type resize struct {
	size  int64
	after int // how many of the unsynced writes came before it
}

func (c *content) differsFromDisk() bool {
	return c.dropped || len(c.writes) > 0 || len(c.resizes) > 0
}

func (c *content) write(p []byte, offset int64) {
	end := offset + int64(len(p))
	c.resize(max(c.cached.size, end))
	first, within := offset/sectorSize, offset%sectorSize
	sectors := make([]sector, (end-1)/sectorSize-first+1)
	c.writes = slices.Grow(c.writes, len(sectors))
	for i := range sectors {
		index, data := first+int64(i), &sectors[i]
		if within > 0 || len(p) < sectorSize {
			if old := c.cached.sector(index); old != nil {
				*data = *old
			}
		}
		p, within = p[copy(data[within:], p):], 0
		c.cached.setSector(index, data)
		c.writes = append(c.writes, sectorWrite{index, data})
	}
}

func (c *content) resize(size int64) {
	if size != c.cached.size {
		c.cached.resize(size)
		c.unreadable.dropFrom(size)
		c.resizes = append(c.resizes, resize{size: size, after: len(c.writes)})
	}
}

// replay applies resizes, and the unsynced writes that keep accepts, in the order
// in which they happened.
func (c *content) replay(onto *image, resizes []resize, keep func(i int) bool) {
	next := 0
	writeUntil := func(end int) {
		for ; next < end; next++ {
			if keep(next) {
				onto.setSector(c.writes[next].index, c.writes[next].data)
			}
		}
	}
	for _, change := range resizes {
		writeUntil(change.after)
		onto.resize(change.size)
	}
	writeUntil(len(c.writes))
}

func keepAll(int) bool { return true }

func (c *content) sync() {
	c.replay(&c.durable, c.resizes, keepAll)
	clear(c.writes)
	c.writes, c.resizes = c.writes[:0], c.resizes[:0]
}

// failSync marks the dirty sectors clean without writing them. The length is the
// file system's own record, so the next sync still makes it durable.
func (c *content) failSync() {
	c.dropped = c.dropped || len(c.writes) > 0
	c.writes = nil
	for i := range c.resizes {
		c.resizes[i].after = 0
	}
}

func (c *content) evict() {
	if c.dropped {
		c.cached, c.dropped = c.durable.clone(), false
		c.replay(&c.cached, c.resizes, keepAll)
	}
}

func (c *content) losePower(survives survival) {
	kept := survives.prefix(len(c.resizes))
	c.replay(&c.durable, c.resizes[:kept], survives.picker(len(c.writes)))
	if kept < len(c.resizes) {
		c.durable.size = survives.partway(c.durable.size, c.resizes[kept].size)
	}
	c.durable.zero(c.durable.size, math.MaxInt64) // sectors that outlived the length they needed
	if c.durable.size != c.cached.size {
		c.space = c.durable.size
	}
	c.unreadable.dropFrom(c.durable.size)
	cached := c.durable.clone()
	*c = content{cached: cached, durable: c.durable, space: c.space, unreadable: c.unreadable}
}

func (c *content) clone() *content {
	clone := *c
	clone.cached, clone.durable = c.cached.clone(), c.durable.clone()
	clone.writes, clone.resizes = slices.Clone(c.writes), slices.Clone(c.resizes)
	clone.unreadable = maps.Clone(c.unreadable)
	return &clone
}
