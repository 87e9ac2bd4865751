//go:build upgrade

package itests

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// upgrade is a cluster that the release founded, with what the release left to compare with.
type upgrade struct {
	*mixed
	load *Load
	// script is what adminScript printed, and backup a file with the sample "restored".
	script transcript
	backup string
	// bulk has a queue in each partition, for filling segments.
	bulk []string
}

func TestUpgradeNodeByNodeUnderLoad(t *testing.T) {
	u := &upgrade{mixed: foundWithRelease(t), backup: filepath.Join(t.TempDir(), "release.backup")}
	n1, n2, n3 := u.Nodes[0], u.Nodes[1], u.Nodes[2]
	began := time.Now()
	phase := func(name string) {
		u.load.Advance(5)
		t.Logf("at %.0f s: %s", time.Since(began).Seconds(), name)
	}

	restored := u.sample("restored")
	restored.write()
	u.shell(u.release, n1).run("backup", u.backup)
	restored.remove()
	u.bulk = []string{"bulk0", "bulk1"}
	for _, queue := range u.bulk {
		u.shell(u.release, n1).run("queue create " + queue)
	}
	u.load = u.Load(Work{Queues: u.QueuePerPartition(`{"ack_wait":"1s"}`), Consume: true, Pace: 10 * time.Millisecond})
	finishClient := u.startReleaseClient("throughout")
	u.script = u.runScript(u.shell(u.release, n1), n1, n2)
	u.sample("from-release").write()

	phase("n1 is upgraded")
	u.restartAs(u.current, n1)
	u.awaitLevel(cluster.Level1, "n2 runs an older build", "n3 runs an older build")
	u.checkAdmin(n1, n2)
	u.checkBackups(n1, n2)
	u.sample("from-new").write()
	u.checkHandOver(n1, n2)
	u.checkHandOver(n3, n1)

	phase("n2 is upgraded")
	u.restartAs(u.current, n2)
	u.awaitLevel(cluster.Level1, "n3 runs an older build")
	u.checkAdmin(n2, n3)
	u.checkBackups(n2, n3)

	phase("n3 is upgraded, and holds the level")
	u.restartAs(u.holding, n3)
	u.awaitLevel(cluster.Level1, "n3 was started with --hold-level")
	require.Contains(t, u.shell(u.current, n1).run("status --check"), "\nFeature level 1, held back because n3 was started with --hold-level\n")
	u.checkReleasesUsers()
	u.lead(u.shell(u.current, n1), n1)
	u.sample("while-held").write()
	u.checkpoint(n1)
	u.sample("after-checkpoint").write()

	phase("n1 steps back, onto files that this build wrote")
	u.restartAs(u.release, n1)
	u.awaitLevel(cluster.Level1, "n1 runs an older build", "n3 was started with --hold-level")
	u.lead(u.shell(u.release, n1), n1)
	u.sample("while-held").check()
	u.sample("after-checkpoint").check()
	u.restartAs(u.current, n3)
	u.awaitLevel(cluster.Level1, "n1 runs an older build")
	u.checkAdmin(n3, n1)

	phase("n1 is upgraded again, and the level rises")
	u.restartAs(u.current, n1)
	u.awaitLevel(cluster.NewestLevel)
	require.Contains(t, u.shell(u.current, n1).run("status --check"), fmt.Sprintf("\nFeature level %d\n", cluster.NewestLevel))
	u.checkReleasesUsers()
	u.requireScript(u.script, u.shell(u.current, n3), n2, n3)
	u.sample("from-new").check()

	phase("every node is killed")
	for _, n := range u.Nodes {
		n.Kill()
	}
	u.Start(u.Nodes...)
	u.AwaitAvailable(u.Nodes...)
	u.awaitLevel(cluster.NewestLevel)
	u.sample("from-release").check()

	phase("the audit")
	finishClient()
	u.load.Stop()
	u.Audit()
	t.Logf("at %.0f s: %d acknowledged puts are accounted for", time.Since(began).Seconds(), u.Acknowledged())
}

func TestUpgradeOfAClusterWithTheReleaseAmongItsFounders(t *testing.T) {
	for name, old := range map[string]int{"the release founds": 0, "this build founds": 2} {
		t.Run(name, func(t *testing.T) {
			m := newMixed(t, 3)
			versions := []version{m.current, m.current, m.current}
			versions[old] = m.release
			m.found(versions...)
			m.awaitLevel(cluster.Level1, string(m.Nodes[old].Name)+" runs an older build")
			m.CreateQueue("orders", "")
			m.Put("orders", "before the rise")
			// Its first segments are not yet whole, as the release's always were.
			m.restartAs(m.release, m.Nodes[1])
			m.Put("orders", "after a step back")
			m.restartAs(m.current, m.Nodes[1])
			m.restartAs(m.current, m.Nodes[old])
			m.awaitLevel(cluster.NewestLevel)
			m.Audit()
		})
	}
}

func (u *upgrade) sample(name string) sample { return newSample(u.t, u.Conn, name) }

// checkAdmin does every admin operation with each build's command, while each build is
// the primary. Over the phases of the upgrade, each build gets to take the requests too.
func (u *upgrade) checkAdmin(upgraded, old *procs.Node) {
	u.requireScript(u.script, u.shell(u.release, upgraded), upgraded, old)
	u.requireScript(u.script, u.shell(u.current, upgraded), old, upgraded)
	u.requireScript(u.script, u.shell(u.current, old), upgraded, old)
	u.requireScript(u.script, u.shell(u.release, old), old, upgraded)
}

// checkBackups restores and backs up with each build's command, while both builds are
// primaries. What this build backs up must restore into the release, and the reverse.
func (u *upgrade) checkBackups(upgraded, old *procs.Node) {
	for _, way := range []struct {
		through, other *procs.Node
		from, into     version
	}{{upgraded, old, u.current, u.release}, {old, upgraded, u.release, u.current}} {
		sh := u.shell(way.from, way.through)
		u.lead(sh, way.through, way.other)
		sh.run("restore", u.backup)
		file := filepath.Join(u.t.TempDir(), "mixed.backup")
		sh.run("backup", file)
		u.lead(sh, way.other, way.through)
		u.sample("restored").check()
		u.sample("restored").remove()
		u.checkRestores(file, way.into)
	}
}

// checkRestores restores a backup that holds the sample "restored" into a new cluster.
func (u *upgrade) checkRestores(file string, v version) {
	solo := newMixed(u.t, 1)
	solo.found(v)
	u.shell(v, solo.Nodes[0]).run("restore", file)
	newSample(u.t, solo.Conn, "restored").check()
	require.NoError(u.t, solo.Nodes[0].Stop())
}

// checkHandOver passes state from a primary of one build to a node of the other, in each
// way that there is: as records, as deliveries in flight, and as a snapshot.
func (u *upgrade) checkHandOver(from, to *procs.Node) {
	sh := u.shell(u.current, from)
	u.lead(sh, from)
	replicated, copied := u.sample("replicated"), u.sample("copied")
	replicated.write()
	copied.write()
	u.checkpoint(from)
	inFlight := "in-flight-" + string(from.Name)
	u.CreateQueue(inFlight, `{"ack_wait":"1h"}`)
	u.Put(inFlight, "delivered by one build, and confirmed with the other")
	delivery := u.Take(inFlight, wire.DefaultGroup, 1)[0]

	u.lead(sh, to)
	Eventually(u.t, func() error { return u.TryConfirm(delivery) })
	require.Zero(u.t, u.Info(inFlight).Messages)
	replicated.check()
	replicated.remove()

	u.lead(sh, from)
	require.NoError(u.t, to.Wipe())
	u.Start(to)
	u.AwaitAvailable(to)
	for id := range 2 {
		installed := fmt.Sprintf(`holdfast_replica_snapshots_installed_total{node="%s",partition="%d"}`, to.Name, id)
		require.Positive(u.t, scrape(u.t, to.HTTP)[installed])
	}
	u.lead(sh, to)
	copied.check()
	copied.remove()
}

// checkpoint fills and purges each partition until a node has deleted every segment that
// it had. All that was stored before is then in its checkpoint, or carried forward.
func (u *upgrade) checkpoint(n *procs.Node) {
	var old []string
	for _, queue := range u.bulk {
		pattern := filepath.Join(n.Dir, "partitions", fmt.Sprint(u.Info(queue).Partition), "log-*", "*.segment")
		segments, err := filepath.Glob(pattern)
		require.NoError(u.t, err)
		require.NotEmpty(u.t, segments)
		old = append(old, segments...)
		u.Fill(queue, fmt.Sprint(time.Now().UnixNano()), 104, 512<<10) // three segments, which is enough to make carrying pay
		u.MustAdmin(wire.OpQueuePurge, "", nil, queue)
	}
	for _, path := range old {
		Eventually(u.t, func() error {
			_, err := os.Stat(path)
			return Unless(errors.Is(err, fs.ErrNotExist), "%s is still there", path)
		})
	}
}

// checkReleasesUsers runs the release's command and Go client, and restores its backup.
func (u *upgrade) checkReleasesUsers() {
	n1, n2 := u.Nodes[0], u.Nodes[1]
	sh := u.shell(u.release, n1)
	u.requireScript(u.script, sh, n1, n2)
	require.Contains(u.t, sh.run("status --check"), "Healthy: 3 nodes")
	u.startReleaseClient("brief")()

	sh.run("restore", u.backup)
	file := filepath.Join(u.t.TempDir(), "again.backup")
	sh.run("backup", file)
	u.sample("restored").check()
	u.sample("restored").remove()
	u.checkRestores(file, u.current)
}

// startReleaseClient starts the program in testdata/releaseclient, and returns a
// function that ends it and requires its success.
func (u *upgrade) startReleaseClient(queue string) (finish func()) {
	built, err := buildRelease()
	require.NoError(u.t, err)
	// nats.go complains on standard error when a node is killed, which is no failure.
	var output, complaints strings.Builder
	command := exec.CommandContext(u.t.Context(), built.client, u.URLs(), queue)
	command.Stdout, command.Stderr = &output, &complaints
	input, err := command.StdinPipe()
	require.NoError(u.t, err)
	require.NoError(u.t, command.Start())
	return func() {
		require.NoError(u.t, input.Close())
		require.NoError(u.t, command.Wait(), &complaints)
		require.Regexp(u.t, `^[1-9]\d* messages came back\n$`, output.String())
	}
}
