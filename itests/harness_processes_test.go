package itests

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// Processes is a cluster of real holdfast node processes, and its users.
type Processes struct {
	*procs.Cluster
	*Users
}

// StartProcesses founds a cluster, with flags added to each node's command, and waits
// until every node is available.
func StartProcesses(t testing.TB, size int, flags ...string) *Processes {
	t.Helper()
	return startProcesses(t, size, procs.Config{Flags: flags})
}

// StartSplittable is StartProcesses with routes that Links can cut.
func StartSplittable(t testing.TB, size int, flags ...string) *Processes {
	t.Helper()
	return startProcesses(t, size, procs.Config{Flags: flags, Splittable: true})
}

func startProcesses(t testing.TB, size int, config procs.Config, login ...nats.Option) *Processes {
	t.Helper()
	p := layOutProcesses(t, size, config)
	p.Start(p.Nodes...)
	p.AwaitAvailable(p.Nodes...)
	p.Conn = Connect(t, p.URLs(), login...)
	return p
}

// layOutProcesses starts no node, and makes no connection.
func layOutProcesses(t testing.TB, size int, config procs.Config) *Processes {
	t.Helper()
	config.Binary, config.Dir = Binary(t), t.TempDir()
	nodes, err := procs.New(config, size)
	require.NoError(t, err)
	t.Cleanup(func() {
		require.NoError(t, nodes.Close())
		for _, n := range nodes.Nodes {
			log, _ := os.ReadFile(n.Log) // there is none if it never started
			if strings.Contains(string(log), "\ngoroutine 1 ") {
				t.Errorf("%s crashed", n.Name)
			}
			if t.Failed() {
				t.Logf("the log of %s:\n%s", n.Name, lastLines(string(log), 150))
			}
		}
	})
	return &Processes{Cluster: nodes, Users: &Users{t: t, history: newHistory()}}
}

func lastLines(text string, count int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "")
}

// Start starts those of the nodes that are not running.
func (p *Processes) Start(nodes ...*procs.Node) {
	p.t.Helper()
	for _, n := range nodes {
		require.NoError(p.t, n.Start())
	}
}

// AwaitAvailable waits for each node's /readyz.
func (p *Processes) AwaitAvailable(nodes ...*procs.Node) {
	p.t.Helper()
	for _, n := range nodes {
		Eventually(p.t, n.Ready)
	}
}

// Primary returns the node that is a queue's active primary.
func (p *Processes) Primary(queue string) *procs.Node {
	p.t.Helper()
	return p.Node(cluster.NodeID(p.Info(queue).Primary))
}

// Except returns the other nodes.
func (p *Processes) Except(node *procs.Node) (others []*procs.Node) {
	for _, n := range p.Nodes {
		if n != node {
			others = append(others, n)
		}
	}
	return others
}

// AwaitHealthy waits until the cluster has nothing to complain of, and no replica lags.
func (p *Processes) AwaitHealthy() {
	p.t.Helper()
	Eventually(p.t, func() error {
		status := p.Status()
		for _, partition := range status.Partitions {
			for _, r := range partition.Replicas {
				if r.Lag > 0 || r.Lost || r.Holes > 0 || partition.Move != nil {
					return fmt.Errorf("partition %d: %+v, move %+v", partition.ID, r, partition.Move)
				}
			}
		}
		return Unless(status.Healthy, "problems: %q", status.Problems)
	})
}

// Audit is AuditQueues, after which every replica must be whole.
func (p *Processes) Audit() {
	p.t.Helper()
	p.AuditQueues()
	p.AwaitHealthy()
}
