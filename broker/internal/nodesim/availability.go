package nodesim

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/internal/nodedir"
)

// silenceLimit is how long a node may take to notice that it does not hear another.
const silenceLimit = 8 * time.Second

// watchAvailability asks each node whether it is available, as a load balancer would, and
// checks each yes.
func (w *world) watchAvailability() {
	wasAvailable := map[*node]*process{}
	for sleep(w.ctx, 100*ms) {
		for _, p := range w.processes() {
			if p.available() != nil {
				continue
			}
			if wasAvailable[p.node] != p {
				wasAvailable[p.node] = p
				p.becameAvailable()
			}
			p.checkSilence()
		}
	}
}

// checkSilence is for an available process.
func (p *process) checkSilence() {
	w, name := p.node.w, p.node.name
	var unheard []cluster.NodeID
	for _, other := range w.nodes {
		if other != p.node && w.network.silence(link{other.name, name}) > silenceLimit {
			unheard = append(unheard, other.name)
		}
	}
	switch {
	case len(unheard) == 0:
	case len(unheard) == len(w.nodes)-1:
		w.violate("%s says that it is available, and has heard no other node for %v", name, silenceLimit)
	case p.status().Healthy:
		w.violate("%s says that the cluster is healthy, and has not heard %v for %v", name, unheard, silenceLimit)
	}
}

// becameAvailable checks a process's first yes. An operator takes that as leave to replace
// the next disk, and so do the faults.
func (p *process) becameAvailable() {
	n := p.node
	n.w.trace.note("%s is available", n.name)
	for _, a := range p.view().Partitions {
		if record, member := a.Replica(n.name); !member || record.Seat == cluster.Learner {
			continue
		}
		if err := p.holdsCommitted(a.Partition); err != nil && p.alive.Err() == nil {
			n.w.violate("%s says that it is available, and its replica of partition %d %w", n.name, a.Partition, err)
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.alive.Err() == nil {
		n.wiped.Store(false)
	}
}

// holdsCommitted checks that a replica has what was committed before its process began.
func (p *process) holdsCommitted(id cluster.PartitionID) error {
	stats := p.replica(id)
	last := stats.Last.Index
	switch {
	case p.node.wiped.Load():
		// What a new disk holds is not taken on the node's word.
		verdict, err := filestore.Verify(p.node.disk.Load().Clone(0), nodedir.Store(dataDir, id), nil)
		if err != nil {
			return fmt.Errorf("cannot be read: %w", err)
		}
		if verdict.Lost != "" {
			return fmt.Errorf("is lost: %s", verdict.Lost)
		}
		last = verdict.Last.Index
	case stats.Faults > 0:
		return nil // nobody waits for an intact replica that has failed
	}
	if last < p.committed[id] {
		return fmt.Errorf("ends at frame %d, though %d was committed before the node started", last, p.committed[id])
	}
	return nil
}
