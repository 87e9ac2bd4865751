package cli

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/importer"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/natsauth"
	"github.com/holdfast/holdfast/internal/natsurl"
	"github.com/holdfast/holdfast/internal/wire"
)

// importSource is the flags that say how to reach the JetStream.
type importSource struct {
	url         string
	credentials natsauth.Flags
}

func importCommand(s *session) *cobra.Command {
	var source importSource
	var follow bool
	command := s.command(&cobra.Command{
		Use:   "import [STREAM...]",
		Short: "Copy streams from a running JetStream",
		Long: `Copy streams from a running JetStream, or all of them if none is named. Messages
keep their sequence numbers, times and headers, and durable consumers their
positions. A key-value bucket is the stream KV_NAME, and an object store OBJ_NAME.

The source is only read. What cannot be carried is named before any message is
copied, and makes the exit status 1. Run it again to bring the copies up to date,
until a client first publishes to them.

With --follow it keeps them up to date. To cut over, stop the source's clients,
press Ctrl-C, wait for the last round and its check, and start the clients here.`,
		Example: `holdfast import --from nats://old:4222
holdfast import --from nats://old:4222 ORDERS KV_settings --follow`,
		PreRunE: func(_ *cobra.Command, streams []string) error {
			if source.url == "" {
				return errors.New("--from is missing: give the URL of a NATS server that has the streams")
			}
			for _, name := range streams {
				if err := wire.CheckQueueName(name); err != nil {
					return err
				}
			}
			return nil
		},
	}, func(ctx context.Context, streams []string) error {
		conn, err := source.connect(s.timeout)
		if err != nil {
			return err
		}
		defer conn.Close()
		progress := s.progress()
		results, err := importer.Run(ctx, importer.Config{
			Source: conn, Target: s.caller, Streams: streams, Follow: follow,
			Progress: func(text string) { progress.show("%s", text) },
			Note: func(text string) {
				progress.clear()
				fmt.Fprintln(s.errOut, printable(text))
			},
		})
		progress.clear()
		if err != nil {
			return err
		}
		return s.reportImport(results)
	})
	source.register(command.Flags())
	command.Flags().BoolVar(&follow, "follow", false, "go on copying until Ctrl-C")
	return command
}

func (f *importSource) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.url, "from", "", "`URL` of the NATS server that has the streams, or several joined by commas")
	var plain pflag.FlagSet
	f.credentials.Register(&plain)
	plain.VisitAll(func(flag *pflag.Flag) {
		kind, _ := pflag.UnquoteUsage(flag)
		if kind != "" {
			kind = " with its `" + kind + "`"
		}
		flag.Name, flag.Usage = "from-"+flag.Name, "as --"+flag.Name+kind+", for the source"
		flags.AddFlag(flag)
	})
}

func (f *importSource) connect(timeout time.Duration) (*nats.Conn, error) {
	options, err := f.credentials.Options()
	if err != nil {
		return nil, usagef("%s", strings.ReplaceAll(err.Error(), "--", "--from-"))
	}
	conn, err := nats.Connect(f.url, append(options,
		nats.Name("holdfast import"), nats.Timeout(min(timeout, 5*time.Second)), nats.MaxReconnects(-1), nats.ReconnectWait(250*time.Millisecond),
		// One that stops a request is returned by that request.
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	)...)
	// The text of a URL's error would repeat any password in it.
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		return nil, usagef("--from %q is not a NATS URL such as %s", natsurl.Redact(f.url), nats.DefaultURL)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot connect to the source, %s: %w; check --from, and the --from-… flags for credentials and TLS", natsurl.Redact(f.url), err)
	}
	return conn, nil
}

func (s *session) reportImport(results []importer.Result) error {
	rows, failed := newTable("STREAM", "MESSAGES", "COPIED NOW", "LAST SEQ", "CONSUMERS", "RESULT"), 0
	for _, r := range results {
		verdict := "checked"
		if r.Error != "" {
			verdict, failed = r.Error, failed+1
		}
		rows.row(r.Stream, r.Messages, r.Copied, r.LastSeq, r.Consumers, verdict)
	}
	text := rows.String()
	if len(results) == 0 {
		text = "The source has no streams."
	}
	if err := s.report(map[string]any{"streams": results}, text); err != nil || failed == 0 {
		return err
	}
	return fmt.Errorf("%d of %s could not be carried whole", failed, plural(len(results), "stream"))
}
