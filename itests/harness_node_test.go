package itests

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/internal/nodehook"
	"github.com/holdfast/holdfast/storagemgr"
)

// Node is one member of a Cluster, through all its restarts. Its hooks outlast a restart too.
type Node struct {
	Name cluster.NodeID
	Dir  string
	// HTTP and Peer are its addresses for health checks and for the other members.
	HTTP, Peer string
	// Mem is its disk, with MemDisks.
	Mem *vfs.Mem

	cluster *Cluster
	listen  string
	members []broker.Member
	run     atomic.Pointer[run]

	onDisk            hook[func(vfs.Op) error]
	onReceive, onSend hook[memnet.Rule]
	onApply           hook[func(cluster.PartitionID)]
}

// run is one start of a node.
type run struct {
	nodehook.Parts
	node   *broker.Node
	filter *memnet.Filter
}

type hook[F any] struct{ current atomic.Pointer[F] }

func (h *hook[F]) set(f F) { h.current.Store(&f) }

func (h *hook[F]) get() (f F) {
	if p := h.current.Load(); p != nil {
		return *p
	}
	return f
}

// OnDisk sets, or with nil clears, a function that can stall or fail each operation
// on the node's disk; see vfs.Intercept.
func (n *Node) OnDisk(f func(vfs.Op) error) { n.onDisk.set(f) }

// OnReceive sets, or with nil clears, a rule for the peers' messages to the node.
func (n *Node) OnReceive(rule memnet.Rule) { n.onReceive.set(rule) }

// OnSend does the same for the node's messages to its peers.
func (n *Node) OnSend(rule memnet.Rule) { n.onSend.set(rule) }

// OnApply sets, or with nil clears, a function that runs before each record is
// applied, as part of the state machine.
func (n *Node) OnApply(f func(cluster.PartitionID)) { n.onApply.set(f) }

// Start starts the node, unless it is running.
func (n *Node) Start() (err error) {
	if n.Running() {
		return nil
	}
	c, started := n.cluster, &run{}
	disk := vfs.OS()
	if n.Mem != nil {
		disk = n.Mem.Boot()
	}
	config := broker.Config{
		Name: n.Name, Members: n.members, Dir: n.Dir, Listen: n.listen, HTTP: n.HTTP,
		NATS: c.setup.external, Partitions: 1, Reserve: 2 << 20, Logger: c.log.logger(),
		StorageTuning: storagemgr.Tuning{SegmentSize: 256 << 10},
		Hooks: &nodehook.Hooks{
			FS: vfs.Intercept(disk, func(op vfs.Op) error {
				if f := n.onDisk.get(); f != nil {
					return f(op)
				}
				return nil
			}),
			WrapTransport: func(inner cluster.Transport) cluster.Transport {
				started.filter = memnet.NewFilter(inner)
				started.filter.Incoming(n.rule(&n.onReceive))
				started.filter.Outgoing(n.rule(&n.onSend))
				return started.filter
			},
			WrapMachine: func(id cluster.PartitionID, inner storagemgr.StateMachine) storagemgr.StateMachine {
				return &auditedMachine{StateMachine: inner, node: n, partition: id}
			},
			Started: func(parts nodehook.Parts) { started.Parts = parts },
		},
	}
	if c.setup.natsFile != "" {
		config.NATSConfig = filepath.Join(c.dir, "nats.conf")
	}
	for _, change := range c.setup.changes {
		change(&config)
	}
	// A process that another test is starting holds a copy of every socket, those of this
	// node's last run too, from its fork until its exec.
	Eventually(c.t, func() error {
		started.node, err = broker.Start(config)
		if errors.Is(err, syscall.EADDRINUSE) {
			return err
		}
		return nil
	})
	if err == nil {
		n.run.Store(started)
	}
	return err
}

func (n *Node) rule(own *hook[memnet.Rule]) memnet.Rule {
	return func(p memnet.Packet) memnet.Verdict {
		if n.cluster.isCut(p.From, p.To) {
			return memnet.Drop
		}
		if rule := own.get(); rule != nil {
			return rule(p)
		}
		return memnet.Pass
	}
}

// crash takes a disk in memory away first, so that the dying node can save nothing.
func (n *Node) crash(fault func(*vfs.Mem)) {
	run := n.run.Swap(nil)
	if run != nil {
		drop := func(memnet.Packet) memnet.Verdict { return memnet.Drop }
		run.filter.Outgoing(drop)
		run.filter.Incoming(drop)
	}
	if n.Mem != nil {
		fault(n.Mem)
	}
	if run != nil {
		run.Kill()
	}
}

// Running reports whether the node has been started, and not stopped or killed.
func (n *Node) Running() bool { return n.run.Load() != nil }

// URL is where clients connect.
func (n *Node) URL() string { return cmp.Or(n.cluster.setup.external, "nats://"+n.listen) }

// Ready returns nil if the node is available, and otherwise why not.
func (n *Node) Ready() error {
	if run := n.run.Load(); run != nil {
		return run.node.Ready()
	}
	return fmt.Errorf("%s is down", n.Name)
}

// Parts returns the insides of the running node.
func (n *Node) Parts() nodehook.Parts { return n.run.Load().Parts }

// Filter returns what holds the running node's held messages.
func (n *Node) Filter() *memnet.Filter { return n.run.Load().filter }

// View returns the node's view of the ledger, which is empty if it is down.
func (n *Node) View() (view cluster.View) {
	if run := n.run.Load(); run != nil {
		view, _ = run.Ledger.Watch()
	}
	return view
}

// Replica describes the node's replica of a partition. It is zero if there is none.
func (n *Node) Replica(id cluster.PartitionID) storagemgr.ReplicaStats {
	if run := n.run.Load(); run != nil {
		for _, stats := range run.Manager.Stats() {
			if stats.Partition == id {
				return stats
			}
		}
	}
	return storagemgr.ReplicaStats{}
}

// Disk returns the node's disk, without the OnDisk hook.
func (n *Node) Disk() vfs.FS {
	if n.Mem != nil {
		return n.Mem
	}
	return vfs.OS()
}

// StoreDir returns the folder of the node's replica of a partition.
func (n *Node) StoreDir(id cluster.PartitionID) string {
	return filepath.Join(n.Dir, "partitions", fmt.Sprint(id))
}
