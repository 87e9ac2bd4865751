package filestore

import (
	"errors"
	"fmt"
	"io/fs"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/sealed"
)

const (
	markName   = "mark"
	sectorSize = 512
	markSize   = sealed.SlotSpacing + sectorSize
	// markStarts is how many leases fit in a slot. They let recovery name the
	// frames inside a hole.
	markStarts = 28
)

// mark records how much of the log is synced. It is what tells a torn write,
// which is cut, from the loss of acknowledged frames, which makes the copy lost.
type mark struct {
	slots  sealed.Mark
	serial uint64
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

func (r markReading) Serial() uint64 { return r.serial }

func (r markReading) readable() bool { return len(r.damage) < 2 }

func readMark(disk vfs.FS, path string) (markReading, error) {
	var reading markReading
	f, err := disk.OpenReadOnly(path)
	if errors.Is(err, fs.ErrNotExist) {
		reading.damage = []Damage{
			{Path: path, What: "the mark is missing"},
			{Path: path, Offset: sealed.SlotSpacing, What: "the mark is missing"},
		}
		return reading, nil
	}
	if err != nil {
		return reading, err
	}
	defer closeQuietly(f)
	reading, damaged, err := sealed.ReadMark(func(offset int64) (markReading, error) {
		words, err := readBlock(f, offset, offset+sectorSize, markBlock, 5)
		if err != nil {
			return markReading{}, err
		}
		synced, err := historyFromWords(words[3:])
		return markReading{serial: words[0], repairing: Span{cluster.Index(words[1]), cluster.Index(words[2])}, synced: synced}, err
	})
	if err != nil {
		return reading, fmt.Errorf("%s: %w", path, err)
	}
	for _, offset := range damaged {
		reading.damage = append(reading.damage, Damage{Path: path, Offset: offset, What: "a slot of the mark is damaged"})
	}
	return reading, nil
}

// write records that the log is synced through the given history's end.
func (m *mark) write(synced History) error {
	synced.Starts = synced.Starts[max(0, len(synced.Starts)-markStarts):]
	m.serial++
	words := append([]uint64{m.serial, uint64(m.repairing.First), uint64(m.repairing.Last)}, synced.words()...)
	m.block, m.dirty = encodeBlock(markBlock, words...), true
	return m.slots.Write(m.block)
}

// sync makes the last write durable, and then copies it to the other slot. An
// idle log would otherwise keep an old value there, to be believed if this one rots.
func (m *mark) sync() error {
	if !m.dirty {
		return nil
	}
	if err := m.slots.Sync(); err != nil {
		return err
	}
	m.dirty = false
	return m.slots.Write(m.block)
}

// set makes both slots durable with the same value, so that neither can speak of
// frames that are about to be erased.
func (m *mark) set(synced History) error {
	return inOrder(func() error { return m.write(synced) }, m.syncBoth)
}

func (m *mark) syncBoth() error { return inOrder(m.sync, m.slots.File.Sync) }
