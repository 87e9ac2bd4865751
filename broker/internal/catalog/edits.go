package catalog

import (
	"time"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/names"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// These are the edits of Holdfast's own protocol.

// UpdateSettings changes the settings that are given. At feature level 2 it also lets a queue that
// was made at level 1 take roll-ups.
func UpdateSettings(given queueconf.Settings) Edit {
	return func(d *Draft) error {
		if given.Groups != nil {
			return refusal.BadSettings.Errorf("an update cannot give groups; add, update or remove them one by one")
		}
		updated := given.Over(d.Spec.Settings)
		if d.Spec.Stream != nil && d.Spec.Stream.Sealed && updated.Limits.Resolve() != d.Spec.Settings.Limits.Resolve() {
			return refusal.BadSettings.Errorf("queue %q is a sealed stream, so what it keeps cannot be changed", d.Name)
		}
		d.Spec.Settings = updated
		if d.Spec.Created.IsZero() {
			d.Spec.Created = d.stamp
		}
		return nil
	}
}

// AddGroup adds a group, which with fromNow skips what the queue holds, and otherwise
// starts at its From. Repeating it with equal filters and overrides succeeds.
func AddGroup(group queueconf.Group, fromNow bool) Edit {
	return AddGroupFrom(queue.GroupSpec{Group: group, FromNow: fromNow})
}

// AddGroupFrom is AddGroup for a group that says itself where it starts.
func AddGroupFrom(group queue.GroupSpec) Edit {
	return func(d *Draft) error {
		if err := group.Check(); err != nil {
			return err
		}
		switch existing, exists := d.Group(group.Name); {
		case !exists:
			d.SetGroup(group)
			return checkPlain("group", group.Name)
		case !existing.SameAs(group.Group):
			return refusal.GroupExists.Errorf("queue %q has a group %q with other settings; update it, or choose another name", d.Name, group.Name)
		}
		return nil
	}
}

func checkPlain(kind, name string) error {
	if err := names.CheckPlain(kind, name); err != nil {
		return refusal.BadName.Errorf("%v", err)
	}
	return nil
}

// ChangeGroup changes a group's filters and overrides.
func ChangeGroup(group string, change queueconf.GroupChange) Edit {
	return EditGroup(group, func(g *queue.GroupSpec) error {
		g.Group = g.Changed(change)
		return nil
	})
}

// SetPaused pauses a group, or resumes it. Resuming also ends a pause that has a time limit.
func SetPaused(group string, paused bool) Edit {
	return EditGroup(group, func(g *queue.GroupSpec) error {
		g.Paused = paused
		if !paused && g.Consumer != nil {
			g.Consumer = new(*g.Consumer)
			g.Consumer.PausedUntil = time.Time{}
		}
		return nil
	})
}

// EditGroup changes a group that must exist.
func EditGroup(group string, edit func(*queue.GroupSpec) error) Edit {
	return func(d *Draft) error {
		g, exists := d.Group(group)
		if !exists {
			return refusal.NoSuchGroup(d.Name, group)
		}
		err := edit(&g)
		d.SetGroup(g)
		return err
	}
}

// RemoveGroup removes a group that must exist.
func RemoveGroup(group string) Edit {
	return func(d *Draft) error {
		if _, exists := d.Group(group); !exists {
			return refusal.NoSuchGroup(d.Name, group)
		}
		d.RemoveGroup(group)
		return nil
	}
}
