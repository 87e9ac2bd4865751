package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

func messageCommand(s *session) *cobra.Command {
	return parentCommand("message", "Show, delete and release single messages", messageGet(s), messageDelete(s), messageRelease(s))
}

// parseSeqs reads sequence numbers. The finder is the command that shows them.
func parseSeqs(args []string, finder string) (seqs []uint64, err error) {
	for _, text := range args {
		seq, err := strconv.ParseUint(text, 10, 64)
		if err != nil || seq == 0 {
			return nil, fmt.Errorf("%.40q is not a sequence number; 'holdfast %s' shows them", text, finder)
		}
		seqs = append(seqs, seq)
	}
	return seqs, nil
}

func messageGet(s *session) *cobra.Command {
	var ask wire.GetRequest
	command := s.command(&cobra.Command{
		Use:   "get QUEUE [SEQ]",
		Short: "Print one message, or a subject's last, without consuming it",
		Example: `holdfast message get orders 41 --json
holdfast message get prices --subject prices.tea`,
		PreRunE: func(_ *cobra.Command, args []string) error {
			seqs, err := parseSeqs(args[1:], "peek")
			if len(seqs) > 0 {
				ask.Seq = seqs[0]
			}
			if err == nil && ask.Validate() != nil {
				err = errors.New("give either the message's sequence number or --subject")
			}
			return err
		},
	}, func(ctx context.Context, args []string) error {
		m, err := s.caller.Get(ctx, args[0], ask)
		if err != nil {
			return err
		}
		return s.printer().print(m)
	})
	patternFlag(command.Flags(), &ask.Subject, "print the last message whose subject matches this")
	return command
}

func messageDelete(s *session) *cobra.Command {
	var seqs []uint64
	var yes yesFlag
	return yes.register(s.command(&cobra.Command{
		Use: "delete QUEUE SEQ...", Aliases: []string{"rm"},
		Short:   "Delete messages in any state; this cancels a delayed job",
		Long:    "Delete messages in any state, for all groups. A consumer that already has one is not stopped.",
		Example: "holdfast message delete orders 41 57 --yes",
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			seqs, err = parseSeqs(args[1:], "peek")
			return err
		},
	}, func(ctx context.Context, args []string) error {
		if err := yes.require(ctx, s, func() (string, error) {
			return fmt.Sprintf("delete %s of queue %s", plural(len(seqs), "message"), args[0]), nil
		}); err != nil {
			return err
		}
		return s.changeMessages(ctx, wire.OpMessageDelete, args[0], seqs, "Deleted", "kept")
	}))
}

func messageRelease(s *session) *cobra.Command {
	var seqs []uint64
	return s.command(&cobra.Command{
		Use:     "release QUEUE SEQ...",
		Short:   "Make delayed or backing-off messages due now",
		Example: "holdfast message release orders 41",
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			seqs, err = parseSeqs(args[1:], "peek --state delayed")
			return err
		},
	}, func(ctx context.Context, args []string) error {
		return s.changeMessages(ctx, wire.OpMessageRelease, args[0], seqs, "Released", "delayed or backing off")
	})
}

// changeMessages fails if none of the messages was in the state that op needs.
func (s *session) changeMessages(ctx context.Context, op wire.Op, queue string, seqs []uint64, done, needed string) error {
	count, err := s.caller.ChangeMessages(ctx, op, seqs, queue)
	switch {
	case err != nil && count > 0:
		return fmt.Errorf("%w\n%s %s before that", err, done, plural(count, "message"))
	case err != nil:
		return err
	case count == 0:
		return fmt.Errorf("none of those messages is %s in queue %s; 'holdfast peek' shows which are", needed, queue)
	}
	return s.report(wire.Count{Count: count}, fmt.Sprintf("%s %s.", done, plural(count, "message")))
}
