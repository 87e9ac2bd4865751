package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/natsauth"
	"github.com/holdfast/holdfast/internal/natsurl"
	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

const defaultTimeout = 15 * time.Second

// session is the flags that all commands share, and the connection made from them.
type session struct {
	server, prefix, inboxPrefix string
	json                        bool
	timeout                     time.Duration
	credentials                 natsauth.Flags

	in          io.Reader
	out, errOut io.Writer
	caller      request.Caller
	client      *client.Client
	reconnects  *reconnects
}

func (s *session) register(flags *pflag.FlagSet) {
	s.timeout = defaultTimeout
	flags.StringVarP(&s.server, "server", "s", "", "NATS `URL`, or several joined by commas (default $HOLDFAST_SERVER, $NATS_URL, or "+nats.DefaultURL+")")
	flags.StringVar(&s.prefix, "prefix", string(wire.DefaultPrefix), "the cluster's subject `prefix`")
	flags.StringVar(&s.inboxPrefix, "inbox-prefix", "", "`subject` under which this user may receive replies (default _INBOX)")
	flags.BoolVar(&s.json, "json", false, "print JSON")
	flags.Var(durationFlag(&s.timeout), "timeout", "how long to wait for a cluster that does not answer, at most 2m")
	s.credentials.Register(flags)
}

func (s *session) connect(command *cobra.Command) error {
	s.in, s.out, s.errOut = command.InOrStdin(), command.OutOrStdout(), command.ErrOrStderr()
	if err := applyVariables(command.Flags(), os.Getenv); err != nil {
		return UsageError{err}
	}
	if err := wire.Prefix(s.prefix).Validate(); err != nil {
		return usagef("--prefix: %w", err)
	}
	if s.timeout <= 0 || s.timeout > wire.ProducerPatience {
		return usagef("--timeout must be above zero and at most %s", wire.Duration(wire.ProducerPatience))
	}
	options, err := s.credentials.Options()
	if err != nil {
		return UsageError{err}
	}
	if s.inboxPrefix != "" {
		inbox := nats.CustomInboxPrefix(s.inboxPrefix)
		if inbox(&nats.Options{}) != nil {
			return usagef("--inbox-prefix %q must be a subject with no wildcard and no final dot", s.inboxPrefix)
		}
		options = append(options, inbox)
	}
	server := cmp.Or(s.server, strings.TrimSpace(os.Getenv("NATS_URL")), nats.DefaultURL)
	s.reconnects = &reconnects{patience: s.timeout}
	conn, err := nats.Connect(server, append(append(options, s.reconnects.options()...),
		nats.Name(command.CommandPath()), nats.Timeout(min(s.timeout, 5*time.Second)),
		// A frozen node is left for another within seconds.
		nats.PingInterval(time.Second), nats.MaxPingsOutstanding(4), nats.FlusherTimeout(5*time.Second),
		// These need no printing: one that stops a request is returned by that request.
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}),
	)...)
	if err != nil {
		return s.connectError(server, err)
	}
	s.caller = request.Caller{Conn: conn, Prefix: wire.Prefix(s.prefix), Patience: s.timeout}
	s.client, err = client.New(conn, client.WithPrefix(s.prefix), client.WithPatience(s.timeout))
	if err != nil {
		conn.Close()
	}
	return err
}

func (s *session) connectError(server string, err error) error {
	server = natsurl.Redact(server)
	// The text of a URL's error would repeat any password in it.
	if _, malformed := errors.AsType[*url.Error](err); malformed {
		return usagef("%q is not a NATS URL such as %s", server, nats.DefaultURL)
	}
	return fmt.Errorf("cannot connect to %s: %w; %s", server, err, s.connectAdvice(err))
}

func (s *session) connectAdvice(err error) string {
	const start = "start a cluster with 'holdfast dev', or name yours with --server or NATS_URL"
	if _, unusable := s.credentials.Options(); unusable != nil {
		return unusable.Error()
	}
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	failed, _ := errors.AsType[*net.OpError](err)
	switch text := strings.ToLower(err.Error()); {
	case refusedUser(err) && s.credentials.PasswordFile != "":
		return fmt.Sprintf("NATS refuses user %q with the password in %s", s.credentials.User, s.credentials.PasswordFile)
	case refusedUser(err):
		return "check --creds, --nkey, --token-file, or --user and --password-file"
	case notTLS && s.credentials.TLSFirst:
		return "this server does not start with TLS, so leave out --tls-first"
	case strings.Contains(text, "tls"), strings.Contains(text, "x509"), strings.Contains(text, "secure connection"):
		return "check --tls-ca, --tls-cert and --tls-key"
	case !s.credentials.TLSFirst && (errors.Is(err, io.EOF) || failed != nil && failed.Op == "read"):
		return "the server sent no greeting, so add --tls-first if it has handshake_first; otherwise " + start
	}
	return start
}

// explain adds to a command's error what the session knows of its cause.
func (s *session) explain(err error) error {
	if refusal := s.reconnects.refusal(); err != nil && refusal != nil {
		return fmt.Errorf("%w\nThe connection was lost, and a new one was refused: %w; %s", err, refusal, s.connectAdvice(refusal))
	}
	return withAdvice(err)
}

// withAdvice names the command that helps with an error, unless its text names one already.
func withAdvice(err error) error {
	switch {
	case err == nil || strings.Contains(err.Error(), "holdfast "):
		return err
	case errors.Is(err, wire.CodeNoQueue):
		return fmt.Errorf("%w\n'holdfast queue list' shows the queues, and 'holdfast queue create' makes one", err)
	case errors.Is(err, wire.CodeNoGroup):
		return fmt.Errorf("%w\n'holdfast queue info' shows a queue's groups, and 'holdfast group add' adds one", err)
	case errors.Is(err, wire.CodeQueueExists):
		return fmt.Errorf("%w\n'holdfast queue info' shows its settings, and 'holdfast queue update' changes them", err)
	case errors.Is(err, wire.CodeNoNode), errors.Is(err, wire.CodeNoPartition):
		return fmt.Errorf("%w\n'holdfast status' shows the nodes and partitions", err)
	case errors.Is(err, context.Canceled):
		return fmt.Errorf("interrupted: %w", err)
	}
	return err
}

// call makes an admin request.
func call[Reply any](ctx context.Context, s *session, op wire.Op, body any, names ...string) (Reply, error) {
	return request.Call[Reply](ctx, s.caller, op, body, names...)
}
