package cli

import (
	"context"
	"errors"
	"math"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
)

func getCommand(s *session) *cobra.Command {
	options := client.ConsumeOptions{Group: wire.DefaultGroup, Idle: time.Second}
	var follow bool
	command := s.command(&cobra.Command{
		Use:   "get QUEUE",
		Short: "Print a queue's messages, and confirm them",
		Long: `Print one body to a line, and confirm each after it is written. It ends with
status 0 when the count is reached or nothing arrives within the wait.

Bodies are written byte for byte, except that a terminal gets control characters
spelled out. With --json each message is a line of JSON, which has "body" if the
body is UTF-8 text and "body_base64" if not. Headers that are not UTF-8 are
also in "headers_base64".`,
		Example: `holdfast get orders
holdfast get orders --group audit --count 10 --json
holdfast get orders --follow`,
		PreRunE: func(command *cobra.Command, _ []string) error {
			if follow && command.Flags().Changed("wait") {
				return errors.New("--follow waits for ever; leave out --wait")
			}
			return nil
		},
	}, func(ctx context.Context, args []string) error {
		options.Idle = max(options.Idle, 1)
		if follow {
			options.Idle = 0
		}
		return s.get(ctx, args[0], options)
	})
	flags := command.Flags()
	groupFlag(flags, &options.Group, "the group to consume for")
	flags.VarP(countFlag(&options.Limit, 0, math.MaxInt), "count", "n", "end after this many messages; 0 is no limit")
	flags.Var(durationFlag(&options.Idle), "wait", "end when nothing has arrived for this long")
	flags.BoolVarP(&follow, "follow", "f", false, "keep waiting for more until interrupted")
	return command
}

func (s *session) get(ctx context.Context, queue string, options client.ConsumeOptions) error {
	printer, c := s.printer(), newConsumption(ctx)
	return c.run(s, queue, options, func(_ context.Context, d *client.Delivery) error {
		if err := printer.print(wire.StoredMessage{
			Seq: d.Seq, Time: d.Time, Subject: d.Subject, Headers: d.Header, Priority: uint8(d.Priority),
			Body: d.Body, Size: len(d.Body), Deliveries: uint32(d.Deliveries),
		}); err != nil {
			c.fail(err)
			return c.giveBack()
		}
		return nil
	})
}

// printer writes messages a line each: the body, or with --json the whole.
type printer struct {
	json, terminal bool
	write          func([]byte) error
	line           []byte
}

func (s *session) printer() *printer {
	return &printer{json: s.json, terminal: isTerminal(s.out), write: s.write}
}

func (p *printer) print(m wire.StoredMessage) error {
	switch {
	case p.json:
		p.line = messageLine(m)
	case p.terminal:
		p.line = append(append(p.line[:0], printableLines(string(m.Body))...), '\n')
	default:
		p.line = append(append(p.line[:0], m.Body...), '\n')
	}
	return p.write(p.line)
}
