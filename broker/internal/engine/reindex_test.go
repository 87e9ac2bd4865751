package engine_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestTheNextPrimaryIndexesTheSubjectsOfLevel1Messages(t *testing.T) {
	w := startAt(t, cluster.Level1, storagemgr.Tuning{CheckpointEvery: 1})
	u := w.create("old", queueconf.Settings{Subjects: &[]string{"s.*"}})
	puts := make([]engine.Put, 5000) // more than one record covers
	for i := range puts {
		puts[i] = engine.Put{Subject: fmt.Append(nil, "s.", min(i%2500, 1)), Body: fmt.Append(nil, i)}
	}
	u.putBatch(queue.PutBatch{}, puts...)

	first := w.primary()
	reading, release := w.stallRead(first)
	w.level.Store(uint32(cluster.Level2))
	changed, other := make(chan error, 1), w.other().engine()
	go func() { // it is answered when the group has been narrowed, which needs the index
		_, err := other.Change(w.ctx, "old", catalog.ChangeGroup(names.DefaultGroup, queueconf.GroupChange{Filters: &[]string{"s.0"}}))
		changed <- err
	}()
	await(w, reading)
	_, err := other.Contents(w.ctx, "old", engine.ContentsRequest{Subjects: []string{"s.0"}})
	require.ErrorContains(t, err, "not known yet")

	w.transfer()
	require.NoError(t, await(w, changed))
	release()
	contents, err := other.Contents(w.ctx, "old", engine.ContentsRequest{Subjects: []string{">"}})
	require.NoError(t, err)
	require.Equal(t, []queue.SubjectCount{{Subject: "s.0", Messages: 2}}, contents.Counts)

	require.NoError(t, w.primary().PowerCut())
	require.Equal(t, []string{"0", "2500"}, w.use("old").fetch(9).bodies)
}
