package csl

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// RecoverOptions says how to recover a cluster.
type RecoverOptions struct {
	// Survivors names the other members whose folders are still there, whatever the
	// state of their ledgers. Each partition waits for all of its surviving replicas.
	Survivors []cluster.NodeID
	// MinLease is a lease that every new one must exceed, such as the highest in any
	// store. It may be zero: leases are raised by a large step anyway.
	MinLease cluster.LeaseID
	// Confirm is shown what would be given up, before anything is written. It is required.
	Confirm func(Recovery) bool
}

// Recovery says what a recovery gives up.
type Recovery struct {
	// Node is the one whose ledger the cluster goes on from.
	Node            cluster.NodeID
	Survivors, Gone []cluster.NodeID
	// AtRisk lists the partitions that had a majority among the gone, and so may lose
	// acknowledged records. Emptied lists those that had no other replica. Node gets
	// each of these, with whatever store it has for it.
	AtRisk, Emptied []cluster.PartitionID
	// Queues counts those that this ledger knows.
	Queues int
	// Warnings says all of that in sentences.
	Warnings []string
}

// Recover is the way out when a majority of the ledger's voters, or of a partition's
// copies, is gone for good. It may lose acknowledged data.
//
// Stop every node, and call it on the folder of one survivor: the one that ran last,
// if that is known. It uses that node's ledger as far as it is readable, or else the
// newest that the node set aside, and makes the node the only voter. The old files are
// kept. Then start the survivors as usual. They take the recovered ledger, and each
// partition goes on from its longest surviving log, which counts as intact.
//
// The other members stay members, with no replicas. One that starts with an empty
// folder rejoins and gets replicas back. With its old folder it stops with ErrRemoved
// when it meets a survivor; but a majority of old folders that meets none would carry
// on as a second cluster, so erase them.
func Recover(disk vfs.FS, dir string, options RecoverOptions) error {
	folder := journal.Folder{Disk: disk, Dir: dir}
	found, err := newestReadable(folder)
	if err != nil {
		return err
	}
	state, err := replay(found.Contents)
	if err != nil {
		return fmt.Errorf("%s: %w", found.Path, err)
	}
	// A ledger that was set aside may be from before a rise, and the replicas from after it.
	level, err := folder.Level()
	if err != nil {
		return err
	}
	state.Level = max(state.Level, level)
	node := found.Identity.Node
	floor := max(uint64(max(time.Now().Unix(), 0)), uint64(options.MinLease)+1)
	losses, err := state.Recover(node, options.Survivors, floor)
	if err != nil {
		return err
	}
	recovery := Recovery{
		Node: node, Gone: losses.Gone, AtRisk: losses.AtRisk, Emptied: losses.Emptied, Queues: state.Catalog.Len(),
		Survivors: slices.DeleteFunc(state.Names(), func(n cluster.NodeID) bool { return n == node || slices.Contains(losses.Gone, n) }),
	}
	recovery.Warnings = recovery.warnings(found)
	if options.Confirm == nil || !options.Confirm(recovery) {
		return fmt.Errorf("%w: the recovery was not confirmed, and nothing has changed", ErrRefused)
	}
	return storeRecovered(folder, found.Contents, state)
}

// newestReadable returns the newest journal that has a readable snapshot.
func newestReadable(folder journal.Folder) (*journal.Reading, error) {
	current, err := folder.Current()
	if err != nil {
		return nil, err
	}
	aside, err := folder.Aside()
	if err != nil {
		return nil, err
	}
	for _, dir := range append([]string{current}, aside...) {
		found, err := journal.Read(folder.Disk, dir)
		if err == nil && found.Snapshot.Index != 0 {
			return found, nil
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%w: %s holds no readable copy; recover on another node, or restore a backup into a new cluster", ErrDamaged, folder.Dir)
}

func storeRecovered(folder journal.Folder, old journal.Contents, state *ledgerstate.State) error {
	encoded, err := state.Encode()
	if err != nil {
		return err
	}
	m, _ := state.Member(old.Identity.Node)
	at := journal.Snapshot{
		Index: old.Snapshot.Index + uint64(len(old.Entries)) + 1, Term: max(old.HardState.Term, old.Snapshot.Term) + 1, State: encoded,
	}
	return folder.Replace(journal.Contents{
		Level:     state.Level,
		Identity:  journal.Identity{Node: m.Node, Incarnation: old.Identity.Incarnation, Cluster: state.Cluster, RaftID: m.RaftID},
		Snapshot:  at,
		HardState: journal.HardState{Term: at.Term, Commit: at.Index},
	})
}

func (r Recovery) warnings(found *journal.Reading) []string {
	var warnings []string
	warn := func(when bool, format string, args ...any) {
		if when {
			warnings = append(warnings, fmt.Sprintf(format, args...))
		}
	}
	if found.Lost {
		warn(true, "This ledger is damaged (%s). What it recorded after that is lost.", found.Damage[0])
	}
	warn(found.Lost || len(r.Gone)+len(r.Survivors) > 0,
		"The cluster goes on from the ledger of %s, which has %d %s. A queue that it had not heard of is deleted, with its messages.",
		r.Node, r.Queues, plural("queue", r.Queues))
	warn(len(r.Gone) > 0, "All data on %s is given up. Erase those folders before starting those nodes again.", list(r.Gone))
	warn(len(r.AtRisk) > 0, "In %s, any acknowledged messages and confirms that reached no survivor are lost.", partitionList(r.AtRisk))
	warn(len(r.Emptied) > 0, "No replica of %s survives, so every message there is lost.", partitionList(r.Emptied))
	warn(true, "Each partition goes on from its longest surviving log. What that has lost stays lost, and sequence numbers may be used again.")
	return warnings
}

func plural(noun string, count int) string {
	if count == 1 {
		return noun
	}
	return noun + "s"
}

func partitionList(partitions []cluster.PartitionID) string {
	numbers := make([]string, len(partitions))
	for i, p := range partitions {
		numbers[i] = fmt.Sprint(p)
	}
	return plural("partition", len(numbers)) + " " + list(numbers)
}
