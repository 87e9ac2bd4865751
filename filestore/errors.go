package filestore

import (
	"errors"
	"fmt"

	"github.com/holdfast/holdfast/cluster"
)

// The store's refusals. None of them changes what is stored.
var (
	// ErrNotActivePrimary refuses live frames from, and receipts to, any node and
	// lease but those of SetActivePrimary.
	ErrNotActivePrimary = errors.New("not the active primary")
	// ErrOutOfOrder refuses a frame, a position or a snapshot that does not fit the log.
	ErrOutOfOrder = errors.New("frame does not follow the log")
	// ErrReclaimed refuses a read of a frame that is no longer kept.
	ErrReclaimed = errors.New("frame reclaimed")

	errStaleLease = errors.New("stale lease")
	errNotHealed  = errors.New("not healed in this lease")
	errInUse      = errors.New("the log has another writer")
	errClosed     = errors.New("store closed")
	errForeign    = errors.New("another cluster's or partition's data")
	errFormat     = errors.New("unknown file format")
)

// Damage says where stored bytes fail their checks.
type Damage struct {
	Path   string
	Offset int64
	// Frame is the first frame affected, or zero when the damage is not in one.
	Frame cluster.Index
	What  string
}

func (d *Damage) Error() string {
	return fmt.Sprintf("%s at offset %d: %s", d.Path, d.Offset, d.What)
}
