package fsm

import (
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

// cache holds the newest frames of the live path, so that they are applied and
// sent without being read back. Its frames are consecutive and end at Core.last.
type cache struct {
	held  []filestore.Frame
	bytes int
}

func sizeOf(frames []filestore.Frame) int {
	size := 0
	for _, frame := range frames {
		size += len(frame)
	}
	return size
}

// frames returns the span's first frame and those after it that fit in maxBytes,
// or none if the first is not held.
func (c *cache) frames(span filestore.Span, maxBytes int) []filestore.Frame {
	if len(c.held) == 0 || span.First < c.held[0].Index() {
		return nil
	}
	rest := c.held[min(span.First-c.held[0].Index(), cluster.Index(len(c.held))):]
	count := 0
	for count < len(rest) && rest[count].Index() <= span.Last && (count == 0 || len(rest[count]) <= maxBytes) {
		maxBytes -= len(rest[count])
		count++
	}
	return slices.Clone(rest[:count])
}

// take puts a frame on the live path. It is written as soon as the disk is free.
func (c *Core) take(frame filestore.Frame) {
	c.last = frame.Position()
	c.unwritten = append(c.unwritten, frame)
	c.cache.held = append(c.cache.held, frame)
	c.cache.bytes += len(frame)
	c.trimCache()
}

// trimCache lets go of the frames that are applied and sent. Past its bound it lets
// go of any that are synced, and whoever wants those reads them from the disk.
func (c *Core) trimCache() {
	done := c.applied
	for _, p := range c.lease.leading.peers {
		if p.streaming && c.responsive(p) {
			done = min(done, p.next-1)
		}
	}
	for len(c.cache.held) > 0 {
		oldest := c.cache.held[0]
		overfull := c.cache.bytes > 2*c.tuning.Window && oldest.Index() <= c.log.History.Last.Index
		if oldest.Index() > done && !overfull {
			return
		}
		c.cache.held[0] = nil
		c.cache.held, c.cache.bytes = c.cache.held[1:], c.cache.bytes-len(oldest)
	}
}
