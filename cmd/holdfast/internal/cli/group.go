package cli

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/internal/wire"
)

func groupCommand(s *session) *cobra.Command {
	return parentCommand("group", "Add, change, seek, pause and remove a queue's groups",
		groupAdd(s), groupList(s), groupUpdate(s), groupSeek(s),
		groupSwitch(s, "pause", "Stop deliveries to a group; its messages wait", wire.OpGroupPause),
		groupSwitch(s, "resume", "Start deliveries to a paused group again", wire.OpGroupResume),
		groupRemove(s))
}

func groupAdd(s *session) *cobra.Command {
	var add wire.GroupAddRequest
	var filters *[]string
	command := s.command(&cobra.Command{
		Use:   "add QUEUE GROUP",
		Args:  argumentsNamingNew("group", 1),
		Short: "Add a group to a queue",
		Long:  "Add a group, which gets every message that it matches. The settings that are given override the queue's.",
		Example: `holdfast group add orders audit
holdfast group add orders mail --from now --max-deliveries 3
holdfast group add events eu --filters 'events.eu.>' --from 24h --rate 10/s`,
		PreRunE: func(*cobra.Command, []string) error {
			if filters != nil {
				add.Filters = *filters
			}
			return add.Validate()
		},
	}, func(ctx context.Context, args []string) error {
		return s.showGroups(ctx, wire.OpGroupAdd, add, args)
	})
	command.Flags().Var(parsedFlag("point", "oldest", &add.From, parsePoint), "from", "where to start: "+pointForms)
	filtersFlag(command.Flags(), &filters)
	policyFlags(command.Flags(), &add.Policy)
	return command
}

func filtersFlag(flags *pflag.FlagSet, into **[]string) {
	flags.Var(listFlag("patterns", into, parseText[string]), "filters", `get only the messages whose subjects match one of these, joined by commas; "" is all`)
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "filter" {
			name += "s"
		}
		return pflag.NormalizedName(name)
	})
}

func groupList(s *session) *cobra.Command {
	return s.command(&cobra.Command{
		Use: "list QUEUE", Aliases: []string{"ls"},
		Short:   "Show each group's backlog",
		Example: "holdfast group list orders",
	}, func(ctx context.Context, args []string) error {
		info, err := s.caller.Info(ctx, args[0])
		if err != nil {
			return err
		}
		return s.report(info, describeGroups(info))
	})
}

func groupUpdate(s *session) *cobra.Command {
	var update wire.GroupUpdateRequest
	command := s.command(&cobra.Command{
		Use:   "update QUEUE GROUP",
		Short: "Change a group's filters, or what it overrides of its queue's settings",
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
	command.Flags().BoolVar(&update.Reset, "reset", false, "first drop all of the group's overrides; its filters stay")
	filtersFlag(command.Flags(), &update.Filters)
	policyFlags(command.Flags(), &update.Policy)
	return command
}

func groupSeek(s *session) *cobra.Command {
	var seek wire.SeekRequest
	var yes yesFlag
	command := yes.register(s.command(&cobra.Command{
		Use:   "seek QUEUE GROUP",
		Short: "Have a group owe again, or skip, everything from a point",
		Long: `Have a group owe every kept message that it matches from a point on, as if it had
never been delivered, and none before. Other groups are not affected. Confirmed
messages are kept only if the queue has --retain.

It asks first if the group would skip a message that it has yet to confirm, or one
that is still to be put.`,
		Example: `holdfast group seek events billing --to 1h
holdfast group seek events billing --to now --yes`,
		PreRunE: func(*cobra.Command, []string) error {
			if seek.To == nil {
				return errors.New("give --to: " + pointForms)
			}
			return nil
		},
	}, func(ctx context.Context, args []string) error {
		if !yes.given {
			skipped, err := s.describeSkipped(ctx, args[0], args[1], *seek.To)
			if err == nil && skipped != "" {
				err = yes.require(ctx, s, func() (string, error) {
					return fmt.Sprintf("have group %s of queue %s skip %s", args[1], args[0], skipped), nil
				})
			}
			if err != nil {
				return err
			}
		}
		reply, err := call[wire.SeekReply](ctx, s, wire.OpGroupSeek, seek, args...)
		if err != nil {
			return err
		}
		return s.report(reply, fmt.Sprintf("Group %s of %s starts again at seq %d.", args[1], args[0], reply.Seq))
	}))
	command.Flags().Var(optionalFlag("point", &seek.To, parsePoint), "to", pointForms)
	return command
}

// describeSkipped says what a seek would keep from a group, or returns "".
func (s *session) describeSkipped(ctx context.Context, queue, group string, to wire.Point) (string, error) {
	if to.Seq > 1 {
		info, err := call[wire.QueueInfo](ctx, s, wire.OpQueueInfo, wire.InfoRequest{Group: group}, queue)
		if err != nil || to.Seq > info.LastSeq+1 {
			return fmt.Sprintf("every message before seq %d, even those still to be put (the last is %d)", to.Seq, info.LastSeq), err
		}
	}
	first, err := s.firstSkipped(ctx, queue, group, to)
	if first == 0 {
		return "", err
	}
	return fmt.Sprintf("messages that it has yet to confirm, from seq %d on", first), err
}

// firstSkipped returns the oldest message that a group owes if that lies before a point, and else zero.
func (s *session) firstSkipped(ctx context.Context, queue, group string, to wire.Point) (uint64, error) {
	if to.IsZero() {
		return 0, nil
	}
	// A search by subject finds the dead messages too.
	for m, err := range s.caller.Peek(ctx, queue, wire.PeekRequest{Group: group, Subject: ">", PageRequest: wire.PageRequest{Limit: 1}}) {
		if at, byTime := to.When(time.Now()); to.Now || m.Seq < to.Seq || byTime && m.Time.Before(at) {
			return m.Seq, err
		}
		return 0, err
	}
	return 0, nil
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
	// The first request names no group, so that a node of the first release can answer it.
	info, err := call[wire.QueueInfo](ctx, s, wire.OpQueueInfo, nil, queue)
	if err == nil && info.Next != "" {
		info, err = call[wire.QueueInfo](ctx, s, wire.OpQueueInfo, wire.InfoRequest{Group: group}, queue)
	}
	if err != nil {
		return wire.GroupInfo{}, err
	}
	g, found := find(info.Groups, func(g wire.GroupInfo) bool { return g.Name == group })
	if !found {
		return wire.GroupInfo{}, wire.Errorf(wire.CodeNoGroup, "queue %q has no group %q", queue, group)
	}
	return g, nil
}
