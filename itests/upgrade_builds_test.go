//go:build upgrade

package itests

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

const holdFlag = "--hold-level"

// released is the programs that are built from the first release's source.
type released struct{ holdfast, client string }

var buildRelease = sync.OnceValues(func() (released, error) {
	dir := filepath.Join(runDir, "release")
	built := released{holdfast: filepath.Join(runDir, "holdfast-release"), client: filepath.Join(runDir, "client-release")}
	run := func(dir, program string, args ...string) error {
		command := exec.Command(program, args...)
		command.Dir = dir
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("%s %q: %w\n%s", program, args, err, output)
		}
		return nil
	}
	if err := run("..", ".ci/release-source", dir); err != nil {
		return built, err
	}
	if err := os.CopyFS(filepath.Join(dir, "releaseclient"), os.DirFS("testdata/releaseclient")); err != nil {
		return built, err
	}
	return built, errors.Join(
		run(dir, "go", "build", "-buildvcs=false", "-o", built.holdfast, "./cmd/holdfast"),
		run(dir, "go", "build", "-buildvcs=false", "-o", built.client, "./releaseclient"),
	)
})

// version is a way to run a node.
type version struct {
	binary string
	hold   bool
}

// mixed is a cluster of processes, each of which may run the release or this build.
type mixed struct {
	*Processes
	t *testing.T
	// release is the first release, and current this build.
	release, current, holding version
}

// newMixed lays out a cluster of two partitions, and starts none of its nodes.
func newMixed(t *testing.T, size int) *mixed {
	built, err := buildRelease()
	require.NoError(t, err)
	m := &mixed{t: t, release: version{binary: built.holdfast}, current: version{binary: Binary(t)}, holding: version{Binary(t), true}}
	m.Processes = layOutProcesses(t, size, procs.Config{Flags: []string{"--partitions", "2", "--reserve", "1MiB"}})
	return m
}

// found starts each node as its version, and waits until all are available.
func (m *mixed) found(versions ...version) {
	for i, v := range versions {
		m.startAs(v, m.Nodes[i])
	}
	m.AwaitAvailable(m.Nodes...)
	m.Conn = Connect(m.t, m.URLs())
}

func foundWithRelease(t *testing.T) *mixed {
	m := newMixed(t, 3)
	m.found(m.release, m.release, m.release)
	return m
}

// startAs starts a stopped node, and does not wait for it.
func (m *mixed) startAs(v version, n *procs.Node) {
	m.t.Helper()
	n.Binary, n.Args = v.binary, slices.DeleteFunc(n.Args, func(arg string) bool { return arg == holdFlag })
	if v.hold {
		n.Args = append(n.Args, holdFlag)
	}
	m.Start(n)
}

// restartAs takes the nodes one at a time, as the manual says to.
func (m *mixed) restartAs(v version, nodes ...*procs.Node) {
	m.t.Helper()
	for _, n := range nodes {
		require.NoError(m.t, n.Stop())
		m.startAs(v, n)
		m.AwaitAvailable(m.Nodes...)
		m.awaitStatus(n, func(s wire.Status) bool { return len(s.Partitions) > 0 && !slices.ContainsFunc(s.Partitions, inactive) })
	}
}

func inactive(p wire.PartitionStatus) bool { return !p.Active }

// statusOf returns one node's own view of the cluster.
func (m *mixed) statusOf(n *procs.Node) (status wire.Status) {
	m.t.Helper()
	code, body := httpGet(m.t, "http://"+n.HTTP+"/status.json")
	require.Equal(m.t, http.StatusOK, code, body)
	require.NoError(m.t, json.Unmarshal([]byte(body), &status))
	return status
}

func (m *mixed) awaitStatus(n *procs.Node, want func(wire.Status) bool) {
	m.t.Helper()
	Eventually(m.t, func() error {
		status := m.statusOf(n)
		return Unless(want(status), "the status of %s is %+v", n.Name, status)
	})
}

// awaitLevel waits until each node of this build is healthy, at the level, and knows who holds it back.
func (m *mixed) awaitLevel(level cluster.Level, heldBy ...string) {
	m.t.Helper()
	for _, n := range m.Nodes {
		if n.Binary == m.current.binary {
			m.awaitStatus(n, func(s wire.Status) bool {
				return s.Healthy && s.Level == uint32(level) && slices.Equal(s.LevelHeldBy, heldBy)
			})
		}
	}
}

// shell runs a version's commands, connected to one node. Whichever that is, NATS gives
// each admin request to a node at random.
func (m *mixed) shell(v version, n *procs.Node) shell {
	sh := newShell(m.t, n.URL())
	sh.binary = v.binary
	return sh
}

// lead makes the nodes the primaries of partitions 0 and 1. One node leads both.
func (m *mixed) lead(sh shell, nodes ...*procs.Node) {
	m.t.Helper()
	for id := range 2 {
		primary := nodes[id%len(nodes)]
		sh.run(fmt.Sprintf("partition transfer %d --to %s", id, primary.Name))
		for _, n := range m.Nodes {
			m.awaitStatus(n, func(s wire.Status) bool {
				return s.Partitions[id].Primary == string(primary.Name) && s.Partitions[id].Active
			})
		}
	}
}
