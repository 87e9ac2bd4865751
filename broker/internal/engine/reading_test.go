package engine_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

// MessageID takes a message's headers for its ID.
func (f *frontEnd) MessageID(headers []byte) []byte { return headers }

func (w *world) createRetaining(name string) user {
	return w.create(name, queueconf.Settings{Limits: queueconf.Limits{Retain: new(queueconf.Retention(queueconf.Forever))}})
}

// putOn puts a message on each subject, with its subject and its seq for a body.
func (u user) putOn(first queue.Seq, subjects ...string) {
	var answers []<-chan putResult
	for i, subject := range subjects {
		answers = append(answers, u.startPut(engine.Put{Subject: []byte(subject), Body: fmt.Appendf(nil, "%s%d", subject, first+queue.Seq(i))}))
	}
	for i, answer := range answers {
		require.Equal(u.t, putResult{Stored: engine.Stored{Seq: first + queue.Seq(i)}}, await(u.world, answer))
	}
}

func bodiesOf(list []engine.Message) (bodies []string) {
	for _, m := range list {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

type got struct {
	bodies  []string
	pending uint64
	err     error
}

func (u user) startGet(get engine.Get) <-chan got {
	done := make(chan got, 1)
	u.primary.Get(u.queue, get, func(found engine.Found, err error) { done <- got{bodiesOf(found.List), found.Pending, err} })
	return done
}

// drain returns each message that a reader has now, with how many were pending after it.
func (w *world) drain(r *engine.Reader) (read []string) {
	for {
		taken, err := r.Read(2, func(_ queue.Seq, pending uint64, m *queue.Message) bool {
			read = append(read, fmt.Sprintf("%s+%d", m.Body, pending))
			return true
		})
		require.NoError(w.t, err)
		if taken == 0 {
			return read
		}
	}
}

func TestMessagesAreReadAndRemovedFromAnyNode(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	e := w.other().engine()

	t.Run("gets", func(t *testing.T) {
		u := w.createRetaining("gets")
		u.putOn(1, "k.a", "k.b", "k.a", "other", "k.b")
		wildcard := []string{"k.*"}
		for _, c := range []struct {
			get  engine.Get
			want got
		}{
			{engine.Get{Seq: 2}, got{bodies: []string{"k.b2"}}},
			{engine.Get{Seq: 6}, got{}},
			{engine.Get{Kind: engine.GetLast, Subjects: []string{"k.a"}}, got{bodies: []string{"k.a3"}}},
			{engine.Get{Kind: engine.GetLast, Subjects: []string{"k.c"}}, got{}},
			{engine.Get{Kind: engine.GetLast, Subjects: wildcard}, got{bodies: []string{"k.b5"}}},
			{engine.Get{Kind: engine.GetNext, Seq: 4, Subjects: wildcard}, got{bodies: []string{"k.b5"}}},
			{engine.Get{Kind: engine.GetNext, Subjects: wildcard, Limit: 2, CountPending: true}, got{bodies: []string{"k.a1", "k.b2"}, pending: 2}},
			{engine.Get{Kind: engine.GetNext, Limit: 9, MaxBytes: 8, CountPending: true}, got{bodies: []string{"k.a1", "k.b2"}, pending: 3}},
			{engine.Get{Kind: engine.GetLastOfEach, Subjects: wildcard, UpTo: engine.Point{Seq: 4}}, got{bodies: []string{"k.b2", "k.a3"}}},
			{engine.Get{Kind: engine.GetLastOfEach, Seq: 4, Limit: 1}, got{bodies: []string{"other4"}, pending: 1}},
		} {
			found, err := e.Get(w.ctx, "gets", c.get)
			require.Equal(t, c.want, got{bodiesOf(found.List), found.Pending, err}, "%+v", c.get)
			require.Equal(t, c.want, await(w, u.startGet(c.get)), "%+v", c.get)
		}
		require.ErrorIs(t, await(w, u.startGet(engine.Get{Kind: engine.GetLast, Subjects: []string{"k..a"}})).err, refusal.BadRequest)

		answers := make([]<-chan got, 1000)
		for i := range answers {
			answers[i] = u.startGet(engine.Get{Seq: 1})
		}
		for _, answer := range answers {
			require.Equal(t, got{bodies: []string{"k.a1"}}, await(w, answer))
		}
	})

	t.Run("a time is found to the nanosecond", func(t *testing.T) {
		u, base := w.createRetaining("times"), queue.At(time.Now().Truncate(time.Millisecond))
		for _, after := range []queue.Instant{100, 300, 200, 5e6} {
			require.NoError(t, await(w, u.startPut(engine.Put{Time: base + after, Body: fmt.Append(nil, after)})).err)
		}
		for after, want := range map[queue.Instant]queue.Seq{0: 1, 100: 1, 101: 2, 300: 2, 301: 4, 5e6 + 1: 5} {
			seq, err := e.SeqAt(w.ctx, "times", engine.Point{Time: base + after})
			require.NoError(t, err)
			require.Equal(t, want, seq, after)
		}
		contents, err := e.Contents(w.ctx, "times", engine.ContentsRequest{})
		require.NoError(t, err)
		require.Equal(t, []queue.Instant{base + 100, base + 5e6}, []queue.Instant{contents.FirstTime, contents.LastTime})

		to, err := e.Seek(w.ctx, "times", names.DefaultGroup, engine.Point{Time: base + 150})
		require.NoError(t, err)
		require.EqualValues(t, 2, to)
		require.Equal(t, []string{"300", "200", "5000000"}, u.fetch(9).bodies)
		_, err = e.Seek(w.ctx, "times", "none", engine.Point{})
		require.ErrorIs(t, err, refusal.NoGroup)
	})

	t.Run("an ID is found after its window", func(t *testing.T) {
		u := w.create("ids", queueconf.Settings{})
		for _, id := range []string{"x", "y", "x", "z"} {
			require.NoError(t, await(w, u.startPut(engine.Put{Headers: []byte(id), Body: []byte(id), Delay: time.Hour})).err)
		}
		page, err := e.Read(w.ctx, "ids", queue.Filter{ID: "x", Group: names.DefaultGroup, Limit: 1}, 100)
		require.NoError(t, err)
		require.Equal(t, []string{"x"}, bodiesOf(page.List))
		require.Equal(t, queue.StateDelayed, page.List[0].State)
		require.EqualValues(t, 3, page.Next)
		require.Equal(t, []string{"x", "x"}, w.peek(w.other(), "ids", queue.Filter{ID: "x"}))
	})

	t.Run("an ID is found past the first step", func(t *testing.T) {
		u, puts := w.create("bulk", queueconf.Settings{}), make([]engine.Put, engine.IDStride+2)
		puts[len(puts)-1] = engine.Put{Headers: []byte("last"), Body: []byte("found")}
		u.putBatch(queue.PutBatch{}, puts...)
		var found []string
		for from := queue.Seq(1); from != 0; {
			page, err := e.Read(w.ctx, "bulk", queue.Filter{ID: "last", From: from, Limit: 1}, 100)
			require.NoError(t, err)
			found, from = append(found, bodiesOf(page.List)...), page.Next
		}
		require.Equal(t, []string{"found"}, found)
	})

	t.Run("removals", func(t *testing.T) {
		u := w.createRetaining("removals")
		u.putOn(1, "a", "b", "a", "b", "a", "b", "c")
		require.Len(t, u.fetch(2).bodies, 2)
		count, err := e.DeleteMessages(w.ctx, "removals", []queue.Seq{99, 2, 2})
		require.NoError(t, err)
		require.EqualValues(t, 1, count)
		count, err = e.PurgeSome(w.ctx, "removals", engine.Purge{Subjects: []string{"a"}, Keep: 1})
		require.NoError(t, err)
		require.EqualValues(t, 2, count)
		_, err = e.DeleteMessages(w.ctx, "removals", []queue.Seq{6})
		require.NoError(t, err)

		c, err := e.Contents(w.ctx, "removals", engine.ContentsRequest{Deleted: true, Subjects: []string{">"}, Offset: 1, Limit: 1})
		require.NoError(t, err)
		require.Equal(t, []uint64{3, 4, 7, 1, 3}, []uint64{c.Messages, uint64(c.FirstSeq), uint64(c.LastSeq), c.Deleted, uint64(c.Matching)})
		require.Equal(t, []queue.Seq{6}, c.DeletedSeqs)
		require.Equal(t, []queue.SubjectCount{{Subject: "b", Messages: 1}}, c.Counts)
		require.True(t, c.More)

		_, err = e.PurgeSome(w.ctx, "removals", engine.Purge{Before: 7})
		require.NoError(t, err)
		require.Equal(t, []string{"c7"}, u.fetch(9).bodies)
		_, err = e.PurgeSome(w.ctx, "removals", engine.Purge{Before: 50, SkipTo: true})
		require.NoError(t, err)
		u.putOn(50, "d")
		_, err = e.DeleteMessages(w.ctx, "removals", make([]queue.Seq, engine.MaxDeletes+1))
		require.ErrorIs(t, err, refusal.Limit)
		_, err = e.DeleteMessages(w.ctx, "removals", nil)
		require.ErrorIs(t, err, refusal.BadRequest)
	})

	t.Run("a purge takes many records", func(t *testing.T) {
		u, puts := w.createRetaining("many"), make([]engine.Put, 40_000)
		u.putBatch(queue.PutBatch{}, puts...)
		count, err := e.PurgeSome(w.ctx, "many", engine.Purge{Keep: 3})
		require.NoError(t, err)
		require.EqualValues(t, len(puts)-3, count)
		require.EqualValues(t, 3, u.primary.Kept(u.queue.ID))
	})

	t.Run("a release takes many records", func(t *testing.T) {
		u := w.create("scattered", queueconf.Settings{})
		var page []engine.Copied
		var seqs []queue.Seq
		for seq := queue.Seq(600_000); seq > 0; seq -= 1000 {
			page, seqs = append(page, engine.Copied{Seq: seq, Put: engine.Put{Time: queue.At(w.now()), Delay: time.Hour}}), append(seqs, seq)
		}
		slices.Reverse(page)
		_, err := e.Copy(w.ctx, "scattered", 0, seqs[0], page)
		require.NoError(t, err)
		count, err := e.Release(w.ctx, "scattered", seqs)
		require.NoError(t, err)
		require.EqualValues(t, len(seqs), count)
		require.Len(t, u.fetch(1000).bodies, len(seqs))
	})

	t.Run("readers", func(t *testing.T) {
		u := w.createRetaining("readers")
		u.putOn(1, "k.a", "k.b", "k.a", "other")
		r, err := u.primary.OpenReader(w.ctx, u.queue, engine.ReaderSpec{Subjects: []string{"k.>"}, LastPerSubject: true})
		require.NoError(t, err)
		taken, err := r.Read(9, func(queue.Seq, uint64, *queue.Message) bool { return false })
		require.NoError(t, err)
		require.Zero(t, taken)
		require.Equal(t, []string{"k.b2+1", "k.a3+0"}, w.drain(r))

		u.putOn(5, "other")
		require.Empty(t, r.Ready())
		u.putOn(6, "k.c", "k.c", "k.c")
		await(w, r.Ready())
		require.Equal(t, []string{"k.c6+2", "k.c7+1", "k.c8+0"}, w.drain(r))

		require.NoError(t, e.Delete(w.ctx, "readers"))
		await(w, r.Ready())
		_, err = r.Read(1, nil)
		require.ErrorIs(t, err, refusal.NoQueue)
		_, err = r.Pending()
		require.ErrorIs(t, err, refusal.NoQueue)
	})
}

func TestAReplayWaitsThroughAFailoverWhichEndsReaders(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u, e := w.createRetaining("q"), w.other().engine()
	u.putOn(1, "a", "b", "a")
	asked := engine.Replay{Subjects: []string{"a"}, Limit: 1, MaxBytes: 100, Wait: patience}
	for _, want := range []string{"a1", "a3"} {
		page, err := e.Replay(w.ctx, "q", asked)
		require.NoError(t, err)
		require.Equal(t, []string{want}, bodiesOf(page.List))
		require.Equal(t, want == "a3", page.AtEnd)
		asked.From.Seq = page.Next
	}

	reader, err := u.primary.OpenReader(w.ctx, u.queue, engine.ReaderSpec{From: engine.Point{Now: true}})
	require.NoError(t, err)
	replayed := make(chan got, 1)
	go func() {
		page, err := e.Replay(w.ctx, "q", asked)
		replayed <- got{bodies: bodiesOf(page.List), err: err}
	}()
	require.Eventually(t, func() bool {
		contents, _ := e.Contents(w.ctx, "q", engine.ContentsRequest{})
		return contents.Readers == 2
	}, patience, time.Millisecond)

	old := w.primary()
	w.transfer()
	await(w, reader.Ready())
	_, err = reader.Read(1, nil)
	require.ErrorIs(t, err, refusal.NotPrimary)
	_, err = reader.Pending()
	require.ErrorIs(t, err, refusal.NotPrimary, "a count of zero would say that it has read all")
	require.Eventually(t, func() bool { return w.primary() != old }, patience, time.Millisecond)
	w.use("q").putOn(4, "b", "a")
	require.Equal(t, got{bodies: []string{"a5"}}, await(w, replayed))
}

func TestAReplacedPrimaryGetsNothingAndOpensNoReader(t *testing.T) {
	w := start(t, storagemgr.Tuning{Patience: time.Second})
	stale := w.createRetaining("q")
	stale.putOn(1, "a")
	w.primary().Isolate()

	quick, slow := stale.startGet(engine.Get{Seq: 1}), stale.startGet(engine.Get{Kind: engine.GetNext})
	_, err := stale.primary.OpenReader(w.ctx, stale.queue, engine.ReaderSpec{})
	require.ErrorIs(t, err, refusal.NotPrimary)
	require.ErrorIs(t, await(w, quick).err, refusal.NotPrimary)
	require.ErrorIs(t, await(w, slow).err, refusal.NotPrimary)
}

func TestAHungReadHoldsNoSeekAndNoOtherGetPastItsPrimary(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u, then, old := w.createRetaining("q"), queue.At(time.Now()), w.primary()
	require.NoError(t, await(w, u.startPut(engine.Put{Time: then})).err)

	reached, _ := w.stallRead(old)
	ctx, giveUp := context.WithCancel(w.ctx)
	sought := make(chan error, 1)
	go func() {
		_, err := old.engine().Seek(ctx, "q", names.DefaultGroup, engine.Point{Time: then})
		sought <- err
	}()
	await(w, reached)
	giveUp()
	require.ErrorIs(t, await(w, sought), refusal.Unavailable)

	for range engine.MaxSlowGets {
		reached, _ := w.stallRead(old)
		u.startGet(engine.Get{Kind: engine.GetNext})
		await(w, reached)
	}
	waiting := u.startGet(engine.Get{Kind: engine.GetNext})
	_, err := old.engine().Info(w.ctx, "q") // by now its barrier has most likely passed
	require.NoError(t, err)
	w.transfer()
	require.ErrorIs(t, await(w, waiting).err, refusal.NotPrimary)
}

func TestLevel1RefusesTheNewReadsByName(t *testing.T) {
	w := startAt(t, cluster.Level1, storagemgr.Tuning{})
	w.create("q", queueconf.Settings{}).put("a")
	e := w.primary().engine()
	_, err := e.Read(w.ctx, "q", queue.Filter{Key: "k", Limit: 1}, 100)
	require.ErrorContains(t, err, `"finding messages by key" needs a feature level above 1`)
	_, err = e.DeleteMessages(w.ctx, "q", []queue.Seq{1})
	require.ErrorContains(t, err, `"message delete" needs a feature level above 1`)
	require.Equal(t, []string{"a"}, w.peek(w.primary(), "q", queue.Filter{}))
}

func TestACopyKeepsSeqsAndEndsWithTheQueuesOwnFirstMessage(t *testing.T) {
	w := start(t, storagemgr.Tuning{})
	u, e, then := w.createRetaining("q"), w.other().engine(), queue.At(time.Now().Add(-time.Hour))
	page := []engine.Copied{
		{Seq: 3, Put: engine.Put{Time: then, ID: []byte("same"), Body: []byte("three")}},
		{Seq: 700, Put: engine.Put{Time: then + 1, ID: []byte("same"), Body: []byte("xx")}},
	}
	for range 2 {
		receipt, err := e.Copy(w.ctx, "q", 0, 702, page)
		require.NoError(t, err)
		require.EqualValues(t, 702, receipt.LastSeq)
		require.Equal(t, []string{"three", "xx"}, bodiesOf(receipt.Messages.List))
		require.Equal(t, then+1, receipt.Messages.List[1].Time)
	}
	_, err := e.Copy(w.ctx, "q", 703, 800, nil)
	require.ErrorIs(t, err, refusal.Conflict, "a page is missing")

	lacking, err := e.MatchCopy(w.ctx, "q", 0, 702, []engine.SeqRun{{First: 1, Last: 1}, {First: 699, Last: 701}})
	require.NoError(t, err)
	require.Equal(t, engine.Lacking{Count: 3, Last: []queue.Seq{1, 699, 701}}, lacking)
	require.NoError(t, e.FinishCopy(w.ctx, "q"))

	u.putOn(703, "own")
	_, err = e.MatchCopy(w.ctx, "q", 0, 800, nil)
	require.ErrorIs(t, err, refusal.Conflict)
	require.Equal(t, []string{"xx", "own703"}, w.peek(w.other(), "q", queue.Filter{}))
}
