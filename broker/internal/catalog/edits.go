package catalog

import (
	"slices"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
)

// Edit changes the spec of the named queue, or refuses to. It may be called more than once.
type Edit func(name string, spec *queue.Spec) error

// UpdateSettings changes the settings that are given.
func UpdateSettings(given queueconf.Settings) Edit {
	return func(_ string, spec *queue.Spec) error {
		if given.Groups != nil {
			return refusal.BadSettings.Errorf("an update cannot give groups; add, update or remove them one by one")
		}
		spec.Settings = given.Over(spec.Settings)
		return nil
	}
}

// AddGroup adds a group, which with fromNow skips what the queue holds. Repeating it
// with equal overrides succeeds.
func AddGroup(group queueconf.Group, fromNow bool) Edit {
	return func(name string, spec *queue.Spec) error {
		if err := group.Check(); err != nil {
			return err
		}
		switch existing := spec.Group(group.Name); {
		case existing == nil:
			spec.Settings.Groups = append(spec.Settings.Groups, group)
			spec.Groups[group.Name] = queue.GroupSpec{ID: newGroupID(), FromNow: fromNow}
		case !existing.Equal(group.Policy):
			return refusal.GroupExists.Errorf("queue %q has a group %q with other settings; update it, or choose another name", name, group.Name)
		}
		return nil
	}
}

// UpdateGroup changes the overrides that are given. With reset it first drops them all.
func UpdateGroup(group string, given queueconf.Policy, reset bool) Edit {
	return withGroup(group, func(_ string, spec *queue.Spec) error {
		g := spec.Group(group)
		if reset {
			g.Policy = queueconf.Policy{}
		}
		g.Policy = given.Over(g.Policy)
		return nil
	})
}

// RemoveGroup removes a group, unless it is the queue's last.
func RemoveGroup(group string) Edit {
	return withGroup(group, func(name string, spec *queue.Spec) error {
		if len(spec.Settings.Groups) == 1 {
			return refusal.BadSettings.Errorf("%q is the only group of queue %q; add another first, or delete the queue", group, name)
		}
		spec.Settings.Groups = slices.DeleteFunc(spec.Settings.Groups, func(g queueconf.Group) bool { return g.Name == group })
		delete(spec.Groups, group)
		return nil
	})
}

// SetPaused pauses a group, or resumes it.
func SetPaused(group string, paused bool) Edit {
	return withGroup(group, func(_ string, spec *queue.Spec) error {
		own := spec.Groups[group]
		own.Paused = paused
		spec.Groups[group] = own
		return nil
	})
}

// withGroup makes an edit only if the group exists.
func withGroup(group string, edit Edit) Edit {
	return func(name string, spec *queue.Spec) error {
		if spec.Group(group) == nil {
			return refusal.NoSuchGroup(name, group)
		}
		return edit(name, spec)
	}
}
