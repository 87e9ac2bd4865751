package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

func groupCommand(s *session) *cobra.Command {
	return parentCommand("group", "Add, change, pause and remove a queue's groups",
		groupAdd(s), groupList(s), groupUpdate(s),
		groupSwitch(s, "pause", "Stop deliveries to a group; its messages wait", wire.OpGroupPause),
		groupSwitch(s, "resume", "Start deliveries to a paused group again", wire.OpGroupResume),
		groupRemove(s))
}

func groupAdd(s *session) *cobra.Command {
	var add wire.GroupAddRequest
	command := s.command(&cobra.Command{
		Use:   "add QUEUE GROUP",
		Short: "Add a group to a queue",
		Long:  "Add a group, which gets every message. The settings that are given override the queue's.",
		Example: `holdfast group add orders audit
holdfast group add orders mail --from now --max-deliveries 3`,
		PreRunE: func(*cobra.Command, []string) error { return add.Validate() },
	}, func(ctx context.Context, args []string) error {
		return s.showGroups(ctx, wire.OpGroupAdd, add, args)
	})
	command.Flags().StringVar(&add.From, "from", wire.FromOldest, "`where` to start: at the oldest kept message, or now")
	policyFlags(command.Flags(), &add.Policy)
	return command
}

func groupList(s *session) *cobra.Command {
	return s.command(&cobra.Command{
		Use: "list QUEUE", Aliases: []string{"ls"},
		Short:   "Show each group's backlog",
		Example: "holdfast group list orders",
	}, func(ctx context.Context, args []string) error {
		return s.showGroups(ctx, wire.OpQueueInfo, nil, args)
	})
}

func groupUpdate(s *session) *cobra.Command {
	var update wire.GroupUpdateRequest
	command := s.command(&cobra.Command{
		Use:   "update QUEUE GROUP",
		Short: "Change what a group overrides of its queue's settings",
		Example: `holdfast group update orders audit --ack-wait 5m
holdfast group update orders audit --reset`,
		PreRunE: func(*cobra.Command, []string) error {
			if update == (wire.GroupUpdateRequest{}) {
				return errors.New("give a setting to change, such as --ack-wait 1m, or --reset")
			}
			return update.Validate()
		},
	}, func(ctx context.Context, args []string) error {
		return s.showGroups(ctx, wire.OpGroupUpdate, update, args)
	})
	command.Flags().BoolVar(&update.Reset, "reset", false, "first drop all of the group's overrides")
	policyFlags(command.Flags(), &update.Policy)
	return command
}

func groupSwitch(s *session, name, short string, op wire.Op) *cobra.Command {
	return s.command(&cobra.Command{
		Use:     name + " QUEUE GROUP",
		Short:   short,
		Example: "holdfast group " + name + " orders audit",
	}, func(ctx context.Context, args []string) error {
		return s.showGroups(ctx, op, nil, args)
	})
}

func groupRemove(s *session) *cobra.Command {
	var yes yesFlag
	return yes.register(s.command(&cobra.Command{
		Use: "remove QUEUE GROUP", Aliases: []string{"rm", "delete"},
		Short:   "Remove a group, and the messages that only it had yet to confirm",
		Example: "holdfast group remove orders audit --yes",
	}, func(ctx context.Context, args []string) error {
		if err := yes.require(ctx, s, func() (string, error) {
			g, err := s.groupInfo(ctx, args[0], args[1])
			backlog := plural(g.Ready+g.Delayed+g.InFlight+g.Blocked+g.Dead, "unconfirmed message")
			return fmt.Sprintf("remove group %s of queue %s, with its %s", args[1], args[0], backlog), err
		}); err != nil {
			return err
		}
		return s.showGroups(ctx, wire.OpGroupRemove, nil, args)
	}))
}

func (s *session) showGroups(ctx context.Context, op wire.Op, body any, names []string) error {
	info, err := call[wire.QueueInfo](ctx, s, op, body, names...)
	if err != nil {
		return err
	}
	return s.report(info, describeGroups(info))
}

func (s *session) groupInfo(ctx context.Context, queue, group string) (wire.GroupInfo, error) {
	info, err := call[wire.QueueInfo](ctx, s, wire.OpQueueInfo, nil, queue)
	if err != nil {
		return wire.GroupInfo{}, err
	}
	g, found := find(info.Groups, func(g wire.GroupInfo) bool { return g.Name == group })
	if !found {
		return wire.GroupInfo{}, wire.Errorf(wire.CodeNoGroup, "queue %q has no group %q", queue, group)
	}
	return g, nil
}
