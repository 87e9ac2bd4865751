package storagemgr

import "errors"

// After these errors an append was not stored, and may be tried again.
var (
	// ErrNotPrimary means that the replica is not its partition's active primary.
	ErrNotPrimary = errors.New("not the active primary")
	// ErrBusy means that the partition holds as much in flight as it may.
	ErrBusy = errors.New("too many appends in flight")
	// ErrNoRoom means that the primary's disk, or a majority's, is down to its reserve.
	ErrNoRoom = errors.New("no disk room")
	// ErrTooLarge means that the record is longer than MaxRecord.
	ErrTooLarge = errors.New("record too large")
)

// ErrOutcomeUnknown means that an append may or may not be stored, now or later.
var ErrOutcomeUnknown = errors.New("outcome unknown")

// The errors of a read.
var (
	// ErrDamaged means that this copy of the record fails its checksum. Its
	// repair from a peer has begun, so a later read may succeed.
	ErrDamaged = errors.New("record damaged")
	// ErrReclaimed means that the record's frame is no longer kept.
	ErrReclaimed = errors.New("record reclaimed")
	// ErrClosed means that the replica has failed, been dropped or stopped, or is
	// being replaced by a snapshot.
	ErrClosed = errors.New("replica closed")
)
