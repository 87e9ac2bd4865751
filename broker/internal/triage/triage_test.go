package triage

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

func TestQueuesAreFlaggedAndOrderedWorstFirst(t *testing.T) {
	worstFirst := []struct {
		name   string
		vitals *engine.Vitals
		flags  string
	}{
		{"silent", nil, "no answer"},
		{"everything", &engine.Vitals{Size: engine.Size{Messages: 5}, MaxMessages: 5, Paused: 2, Owed: &engine.Owed{Dead: 1, OldestAge: time.Hour}},
			"full, 1 dead, old backlog, 2 groups paused"},
		{"limit-lowered", &engine.Vitals{Size: engine.Size{Messages: 50}, MaxMessages: 5}, "full"},
		{"no-room-for-another", &engine.Vitals{Size: engine.Size{Messages: 3, Bytes: 900}, MaxBytes: 1100}, "full"},
		{"refuses", &engine.Vitals{Size: engine.Size{Messages: 5}, Retained: 5, MaxMessages: 5, WhenFull: queueconf.Refuse}, "full"},
		{"many-dead", &engine.Vitals{Owed: &engine.Owed{Dead: 40}}, "40 dead"},
		{"few-dead", &engine.Vitals{Owed: &engine.Owed{Dead: 2}}, "2 dead"},
		{"older", &engine.Vitals{Owed: &engine.Owed{Backlog: 1, OldestAge: time.Hour}}, "old backlog"},
		{"old", &engine.Vitals{Owed: &engine.Owed{Backlog: 9, OldestAge: oldBacklog}}, "old backlog"},
		{"room-for-another", &engine.Vitals{Size: engine.Size{Messages: 9, Bytes: 900}, MaxBytes: 1000, MaxMessages: 100}, "90% full"},
		{"paused", &engine.Vitals{Paused: 1}, "1 group paused"},
		{"slow", &engine.Vitals{Owed: &engine.Owed{Backlog: 1e6, OldestAge: oldBacklog - 1}}, ""},
		{"long", &engine.Vitals{Owed: &engine.Owed{Backlog: 1000}}, ""},
		{"empty", &engine.Vitals{MaxMessages: 1, MaxBytes: 1, Owed: &engine.Owed{}}, ""},
		{"quick", &engine.Vitals{Owed: &engine.Owed{Backlog: 5, OldestAge: time.Second}}, ""},
		{"replaces-old", &engine.Vitals{Size: engine.Size{Messages: 5}, MaxMessages: 5, WhenFull: queueconf.DropOldest}, ""},
		{"retains", &engine.Vitals{Size: engine.Size{Messages: 5, Bytes: 500}, Retained: 4, MaxMessages: 5, MaxBytes: 500}, ""},
		{"uncounted", &engine.Vitals{Size: engine.Size{Messages: 89}, MaxMessages: 100}, ""},
	}
	var want []*wire.QueueSummary
	for _, q := range worstFirst {
		summary := Summary(engine.ListedQueue{Listing: &catalog.Listing{Name: q.name}, Vitals: q.vitals})
		var flags []string
		for _, trouble := range summary.Trouble {
			flags = append(flags, trouble.Text)
		}
		require.Equal(t, q.flags, strings.Join(flags, ", "), q.name)
		want = append(want, &summary)
	}
	got := slices.Clone(want)
	slices.Reverse(got)
	slices.SortFunc(got, wire.WorstFirst)
	require.Equal(t, want, got)
}
