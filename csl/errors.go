package csl

import (
	"errors"

	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// After these errors nothing has changed.
var (
	// ErrRefused means that a change is invalid, or unsafe just now. The error's
	// text gives the reason.
	ErrRefused = ledgerstate.ErrRefused
	// ErrNotFound means that there is no such member, partition or queue.
	ErrNotFound = ledgerstate.ErrNotFound
	// ErrConflict means that what a change was based on has itself changed.
	ErrConflict = ledgerstate.ErrConflict
	// ErrQueueExists means that a queue's name is taken.
	ErrQueueExists = ledgerstate.ErrQueueExists
)

// ErrUnavailable means that the ledger gave no answer in time. A change may have
// been made, or may yet be.
var ErrUnavailable = errors.New("the ledger is unavailable")

// The reasons for which a Ledger does not open, or stops for good. A change that
// was under way may have been made.
var (
	// ErrClosed means that Close was called.
	ErrClosed = errors.New("the ledger is closed")
	// ErrForeign means that the folder is another node's, or another cluster's.
	ErrForeign = errors.New("wrong folder")
	// ErrRemoved means that the folder's node has been removed from its cluster.
	ErrRemoved = errors.New("removed from the cluster")
	// ErrDamaged means that the ledger is damaged or missing, and that there is no
	// other member to copy it from. See Recover.
	ErrDamaged = errors.New("the ledger is damaged")
	// ErrFormat means that the ledger was written by a newer release.
	ErrFormat = journal.ErrFormat
)

// final reports whether trying again is of no use.
func final(err error) bool {
	return errors.Is(err, ErrForeign) || errors.Is(err, ErrRemoved) || errors.Is(err, ErrDamaged) || errors.Is(err, ErrFormat)
}

// asFormat makes an unknown version of a state or a batch match ErrFormat.
func asFormat(err error) error {
	if errors.Is(err, ledgerstate.ErrVersion) {
		return errors.Join(ErrFormat, err)
	}
	return err
}
