package cli

import (
	"context"
	"math"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

func replayCommand(s *session) *cobra.Command {
	var ask wire.ReplayRequest
	var count int
	var follow bool
	command := s.command(&cobra.Command{
		Use:   "replay QUEUE",
		Short: "Print the messages that a queue keeps, with no group",
		Long: `Print a queue's kept messages in order, as get does, whatever their states. It
needs no group, and changes nothing. Confirmed messages are kept only if the
queue has --retain.`,
		Example: `holdfast replay events --from 1h
holdfast replay events --from 2030-01-02T15:04:05Z --subject 'events.eu.>' --json
holdfast replay events --from now --follow`,
	}, func(ctx context.Context, args []string) error {
		ask.Limit = wire.MaxPage
		if count > 0 {
			ask.Limit = min(count, wire.MaxPage)
		}
		printer, printed := s.printer(), 0
		for m, err := range s.caller.Replay(ctx, args[0], ask, follow) {
			if err != nil && follow && ctx.Err() != nil {
				return nil
			}
			if err == nil {
				err = printer.print(m)
			}
			if printed++; err != nil || printed == count {
				return err
			}
		}
		return nil
	})
	flags := command.Flags()
	flags.Var(parsedFlag("point", "oldest", &ask.From, parsePoint), "from", "where to start: "+pointForms)
	patternFlag(flags, &ask.Subject, "print only the messages whose subjects match this")
	flags.VarP(countFlag(&count, 0, math.MaxInt), "count", "n", "end after this many messages; 0 is no limit")
	flags.BoolVarP(&follow, "follow", "f", false, "keep waiting for more until interrupted")
	return command
}
