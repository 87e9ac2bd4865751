package storagemgr

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

// Config says what a Manager works with.
type Config struct {
	// Dir is the node's folder. The stores are in its "partitions" folder. The
	// caller makes sure that no other process uses it; see vfs.FS.Lock.
	Dir string
	// FS is the disk. The default is Reserve's, or else the operating system's.
	FS vfs.FS
	// Reserve, if set, lets Upkeep records and healing go on when the disk is full.
	// Without one, a full disk fails the replicas on it.
	Reserve *filestore.Reserve

	Ledger    Ledger
	Transport cluster.Transport
	// NewMachine builds an empty state machine, each time that a replica is opened.
	// It is called for several partitions at once.
	NewMachine func(*Replica) StateMachine
	// Probe checks that the partition's primary, in that lease, can be reached the way
	// clients reach it. If it is set, a starting node becomes available only once it has
	// returned nil for the current lease of every partition.
	//
	// It is called when a primary is active, for up to 16 partitions at once, and again
	// soon after each error. It must return when ctx ends, which is within three seconds.
	// It may be called before Open has returned, and is not once the node has been available.
	Probe func(ctx context.Context, a cluster.Assignment) error
	// Serving, if set, says why this node cannot serve its own clients, or returns nil if it
	// can. While it cannot, the node is not available, and says why in its heartbeats. If that
	// lasts, its primaries go to nodes that serve. Its replicas go on working.
	//
	// It is polled at least twenty times a second, from one goroutine, and must not block.
	// It may be called before Open has returned.
	Serving func() error

	// Logger defaults to one that discards.
	Logger   *slog.Logger
	Observer Observer
	Tuning   Tuning
}

// Ledger is what a Manager needs of the cluster state ledger. None of the methods
// may block.
type Ledger interface {
	// Watch returns the current view, and a channel that is closed when it changes.
	Watch() (cluster.View, <-chan struct{})
	// Report replaces what this node says of itself in its heartbeats.
	Report(cluster.NodeReport)
	// Peers returns the latest report from each member.
	Peers() []cluster.Peer
}

// Observer is told of events, for metrics. Any field may be nil. The functions
// are called from several goroutines at once, and must not block.
type Observer struct {
	// Transition is called when a replica changes state.
	Transition func(Transition)
	// Committed is called on the primary for each frame, with the time from the
	// append of its first record until that is applied.
	Committed func(cluster.PartitionID, time.Duration)
	// Synced is called with the time that each write of live frames took.
	Synced func(cluster.PartitionID, time.Duration)
}

// Transition is a replica's change of state.
type Transition struct {
	Partition cluster.PartitionID
	Lease     cluster.LeaseID
	From, To  cluster.State
	// Cause is why the replica failed.
	Cause error
}

// Tuning holds timings and bounds. A zero field takes its default. Whatever their
// values, an append that has succeeded is not lost.
type Tuning struct {
	// SegmentSize is the size of each log file. 16 MiB.
	SegmentSize int64
	// CheckpointEvery is how many bytes of log lead to a checkpoint. A quarter as many
	// do, if they take two Upkeep periods. 64 MiB.
	CheckpointEvery int64
	// Retain is how many bytes of unneeded log a primary keeps for a replica that
	// is alive and behind, so that it needs no snapshot. 128 MiB.
	Retain int64
	// CatchUpRate is how many bytes a second go to replicas that no commit waits
	// for, beyond what is being committed. 256 MiB.
	CatchUpRate int64
	// ScrubRate is how many bytes a second each replica's scrubber reads. 2 MiB.
	ScrubRate int64
	// InFlight is how many bytes of Growing records a partition takes before it
	// answers ErrBusy. 64 MiB.
	InFlight int64

	// AppendTimeout is how long an append waits for its outcome. 10 s.
	AppendTimeout time.Duration
	// Patience is how long a primary goes without progress before it asks to be
	// replaced. Below a second, an idle primary may ask too. A node that for twice as
	// long cannot reach a primary that others can stops being available. 3 s.
	Patience time.Duration
	// Watchdog is how long one write, or one call of the state machine, may take
	// before the replica fails. Work that grows with the data gets ten times as long. 20 s.
	Watchdog time.Duration
	// Upkeep is how often checkpoints and reclaiming are considered. 1 s, which is
	// also the most.
	Upkeep time.Duration
}

func (t Tuning) core() fsm.Tuning {
	return fsm.Tuning{
		CheckpointEvery: t.CheckpointEvery,
		Retain:          t.Retain,
		CatchUpRate:     t.CatchUpRate,
		ScrubRate:       t.ScrubRate,
		Patience:        t.Patience,
		Watchdog:        t.Watchdog,
		// The mark is synced on this scale, and that must be within a second.
		Upkeep: min(t.Upkeep, time.Second),
	}.WithDefaults()
}

// negativeField returns the name of a field that is negative, or "".
func (t Tuning) negativeField() string {
	for field, value := range reflect.ValueOf(t).Fields() {
		if value.Int() < 0 {
			return field.Name
		}
	}
	return ""
}

func (c Config) complete() (Config, error) {
	t := &c.Tuning
	switch {
	case c.Dir == "":
		return c, errors.New("storagemgr: Config.Dir is empty")
	case c.Ledger == nil:
		return c, errors.New("storagemgr: Config.Ledger is nil")
	case c.Transport == nil:
		return c, errors.New("storagemgr: Config.Transport is nil")
	case c.NewMachine == nil:
		return c, errors.New("storagemgr: Config.NewMachine is nil")
	case t.negativeField() != "":
		return c, fmt.Errorf("storagemgr: Config.Tuning.%s is negative", t.negativeField())
	}
	switch {
	case c.FS != nil:
	case c.Reserve != nil:
		c.FS = c.Reserve.FS()
	default:
		c.FS = vfs.OS()
	}
	c.Logger = cmp.Or(c.Logger, slog.New(slog.DiscardHandler))
	t.InFlight = cmp.Or(t.InFlight, 64<<20)
	t.AppendTimeout = cmp.Or(t.AppendTimeout, 10*time.Second)
	return c, nil
}
