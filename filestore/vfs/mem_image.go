package vfs

import "math"

const (
	sectorSize     = 512
	sectorsPerPage = 32
	pageSize       = sectorSize * sectorsPerPage
)

// sector is the unit that a disk writes atomically. It never changes once it is in
// an image, so images and clones share it. A nil sector is all zeros.
type sector [sectorSize]byte

type page [sectorsPerPage]*sector

// image is one sparse version of a file. Bytes past its size are zeros.
type image struct {
	size  int64
	pages map[int64]*page
	// shared says that a clone may have the same pages, so they are copied before they change.
	shared bool
}

func (im *image) sector(index int64) *sector {
	if p := im.pages[index/sectorsPerPage]; p != nil {
		return p[index%sectorsPerPage]
	}
	return nil
}

func (im *image) setSector(index int64, data *sector) {
	im.unshare()
	p := im.pages[index/sectorsPerPage]
	if p == nil {
		if im.pages == nil {
			im.pages = map[int64]*page{}
		}
		p = new(page)
		im.pages[index/sectorsPerPage] = p
	}
	p[index%sectorsPerPage] = data
}

func (im *image) read(p []byte, offset int64) int {
	total := int(min(int64(len(p)), max(im.size-offset, 0)))
	for p = p[:total]; len(p) > 0; {
		within := offset % sectorSize
		n := min(int64(len(p)), sectorSize-within)
		if data := im.sector(offset / sectorSize); data != nil {
			copy(p, data[within:])
		} else {
			clear(p[:n])
		}
		p, offset = p[n:], offset+n
	}
	return total
}

func (im *image) resize(size int64) {
	if size < im.size {
		im.zero(size, math.MaxInt64)
	}
	im.size = size
}

// zero clears the bytes in [from, to), at a cost that follows the pages in use.
func (im *image) zero(from, to int64) {
	im.unshare()
	for number, p := range im.pages {
		start := number * pageSize
		if from <= start && start+pageSize <= to {
			delete(im.pages, number)
		} else if from < start+pageSize && start < to {
			for i, data := range p {
				p[i] = data.zeroed(start+int64(i)*sectorSize, from, to)
			}
		}
	}
}

func (im *image) clone() image {
	im.shared = true
	return *im
}

func (im *image) unshare() {
	if !im.shared {
		return
	}
	pages := make(map[int64]*page, len(im.pages))
	for number, p := range im.pages {
		pages[number] = new(*p)
	}
	im.pages, im.shared = pages, false
}

// zeroed returns the sector at offset start without the file's bytes in [from, to).
func (s *sector) zeroed(start, from, to int64) *sector {
	from, to = max(from-start, 0), min(to-start, sectorSize)
	if s == nil || from >= to {
		return s
	}
	if to-from == sectorSize {
		return nil
	}
	changed := *s
	clear(changed[from:to])
	return &changed
}

// flipped returns the sector with one bit inverted.
func (s *sector) flipped(within int64, bit uint) *sector {
	var changed sector
	if s != nil {
		changed = *s
	}
	changed[within] ^= 1 << bit
	return &changed
}
