package serve

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// probePatience is how long one probe of a primary waits for its answer.
const probePatience = 3 * time.Second

// reach is which primaries a starting node has reached through its own NATS server.
type reach struct {
	mu     sync.Mutex
	leases map[cluster.PartitionID]cluster.LeaseID
	// complete is set for good once all have been reached at one moment.
	complete bool
}

// Ready reports why a put to some queue, sent to this node's NATS server, might find
// nobody listening. It never blocks. Once it has returned nil it always does, since a
// later failover makes a node degraded and not unavailable.
func (s *Server) Ready() error {
	view, _ := s.ledger.Watch()
	r := &s.reach
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.complete {
		return nil
	}
	if len(view.Partitions) == 0 {
		return errors.New("waiting for the ledger")
	}
	for _, a := range view.Partitions {
		if a.Lease == 0 || r.leases[a.Partition] != a.Lease {
			return fmt.Errorf("waiting for the queues of partition %d, on %s, to be reachable through NATS", a.Partition, a.Primary)
		}
	}
	r.complete = true
	return nil
}

// missing returns the partitions whose primaries have not been reached in their leases.
func (r *reach) missing(view cluster.View) (missing []cluster.Assignment, complete bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, a := range view.Partitions {
		if r.leases[a.Partition] != a.Lease {
			missing = append(missing, a)
		}
	}
	return missing, r.complete
}

func (r *reach) note(a cluster.Assignment) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.leases == nil {
		r.leases = map[cluster.PartitionID]cluster.LeaseID{}
	}
	r.leases[a.Partition] = a.Lease
}

// probePrimaries calls each partition's primary, until Ready has returned nil.
func (s *Server) probePrimaries(ctx context.Context) {
	for wait := callRetry; ; {
		view, changed := s.ledger.Watch()
		missing, complete := s.reach.missing(view)
		if complete {
			return
		}
		d, _ := s.refresh()
		var probes sync.WaitGroup
		for _, a := range missing {
			probes.Go(func() {
				ctx, cancel := context.WithTimeout(ctx, probePatience)
				defer cancel()
				if _, err := s.callLease(ctx, a.Lease, call{partition: a.Partition, revision: d.revision, op: opSettle}); err == nil {
					s.reach.note(a)
				}
			})
		}
		probes.Wait()
		var retry <-chan time.Time
		if len(missing) > 0 {
			retry, wait = time.After(wait), min(wait+wait/8, 10*callRetry)
		}
		select {
		case <-changed:
			wait = callRetry
		case <-retry:
		case <-ctx.Done():
			return
		}
	}
}
