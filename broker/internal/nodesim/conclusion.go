package nodesim

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/refusal"
)

// handOverLimit is how long a healthy cluster may refuse puts, as it does while it rebalances.
const handOverLimit = 3 * time.Second

// conclude follows the faults. It does only what clients do, and nothing that an operator would.
func (w *world) conclude() {
	w.trace.headline("the faults and the load have stopped")
	if f := w.mix.lastingFault; f != nil && !slices.ContainsFunc(w.nodes, (*node).damaged) {
		w.outlast(f)
	}
	w.await("the cluster is not whole, with its backlog untouched", func() error { return w.whole(w.fitsBacklog) })
	if w.mix.finalPowerCut {
		w.begin("final power cut", cutAllPower, w.dice.fork())()
	}
	w.drain()
	if w.timetable != nil {
		w.timetable.conclude()
	}
	w.await("the cluster is not healthy, with its queues empty", w.healthy)
	w.eachClient(func(c *client, d dice) {
		w.awaitWithin(handOverLimit, "every node says that it is healthy, and a put fails", func() error { return c.putOne(d) })
	})
	w.drain()
	w.await("the cluster is not whole, with its queues empty", func() error { return w.whole(func(*node) bool { return true }) })
}

// outlast begins a fault before the cluster has recovered from the others, and requires every
// queue to work all the same.
func (w *world) outlast(f *lastingFault) {
	defer w.begin(f.name, f.begin, w.dice.fork())()
	// Until the cluster has noticed the fault, what works proves nothing.
	w.underLoad(func() { sleep(w.ctx, 5*time.Second) })
	w.eachClient(func(c *client, d dice) {
		w.await("a majority is up and connected, and a queue does not work", func() error { return c.works(d) })
	})
}

// works checks that the queue's partition commits, and that every available node reaches it.
func (c *client) works(d dice) error {
	to, err := c.anyTarget(d)
	if err != nil {
		return err
	}
	// An empty batch is committed like a confirm, so it must work on full disks too.
	if _, err := to.sendBatch(queue.PutBatch{}, nil); err != nil {
		return fmt.Errorf("%s commits nothing on %s: %w", to.queue.Name, to.process.node.name, err)
	}
	if err := c.putOne(d); err != nil && !errors.Is(err, refusal.QueueFull) && (!errors.Is(err, refusal.NoRoom) || !c.w.mix.flood) {
		return err
	}
	for _, p := range c.w.processes() {
		if p.available() != nil {
			continue
		}
		if _, err := c.info(p); err != nil {
			return fmt.Errorf("%s says that it is available, and does not reach %s: %w", p.node.name, to.queue.Name, err)
		}
	}
	return nil
}

func (c *client) putOne(d dice) error {
	to, err := c.anyTarget(d)
	if err != nil {
		return err
	}
	return c.put(to, &put{})
}

func (w *world) drain() {
	w.trace.note("the queues are drained")
	w.eachClient(func(c *client, d dice) {
		c.history.emptied = nil
		w.await("a queue cannot be emptied", func() error { return c.drain(d) })
	})
}

func (w *world) healthy() error {
	for _, n := range w.nodes {
		p := n.up()
		if p == nil {
			return fmt.Errorf("%s is down", n.name)
		}
		if status := p.status(); !status.Healthy {
			return fmt.Errorf("%s says %q", n.name, status.Problems)
		}
	}
	return nil
}

// whole checks that the chosen nodes are available, and have undamaged replicas in the same state.
func (w *world) whole(chosen func(*node) bool) error {
	up := w.processes()
	if len(up) < len(w.nodes) {
		return errors.New("a node is down")
	}
	up = slices.DeleteFunc(up, func(p *process) bool { return !chosen(p.node) })
	for _, p := range up {
		if err := p.available(); err != nil {
			return fmt.Errorf("%s is not available: %w", p.node.name, err)
		}
	}
	if len(up) == 0 {
		return nil
	}
	wanted := up[0].storage.Ledger().Status().Replicas
	for _, a := range up[0].view().Partitions {
		// With small disks there may be no room for more than there were at first.
		if len(a.Replicas) != wanted && !w.mix.flood {
			return fmt.Errorf("partition %d has %d replicas, and %d are wanted", a.Partition, len(a.Replicas), wanted)
		}
		if err := w.partitionWhole(a, up); err != nil {
			return err
		}
	}
	for _, p := range up {
		if err := p.node.findRot(); err != nil {
			return err
		}
	}
	return nil
}

func (w *world) partitionWhole(a cluster.Assignment, among []*process) error {
	if len(a.Replicas) < w.mix.replicas {
		return fmt.Errorf("partition %d has only %d replicas", a.Partition, len(a.Replicas))
	}
	committed := w.replicas.committed()[a.Partition]
	var holders []*process
	for _, p := range among {
		if _, member := a.Replica(p.node.name); !member {
			continue
		}
		r := p.replica(a.Partition)
		if r.Lease != a.Lease || !r.CaughtUp || r.Lost || r.Holes > 0 || r.Applied < committed {
			return fmt.Errorf("partition %d is in lease %d at frame %d, and %s has %+v", a.Partition, a.Lease, committed, p.node.name, r)
		}
		holders = append(holders, p)
	}
	return sameState(a.Partition, holders)
}

// fitsBacklog reports whether a node has room for the logs that its partitions' primaries keep.
// One that has not may wait for consumers: the reserve is not for catching up.
func (w *world) fitsBacklog(n *node) bool {
	needed := int64(reserveSize * 3 / 2)
	for _, p := range w.processes() {
		for _, a := range p.view().Partitions {
			if _, member := a.Replica(n.name); member && a.Primary == p.node.name {
				needed += p.replica(a.Partition).DiskBytes + segmentSize
			}
		}
	}
	return needed <= w.mix.diskSize
}
