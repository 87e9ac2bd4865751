package engine_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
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

func numberedGroups(count int) (groups []queueconf.Group) {
	for i := range count {
		groups = append(groups, queueconf.Group{Name: fmt.Sprintf("g%05d", i), Filters: []string{fmt.Sprintf("events.%d", i)}})
	}
	return groups
}

func setConsumer(name string, rules queueconf.ConsumerRules) catalog.Edit {
	return func(d *catalog.Draft) error {
		d.SetGroup(queue.GroupSpec{Group: queueconf.Group{Name: name}, Consumer: &queueconf.Consumer{Config: []byte(`{"a":1}`), ConsumerRules: rules}})
		return nil
	}
}

func (w *world) createStream(e *engine.Engine, name string, subjects ...string) error {
	settings := queueconf.Settings{Subjects: &subjects, Limits: queueconf.Limits{Retain: new(queueconf.Retention(queueconf.Forever))}}
	_, err := e.CreateStream(w.ctx, name, settings, queueconf.Stream{Config: []byte(`{"b":2}`)}, func(*queue.Spec) error { return errTaken })
	return err
}

var errTaken = errors.New("the caller's own error")

func (w *world) groupNames(e *engine.Engine, name string) (groups []string) {
	info, err := e.InfoOf(w.ctx, name, queue.GroupChoice{})
	require.NoError(w.t, err)
	for _, g := range info.Groups {
		groups = append(groups, g.Name)
	}
	return groups
}

func TestChecksHoldAgainstChangesThroughOtherNodes(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	require.NoError(t, w.createStream(w.other().engine(), `é"x`, "*.orders"))
	require.ErrorIs(t, w.createStream(w.primary().engine(), `é"x`), errTaken)
	require.ErrorIs(t, w.createStream(w.primary().engine(), "other", "eu.*"), refusal.SubjectOverlap)

	const most = 5
	var added atomic.Int32
	var adding sync.WaitGroup
	for _, n := range w.nodes {
		for i := range 6 {
			adding.Go(func() {
				_, err := n.engine().Change(w.ctx, `é"x`, func(d *catalog.Draft) error {
					if d.GroupCount() >= most {
						return errTaken
					}
					return setConsumer(fmt.Sprint(n.Name(), ":", i), queueconf.ConsumerRules{})(d)
				})
				if err == nil {
					added.Add(1)
				} else if !errors.Is(err, errTaken) {
					t.Error(err)
				}
			})
		}
	}
	adding.Wait()
	require.EqualValues(t, most, added.Load())
	require.Len(t, w.groupNames(w.other().engine(), `é"x`), most)
}

func TestAGroupAmongManyIsChangedAlone(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	w.create("events", queueconf.Settings{Groups: numberedGroups(1000)})
	logged := func() uint64 { return w.primary().stats().Bytes }
	change := func(edit catalog.Edit) engine.Info {
		before := logged()
		info, err := w.other().engine().Amend(w.ctx, "events", edit)
		require.NoError(t, err)
		require.Less(t, logged()-before, uint64(1000), "bytes in the partition's log")
		return info
	}
	require.Eventually(t, func() bool { return logged() > 100_000 }, patience, time.Millisecond)

	info := change(catalog.AddGroup(queueconf.Group{Name: "late", Filters: []string{"events.*"}}, false))
	require.EqualValues(t, 1001, info.GroupCount)
	require.Len(t, info.Groups, 1)
	require.Equal(t, []string{"events.*"}, info.Groups[0].Filters)
	require.True(t, change(catalog.SetPaused("g00999", true)).Groups[0].Paused)
	require.Empty(t, change(catalog.RemoveGroup("g00007")).Groups)

	w.transferAndWait()
	require.Len(t, w.groupNames(w.other().engine(), "events"), 1000)
	info, err := w.other().engine().Amend(w.ctx, "events", catalog.RemoveGroup("late"))
	require.NoError(t, err)
	require.EqualValues(t, 999, info.GroupCount)

	require.Eventually(t, func() bool {
		list, err := w.other().engine().List(w.ctx, "", 10)
		return err == nil && list.Queues[0].Vitals != nil && list.Queues[0].Vitals.Paused == 1
	}, patience, 10*time.Millisecond, "a list takes in the groups that it does not name")
}

// transferAndWait returns once another node is the active primary.
func (w *world) transferAndWait() {
	old := w.primary()
	w.transfer()
	require.Eventually(w.t, func() bool { return w.primary() != old }, patience, time.Millisecond)
}

func TestGroupsKeepTheirMessagesWhenTheyLeaveTheSpecAndTheLastCanGo(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u, e := w.create("jobs", queueconf.Settings{}), w.other().engine()
	u.put("a", "b")
	require.NoError(t, u.say(queue.ActionAck, u.fetch(1), 0))
	info, err := e.Amend(w.ctx, "jobs", catalog.AddGroup(queueconf.Group{Name: "later"}, true))
	require.NoError(t, err)
	require.Equal(t, []uint64{1, 0}, []uint64{info.Groups[0].Ready, info.Groups[1].Ready})

	_, err = e.Create(w.ctx, "jobs", queueconf.Settings{Groups: []queueconf.Group{{Name: "later"}, {Name: names.DefaultGroup}}})
	require.NoError(t, err, "a repeated create compares the groups wherever they are kept")
	_, err = e.Create(w.ctx, "jobs", queueconf.Settings{})
	require.ErrorIs(t, err, refusal.QueueExists)

	for _, group := range []string{"later", names.DefaultGroup} {
		info, err = e.Amend(w.ctx, "jobs", catalog.RemoveGroup(group))
		require.NoError(t, err)
	}
	require.Empty(t, info.Groups)
	require.Zero(t, info.Messages)
}

func TestAGroupStartsFromATime(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	e := w.other().engine()
	require.NoError(t, w.createStream(e, "log"))
	w.use("log").put("old", "old")
	w.clockAhead.Store(int64(time.Minute))
	w.use("log").put("new")
	for name, from := range map[string]struct {
		point queueconf.Point
		ready uint64
	}{
		"ago": {queueconf.Point{Ago: 30 * time.Second}, 1}, "long-ago": {queueconf.Point{Time: time.Unix(5, 0)}, 3},
		"seq": {queueconf.Point{Seq: 2}, 2}, "future": {queueconf.Point{Time: w.now().Add(time.Hour)}, 0},
	} {
		info, err := e.Amend(w.ctx, "log", catalog.AddGroup(queueconf.Group{Name: name, From: from.point}, false))
		require.NoError(t, err)
		i := slices.IndexFunc(info.Groups, func(g engine.GroupInfo) bool { return g.Name == name })
		require.Equal(t, from.ready, info.Groups[i].Ready, name)
	}
}

func TestWhatIsNewIsRefusedByNameAtLevel1(t *testing.T) {
	w := startAt(t, cluster.Level1, storagemgr.Tuning{})
	u, e := w.create("jobs", queueconf.Settings{}), w.primary().engine()
	create := func(given queueconf.Settings) error {
		_, err := e.Create(w.ctx, "new", given)
		return err
	}
	amend := func(edit catalog.Edit) error {
		_, err := e.Amend(w.ctx, "jobs", edit)
		return err
	}
	for what, err := range map[string]error{
		"JetStream stream":   w.createStream(e, "s"),
		"JetStream consumer": amend(setConsumer("c", queueconf.ConsumerRules{})),
		"no group":           amend(catalog.RemoveGroup(names.DefaultGroup)),
		"filters":            amend(catalog.AddGroup(numberedGroups(1)[0], false)),
		"from":               amend(catalog.AddGroup(queueconf.Group{Name: "g", From: queueconf.Point{Ago: time.Hour}}, false)),
		"keep_unmatched":     amend(catalog.UpdateSettings(queueconf.Settings{Limits: queueconf.Limits{KeepUnmatched: new(true)}})),
		"$KV.a.>":            create(queueconf.Settings{Subjects: &[]string{"$KV.a.>"}}),
		"256 groups":         create(queueconf.Settings{Groups: numberedGroups(257)}),
	} {
		require.ErrorContains(t, err, what)
		require.ErrorContains(t, err, "feature level 2")
	}
	require.NoError(t, amend(catalog.AddGroup(queueconf.Group{Name: "audit"}, true)))
	queues, _ := w.primary().Ledger().Catalog()
	stored, _ := queues.Get("jobs")
	require.Zero(t, stored.Groups.Len())
	require.Regexp(t, `"max_deliveries":0},"groups":{"audit":{"id":\d+,"from_now":true},"default":{"id":\d+}}}$`, string(stored.Settings))

	// After the raise, a message that was put with no subject has the queue's own.
	u.put("a")
	w.level.Store(0)
	_, err := e.Create(w.ctx, "wakes-the-reconciler", queueconf.Settings{})
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		found, err := e.Read(w.ctx, "jobs", queue.Filter{Subjects: []string{"jobs"}, Limit: 1}, 1<<20)
		return err == nil && len(found.List) == 1
	}, patience, 10*time.Millisecond)
}

func TestAnIdleGroupIsRemovedAndOneInUseIsNot(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	e := w.other().engine()
	require.NoError(t, w.createStream(e, "s"))
	limit := func(group string, idle time.Duration) {
		_, err := e.Change(w.ctx, "s", setConsumer(group, queueconf.ConsumerRules{IdleLimit: idle}))
		require.NoError(t, err)
	}
	only := func(groups ...string) func() bool {
		return func() bool { return slices.Equal(groups, w.groupNames(e, "s")) }
	}
	limit("durable", 0)
	limit(names.DefaultGroup, time.Hour)
	w.use("s").startFetch(1, patience, nil)
	limit(names.DefaultGroup, 20*time.Millisecond)
	limit("idle", 100*time.Millisecond)
	require.Eventually(t, only(names.DefaultGroup, "durable"), patience, 5*time.Millisecond)

	w.transferAndWait() // which ends the fetch
	require.Eventually(t, only("durable"), patience, 5*time.Millisecond)
}

func TestABackupKeepsAStreamAndItsManyGroups(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	e := w.other().engine()
	require.NoError(t, w.createStream(e, "s", "events.>"))
	for _, subject := range []string{"events.1", "events.299", "events.none"} {
		require.NoError(t, await(w, w.use("s").startPut(engine.Put{Subject: []byte(subject), Body: []byte(subject)})).err)
	}
	_, err := e.Change(w.ctx, "s", func(d *catalog.Draft) error {
		for _, g := range numberedGroups(300) {
			d.SetGroup(queue.GroupSpec{Group: g})
		}
		d.SetGroup(queue.GroupSpec{Group: queueconf.Group{Name: "third"}, FromSeq: 3})
		return setConsumer("c:1", queueconf.ConsumerRules{Confirms: queueconf.ConfirmEarlier})(d)
	})
	require.NoError(t, err)
	_, err = e.Change(w.ctx, "s", catalog.RemoveGroup("g00000"))
	require.NoError(t, err)
	describe := func() (lines []string) {
		info, err := e.InfoOf(w.ctx, "s", queue.GroupChoice{})
		require.NoError(t, err)
		for _, g := range info.Groups {
			lines = append(lines, fmt.Sprint(g.Name, g.Filters, g.Ready))
		}
		d, err := e.Current(w.ctx)
		require.NoError(t, err)
		return append(lines, fmt.Sprint(info.Size, info.Retained, info.FirstSeq, *d.Get("s").Stream, *d.Get("s").Group("c:1").Consumer))
	}
	before := describe()

	pages := w.backUp(e, 8<<10)
	require.Greater(t, len(pages), 3)
	require.NoError(t, e.Delete(w.ctx, "s"))
	for i, page := range pages {
		for range 1 + min(i, 1) { // a page may be repeated
			_, err := e.RestorePage(w.ctx, page)
			require.NoError(t, err)
		}
	}
	_, err = e.FinishRestore(w.ctx, "s", 0)
	require.NoError(t, err)
	require.Equal(t, before, describe())
}

func TestAPlainQueuesBackupHasNothingOfLevel2(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	w.create("jobs", queueconf.Settings{})
	e := w.other().engine()
	_, err := e.Change(w.ctx, "jobs", catalog.AddGroup(queueconf.Group{Name: "audit"}, true))
	require.NoError(t, err)
	settings := string(w.backUp(e, 1<<20)[0].Settings)
	require.True(t, strings.HasPrefix(settings, `{"version":1,"settings":{"groups":["audit","default"]`), settings)
	require.Regexp(t, `"max_deliveries":0},"groups":{"audit":{"id":\d+},"default":{"id":\d+}}}$`, settings)
}

func (w *world) backUp(e *engine.Engine, maxBytes int) (pages []backup.Page) {
	contents, err := e.OpenBackup(w.ctx, 0)
	require.NoError(w.t, err)
	for {
		page, err := e.ReadBackup(w.ctx, 0, contents.Session, uint64(len(pages)), maxBytes)
		require.NoError(w.t, err)
		if page.Queue == "" {
			return pages
		}
		require.LessOrEqual(w.t, len(page.Settings)+len(page.Items), maxBytes)
		pages = append(pages, page)
	}
}

func TestAGroupThatCouldNotBeStoredIsRefused(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	w.create("q", queueconf.Settings{})
	_, err := w.primary().engine().Change(w.ctx, "q", catalog.EditGroup(names.DefaultGroup, func(g *queue.GroupSpec) error {
		g.Consumer = &queueconf.Consumer{ConsumerRules: queueconf.ConsumerRules{PausedUntil: time.Date(10_000, 1, 1, 0, 0, 0, 0, time.UTC)}}
		return nil
	}))
	require.ErrorContains(t, err, "cannot be stored")
}
