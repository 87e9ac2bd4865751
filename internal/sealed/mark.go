package sealed

import (
	"errors"

	"github.com/holdfast/holdfast/filestore/vfs"
)

// SlotSpacing is the offset of a mark's second slot. It keeps the two in separate
// sectors on any disk.
const SlotSpacing = 4096

// Mark writes the slots of a mark file. Writes go to one slot until that is synced,
// and then to the other. So the slot that was synced last is never the one being written.
type Mark struct {
	File vfs.File
	// Slot is the one that the next write goes to: 0 or 1.
	Slot int64
}

// Write puts a block in the current slot. It is not durable until Sync.
func (m *Mark) Write(block []byte) error {
	_, err := m.File.WriteAt(block, m.Slot*SlotSpacing)
	return err
}

// Sync makes what was written durable, and turns to the other slot.
func (m *Mark) Sync() error {
	if err := m.File.Sync(); err != nil {
		return err
	}
	m.Slot = 1 - m.Slot
	return nil
}

// Slot is the decoded content of one slot.
type Slot interface {
	// Serial grows with every write.
	Serial() uint64
}

// ReadMark calls decode with the offset of each slot. It returns the slot with the higher
// serial, or the zero S if neither is readable, and the offsets for which decode returned
// ErrDamaged. Any other error ends the reading.
func ReadMark[S Slot](decode func(offset int64) (S, error)) (newest S, damaged []int64, err error) {
	for _, offset := range [...]int64{0, SlotSpacing} {
		switch slot, err := decode(offset); {
		case errors.Is(err, ErrDamaged):
			damaged = append(damaged, offset)
		case err != nil:
			return newest, damaged, err
		case slot.Serial() >= newest.Serial():
			newest = slot
		}
	}
	return newest, damaged, nil
}
