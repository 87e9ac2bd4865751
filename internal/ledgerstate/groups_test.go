package ledgerstate

import (
	"fmt"
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

// amend makes the command that sets or removes one group of a queue as it was read.
func amend(q Queue, group, settings string) Command {
	return Command{
		Kind: AmendQueue, Queue: Queue{Name: q.Name, ID: q.ID, OwnRevision: q.OwnRevision},
		Groups: []Group{{Name: group, Revision: q.Groups.Get(group).Revision, Settings: []byte(settings)}},
	}
}

func stateWithQueue(t *testing.T, groups ...Group) (*State, func() Queue) {
	s := newWorld(t, 1, 3, 1).State
	require.NoError(t, s.Apply(Command{Kind: CreateQueue, Queue: Queue{Name: "q", Settings: []byte("own")}, Groups: groups}))
	return s, func() Queue {
		q, _ := s.Catalog.Get("q")
		return q
	}
}

func TestAChangeToAGroupIsOvertakenOnlyByWhatItDependsOn(t *testing.T) {
	s, read := stateWithQueue(t)
	first := read()
	require.NoError(t, s.Apply(amend(first, "a", "1")))
	require.NoError(t, s.Apply(amend(first, "b", "1")))
	require.ErrorIs(t, s.Apply(amend(first, "a", "2")), ErrConflict)

	onAll := amend(first, "c", "1")
	onAll.Queue.Revision = first.Revision
	require.ErrorIs(t, s.Apply(onAll), ErrConflict)

	second := read()
	own := amend(first, "d", "1")
	own.Queue.Settings = []byte("changed")
	require.NoError(t, s.Apply(own))
	require.ErrorIs(t, s.Apply(amend(second, "a", "")), ErrConflict)
	require.NoError(t, s.Apply(amend(read(), "a", "")))

	changes := map[string]bool{}
	for g, exists := range read().Groups.Changes(second.Groups) {
		changes[g.Name] = exists
	}
	require.True(t, maps.Equal(map[string]bool{"a": false, "d": true}, changes), changes)
	require.Equal(t, 2, second.Groups.Len(), "an earlier copy is unaffected")
}

func TestGroupsSurviveASnapshotAndAnEntry(t *testing.T) {
	s, read := stateWithQueue(t, Group{Name: "a", Settings: []byte("1")})
	entry, err := Batch{Commands: []Command{amend(read(), "b", "2")}}.Encode()
	require.NoError(t, err)
	batch, err := DecodeBatch(entry)
	require.NoError(t, err)
	require.Equal(t, cluster.Level2, batch.Level())
	require.NoError(t, s.Apply(batch.Commands[0]))

	restored, err := DecodeState(encoded(t, s))
	require.NoError(t, err)
	require.Equal(t, s.Catalog, restored.Catalog)
}

func TestAQueuesGroupsAreBounded(t *testing.T) {
	var groups []Group
	for i := range MaxGroups {
		groups = append(groups, Group{Name: fmt.Sprint(i), Settings: []byte("1")})
	}
	s, read := stateWithQueue(t, groups...)
	before := s.Catalog
	require.ErrorContains(t, s.Apply(amend(read(), "more", "1")), "at most 16384 groups")
	require.Equal(t, before.Revision(), s.Catalog.Revision())

	var err error
	for i := 0; err == nil; i++ {
		err = s.Apply(amend(read(), fmt.Sprint(i), string(make([]byte, MaxSettings))))
	}
	require.ErrorContains(t, err, "at most 16 MiB")
}

func TestLevel1HasNoGroupsOfItsOwn(t *testing.T) {
	s, read := stateWithQueue(t)
	s.Level = cluster.Level1
	require.ErrorContains(t, s.Apply(amend(read(), "a", "1")), "feature level 2")
	require.ErrorContains(t, s.Apply(Command{Kind: CreateQueue, Queue: Queue{Name: "r"}, Groups: []Group{{Name: "a", Settings: []byte("1")}}}), "feature level 2")
}
