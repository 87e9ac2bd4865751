package broker

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/broker/internal/health"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// watchInterval is how often the cluster is looked at when the ledger is still.
	watchInterval = 250 * time.Millisecond
	// A node that is not available says why after waitingAfter, and then at intervals.
	waitingAfter      = 3 * time.Second
	complaintInterval = 30 * time.Second
)

func (n *Node) status() wire.Status {
	status := health.Assess(health.Facts{
		Node: n.config.Name, Waiting: n.Ready(), Ledger: n.storage.Ledger().Status(), Strangers: n.network.transport.Strangers(),
		NoPeerAddress: n.network.server != nil && n.config.embedded().PeerAddress == "",
	})
	status.Problems = slices.Concat(n.certificateProblems(), status.Problems, n.api.Problems())
	status.JetStream = n.network.jetStream.root()
	status.Healthy = len(status.Problems) == 0
	return status
}

// degraded lists what is amiss although the node is available.
func (n *Node) degraded() []string {
	return slices.Concat(n.certificateProblems(), n.storage.Manager().Degraded(), n.api.Problems())
}

// watch records the cluster's transitions for the status page, and logs why the node
// waits, or has failed.
func (n *Node) watch() {
	ticker := timing.NewTicker(watchInterval)
	defer ticker.Stop()
	complainAt := time.Now().Add(waitingAfter)
	for {
		_, changed := n.storage.Ledger().Watch()
		now := time.Now()
		if n.listener != nil {
			n.transitions.Observe(n.status(), now)
		}
		if err := n.Ready(); err == nil {
			complainAt = now.Add(waitingAfter)
		} else if now.After(complainAt) {
			n.logger.Warn("the node is not available", "why", err)
			complainAt = now.Add(complaintInterval)
		}
		select {
		case <-changed:
		case <-ticker.C:
		case <-n.stopping:
			return
		case <-n.Failed():
			n.logger.Error("the node cannot go on", "error", n.storage.Err())
			return
		}
	}
}
