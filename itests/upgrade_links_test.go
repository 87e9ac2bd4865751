//go:build upgrade

package itests

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// foundWithOneOdd founds a splittable cluster of two nodes of one version and an odd one of
// another. The odd one does not lead the ledger.
func foundWithOneOdd(t *testing.T, oddIsRelease bool) (m *mixed, leader, follower, odd *procs.Node) {
	built, err := buildRelease()
	require.NoError(t, err)
	m = &mixed{t: t, release: version{binary: built.holdfast}, current: version{binary: Binary(t)}}
	m.Processes = layOutProcesses(t, 3, procs.Config{Flags: []string{"--partitions", "2", "--reserve", "1MiB"}, Splittable: true})
	most, other := m.release, m.current
	if oddIsRelease {
		most, other = other, most
	}
	m.found(most, most, other)
	odd = m.Nodes[2]
	m.restartAs(other, odd)
	m.awaitStatus(odd, func(s wire.Status) bool {
		leader = m.Node(cluster.NodeID(s.LedgerLeader))
		return s.Healthy
	})
	require.NotSame(t, odd, leader)
	return m, leader, m.Except(leader)[0], odd
}

func (m *mixed) cut(a, b *procs.Node) {
	m.Links.Cut(a.Name, b.Name)
	m.Links.Cut(b.Name, a.Name)
}

func TestUpgradedNodesServeAReleaseNodeThroughACutLink(t *testing.T) {
	m, leader, _, old := foundWithOneOdd(t, true)
	queues := m.QueuePerPartition(`{}`)
	m.lead(m.shell(m.current, leader), leader, old)
	m.cut(leader, old)
	for _, n := range m.Nodes {
		load := m.Via(n.URL()).Load(Work{Queues: queues, Writers: 1, Pace: 50 * time.Millisecond})
		load.Advance(5)
		load.Stop()
	}
	m.AwaitAvailable(m.Nodes...)
	m.Links.Mend()
	m.Audit()
}

func TestUpgradedNodeSaysThatItCannotReachAReleasePrimary(t *testing.T) {
	m, leader, primary, upgraded := foundWithOneOdd(t, false)
	m.lead(m.shell(m.current, leader), primary)
	m.cut(primary, upgraded)
	Eventually(t, func() error {
		err := upgraded.Ready()
		return Unless(err != nil && strings.Contains(err.Error(), "is not reachable"), "its /readyz says %v", err)
	})
	m.Links.Mend()
	m.AwaitAvailable(m.Nodes...)
}
