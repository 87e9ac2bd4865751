package csl

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// Damage is one place where a ledger's files are not as they were written.
type Damage struct {
	Path   string
	Offset int64
	What   string
}

// Inspection describes the ledger in a stopped node's folder, as of its last readable
// entry. For a node that has not joined a cluster it has little but the name.
type Inspection struct {
	Node    cluster.NodeID
	Cluster cluster.ID
	// Level is the feature level that a build must understand to go on from this folder.
	Level      cluster.Level
	Members    []cluster.NodeID
	Partitions []cluster.Assignment
	Queues     []Queue
	Damage     []Damage
	// SetAside lists the folders of earlier ledgers that the node ceased to trust.
	SetAside []string
}

// Entry is a ledger's snapshot, or one entry of its log, in words.
type Entry struct {
	// Path and Offset locate the record that holds an entry. A snapshot's offset is zero.
	Path        string
	Offset      int64
	Index, Term uint64
	// Committed is set if the node had recorded that a majority holds the entry.
	Committed bool
	Text      string
}

// Verify checks every byte of the ledger in a stopped node's folder, and changes
// nothing. Damage is no error. The error matches fs.ErrNotExist if there is no ledger.
func Verify(disk vfs.FS, dir string) (Inspection, error) {
	folder := journal.Folder{Disk: disk, Dir: dir}
	found, err := readCurrent(folder)
	if err != nil {
		return Inspection{}, err
	}
	in := Inspection{Node: found.Identity.Node, Cluster: found.Identity.Cluster, Level: found.Level}
	for _, damage := range found.Damage {
		in.Damage = append(in.Damage, Damage(damage))
	}
	in.SetAside, err = folder.Aside()
	if err != nil || found.Snapshot.Index == 0 {
		return in, err
	}
	state, err := replay(found.Contents)
	if err != nil {
		return in, fmt.Errorf("%s: %w", found.Path, err)
	}
	in.Level = max(in.Level, state.Level)
	in.Members, in.Partitions, in.Queues = state.Names(), state.Assignments(), slices.Collect(Catalog{state.Catalog}.All())
	return in, nil
}

// Dump returns the snapshot and the readable entries of the ledger in a stopped node's
// folder, and changes nothing. Verify says whether they are all there.
func Dump(disk vfs.FS, dir string) ([]Entry, error) {
	found, err := readCurrent(journal.Folder{Disk: disk, Dir: dir})
	if err != nil || found.Snapshot.Index == 0 {
		return nil, err
	}
	state, err := replay(journal.Contents{Snapshot: found.Snapshot})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", found.Path, err)
	}
	entries := []Entry{{
		Path: found.Path, Index: found.Snapshot.Index, Term: found.Snapshot.Term, Committed: true,
		Text: fmt.Sprintf("snapshot members=%s partitions=%d queues=%d level=%d",
			strings.Join(texts(state.Names()), ","), len(state.Partitions), state.Catalog.Len(), state.Level),
	}}
	for i, e := range found.Entries {
		entries = append(entries, Entry{
			Path: found.Path, Offset: found.Offsets[i], Index: e.GetIndex(), Term: e.GetTerm(),
			Committed: e.GetIndex() <= found.HardState.Commit, Text: describe(decodeEntry(e)),
		})
	}
	return entries, nil
}

func describe(batch ledgerstate.Batch, err error) string {
	if err != nil {
		return "unreadable: " + err.Error()
	}
	if len(batch.Commands) == 0 {
		return "new leader"
	}
	commands := make([]string, len(batch.Commands))
	for i, c := range batch.Commands {
		commands[i] = c.String()
	}
	return strings.Join(commands, "; ")
}

func readCurrent(folder journal.Folder) (*journal.Reading, error) {
	dir, err := folder.Current()
	if err != nil {
		return nil, err
	}
	return journal.Read(folder.Disk, dir)
}

// replay applies every entry. Those past the commit index may have been committed too.
func replay(contents journal.Contents) (*ledgerstate.State, error) {
	state, err := ledgerstate.DecodeState(contents.Snapshot.State)
	if err != nil {
		return nil, asFormat(err)
	}
	if err := applyAll(state, contents.Entries); err != nil {
		return nil, err
	}
	return state, nil
}

func applyAll(state *ledgerstate.State, entries []*raftpb.Entry) error {
	for _, e := range entries {
		batch, err := decodeEntry(e)
		if errors.Is(err, ErrFormat) {
			return err
		}
		_, _ = state.ApplyBatch(batch) // what fails here fails on every node
	}
	return nil
}
