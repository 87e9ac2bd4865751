package fsm

import (
	"cmp"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// Tuning holds a core's timings and bounds. A zero field takes its default.
// No promise depends on any of them.
type Tuning struct {
	// Retry is how soon an unanswered question is asked again. 100 ms.
	Retry time.Duration
	// Repeat is how often advisories and receipts are repeated. 500 ms.
	Repeat time.Duration
	// Patience is how long a primary goes without progress before it says so, or
	// gives up on a log that nobody can supply. 3 s.
	Patience time.Duration
	// TornWait is how long a new primary waits for answers from replicas that
	// cut nothing off their logs. 5 s.
	TornWait time.Duration
	// Watchdog is how long one write or apply may take before the replica fails.
	// Tasks that grow with the data get ten times as long. 20 s.
	Watchdog time.Duration
	// Backoff is the first wait before a failed replica is opened again. It
	// doubles, up to 64 times that. 250 ms.
	Backoff time.Duration
	// Upkeep is how often checkpoints and reclaiming are considered. The mark is
	// synced, and a hand-over given up, on the same scale. 1 s.
	Upkeep time.Duration

	// Window is how many bytes may be on their way to one replica. 8 MiB.
	Window int
	// Uncommitted is how many frames may await their commit before only full batches
	// join them. More would be smaller, and each costs every replica a sync. 1.
	Uncommitted cluster.Index
	// Chunk is how many bytes one message of catch-up or snapshot holds. 1 MiB.
	Chunk int
	// CatchUpRate is how many bytes a second, beyond what is being committed, go
	// to replicas that no commit waits for. 256 MiB.
	CatchUpRate int64
	// ScrubRate is how many bytes a second the scrubber reads. 2 MiB.
	ScrubRate int64
	// CheckpointEvery is how many bytes of log lead to a checkpoint. 64 MiB.
	CheckpointEvery int64
	// Retain is how many bytes of unneeded log a primary keeps for a replica that
	// is alive and behind. 128 MiB.
	Retain int64
}

// WithDefaults fills in the zero fields.
func (t Tuning) WithDefaults() Tuning {
	return Tuning{
		Retry:           cmp.Or(t.Retry, 100*time.Millisecond),
		Repeat:          cmp.Or(t.Repeat, 500*time.Millisecond),
		Patience:        cmp.Or(t.Patience, 3*time.Second),
		TornWait:        cmp.Or(t.TornWait, 5*time.Second),
		Watchdog:        cmp.Or(t.Watchdog, 20*time.Second),
		Backoff:         cmp.Or(t.Backoff, 250*time.Millisecond),
		Upkeep:          cmp.Or(t.Upkeep, time.Second),
		Window:          cmp.Or(t.Window, 8<<20),
		Uncommitted:     cmp.Or(t.Uncommitted, 1),
		Chunk:           cmp.Or(t.Chunk, 1<<20),
		CatchUpRate:     cmp.Or(t.CatchUpRate, 256<<20),
		ScrubRate:       cmp.Or(t.ScrubRate, 2<<20),
		CheckpointEvery: cmp.Or(t.CheckpointEvery, 64<<20),
		Retain:          cmp.Or(t.Retain, 128<<20),
	}
}

// transferRetry is how long a request for bulk data waits for its answer.
func (t Tuning) transferRetry() time.Duration { return 5 * t.Retry }

// snapshotTimeout is how long either end of a snapshot waits for the other.
func (t Tuning) snapshotTimeout() time.Duration { return 5 * t.Patience }
