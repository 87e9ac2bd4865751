package filestore

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

const (
	markName   = "mark"
	sectorSize = 512
	// markSlotSpacing keeps the slots in separate sectors on any disk.
	markSlotSpacing = 4096
	markSize        = markSlotSpacing + sectorSize
	// markStarts is how many leases fit in a slot. They let recovery name the
	// frames inside a hole.
	markStarts = 28
)

// mark records how much of the log is synced. It is what tells a torn write,
// which is cut, from the loss of acknowledged frames, which is not forgiven.
//
// Writes go to one slot until it is synced, and then to the other. So the slot
// that was synced last is never the one being written.
type mark struct {
	file   vfs.File
	serial uint64
	slot   int64
	// repairing spans the frames of a repair that is not yet synced. They are the
	// only ones below the mark that may be readable and yet on no disk.
	repairing Span
	// block is what was last written, and dirty is set until that is synced.
	block []byte
	dirty bool
}

// markReading is what a mark file holds.
type markReading struct {
	serial    uint64
	repairing Span
	synced    History
	// damage has an entry for each slot that could not be read.
	damage []Damage
}

func (r markReading) readable() bool { return len(r.damage) < 2 }

func readMark(disk vfs.FS, path string) (markReading, error) {
	var reading markReading
	f, err := disk.OpenReadOnly(path)
	if errors.Is(err, fs.ErrNotExist) {
		reading.damage = []Damage{
			{Path: path, What: "the mark is missing"},
			{Path: path, Offset: markSlotSpacing, What: "the mark is missing"},
		}
		return reading, nil
	}
	if err != nil {
		return reading, err
	}
	defer closeQuietly(f)
	for _, offset := range [...]int64{0, markSlotSpacing} {
		words, err := readBlock(f, offset, offset+sectorSize, markMagic, 5)
		var synced History
		if err == nil {
			synced, err = historyFromWords(words[3:])
		}
		switch {
		case errors.Is(err, errBadBlock):
			reading.damage = append(reading.damage, Damage{Path: path, Offset: offset, What: "a slot of the mark is damaged"})
		case err != nil:
			return reading, fmt.Errorf("%s: %w", path, err)
		case words[0] >= reading.serial:
			reading.serial, reading.synced = words[0], synced
			reading.repairing = Span{cluster.Index(words[1]), cluster.Index(words[2])}
		}
	}
	return reading, nil
}

// write records that the log is synced through the given history's end.
func (m *mark) write(synced History) error {
	synced.Starts = synced.Starts[max(0, len(synced.Starts)-markStarts):]
	m.serial++
	words := append([]uint64{m.serial, uint64(m.repairing.First), uint64(m.repairing.Last)}, synced.words()...)
	m.block, m.dirty = encodeBlock(markMagic, words...), true
	return m.writeSlot()
}

func (m *mark) writeSlot() error {
	_, err := m.file.WriteAt(m.block, m.slot*markSlotSpacing)
	return err
}

// sync makes the last write durable, and then copies it to the other slot. An
// idle log would otherwise keep an old value there, to be believed if this one rots.
func (m *mark) sync() error {
	if !m.dirty {
		return nil
	}
	if err := m.file.Sync(); err != nil {
		return err
	}
	m.slot, m.dirty = 1-m.slot, false
	return m.writeSlot()
}

// set makes both slots durable with the same value, so that neither can speak of
// frames that are about to be erased.
func (m *mark) set(synced History) error {
	return inOrder(func() error { return m.write(synced) }, m.syncBoth)
}

func (m *mark) syncBoth() error { return inOrder(m.sync, m.file.Sync) }
