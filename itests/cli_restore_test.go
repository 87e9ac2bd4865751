package itests

import (
	"context"
	"io"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

// releaseBackup was made by the first release, of a cluster with four partitions. Queue mail has
// one message. Queue orders captures orders.> and has three, each put with Nats-Expected-Stream. In
// group default they are dead, confirmed and ready. Group audit is paused.
const releaseBackup = "testdata/release.backup"

func TestRestoringOneQueue(t *testing.T) {
	t.Parallel()
	c := Start(t, 1, Partitions(2))
	sh := newShell(t, c.URLs())
	restore := "restore " + releaseBackup
	subjects := func(queue string) []string { return *c.Info(queue).Subjects }
	sh.run("queue create mail")
	sh.run("queue create rival --subjects orders.new")

	require.Contains(t, sh.fails(1, restore+" --queue order"), `no queue "order"; it has 2 queues: mail, orders`)
	require.Contains(t, sh.fails(2, restore+" --as copy"), "choose it with --queue")
	require.Contains(t, sh.fails(1, restore+" --queue mail"), "another name with --as")
	require.Contains(t, sh.fails(1, restore+" --queue orders --as mail"), "already has a queue mail")
	require.Regexp(t, `queue "rival" captures.*--subjects`, sh.fails(1, restore+" --queue orders"))
	require.ErrorIs(t, c.Admin(wire.OpQueueDelete, "", nil, "orders"), wire.CodeNoQueue, "not even an unfinished queue is left")

	done, note := sh.expect(0, restore+" --queue orders --as copy")
	require.Regexp(t, `^Restored 1 queue with 3 messages .* as copy\.`, done)
	require.Contains(t, note, "Queue copy captures no subjects")
	require.Empty(t, subjects("copy"))
	require.Regexp(t, `\n1 .* dead\n$`, sh.run("dead list copy"))
	require.Regexp(t, `audit +1 +0 +0 +2 .* paused`, sh.run("group list copy"))
	require.Regexp(t, `^\{"seq":3,.*"subject":"hf.put.copy".*"body":"waiting".*\n$`, sh.run("get copy --wait 0 --json"))
	require.Contains(t, sh.run("put copy next"), "seq 4")

	sh.run(restore + " --queue orders --subjects old.>")
	require.Equal(t, []string{"old.>"}, subjects("orders"))
	sh.run("queue delete rival --yes")
	sh.run(restore + " --queue orders --as heir")
	require.Equal(t, []string{"orders.>"}, subjects("heir"), "subjects that are free are kept")
	require.Zero(t, c.Info("mail").Messages, "the cluster's own queue is as it was")
}

func TestARestoreThatIsDisturbed(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	sh := newShell(t, c.URLs())
	path := filepath.Join(t.TempDir(), "backup")
	// Each message takes a page, and ends with a word that shows which page is on its way.
	for _, queue := range []string{"a", "b"} {
		c.CreateQueue(queue, `{"subjects":["`+queue+`.>"]}`)
		var lines strings.Builder
		for _, word := range []string{"first", "second", "third"} {
			lines.WriteString(strings.Repeat(queue, 300<<10) + " " + word + "\n")
		}
		sh.typing(lines.String()).run("put " + queue)
	}
	sh.run("backup", path)
	primary := c.Primary("a")
	disturbed := func(disturb func()) shell {
		return newShell(t, (&tripwire{text: " second", trip: disturb}).relay(t, c.Except(primary)[0]))
	}
	requireCopy := func(original, restored string) {
		t.Helper()
		want, got := printed[printedMessage](sh, "peek "+original), printed[printedMessage](sh, "peek "+restored)
		require.Len(t, got, 3)
		for i := range want {
			require.True(t, want[i].Body == got[i].Body, "message %d of %s", i+1, restored)
		}
	}

	t.Log("one that is interrupted is not seen, and can be run again")
	ctx, interrupt := context.WithCancel(t.Context())
	defer interrupt()
	var advice strings.Builder
	ended := make(chan struct{})
	status := disturbed(func() { interrupt(); <-ended }).execute(ctx, io.Discard, &advice, "restore --queue a --as again --subjects again.>", path)
	close(ended)
	require.Equal(t, 1, status)
	require.Contains(t, advice.String(), "'holdfast queue delete QUEUE --yes': again")
	require.NotContains(t, sh.run("queue list"), "again")
	require.Contains(t, sh.fails(1, "queue create other --subjects again.x"), "not fully restored")
	sh.run("restore --queue a --as again", path)
	requireCopy("a", "again")

	t.Log("one whose name is taken over adds nothing to the other's queue")
	overtaken := disturbed(func() {
		first := wire.BackupPage{Queue: "both", First: true, Settings: []byte(`{"version":1,"groups":{"default":{"id":1}}}`)}
		if err := c.Admin(wire.OpRestorePage, string(first.Append(nil)), nil, "both"); err != nil {
			t.Error(err)
		}
	})
	require.Contains(t, overtaken.fails(1, "restore --queue a --as both", path), "has taken the name")

	t.Log("one rides out a failover")
	disturbed(func() { c.Kill(primary) }).run("restore --timeout 1m --queue b --as both", path)
	require.False(t, primary.Running())
	requireCopy("b", "both")
}
