package cli

import (
	"context"
	"errors"
	"math"
	"os"
	"os/signal"
	"syscall"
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
body is UTF-8 text and "body_base64" if not.`,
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
	// A closed pipe must be an error and not the end of the process, or the
	// messages that it holds could not be delivered again until their ack_wait has passed.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)

	terminal := isTerminal(s.out)
	var line []byte
	return s.consume(ctx, queue, options, func(d *client.Delivery) (_, fatal error) {
		switch {
		case s.json:
			line = messageLine(wire.StoredMessage{
				Seq: d.Seq, Time: d.Time, Subject: d.Subject, Headers: d.Header,
				Body: d.Body, Size: len(d.Body), Deliveries: uint32(d.Deliveries),
			})
		case terminal:
			line = append(append(line[:0], printableLines(string(d.Body))...), '\n')
		default:
			line = append(append(line[:0], d.Body...), '\n')
		}
		return nil, s.write(line)
	})
}

// consume runs a consumer whose handler can also fail in a way that is not the
// message's fault. That gives the message back uncounted, and ends the command.
func (s *session) consume(ctx context.Context, queue string, options client.ConsumeOptions, handle func(*client.Delivery) (result, fatal error)) error {
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	first := make(chan error, 1)
	err := s.client.Consume(consuming, queue, func(_ context.Context, d *client.Delivery) error {
		result, fatal := handle(d)
		if fatal == nil {
			return result
		}
		select {
		case first <- fatal:
		default:
		}
		stop()
		return consuming.Err()
	}, options)
	close(first)
	return errors.Join(<-first, err)
}
