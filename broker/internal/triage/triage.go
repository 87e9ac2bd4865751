// Package triage decides which queues are in trouble, and how badly. The status page and the
// protocol's list of queues both show what it says.
package triage

import (
	"fmt"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// oldBacklog is the age from which a backlog is trouble.
	oldBacklog = 5 * time.Minute
	// nearlyFull is the percentage of max_messages or max_bytes from which a queue is.
	nearlyFull = 90
)

// Summary makes a queue's line in a list.
func Summary(q engine.ListedQueue) wire.QueueSummary {
	summary := wire.QueueSummary{
		Name: q.Name, Partition: uint32(q.Partition), Primary: string(q.Primary), Stream: q.Stream != nil,
		Groups: q.GroupNames(catalog.FewGroups), GroupCount: q.GroupCount(), Trouble: troubleOf(q.Vitals),
	}
	if v := q.Vitals; v != nil {
		summary.Messages, summary.Bytes, summary.Retained = &v.Messages, &v.Bytes, v.Retained
		if v.Owed != nil {
			summary.Owed = &wire.Owed{Backlog: v.Owed.Backlog, Dead: v.Owed.Dead, OldestAge: wire.Duration(v.Owed.OldestAge)}
		}
	}
	return summary
}

// troubleOf lists the gravest first.
func troubleOf(v *engine.Vitals) (list []wire.Trouble) {
	add := func(kind wire.TroubleKind, severity wire.Severity, format string, args ...any) {
		list = append(list, wire.Trouble{Kind: kind, Severity: severity, Text: fmt.Sprintf(format, args...)})
	}
	if v == nil {
		add(wire.TroubleNoAnswer, wire.SeverityCritical, "no answer")
		return list
	}
	used := percentUsed(v)
	if used >= 100 {
		add(wire.TroubleFull, wire.SeverityCritical, "full")
	}
	if v.Owed != nil && v.Owed.Dead > 0 {
		add(wire.TroubleDead, wire.SeverityWarning, "%d dead", v.Owed.Dead)
	}
	if v.Owed != nil && v.Owed.OldestAge >= oldBacklog {
		add(wire.TroubleOld, wire.SeverityWarning, "old backlog")
	}
	if used >= nearlyFull && used < 100 {
		add(wire.TroubleNearlyFull, wire.SeverityWarning, "%d%% full", used)
	}
	switch {
	case v.Paused == 1:
		add(wire.TroublePaused, wire.SeverityNotice, "1 group paused")
	case v.Paused > 1:
		add(wire.TroublePaused, wire.SeverityNotice, "%d groups paused", v.Paused)
	}
	return list
}

// percentUsed is of the nearer limit, and leaves out the messages that a put would drop to make room.
// Bytes seldom reach their limit exactly, so a queue counts as full when it has no room for another
// message of its average size.
func percentUsed(v *engine.Vitals) (used uint64) {
	if v.Messages == 0 || v.WhenFull == queueconf.DropOldest {
		return 0
	}
	average, messages, bytes := v.Bytes/v.Messages, v.Messages, v.Bytes
	if v.WhenFull != queueconf.Refuse {
		messages, bytes = messages-v.Retained, bytes-average*v.Retained
	}
	if v.MaxMessages > 0 {
		used = 100 * messages / v.MaxMessages
	}
	switch {
	case v.MaxBytes == 0 || messages == 0:
		return used
	case bytes+average > v.MaxBytes:
		return 100
	}
	return max(used, 100*bytes/v.MaxBytes)
}
