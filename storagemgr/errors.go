package storagemgr

import "errors"

// After these errors an append was not stored, or a request was not done.
var (
	// ErrNotPrimary means that the replica is not its partition's active primary.
	ErrNotPrimary = errors.New("not the active primary")
	// ErrBusy means that the partition has as many appends, or requests, in progress as it may.
	ErrBusy = errors.New("too many appends in flight")
	// ErrNoRoom means that the primary's disk, or a majority's, has no room for the record
	// beside its reserve, or that one node's partitions would together outgrow its disk.
	ErrNoRoom = errors.New("no disk room")
	// ErrTooLarge means that the record or the request is longer than MaxRecord.
	ErrTooLarge = errors.New("record too large")
)

// ErrFeatureLevel means that the cluster has not reached the cluster.Level that a call
// needs. Nothing was sent.
var ErrFeatureLevel = errors.New("the cluster's feature level is too low")

// ErrOutcomeUnknown means that an append may or may not be stored, or a request done,
// now or later.
var ErrOutcomeUnknown = errors.New("outcome unknown")

// The errors of a read.
var (
	// ErrDamaged means that this copy of the record fails its checksum. Its
	// repair from a peer has begun, so a later read may succeed.
	ErrDamaged = errors.New("record damaged")
	// ErrReclaimed means that the record's frame is no longer kept.
	ErrReclaimed = errors.New("record reclaimed")
	// ErrClosed means that the replica has failed, been dropped or stopped, or is
	// being replaced by a snapshot. A request gets it from a manager that has closed.
	ErrClosed = errors.New("replica closed")
)
