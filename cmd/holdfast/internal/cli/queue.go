package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

func queueCommand(s *session) *cobra.Command {
	return parentCommand("queue", "Create, inspect, change and delete queues",
		queueCreate(s), queueList(s), queueInfo(s), queueSubjects(s), queueUpdate(s), queuePurge(s), queueDelete(s))
}

func queueCreate(s *session) *cobra.Command {
	var settings wire.Settings
	var groups *[]wire.Group
	command := s.command(&cobra.Command{
		Use:   "create QUEUE",
		Args:  argumentsNamingNew("queue", 0),
		Short: "Create a queue",
		Long:  "Create a queue, and wait until it takes puts. Repeating it with equal settings succeeds.",
		Example: `holdfast queue create orders
holdfast queue create jobs --groups billing,audit --backoff 1s,30s,5m --max-deliveries 10
holdfast queue create events --subjects 'events.>' --max-age 7d --max-bytes 10GB
holdfast queue create audit --groups "" --retain 30d`,
		PreRunE: func(*cobra.Command, []string) error {
			if groups != nil {
				settings.Groups = *groups
			}
			return settings.Validate(wire.Prefix(s.prefix))
		},
	}, func(ctx context.Context, args []string) error {
		info, err := call[wire.QueueInfo](ctx, s, wire.OpQueueCreate, settings, args[0])
		if err != nil {
			return err
		}
		return s.report(info, fmt.Sprintf("Queue %s is ready.", args[0]))
	})
	named := func(name string) (wire.Group, error) { return wire.Group{Name: name}, wire.CheckNewName("group", name) }
	command.Flags().Var(listFlag("names", &groups, named), "groups", `the groups, joined by commas; each gets every message, and "" is none (default "default")`)
	settingsFlags(command.Flags(), &settings)
	command.Flags().SetNormalizeFunc(acceptSingulars)
	return command
}

func queueList(s *session) *cobra.Command {
	var onlyTrouble bool
	command := s.command(&cobra.Command{
		Use: "list", Aliases: []string{"ls"},
		Short: "List the queues, and flag those in trouble",
		Example: `holdfast queue list
holdfast queue list --trouble`,
	}, func(ctx context.Context, _ []string) error {
		queues, err := s.caller.Queues(ctx)
		if err != nil {
			return err
		}
		list := wire.QueueList{Queues: queues, Total: len(queues)}
		if len(queues) == 0 {
			return s.report(list, "There are no queues. Make one with 'holdfast queue create NAME'.")
		}
		troubled := slices.DeleteFunc(slices.Clone(queues), func(q wire.QueueSummary) bool { return len(q.Trouble) == 0 })
		slices.SortFunc(troubled, func(a, b wire.QueueSummary) int { return wire.WorstFirst(&a, &b) })
		// These go to standard error, so that each line of the output is a queue's.
		if !s.json && slices.ContainsFunc(queues, func(q wire.QueueSummary) bool { return q.Messages != nil && q.Owed == nil }) {
			defer fmt.Fprintln(s.errOut, "Some queues' groups are not counted yet, or cannot be at feature level 1, so flags may be missing.")
		}
		switch {
		case onlyTrouble && len(troubled) == 0:
			list.Queues = troubled
			return s.report(list, "No queue is flagged.")
		case onlyTrouble:
			list.Queues = troubled
		case len(troubled) > 0 && !s.json:
			defer fmt.Fprintf(s.errOut, "In trouble: %d of %s. 'holdfast queue list --trouble' shows only those, worst first.\n", len(troubled), plural(len(queues), "queue"))
		}
		return s.report(list, describeQueues(list.Queues))
	})
	command.Flags().BoolVar(&onlyTrouble, "trouble", false, "show only the queues in trouble, worst first")
	return command
}

// describeQueues has new columns last, since scripts count them.
func describeQueues(queues []wire.QueueSummary) string {
	t := newTable("QUEUE", "MESSAGES", "SIZE", "PARTITION", "PRIMARY", "GROUPS", "BACKLOG", "OLDEST AGE", "TROUBLE")
	for _, q := range queues {
		messages, size, backlog, oldest, unflagged := "?", "?", "?", "?", "?"
		if q.Messages != nil && q.Bytes != nil {
			messages, size = fmt.Sprint(*q.Messages), roughSize(*q.Bytes)
		}
		if q.Owed != nil {
			backlog, oldest, unflagged = fmt.Sprint(q.Backlog), "-", "-"
			if q.Backlog > 0 {
				oldest = roughAge(time.Duration(q.OldestAge))
			}
		}
		var flags []string
		for _, trouble := range q.Trouble {
			flags = append(flags, trouble.Text)
		}
		t.row(q.Name, messages, size, q.Partition, q.Primary, groupNames(q), backlog, oldest, cmp.Or(strings.Join(flags, ", "), unflagged))
	}
	return t.String()
}

// groupNames cuts a list short that the cluster has not given in full.
func groupNames(q wire.QueueSummary) string {
	const shown = 3
	if q.GroupCount > len(q.Groups) && len(q.Groups) >= shown {
		return fmt.Sprintf("%s and %d more", strings.Join(q.Groups[:shown], ", "), q.GroupCount-shown)
	}
	return cmp.Or(strings.Join(q.Groups, ", "), "-")
}

func queueInfo(s *session) *cobra.Command {
	return s.command(&cobra.Command{
		Use:     "info QUEUE",
		Short:   "Show a queue's settings, and each group's backlog",
		Example: "holdfast queue info orders",
	}, func(ctx context.Context, args []string) error {
		info, err := s.caller.Info(ctx, args[0])
		if err != nil {
			return err
		}
		return s.showQueue(info)
	})
}

func queueUpdate(s *session) *cobra.Command {
	var settings wire.Settings
	command := s.command(&cobra.Command{
		Use:   "update QUEUE",
		Short: "Change a queue's settings",
		Long:  "Change the settings that are given, and keep the rest. 'holdfast group' changes the groups.",
		Example: `holdfast queue update orders --ack-wait 2m --max-deliveries 5
holdfast queue update orders --max-age 0 --backoff ""`,
		PreRunE: func(*cobra.Command, []string) error {
			if string(wire.Encode(settings)) == "{}" {
				return errors.New("give at least one setting to change, such as --ack-wait 1m")
			}
			return settings.Validate(wire.Prefix(s.prefix))
		},
	}, func(ctx context.Context, args []string) error {
		info, err := call[wire.QueueInfo](ctx, s, wire.OpQueueUpdate, settings, args[0])
		if err != nil {
			return err
		}
		return s.showQueue(info)
	})
	settingsFlags(command.Flags(), &settings)
	command.Flags().SetNormalizeFunc(acceptSingulars)
	return command
}

func queuePurge(s *session) *cobra.Command {
	var yes yesFlag
	var pattern string
	command := yes.register(s.command(&cobra.Command{
		Use:   "purge QUEUE",
		Short: "Delete all of a queue's messages, or those on some subjects",
		Example: `holdfast queue purge orders --yes
holdfast queue purge events --subject 'events.test.>' --yes`,
	}, func(ctx context.Context, args []string) error {
		if err := yes.require(ctx, s, func() (string, error) {
			if pattern != "" {
				count, err := s.countMatching(ctx, args[0], pattern)
				return fmt.Sprintf("delete the %s on %s in queue %s", plural(count, "message"), pattern, args[0]), err
			}
			info, err := call[wire.QueueInfo](ctx, s, wire.OpQueueInfo, nil, args[0])
			return fmt.Sprintf("delete the %s in queue %s", plural(info.Messages, "message"), args[0]), err
		}); err != nil {
			return err
		}
		var purge wire.PurgeRequest
		if pattern != "" {
			purge.Subject = &pattern
		}
		purged, err := call[wire.Count](ctx, s, wire.OpQueuePurge, purge, args[0])
		if err != nil {
			return err
		}
		return s.report(purged, fmt.Sprintf("Purged %s from %s.", plural(purged.Count, "message"), args[0]))
	}))
	patternFlag(command.Flags(), &pattern, "delete only the messages whose subjects match this")
	return command
}

func queueDelete(s *session) *cobra.Command {
	var yes yesFlag
	return yes.register(s.command(&cobra.Command{
		Use: "delete QUEUE", Aliases: []string{"rm"},
		Short:   "Delete a queue with its messages",
		Example: "holdfast queue delete orders --yes",
	}, func(ctx context.Context, args []string) error {
		if err := yes.require(ctx, s, func() (string, error) {
			info, err := call[wire.QueueInfo](ctx, s, wire.OpQueueInfo, nil, args[0])
			return fmt.Sprintf("delete queue %s and its %s", args[0], plural(info.Messages, "message")), err
		}); err != nil {
			return err
		}
		return s.change(ctx, wire.OpQueueDelete, nil, fmt.Sprintf("Deleted queue %s.", args[0]), args[0])
	}))
}

// change makes a request whose reply says only that it is done.
func (s *session) change(ctx context.Context, op wire.Op, body any, done string, names ...string) error {
	reply, err := call[wire.Done](ctx, s, op, body, names...)
	if err != nil {
		return err
	}
	return s.report(reply, done)
}

func (s *session) showQueue(info wire.QueueInfo) error {
	return s.report(info, describeQueue(info)+"\n"+describeGroups(info))
}

func describeQueue(info wire.QueueInfo) string {
	t := newTable("Queue", info.Name)
	t.row("Partition", fmt.Sprintf("%d, on %s", info.Partition, info.Primary))
	if info.Problem != "" {
		t.row("Problem", info.Problem)
	}
	t.row("Messages", fmt.Sprintf("%d (%s), last seq %d", info.Messages, roughSize(info.Bytes), info.LastSeq))
	if info.Retained > 0 {
		t.row("Retained", fmt.Sprintf("%d, first seq %d", info.Retained, info.FirstSeq))
	}
	if info.Subjects != nil && len(*info.Subjects) > 0 {
		t.row("Subjects", strings.Join(*info.Subjects, ", "))
	}
	t.row("Limits", strings.Join(describeSettings(limitFlags, info.Settings), ", "))
	if retention := describeSettings(retentionFlags, info.Settings); len(retention) > 0 {
		t.row("Retention", strings.Join(retention, ", "))
	}
	t.row("Delivery", strings.Join(describeSettings(policyFlags, info.Policy), ", "))
	return t.String()
}

func describeGroups(info wire.QueueInfo) string {
	t := newTable("GROUP", "READY", "DELAYED", "IN FLIGHT", "BLOCKED", "DEAD", "OLDEST AGE", "NOTES")
	for _, g := range info.Groups {
		oldest, notes := "-", describeSettings(policyFlags, g.Policy)
		if g.Ready+g.Delayed+g.InFlight+g.Blocked > 0 {
			oldest = roughAge(time.Duration(g.OldestAge))
		}
		if len(g.Filters) > 0 {
			notes = append([]string{"filters " + strings.Join(g.Filters, ",")}, notes...)
		}
		if g.Paused {
			notes = append([]string{"paused"}, notes...)
		}
		t.row(g.Name, g.Ready, g.Delayed, g.InFlight, g.Blocked, g.Dead, oldest, strings.Join(notes, ", "))
	}
	switch {
	case info.GroupCount > len(info.Groups):
		return t.String() + fmt.Sprintf("The queue has %s; 'holdfast group list' shows all.\n", plural(info.GroupCount, "group"))
	case len(info.Groups) == 0:
		return "The queue has no groups.\n"
	}
	return t.String()
}
