//go:build upgrade

package itests

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// What the release says of a raised folder, of a raised ledger, and when it is not let in.
var (
	refusesFolder = fmt.Sprintf("unknown ledger format: version %d, and this release reads version 1; run a newer Holdfast", cluster.NewestLevel)
	refusesLedger = fmt.Sprintf("unknown ledger version %d: this release reads version 1", cluster.NewestLevel)
	cannotJoin    = fmt.Sprintf("is at feature level %d, and this node's build understands only level 1; run a newer Holdfast", cluster.NewestLevel)
)

// raiseWithout upgrades a cluster of the release, and kills one node just as the level
// rises. That node's folder is sound, and still at level 1.
func raiseWithout(t *testing.T) (m *mixed, away *procs.Node) {
	// The rise must come before the leader misses the node, which a starved machine may not manage.
	for tries := 0; away == nil; tries++ {
		require.Less(t, tries, 5, "the level never rose in time")
		m = foundWithRelease(t)
		away = m.raiseWhileFrozen()
	}
	require.Contains(t, m.offline(m.current, 0, "verify", away.Dir), "feature level 1\n")
	m.Put("orders", "after the rise")
	return m, away
}

// raiseWhileFrozen returns the node that it froze and then killed, or nil if that one was missed too soon.
func (m *mixed) raiseWhileFrozen() *procs.Node {
	m.CreateQueue("orders", "")
	m.Put("orders", "before the rise")
	// A member that has not joined holds the level back, and is removed in milliseconds.
	const absent = `{"node":"absent"}`
	m.MustAdmin(wire.OpMemberAdd, absent, nil)
	for _, n := range m.Nodes {
		n.Kill()
		m.startAs(m.current, n)
	}
	m.AwaitAvailable(m.Nodes...)
	var leader *procs.Node
	m.awaitStatus(m.Nodes[0], func(s wire.Status) bool {
		leader = m.Node(cluster.NodeID(s.LedgerLeader))
		return leader != nil && slices.Equal(s.LevelHeldBy, []string{"absent has not joined"})
	})
	follower, conn := m.Except(leader)[0], m.Via(leader.URL()).Conn
	follower.Freeze()
	for range 12 { // NATS gives some of these to the frozen node
		require.NoError(m.t, conn.PublishRequest(wire.DefaultPrefix.Admin(wire.OpMemberRemove), conn.NewInbox(), []byte(absent)))
	}
	risen := false
	m.awaitStatus(leader, func(s wire.Status) bool {
		risen = s.Level == uint32(cluster.NewestLevel)
		return risen || slices.Contains(s.LevelHeldBy, string(follower.Name)+" is down")
	})
	follower.Kill()
	if !risen {
		return nil
	}
	return follower
}

// offline runs one of a version's commands on a folder, and returns all that it printed.
func (m *mixed) offline(v version, status int, args ...string) string {
	m.t.Helper()
	command := exec.CommandContext(m.t.Context(), v.binary, args...)
	output, _ := command.CombinedOutput() // the status says more
	require.Equal(m.t, status, command.ProcessState.ExitCode(), "%q: %s", args, output)
	return string(output)
}

// startRelease starts a node as the release, with an empty log.
func (m *mixed) startRelease(n *procs.Node) {
	require.NoError(m.t, os.RemoveAll(n.Log))
	m.startAs(m.release, n)
}

// requireStops requires that the release exits, for the reason given, without having been available.
func (m *mixed) requireStops(n *procs.Node, reason string) {
	m.t.Helper()
	m.startRelease(n)
	Eventually(m.t, func() error {
		require.Error(m.t, n.Ready())
		return Unless(!n.Running(), "%s still runs", n.Name)
	})
	require.Equal(m.t, 1, n.ExitCode())
	require.Contains(m.t, readText(m.t, n.Log), reason)
}

// requireWaits requires that the release gives the reason, in its log or at /readyz, and
// takes no part in the cluster, which names it and goes on serving.
func (m *mixed) requireWaits(n *procs.Node, reason string) {
	m.t.Helper()
	before := m.partitionFiles(n)
	m.startRelease(n)
	Eventually(m.t, func() error {
		why := n.Ready()
		require.Error(m.t, why)
		return mentions(errors.Join(why, errors.New(readText(m.t, n.Log))), reason)
	})
	m.awaitStatus(m.Except(n)[0], func(s wire.Status) bool {
		return slices.ContainsFunc(s.Problems, func(problem string) bool { return strings.HasPrefix(problem, string(n.Name)+" cannot serve") })
	})
	m.Via(n.URL()).Fill("orders", "beside "+m.history.now().String(), 10, 100)

	require.ErrorContains(m.t, n.Ready(), "not available")
	for series := range scrape(m.t, n.HTTP) {
		require.NotContains(m.t, series, "holdfast_replica_")
	}
	require.NoError(m.t, n.Stop())
	require.Equal(m.t, before, m.partitionFiles(n))
}

func (m *mixed) partitionFiles(n *procs.Node) map[string]string {
	dir := filepath.Join(n.Dir, "partitions")
	if _, err := os.Stat(dir); err != nil {
		return map[string]string{}
	}
	return digests(m.t, dir)
}

// digests has the SHA-256 of each file under dir.
func digests(t *testing.T, dir string) map[string]string {
	sums := map[string]string{}
	for path, content := range folderContents(t, dir) {
		sums[path] = fmt.Sprintf("%x", sha256.Sum256(content))
	}
	return sums
}

// rejoin starts a node as this build, on whatever the release has left in its folder.
func (m *mixed) rejoin(n *procs.Node) {
	m.t.Helper()
	m.startAs(m.current, n)
	m.AwaitAvailable(n)
	m.awaitLevel(cluster.NewestLevel)
}

// requireFolderRefused requires that each of the release's commands refuses a stopped
// node's folder, and changes no byte of it.
func (m *mixed) requireFolderRefused(n *procs.Node) {
	m.t.Helper()
	before := digests(m.t, n.Dir)
	m.requireStops(n, refusesFolder)
	for _, args := range [][]string{{"verify", n.Dir}, {"dump", n.Dir}, {"recover", n.Dir, "--yes"}} {
		require.Contains(m.t, m.offline(m.release, 1, args...), refusesFolder)
	}
	require.Equal(m.t, before, digests(m.t, n.Dir))
}

func TestUpgradeLeavesTheReleaseUnableToServe(t *testing.T) {
	m, n := raiseWithout(t)
	story := func(name string, tell func()) {
		t.Log(name)
		tell()
		m.rejoin(n)
		require.NoError(t, n.Stop())
	}
	oldCopy := t.TempDir()
	require.NoError(t, os.CopyFS(oldCopy, os.DirFS(n.Dir)))

	story("its folder missed the rise, which the leader sends as an entry", func() {
		before := m.partitionFiles(n)
		for range 2 {
			m.requireStops(n, refusesLedger)
		}
		require.Equal(t, before, m.partitionFiles(n))
	})
	story("its folder is raised", func() {
		require.FileExists(t, filepath.Join(n.Dir, "lock"))
		require.FileExists(t, filepath.Join(n.Dir, "reserve"))
		m.requireFolderRefused(n)
	})
	story("its raised folder lacks the lock and the reserve, which the release makes again", func() {
		before := digests(t, n.Dir)
		require.NoError(t, errors.Join(os.Remove(filepath.Join(n.Dir, "lock")), os.Remove(filepath.Join(n.Dir, "reserve"))))
		m.requireStops(n, refusesFolder)
		require.Equal(t, before, digests(t, n.Dir))
	})
	story("its raised ledger is damaged", func() {
		spoil(t, filepath.Join(n.Dir, "ledger"), "orders")
		m.requireFolderRefused(n)
	})
	story("its raised folder has partitions and no ledger", func() {
		ledgers, err := filepath.Glob(filepath.Join(n.Dir, "ledger*"))
		require.NoError(t, err)
		for _, ledger := range ledgers {
			require.NoError(t, os.RemoveAll(ledger))
		}
		m.requireWaits(n, cannotJoin)
	})
	story("its folder is a copy from before the rise", func() {
		require.NoError(t, errors.Join(n.Wipe(), os.CopyFS(n.Dir, os.DirFS(oldCopy))))
		m.requireWaits(n, cannotJoin)
	})
	story("its folder is empty", func() {
		require.NoError(t, n.Wipe())
		m.requireWaits(n, cannotJoin)
	})
	m.rejoin(n)

	t.Log("it is a new member")
	added, err := m.Add()
	require.NoError(t, err)
	m.MustAdmin(wire.OpMemberAdd, fmt.Sprintf(`{"node":%q}`, added.Name), nil)
	m.requireWaits(added, cannotJoin)
	m.rejoin(added)
	m.Audit()
}

func TestUpgradeSnapshotIsRefusedByTheRelease(t *testing.T) {
	m, away := raiseWithout(t)
	// After a restart the others no longer have the entries from before the rise.
	others := m.Except(away)
	for _, n := range others {
		n.Kill()
	}
	m.Start(others...)
	m.AwaitAvailable(others...)
	m.requireWaits(away, refusesLedger)
	m.rejoin(away)
	m.Audit()
}
