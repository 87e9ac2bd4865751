package cli

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

func deadCommand(s *session) *cobra.Command {
	return parentCommand("dead", "List, retry and discard a group's dead messages", deadList(s), deadRetry(s), deadDiscard(s))
}

func deadList(s *session) *cobra.Command {
	var part listing
	group := wire.DefaultGroup
	command := part.register(s.command(&cobra.Command{
		Use: "list QUEUE", Aliases: []string{"ls"},
		Short: "Show the dead messages, each with its reason and count",
		Example: `holdfast dead list orders
holdfast dead list orders --group audit --count 0 --json`,
	}, func(ctx context.Context, args []string) error {
		reason := column{"REASON", func(m wire.StoredMessage) any { return excerpt(m.Reason, 80) }}
		return part.show(s, s.caller.Dead(ctx, args[0], group, part.firstPage()),
			fmt.Sprintf("Group %s has no dead messages.", group), messageColumns(deliveriesColumn(), reason)...)
	}))
	groupFlag(command.Flags(), &group, "the group")
	return command
}

// deadChoice is the arguments and flags that choose among a group's dead messages.
type deadChoice struct {
	group string
	wire.DeadRequest
}

func (c *deadChoice) register(command *cobra.Command) *cobra.Command {
	c.group = wire.DefaultGroup
	groupFlag(command.Flags(), &c.group, "the group")
	command.Flags().BoolVar(&c.All, "all", false, "all of the group's dead messages")
	command.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		c.Seqs, err = parseSeqs(args[1:], "dead list")
		if err != nil {
			return err
		}
		if c.Validate() != nil {
			return errors.New("give either the messages' sequence numbers or --all")
		}
		return nil
	}
	return command
}

func (c *deadChoice) apply(ctx context.Context, s *session, op wire.Op, queue, done string) error {
	count, err := s.caller.ChangeDead(ctx, op, queue, c.group, c.DeadRequest)
	if err != nil {
		return err
	}
	if count == 0 && !c.All {
		return fmt.Errorf("none of those messages is dead in group %s; 'holdfast dead list' shows which are", c.group)
	}
	return s.report(wire.Count{Count: count}, fmt.Sprintf("%s %s.", done, plural(count, "dead message")))
}

func deadRetry(s *session) *cobra.Command {
	var choice deadChoice
	return choice.register(s.command(&cobra.Command{
		Use:   "retry QUEUE [SEQ...]",
		Short: "Deliver dead messages again",
		Example: `holdfast dead retry orders 41 57
holdfast dead retry orders --group audit --all`,
	}, func(ctx context.Context, args []string) error {
		return choice.apply(ctx, s, wire.OpDeadRetry, args[0], "Retrying")
	}))
}

func deadDiscard(s *session) *cobra.Command {
	var choice deadChoice
	var yes yesFlag
	return yes.register(choice.register(s.command(&cobra.Command{
		Use:   "discard QUEUE [SEQ...]",
		Short: "Delete dead messages",
		Example: `holdfast dead discard orders 41 --yes
holdfast dead discard orders --all --yes`,
	}, func(ctx context.Context, args []string) error {
		if err := yes.require(ctx, s, func() (string, error) {
			g, err := s.groupInfo(ctx, args[0], choice.group)
			if !choice.All {
				g.Dead = uint64(len(choice.Seqs))
			}
			return fmt.Sprintf("discard %s of group %s in queue %s", plural(g.Dead, "dead message"), choice.group, args[0]), err
		}); err != nil {
			return err
		}
		return choice.apply(ctx, s, wire.OpDeadDiscard, args[0], "Discarded")
	})))
}
