package broker

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/holdfast/holdfast/broker/internal/health"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// journalInterval is how often the cluster is looked at when the ledger is still.
	journalInterval = 250 * time.Millisecond
	// A node that is not available says why after waitingAfter, and then at intervals.
	waitingAfter = 3 * time.Second
)

// Ready returns nil if the node is available, and otherwise what it waits for.
//
// A starting node becomes available when a put to any queue would work and its own
// replicas are whole. It stays so until it stops, or is cut off from the ledger.
func (n *Node) Ready() error {
	if failure := n.failure.Load(); failure != nil {
		return *failure
	}
	err := n.manager.Available()
	if err == nil {
		err = n.queues.Ready()
	}
	if err == nil {
		return nil
	}
	if strangers := n.transport.Strangers(); len(strangers) > 0 {
		err = fmt.Errorf("%w; %s", err, strings.Join(strangers, "; "))
	}
	return n.network.explain(err)
}

// Failed is closed if the node cannot go on, for example because its folder is
// another cluster's. Close then says why. A node that has been removed from its
// cluster fails too.
func (n *Node) Failed() <-chan struct{} { return n.failed }

func (n *Node) status() wire.Status {
	return health.Assess(health.Facts{Node: n.config.Name, Waiting: n.Ready(), Ledger: n.ledger.Status(), Strangers: n.transport.Strangers()})
}

// watch keeps the journal, logs why the node waits, and notices that the ledger has
// given up.
func (n *Node) watch() {
	ticker := timing.NewTicker(journalInterval)
	defer ticker.Stop()
	complainAt := time.Now().Add(waitingAfter)
	for {
		_, changed := n.ledger.Watch()
		now := time.Now()
		if n.listener != nil {
			n.journal.Observe(n.status(), now)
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
		case <-n.ledger.Done():
			if err := n.ledger.Err(); !errors.Is(err, csl.ErrClosed) {
				n.logger.Error("the node cannot go on", "error", err)
				n.failure.Store(&err)
				close(n.failed)
			}
			return
		}
	}
}
