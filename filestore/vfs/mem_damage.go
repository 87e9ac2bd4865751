package vfs

import (
	"fmt"
	"math"
	"syscall"
)

// FlipBit inverts one bit (0 to 7) of the byte at offset in a file. Like all
// damage, it shows at once, in open files too, and no power cut undoes it.
func (m *Mem) FlipBit(path string, offset int64, bit uint) error {
	if bit > 7 {
		return pathError("damage", path, fmt.Errorf("a byte has no bit %d: %w", bit, syscall.EINVAL))
	}
	return m.damage(path, offset, 1, func(file *inode) {
		index, within := offset/sectorSize, offset%sectorSize
		for _, version := range []*image{&file.cached, &file.durable} {
			if offset < version.size {
				version.setSector(index, version.sector(index).flipped(within, bit))
			}
		}
		for i, write := range file.writes {
			if write.index == index {
				file.writes[i].data = write.data.flipped(within, bit)
			}
		}
	})
}

// ZeroRange damages a file by clearing length bytes from offset on.
func (m *Mem) ZeroRange(path string, offset, length int64) error {
	return m.damage(path, offset, length, func(file *inode) { file.zero(offset, offset+length) })
}

// CutShort damages a file by discarding all but its first size bytes.
func (m *Mem) CutShort(path string, size int64) error {
	return m.damage(path, size, 0, func(file *inode) {
		file.zero(size, math.MaxInt64)
		file.cached.size, file.durable.size = size, min(file.durable.size, size)
		for i := range file.resizes {
			file.resizes[i].size = min(file.resizes[i].size, size)
		}
		file.unreadable.dropFrom(size)
		m.setSpace(file, min(file.space, size))
	})
}

// damage calls do if the range lies within the file, so that a test cannot miss
// its target unawares.
func (m *Mem) damage(path string, offset, length int64, do func(file *inode)) error {
	return m.at("damage", path, func(_ dirEntry, node *inode) error {
		switch {
		case node == nil:
			return syscall.ENOENT
		case node.content == nil:
			return syscall.EISDIR
		case offset < 0 || length < 0 || length > node.cached.size-offset:
			return fmt.Errorf("%d bytes at offset %d are outside the file's %d: %w", length, offset, node.cached.size, syscall.EINVAL)
		}
		do(node)
		return nil
	})
}

// zero clears the bytes in [from, to) in every version of the file.
func (c *content) zero(from, to int64) {
	c.cached.zero(from, to)
	c.durable.zero(from, to)
	for i, write := range c.writes {
		c.writes[i].data = write.data.zeroed(write.index*sectorSize, from, to)
	}
}
