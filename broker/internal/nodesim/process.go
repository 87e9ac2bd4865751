package nodesim

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/firing"
	"github.com/holdfast/holdfast/broker/internal/health"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/wake"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// process is one run of a node, wired as the broker wires it.
type process struct {
	node *node
	disk vfs.FS
	// alive ends when the process dies. Its goroutines take a moment longer, and nothing
	// that they send or answer then leaves it.
	alive context.Context
	die   context.CancelFunc
	// stop asks it to shut down in good order.
	stop wake.Signal
	// committed has each partition's last frame that was applied anywhere before it began.
	committed map[cluster.PartitionID]cluster.Index

	// These may be used once started is set.
	started atomic.Bool
	storage *storagemgr.Node
	engine  *engine.Engine
	front   frontEnd

	mu       sync.Mutex
	machines map[cluster.PartitionID]*machine
}

func newProcess(n *node) *process {
	p := &process{node: n, stop: wake.New(), committed: n.w.replicas.committed(), machines: map[cluster.PartitionID]*machine{}}
	p.alive, p.die = context.WithCancel(n.w.ctx)
	p.disk = n.diskFaults.intercept(p.alive, n.disk.Load(), n.w.mix.syncTime, n.dice)
	return p
}

// run returns when every goroutine of the process has ended.
func (p *process) run() {
	defer p.die()
	w, name := p.node.w, p.node.name
	if err := p.start(); err != nil {
		w.trace.note("%s does not start: %v", name, err)
		return
	}
	w.trace.note("%s has started", name)
	select {
	case <-p.alive.Done():
	case <-p.stop:
	case <-p.storage.Failed():
		if p.alive.Err() == nil {
			w.violate("%s has given up: %w", name, p.storage.Err())
		}
	}
	for _, stats := range p.storage.Manager().Stats() {
		w.trace.count("snapshots installed", int(stats.SnapshotsInstalled))
		w.trace.count("frames repaired", int(stats.RepairedFrames))
		w.trace.count("replica failures", int(stats.Faults))
	}
	_ = p.storage.Manager().Close(p.alive) // the storage node returns the same error
	p.engine.Close()
	w.trace.note("%s has ended: %v", name, p.storage.Close(p.alive))
}

func (p *process) start() (err error) {
	w, name := p.node.w, p.node.name
	logger, wired := w.trace.logger().With("node", name), make(chan struct{})
	defer close(wired)
	config := storagemgr.NodeConfig{
		Name: name, Dir: dataDir, FS: p.disk, ReserveSize: reserveSize, Partitions: w.mix.partitions, Replicas: w.mix.replicas,
		Tuning: tuning, Logger: logger,
		OpenTransport: func(cluster.NodeID, *slog.Logger) (cluster.TransportCloser, error) {
			return transport{w.network.Attach(name), w.network, p.alive}, nil
		},
		NewMachine: func(replica *storagemgr.Replica) storagemgr.StateMachine {
			<-wired
			return p.newMachine(replica)
		},
		Observer: storagemgr.Observer{Transition: func(t storagemgr.Transition) {
			w.trace.note("%s partition=%d lease=%d is %v", name, t.Partition, t.Lease, t.To)
		}},
	}
	for _, member := range w.nodes {
		config.Members = append(config.Members, member.name)
	}
	p.storage, err = storagemgr.OpenNode(config)
	if err != nil {
		return err
	}
	p.engine = engine.New(engine.Config{
		Node: name, Ledger: p.storage.Ledger(), Manager: p.storage.Manager(), Composer: firing.Composer{}, Logger: logger, Now: p.node.now,
		Index: w.mix.index,
	})
	p.engine.Attach(&p.front)
	p.started.Store(true)
	return nil
}

func (p *process) newMachine(replica *storagemgr.Replica) *machine {
	m := &machine{engineMachine: p.engine.NewMachine(replica).(engineMachine), process: p, partition: replica.Partition()}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.machines[m.partition] = m
	return m
}

// machine returns the latest state machine of a partition, or nil.
func (p *process) machine(id cluster.PartitionID) *machine {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.machines[id]
}

func (p *process) available() error { return p.storage.Manager().Available() }

func (p *process) view() cluster.View {
	view, _ := p.storage.Ledger().Watch()
	return view
}

// status is what an operator would be told.
func (p *process) status() wire.Status {
	return health.Assess(health.Facts{Node: p.node.name, Waiting: p.available(), Ledger: p.storage.Ledger().Status()})
}

// replica returns zero if the node has none of the partition.
func (p *process) replica(id cluster.PartitionID) storagemgr.ReplicaStats {
	for _, stats := range p.storage.Manager().Stats() {
		if stats.Partition == id {
			return stats
		}
	}
	return storagemgr.ReplicaStats{}
}

func (p *process) describe() string {
	text := fmt.Sprintf("%s uses %d KiB, has the ledger leader %q, waits for %v, and says %q",
		p.node.name, p.node.disk.Load().Used()>>10, p.storage.Ledger().Status().Leader, p.available(), p.status().Problems)
	for _, stats := range p.storage.Manager().Stats() {
		text += fmt.Sprintf("\n\t%d KiB %+v", stats.DiskBytes>>10, stats.ReplicaReport)
	}
	return text
}
