package nodesim

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

const dataDir = "/data"

// node is a machine, through all the processes that run on it.
type node struct {
	w    *world
	name cluster.NodeID
	dice dice

	disk       atomic.Pointer[vfs.Mem]
	diskFaults diskFaults
	// clockOffset is how far its wall clock is ahead, in nanoseconds.
	clockOffset atomic.Int64
	// wiped is set from the loss of its disk until it says that it is available, and
	// rotten from damage to a file until none can be found.
	wiped, rotten atomic.Bool

	mu sync.Mutex
	// process is the latest, which may be starting or dead.
	process *process
	// holds counts the faults that keep it from being started again.
	holds int
}

func newNode(w *world, name cluster.NodeID, d dice) *node {
	n := &node{w: w, name: name, dice: d}
	n.replaceDisk()
	return n
}

func (n *node) replaceDisk() {
	disk := vfs.NewMem(n.dice.Uint64())
	disk.SetCapacity(n.w.mix.diskSize)
	n.disk.Store(disk)
}

func (n *node) now() time.Time { return time.Now().Add(time.Duration(n.clockOffset.Load())) }

// supervise starts a process whenever there is none, as a service manager would.
func (n *node) supervise() {
	for again := true; again; again = sleep(n.w.ctx, 100*ms) {
		if p := n.boot(); p != nil {
			p.run()
		}
	}
}

func (n *node) boot() *process {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.holds > 0 {
		return nil
	}
	n.process = newProcess(n)
	return n.process
}

// up returns the node's process, or nil unless one has started and is alive.
func (n *node) up() *process {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p := n.process; p != nil && p.started.Load() && p.alive.Err() == nil {
		return p
	}
	return nil
}

// keepDown ends the process in the given way. No other starts until release is called.
func (n *node) keepDown(end func(*process)) (release func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.holds++
	if n.process != nil {
		end(n.process)
	}
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.holds--
	}
}

// kill ends the process at once, and then does something to its disk.
func (n *node) kill(toDisk func(*vfs.Mem)) (release func()) {
	return n.keepDown(func(p *process) {
		p.die()
		toDisk(n.disk.Load())
	})
}

// durableCopy returns what the worst power cut would leave of the disk.
func (n *node) durableCopy() *vfs.Mem {
	disk := n.disk.Load().Clone(0)
	disk.PowerCutLosingAll()
	return disk
}
