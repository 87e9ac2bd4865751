package engine_test

import (
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/backup"
	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestEveryChangeWorksFromANodeThatIsNotThePrimary(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	e := w.other().engine()
	_, err := e.Create(w.ctx, "jobs", queueconf.Settings{})
	require.NoError(t, err)
	u := w.use("jobs")
	u.put("a", "b")
	require.NoError(t, u.say(queue.ActionTerm, u.fetch(1), 0))

	overrides := queueconf.Policy{MaxDeliveries: new(0)}
	info, err := e.Amend(w.ctx, "jobs", catalog.AddGroup(queueconf.Group{Name: "audit", Policy: overrides}, true))
	require.NoError(t, err)
	require.Equal(t, engine.GroupInfo{Name: "audit", Overrides: overrides}, info.Groups[0])
	require.Equal(t, uint64(1), info.Groups[1].Dead)

	retried, err := e.DecideFate(w.ctx, "jobs", names.DefaultGroup, queue.Retry, nil)
	require.NoError(t, err)
	require.Equal(t, uint64(1), retried)
	_, err = e.DecideFate(w.ctx, "jobs", "nobody", queue.Retry, nil)
	require.ErrorIs(t, err, refusal.NoGroup)
	require.ErrorContains(t, err, `queue "jobs" has no group "nobody"`)

	list, err := e.List(w.ctx, "", 10)
	require.NoError(t, err)
	require.Equal(t, engine.Size{Messages: 2, Bytes: 2}, list.Queues[0].Vitals.Size)

	messages, err := e.Read(w.ctx, "jobs", queue.Filter{Limit: 10}, 1)
	require.NoError(t, err)
	require.Len(t, messages.List, 1)
	require.Equal(t, queue.Seq(2), messages.Next)

	u.fetch(2)
	waiting := u.startFetch(1, time.Hour, nil)
	require.NoError(t, e.Delete(w.ctx, "jobs"))
	require.ErrorIs(t, await(w, waiting).err, refusal.NoQueue)
	primary, _ := w.primary().run.Load().front.find("jobs")
	require.Nil(t, primary, "the front end is still listening")
	_, err = e.Info(w.ctx, "jobs")
	require.ErrorIs(t, err, refusal.NoQueue)
}

func TestABackupIsTakenAndRestoredThroughAnotherNode(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u := w.create("jobs", queueconf.Settings{})
	want := []string{strings.Repeat("a", 3000), strings.Repeat("b", 3000), "c"}
	u.put(want...)
	e := w.other().engine()
	contents, err := e.OpenBackup(w.ctx, 0)
	require.NoError(t, err)
	u.put("after the capture")

	var pages []backup.Page
	for {
		page, err := e.ReadBackup(w.ctx, 0, contents.Session, uint64(len(pages)), 4000)
		require.NoError(t, err)
		if page.Queue == "" {
			break
		}
		pages = append(pages, page)
	}
	require.Greater(t, len(pages), 1)
	require.NoError(t, e.CloseBackup(w.ctx, 0, contents.Session))
	_, err = e.ReadBackup(w.ctx, 0, contents.Session, 0, 4000)
	require.ErrorIs(t, err, refusal.Conflict)

	_, err = e.RestorePage(w.ctx, pages[0])
	require.ErrorIs(t, err, refusal.QueueExists)
	require.NoError(t, e.Delete(w.ctx, "jobs"))
	_, err = e.RestorePage(w.ctx, pages[0])
	require.NoError(t, err)
	_, err = e.FinishRestore(w.ctx, "jobs", 0)
	require.ErrorIs(t, err, refusal.OutOfOrder)

	require.NoError(t, w.primary().PowerCut())
	for _, page := range pages[1:] {
		_, err = e.RestorePage(w.ctx, page)
		require.NoError(t, err)
	}
	_, err = e.FinishRestore(w.ctx, "jobs", 0)
	require.NoError(t, err)
	require.Equal(t, want, w.use("jobs").fetch(10).bodies)
}

func TestALogStaysAtLevel1UntilTheLedgerRises(t *testing.T) {
	w := startAt(t, cluster.Level1, storagemgr.Tuning{})
	u := w.create("old", queueconf.Settings{})
	u.put("a")
	require.Equal(t, cluster.Level1, u.primary.Level())

	w.level.Store(uint32(cluster.Level2))
	w.create("new", queueconf.Settings{}).put("b")
	require.Equal(t, cluster.Level2, u.primary.Level())

	require.NoError(t, w.primary().PowerCut())
	require.Equal(t, []string{"a"}, w.use("old").fetch(1).bodies)
	require.Equal(t, []string{"b"}, w.use("new").fetch(1).bodies)
}

// A front end's protocol, and NATS, stay out of everything under the front ends. The one exception
// is NATS's matcher of subjects, which imports no more of it.
func TestTheEngineLinksNoProtocol(t *testing.T) {
	output, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	require.NoError(t, err)
	require.Contains(t, string(output), "/broker/internal/queue\n")
	for linked := range strings.FieldsSeq(string(output)) {
		require.NotContains(t, linked, "/internal/wire")
		if !strings.HasSuffix(linked, "/server/gsl") {
			require.NotContains(t, linked, "nats-io")
		}
	}
}
