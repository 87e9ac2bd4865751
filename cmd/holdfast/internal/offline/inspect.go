package offline

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/nodedir"
)

// damage is one place where the files are not as they were written.
type damage struct {
	Path   string `json:"path"`
	Offset int64  `json:"offset"`
	What   string `json:"what"`
}

func (d damage) String() string { return fmt.Sprintf("%s at offset %d: %s", d.Path, d.Offset, d.What) }

// nodeFindings is what a node's folder holds.
type nodeFindings struct {
	Dir string `json:"dir"`
	// Node and Cluster are empty if the ledger does not say.
	Node       cluster.NodeID  `json:"node"`
	Cluster    string          `json:"cluster"`
	Ledger     ledgerFindings  `json:"ledger"`
	Partitions []storeFindings `json:"partitions"`
	// SetAside lists the folders that the node keeps but no longer uses.
	SetAside []string `json:"set_aside,omitempty"`
}

type ledgerFindings struct {
	Members []cluster.NodeID `json:"members"`
	Queues  int              `json:"queues"`
	// Level is the feature level, or zero if the files do not say.
	Level  cluster.Level `json:"level,omitempty"`
	Damage []damage      `json:"damage,omitempty"`

	inspection csl.Inspection
}

type storeFindings struct {
	Partition cluster.PartitionID `json:"partition"`
	Queues    []string            `json:"queues"`
	// The log ends at frame Last, which is of lease Lease.
	Lease      cluster.LeaseID `json:"lease"`
	Last       cluster.Index   `json:"last"`
	Checkpoint cluster.Index   `json:"checkpoint"`
	// Frames, Records and Bytes count what was read whole.
	Frames  uint64 `json:"frames"`
	Records uint64 `json:"records"`
	Bytes   uint64 `json:"bytes"`
	// Holes counts the damaged frames that are still needed.
	Holes uint64 `json:"holes"`
	// Lost says why the copy may have forgotten something that it acknowledged.
	Lost string `json:"lost,omitempty"`
	// Torn is set if the log ends in a write that a crash cut short. That is no damage.
	Torn bool `json:"torn,omitempty"`
	// Emptied is set if the copy was deleted to make room for a snapshot that has yet to arrive.
	Emptied bool     `json:"emptied,omitempty"`
	Damage  []damage `json:"damage,omitempty"`

	verdict filestore.Verdict
	// belongsHere is set if the folder is there, and not another cluster's or partition's.
	belongsHere bool
}

func (n nodeFindings) damaged() uint64 {
	total := len(n.Ledger.Damage)
	for _, store := range n.Partitions {
		total += len(store.Damage)
	}
	return uint64(total)
}

// inspect reads a whole folder.
func (f folder) inspect() (nodeFindings, error) {
	ledger, err := f.inspectLedger()
	if err != nil {
		return nodeFindings{}, err
	}
	in := ledger.inspection
	ids, others, err := f.partitions(in)
	if err != nil {
		return nodeFindings{}, err
	}
	found := nodeFindings{Dir: f.dir, Node: in.Node, Ledger: ledger, SetAside: slices.Concat(in.SetAside, others)}
	if in.Cluster != 0 {
		found.Cluster = in.Cluster.String()
	}
	found.Partitions = make([]storeFindings, len(ids))
	for i, id := range ids {
		found.Partitions[i], err = f.inspectStore(id, in, nil)
		if err != nil {
			return nodeFindings{}, err
		}
	}
	return found, nil
}

func (f folder) inspectLedger() (ledgerFindings, error) {
	in, err := csl.Verify(f.disk, f.dir)
	found := ledgerFindings{Members: in.Members, Queues: len(in.Queues), Level: in.Level, inspection: in}
	if errors.Is(err, fs.ErrNotExist) {
		found.Damage = []damage{{Path: filepath.Join(f.dir, ledgerName), What: "the ledger is missing"}}
		return found, nil
	}
	for _, d := range in.Damage {
		found.Damage = append(found.Damage, damage(d))
	}
	return found, err
}

// partitions lists those that have a store or, by the ledger, should have one, and the
// paths of whatever else is among the stores.
func (f folder) partitions(ledger csl.Inspection) (ids []cluster.PartitionID, others []string, err error) {
	ids, others, err = nodedir.Stores(f.disk, f.dir)
	for _, a := range ledger.Partitions {
		if record, _ := a.Replica(ledger.Node); record.Store != 0 {
			ids = append(ids, a.Partition)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids), others, err
}

// inspectStore reads a whole store, and shows each whole frame to visit, if given.
func (f folder) inspectStore(id cluster.PartitionID, ledger csl.Inspection, visit func(filestore.Located)) (storeFindings, error) {
	found, dir := storeFindings{Partition: id, Queues: []string{}}, f.store(id)
	for _, queue := range ledger.Queues {
		if queue.Partition == id {
			found.Queues = append(found.Queues, queue.Name)
		}
	}
	verdict, err := filestore.Verify(f.disk, dir, func(at filestore.Located) {
		found.Frames++
		for _, data := range at.Frame.Records() {
			found.Records, found.Bytes = found.Records+1, found.Bytes+uint64(len(data))
		}
		if visit != nil {
			visit(at)
		}
	})
	if errors.Is(err, fs.ErrNotExist) {
		found.Lost, found.Damage = "its folder is missing", []damage{{Path: dir, What: "the folder is missing"}}
		return found, nil
	}
	if err != nil {
		return found, err
	}

	found.verdict, found.Lost, found.Torn = verdict, verdict.Lost, verdict.Torn && len(verdict.Damage) == 0
	found.Lease, found.Last, found.Checkpoint = verdict.Last.Lease, verdict.Last.Index, verdict.Checkpoint.Index
	found.Holes, found.Emptied = verdict.Holes.Count(), verdict.Emptied
	for _, d := range verdict.Damage {
		found.Damage = append(found.Damage, damage{Path: d.Path, Offset: d.Offset, What: d.What})
	}
	identity := verdict.Identity
	found.belongsHere = identity.Store == 0 || identity.Partition == id && identity.Cluster == cmp.Or(ledger.Cluster, identity.Cluster)
	if !found.belongsHere {
		what := fmt.Sprintf("it is partition %d of cluster %v, and does not belong here", identity.Partition, identity.Cluster)
		found.Damage = append(found.Damage, damage{Path: dir, What: what})
	}
	record, _ := assignmentOf(ledger, id).Replica(ledger.Node)
	if found.Lost == "" && record.Store != 0 && (record.Store != identity.Store || identity.Healed < record.Replaced) {
		found.Lost = "it took the place of an earlier copy, and has not healed since"
	}
	return found, nil
}

// assignmentOf returns a partition's assignment, which is empty if the ledger has none.
func assignmentOf(ledger csl.Inspection, id cluster.PartitionID) cluster.Assignment {
	if int(id) < len(ledger.Partitions) {
		return ledger.Partitions[id]
	}
	return cluster.Assignment{}
}
