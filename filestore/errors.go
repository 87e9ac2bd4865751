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
	// ErrStaleLease refuses a lease older than one that the store has served.
	ErrStaleLease = errors.New("stale lease")
	// ErrNotHealed refuses what needs the lease's first frame to be synced.
	ErrNotHealed = errors.New("not healed in this lease")
	// ErrInUse refuses a healer while a primary is set, and the reverse.
	ErrInUse = errors.New("the log has another writer")
	// ErrOutOfOrder refuses a frame that does not follow the log's last.
	ErrOutOfOrder = errors.New("frame does not follow the log")
	// ErrReclaimed refuses a read of a frame that is no longer kept.
	ErrReclaimed = errors.New("frame reclaimed")
	// ErrClosed refuses any use of a closed store or handle.
	ErrClosed = errors.New("store closed")
	// ErrForeign refuses the folder of another cluster or partition.
	ErrForeign = errors.New("another cluster's or partition's data")
	// ErrFormat refuses a file of a format version that this build does not know.
	ErrFormat = errors.New("unknown file format")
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
