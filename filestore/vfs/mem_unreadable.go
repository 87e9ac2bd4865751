package vfs

import (
	"maps"
	"syscall"
)

// MakeUnreadable damages the sectors that hold length bytes of a file from offset on. Reads of
// them fail with syscall.EIO. So do writes and truncations that keep part of one, because the
// system would have to read it first. A sector is readable again once all of it is written.
func (m *Mem) MakeUnreadable(path string, offset, length int64) error {
	return m.damage(path, offset, length, func(file *inode) { file.unreadable.add(offset, length, untilRewritten) })
}

// MakeUnreadableForGood is MakeUnreadable for sectors that no write mends. The file is rid of
// them only when it is truncated before them, or replaced.
func (m *Mem) MakeUnreadableForGood(path string, offset, length int64) error {
	return m.damage(path, offset, length, func(file *inode) { file.unreadable.add(offset, length, forGood) })
}

// lasting says how long a sector stays unreadable.
type lasting uint8

const (
	untilRewritten lasting = iota + 1
	forGood
)

// unreadableSectors holds a file's unreadable sectors, by their index.
type unreadableSectors map[int64]lasting

func (u *unreadableSectors) add(offset, length int64, how lasting) {
	if *u == nil {
		*u = unreadableSectors{}
	}
	for at := offset; at < offset+length; at += sectorSize - at%sectorSize {
		(*u)[at/sectorSize] = max((*u)[at/sectorSize], how)
	}
}

// readable returns how many of length bytes from offset on come before any unreadable sector.
func (u unreadableSectors) readable(offset, length int64) int64 {
	for index := range u {
		if index >= offset/sectorSize {
			length = min(length, max(index*sectorSize-offset, 0))
		}
	}
	return length
}

// splits reports whether offset lies inside an unreadable sector, past its first byte.
func (u unreadableSectors) splits(offset int64) bool {
	return offset%sectorSize != 0 && u[offset/sectorSize] != 0
}

// overwrite notes a write of [from, to) in a file of the given size, or refuses it.
func (u unreadableSectors) overwrite(from, to, size int64) error {
	if u.splits(from) || to < size && u.splits(to) {
		return syscall.EIO
	}
	maps.DeleteFunc(u, func(index int64, how lasting) bool {
		return how == untilRewritten && from <= index*sectorSize && index*sectorSize < to
	})
	return nil
}

// dropFrom forgets the sectors that a file of the given size does not reach.
func (u unreadableSectors) dropFrom(size int64) {
	maps.DeleteFunc(u, func(index int64, _ lasting) bool { return index*sectorSize >= size })
}
