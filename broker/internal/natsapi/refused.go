package natsapi

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// A node repeats its refusals this often, and the others forget them after refusalsLifetime.
	refusalsInterval = 250 * time.Millisecond
	refusalsLifetime = 5 * time.Second
	// maxNamed is how many problems of one kind a node names. It counts the rest.
	maxNamed = 5
	// maxRefusalReports is how many may wait. NATS drops the rest, which are repeated.
	maxRefusalReports = 256
)

// refusedSubscriptions knows which subscriptions NATS refuses, on any node, other than those
// without which a node does not serve. Any node may be the one to answer for the cluster's
// status, so one that has any publishes a refusalReport on <prefix>.node.refused.
type refusedSubscriptions struct {
	self   cluster.NodeID
	conn   *natsconn.Conn
	prefix wire.Prefix
	ledger *csl.Ledger

	mu sync.Mutex
	// heard has at most one entry for each other member.
	heard map[cluster.NodeID]heardRefusals
}

type refusalReport struct {
	Node     cluster.NodeID `json:"node"`
	Problems []string       `json:"problems"`
}

type heardRefusals struct {
	problems []string
	at       time.Time
}

func (r *refusedSubscriptions) subject() string { return string(r.prefix) + ".node.refused" }

func (r *refusedSubscriptions) run(ctx context.Context) {
	reports := make(chan *nats.Msg, maxRefusalReports)
	defer r.conn.Subscribe(natsconn.Interest{Subject: r.subject(), Rank: natsconn.Shared, Inbox: reports}).Unsubscribe()
	ticker := timing.NewTicker(refusalsInterval)
	defer ticker.Stop()
	for reported := false; ; {
		select {
		case m := <-reports:
			r.hear(m.Data)
		case <-ticker.C:
			own := r.own()
			if len(own) > 0 || reported {
				// If it is lost, the next one or the lifetime makes up for it.
				_ = r.conn.Publish(r.subject(), wire.Encode(refusalReport{r.self, own}))
			}
			reported = len(own) > 0
		case <-ctx.Done():
			return
		}
	}
}

func (r *refusedSubscriptions) hear(data []byte) {
	var report refusalReport
	if len(data) > wire.MaxRequest || json.Unmarshal(data, &report) != nil || report.Node == r.self ||
		!slices.ContainsFunc(r.ledger.Peers(), func(peer cluster.Peer) bool { return peer.Node == report.Node }) {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heard[report.Node] = heardRefusals{report.Problems, time.Now()}
}

// own returns a sentence for each of this node's.
func (r *refusedSubscriptions) own() (problems []string) {
	refusals := r.conn.Refusals()
	for i, refused := range refusals {
		if len(problems) == maxNamed {
			return append(problems, fmt.Sprintf("NATS refuses %s the subscriptions of %d more queues", r.self, len(refusals)-i))
		}
		if refused.Rank != natsconn.Essential {
			problems = append(problems, r.describe(refused))
		}
	}
	return problems
}

func (r *refusedSubscriptions) describe(refused natsconn.Refusal) string {
	if refused.Rank == natsconn.Single {
		return fmt.Sprintf("queue %q is not ready on %s: %v", refused.Owner, r.self, refused)
	}
	return fmt.Sprintf("other nodes cannot fully reach %s: %v", r.self, refused)
}

// ofQueue says why a queue that this node leads is not ready, or returns "".
func (r *refusedSubscriptions) ofQueue(name string) string {
	if refused, found := r.conn.RefusalOf(name); found {
		return r.describe(refused)
	}
	return ""
}

// others returns the sentences of the other nodes.
func (r *refusedSubscriptions) others() map[cluster.NodeID][]string {
	r.mu.Lock()
	defer r.mu.Unlock()
	others := map[cluster.NodeID][]string{}
	for node, heard := range r.heard {
		if len(heard.problems) == 0 || time.Since(heard.at) > refusalsLifetime {
			delete(r.heard, node)
		} else {
			others[node] = heard.problems
		}
	}
	return others
}

// all returns the sentences of every node.
func (r *refusedSubscriptions) all() []string {
	problems, others := r.own(), r.others()
	for _, node := range slices.Sorted(maps.Keys(others)) {
		problems = append(problems, others[node]...)
	}
	return problems
}
