package delivery

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

// subscribers implements interest.
type subscribers map[string]bool

func (s subscribers) Reaches(subject string) bool    { return s[subject] }
func (s subscribers) Listens(subject, _ string) bool { return s[subject] }

func told(r *roster, present subscribers) (subjects []string) {
	r.tellOwed(present, func(_ cluster.PartitionID, w waiter) bool {
		subjects = append(subjects, w.Subject)
		return true
	})
	return subjects
}

func TestANewPrimaryTellsEachWaiterOnceItCanBeReached(t *testing.T) {
	r, now := newRoster(), time.Now()
	pull := func(partition cluster.PartitionID, inbox string, heartbeat time.Duration) {
		r.notePull(partition, waiter{Stream: "s", Consumer: "c", Subject: inbox}, pullRequest{Heartbeat: heartbeat}, now)
	}
	present := subscribers{"consume": true, "fetch": true, "fetches again": true, "elsewhere": true}
	pull(1, "consume", time.Second)
	pull(1, "fetch", 0)
	pull(1, "fetches again", 0)
	pull(1, "reconnecting", time.Second)
	pull(2, "elsewhere", 0)
	r.owePartition(1)
	pull(1, "consume", time.Second) // it still counts on its first pull
	pull(1, "fetches again", 0)

	require.True(t, r.tellOwed(present, func(cluster.PartitionID, waiter) bool { return false }))
	require.ElementsMatch(t, []string{"consume", "fetch"}, told(&r, present))
	present["reconnecting"] = true
	require.Equal(t, []string{"reconnecting"}, told(&r, present))
	require.Empty(t, told(&r, present))
}

func TestAReplacedPrimarysListIsToldOnce(t *testing.T) {
	r, present := newRoster(), subscribers{"watcher": true}
	for _, want := range [][]string{{"watcher"}, nil} {
		r.noteListed(1, waiter{Stream: "s", Consumer: "c", Subject: "watcher", Push: true}, true, time.Now())
		require.Equal(t, want, told(&r, present))
	}
}

func TestTheRosterIsBoundedAndForgetsThoseWhoHaveGone(t *testing.T) {
	r, now, long := newRoster(), time.Now(), strings.Repeat("x", 1<<20)
	for i := range 2 * maxRosterBytes / len(long) {
		r.notePull(0, waiter{Stream: long, Subject: fmt.Sprint(i)}, pullRequest{}, now)
	}
	require.Len(t, r.entries, maxRosterBytes/len(long)-1)
	r.sweep(subscribers{"0": true}, now.Add(2*pullGrace))
	require.Len(t, r.entries, 1)
	r.sweep(subscribers{"0": true}, now.Add(2*noticeLifetime))
	require.Empty(t, r.entries)
	require.Zero(t, r.bytes)
}
