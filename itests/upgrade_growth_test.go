//go:build upgrade

package itests

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func TestUpgradeOfALoneNodeThatThenGrows(t *testing.T) {
	m := newMixed(t, 1)
	n1 := m.Nodes[0]
	n1.Binary = m.release.binary
	m.startAlone()
	m.Conn = Connect(t, n1.URL())
	load, sh := m.steadyLoad(), m.shell(m.current, n1)
	require.Contains(t, sh.fails(1, "cluster replicas 3"), "needs feature level 2, and the cluster is at level 1 because n1 runs an older build")

	m.restartAs(m.holding, n1)
	require.Contains(t, sh.fails(1, "cluster replicas 3"), "because n1 was started with --hold-level")
	m.restartAs(m.current, n1)
	m.awaitLevel(cluster.Level2)

	m.growToThree(t, load)
	load.Stop()
	m.Audit()
}
