package sim

import (
	"errors"
	"slices"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

const (
	nodeDir     = "/node"
	storesDir   = nodeDir + "/partitions"
	storeName   = "0"
	storeDir    = storesDir + "/" + storeName
	reserveSize = 16 << 10
)

// The errors that the simulator injects.
var (
	errDisk  = errors.New("injected disk error")
	errFault = errors.New("injected fault")
)

// node is a machine: a disk, and at times a process.
type node struct {
	w      *world
	id     cluster.NodeID
	index  int
	starts uint64

	process *process
	disk    *vfs.Mem
	// diskFault fires partway through a later task.
	diskFault diskFault
	// damaged is set from any damage until the replica is known to be whole again,
	// and everDamaged for good.
	damaged, everDamaged bool
	repairCheckDue       time.Duration
	// backup is an earlier state of the disk. rewound is set from going back to it
	// until the ledger has noticed.
	backup  *vfs.Mem
	rewound bool

	// Until these times the ledger does not hear the node, and the node does not
	// hear the ledger.
	unheardUntil, unawareUntil time.Duration
	// stalledUntil keeps each lane from starting its tasks.
	stalledUntil [fsm.LaneCount]time.Duration
}

// diskFault is a fault that waits for one of the disk operations of a task.
type diskFault struct {
	// skip is how many operations that match are let through first.
	skip    int
	matches func(vfs.Op) bool
	fire    func() error
}

func newNode(w *world, index int) *node {
	return &node{w: w, id: cluster.NodeID(rune('a' + index)), index: index, disk: w.newDisk()}
}

func (w *world) newDisk() *vfs.Mem {
	disk := vfs.NewMem(w.Uint64())
	disk.SetCapacity(w.mix.diskSize)
	return disk
}

func (n *node) core() *fsm.Core {
	if n.process == nil || n.process.shell == nil {
		return nil
	}
	return n.process.shell.core
}

func (n *node) state() cluster.State {
	if core := n.core(); core != nil {
		return core.State()
	}
	return cluster.Unknown
}

// machine returns the node's state machine while its readers may run, or else nil.
func (n *node) machine() *machine {
	if n.core() == nil || n.process.shell.machine == nil || n.process.shell.machine.paused {
		return nil
	}
	return n.process.shell.machine
}

func (n *node) boot() {
	if n.process != nil {
		return
	}
	w := n.w
	w.logf("%s boots", n.id)
	p := &process{node: n, w: w, run: cluster.RunID(w.Uint64() | 1)}
	reserve, err := filestore.NewReserve(vfs.Intercept(n.disk.Boot(), p.beforeOp), nodeDir, reserveSize)
	if err != nil {
		w.violate("failed start: %s: %v", n.id, err)
		return
	}
	p.reserve, p.budget, n.process = reserve, space.NewBudget(reserve), p
	p.checkRoom()
	w.at(w.now+w.ledger.lag(), p, func() { w.ledger.start(p) })
	w.at(w.now+w.between(0, tick), p, p.tick)
}

// kill ends the process. What it had not synced stays in the cache.
func (n *node) kill() {
	if n.process != nil {
		n.w.logf("%s dies", n.id)
		n.process.dead, n.process = true, nil
	}
	n.diskFault = diskFault{}
	n.disk.Crash()
}

func (n *node) cutPower() {
	n.kill()
	n.w.logf("%s loses power", n.id)
	n.disk.PowerCut()
}

// isolate cuts the node off from every other, but not from the ledger.
func (n *node) isolate(span time.Duration) {
	for _, other := range n.w.nodes {
		n.w.network.cut(n, other, span)
		n.w.network.cut(other, n, span)
	}
}

// folders lists what is beside and among the node's stores.
func (n *node) folders(dir string) []string {
	names, _ := n.disk.List(dir) // a missing folder holds nothing
	return names
}

func (n *node) hasStore() bool { return slices.Contains(n.folders(storesDir), storeName) }

// durableCopy returns a copy of the disk with only what is durable.
func (n *node) durableCopy() *vfs.Mem {
	disk := n.disk.Clone(0)
	disk.PowerCutLosingAll()
	return disk
}
