package engine

import (
	"context"
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
)

// Size is how much a queue keeps.
type Size struct {
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

func sizeOf(s *queue.Summary) Size { return Size{uint64(s.Messages), uint64(s.Bytes)} }

// Info describes a queue.
type Info struct {
	Name      string              `json:"name"`
	Partition cluster.PartitionID `json:"partition"`
	Primary   cluster.NodeID      `json:"primary"`
	Size
	LastSeq queue.Seq `json:"last_seq"`
	// FirstSeq is that of the oldest kept message, or LastSeq+1. Retained counts those that no group owes.
	FirstSeq queue.Seq `json:"first_seq,omitempty"`
	Retained uint64    `json:"retained,omitempty"`
	// Groups has the chosen ones in order of name, and GroupCount counts all.
	Groups     []GroupInfo `json:"groups"`
	GroupCount int         `json:"group_count,omitempty"`
	// Settings has all but the groups.
	Settings queueconf.Settings `json:"settings"`
}

// GroupInfo counts the messages that a group has not confirmed.
type GroupInfo struct {
	Name     string   `json:"name"`
	Filters  []string `json:"filters,omitempty"`
	Paused   bool     `json:"paused"`
	Ready    uint64   `json:"ready"`
	Delayed  uint64   `json:"delayed"`
	InFlight uint64   `json:"in_flight"`
	Blocked  uint64   `json:"blocked"`
	Dead     uint64   `json:"dead"`
	// OldestAge is the longest that a ready, blocked or in flight message has been due.
	OldestAge time.Duration `json:"oldest_age"`
	// Activity is zero if it came by a level 1 link.
	Activity queue.Activity `json:"activity"`
	// Overrides is left out of Stats.
	Overrides queueconf.Policy `json:"overrides"`
}

// Info describes the named queue.
func (e *Engine) Info(ctx context.Context, name string) (Info, error) {
	return e.InfoOf(ctx, name, queue.GroupChoice{})
}

// InfoOf is Info with only some of the groups, and costs by those. At feature level 1 it may have all.
func (e *Engine) InfoOf(ctx context.Context, name string, groups queue.GroupChoice) (Info, error) {
	answer, err := e.callQueue(ctx, name, Call{Op: OpInfo, Groups: groups}, lookPatience)
	return answer.Info, err
}

func (a *answerer) infoOf(id queue.ID, choice queue.GroupChoice) (Info, error) {
	counts, err := a.partition.countOf(id, choice)
	if err != nil {
		return Info{}, err
	}
	summary, groups := &counts.Summary, counts.groups()
	spec, err := summary.Spec()
	if err != nil {
		return Info{}, err
	}
	for i := range groups {
		if g := spec.Group(groups[i].Name); g != nil {
			groups[i].Overrides = g.Policy
		}
	}
	spec.Settings.Groups = nil
	return Info{
		Name: summary.Name, Partition: a.partition.id, Primary: a.node,
		Size: sizeOf(summary), LastSeq: summary.LastSeq, FirstSeq: summary.FirstSeq, Retained: uint64(summary.Retained),
		Groups: groups, GroupCount: counts.groupCount, Settings: spec.Settings,
	}, nil
}

func (counts *counted) groups() []GroupInfo {
	summary, now := counts.Summary, counts.at
	groups := make([]GroupInfo, len(summary.Groups))
	for i, tally := range counts.tallies {
		groups[i] = GroupInfo{
			Name: summary.Groups[i].Name, Filters: summary.Groups[i].Filters, Paused: summary.Groups[i].PausedAt(now),
			Ready: uint64(tally.Ready), Delayed: uint64(tally.Delayed), InFlight: uint64(tally.InFlight),
			Blocked: uint64(tally.Blocked), Dead: uint64(tally.Dead), Activity: counts.activities[i],
			OldestAge: time.Duration(max(now-tally.Oldest, 0)).Round(time.Millisecond),
		}
	}
	return groups
}
