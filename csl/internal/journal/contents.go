package journal

import (
	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/cslpb"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/internal/sealed"
)

// Identity says whose journal a folder is.
type Identity struct {
	Node        cluster.NodeID
	Incarnation ledgerstate.Incarnation
	// Cluster and RaftID are zero until the node has joined a cluster.
	Cluster cluster.ID
	RaftID  ledgerstate.RaftID
	// Rejoining is set when this journal replaces another. Such a node never helps
	// to found a cluster.
	Rejoining bool
	// Rewound is set when the journal that it replaces had gone back in time.
	Rewound bool
}

// Snapshot is the ledger's encoded state after one entry. It is zero until the node has
// joined a cluster.
type Snapshot struct {
	Index, Term uint64
	State       []byte
}

// HardState is Raft's term, vote and commit index.
type HardState struct {
	Term, Vote, Commit uint64
}

// Contents is all that a journal holds.
type Contents struct {
	// Level is the files' version: the feature level that a build must understand to
	// open them. Writing never lowers it, so zero keeps the one that the folder has.
	Level     cluster.Level
	Identity  Identity
	Snapshot  Snapshot
	HardState HardState
	// Entries follow the snapshot without a gap.
	Entries []*raftpb.Entry
}

func (id Identity) record() *cslpb.Identity {
	return &cslpb.Identity{
		Node: string(id.Node), Incarnation: uint64(id.Incarnation), Cluster: uint64(id.Cluster),
		RaftId: uint64(id.RaftID), Rejoining: id.Rejoining, Rewound: id.Rewound,
	}
}

func identityOf(r *cslpb.Identity) Identity {
	return Identity{
		Node: cluster.NodeID(r.Node), Incarnation: ledgerstate.Incarnation(r.Incarnation), Cluster: cluster.ID(r.Cluster),
		RaftID: ledgerstate.RaftID(r.RaftId), Rejoining: r.Rejoining, Rewound: r.Rewound,
	}
}

func saveRecord(hardState HardState, entries []*raftpb.Entry) *cslpb.Save {
	save := &cslpb.Save{Term: hardState.Term, Vote: hardState.Vote, Commit: hardState.Commit}
	for i, e := range entries {
		if i == 0 {
			save.FirstIndex = e.GetIndex()
		}
		save.Entries = append(save.Entries, &cslpb.Entry{
			Term: e.GetTerm(), Reconfigures: e.GetType() == raftpb.EntryConfChange, Data: e.GetData(),
		})
	}
	return save
}

// replay adds a Save to the contents. It refuses one that leaves a gap, replaces
// a committed entry or commits a missing one, and then changes nothing.
func (c *Contents) replay(save *cslpb.Save) bool {
	first, last := save.FirstIndex, c.Snapshot.Index+uint64(len(c.Entries))
	if len(save.Entries) == 0 {
		first = last + 1
	}
	committed := max(c.Snapshot.Index, c.HardState.Commit)
	if first <= committed || first > last+1 || save.Commit < committed || save.Commit >= first+uint64(len(save.Entries)) {
		return false
	}
	c.HardState = HardState{Term: save.Term, Vote: save.Vote, Commit: save.Commit}
	c.Entries = c.Entries[:first-c.Snapshot.Index-1]
	for i, e := range save.Entries {
		kind := raftpb.EntryNormal
		if e.Reconfigures {
			kind = raftpb.EntryConfChange
		}
		c.Entries = append(c.Entries, &raftpb.Entry{Index: new(first + uint64(i)), Term: new(e.Term), Type: kind.Enum(), Data: e.Data})
	}
	return true
}

// encode returns a whole log that holds the contents.
func (c Contents) encode() ([]byte, end, error) {
	log, e := logBlock.Seal(sealed.Version(c.Level), nil), end{length: headerSize}
	log, err := e.appendRecord(log, c.Identity.record())
	if err == nil {
		log, err = e.appendRecord(log, &cslpb.Snapshot{Index: c.Snapshot.Index, Term: c.Snapshot.Term, State: c.Snapshot.State})
	}
	if err == nil {
		log, err = e.appendRecord(log, saveRecord(c.HardState, c.Entries))
	}
	return log, e, err
}
