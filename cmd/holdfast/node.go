package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/cli"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/config"
	"github.com/holdfast/holdfast/internal/certs"
)

// A stopping node has handOverTimeout to find successors, and stopTimeout in all.
const (
	handOverTimeout = 6 * time.Second
	stopTimeout     = 9 * time.Second
)

func nodeCommand() *cobra.Command {
	settings := config.NewNode()
	command := &cobra.Command{
		Use:   "node",
		Short: "Run one node of a cluster",
		Long: `Run one node. The same command founds a cluster, restarts a node, brings back one
whose disk was wiped, and joins one that "holdfast member add" has let in.

Each flag can also come from a variable, such as HOLDFAST_LOG_LEVEL, or from the
YAML file in --config. A flag beats a variable, which beats the file.

On SIGHUP the node takes up new certificates, users, permissions and passwords.
On SIGTERM the node hands its partitions over and exits within ten seconds.`,
		Example: `  holdfast node --name n1 --dir data/n1 --listen 127.0.0.1:4222 --http 127.0.0.1:8222 \
      --members n1=127.0.0.1:6221,n2=127.0.0.1:6222,n3=127.0.0.1:6223
  holdfast node --name n1 --dir data/n1 --nats nats://127.0.0.1:4222 --members n1,n2,n3
  holdfast node --config /etc/holdfast/holdfast.yaml`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			hangUps := catchHangUps()
			checked, err := resolveToRun(command, settings, broker.Config.Check)
			if err != nil {
				return err
			}
			prepareProcess(command.Context(), checked.Logger)
			checked.Hooks = buildHooks()
			node, err := broker.Start(checked)
			if err != nil {
				return config.NameFlags(err)
			}
			go reloader{settings, checked.Logger.With("node", checked.Name), broker.Config.Check, node.Reload}.run(command.Context(), hangUps)
			select {
			case <-command.Context().Done():
			case <-node.Failed():
			}
			return stop(handOverTimeout, node.Close)
		},
	}
	addFlags(command, settings)
	return command
}

func addFlags(command *cobra.Command, settings *config.Node) {
	command.Flags().SortFlags = false
	command.Flags().AddFlagSet(settings.Flags)
}

// resolve returns the settings that pass a check. A certificate's dates are left to the caller.
func resolve(command *cobra.Command, settings *config.Node, check func(broker.Config) error) (broker.Config, error) {
	if err := settings.Resolve(os.Getenv); err != nil {
		return broker.Config{}, err
	}
	resolved, err := settings.Broker(command.ErrOrStderr())
	if err == nil {
		err = check(resolved)
	}
	if _, onlyDates := errors.AsType[certs.DateError](err); onlyDates {
		return resolved, nil
	}
	return resolved, config.NameFlags(err)
}

// resolveToRun only warns of unknown variables. One that the node has always ignored must not stop it.
func resolveToRun(command *cobra.Command, settings *config.Node, check func(broker.Config) error) (broker.Config, error) {
	resolved, err := resolve(command, settings, check)
	misspelt, others := settings.UnknownVariables(os.Environ())
	if err != nil {
		return resolved, cli.UsageError{Err: errors.Join(append(misspelt, err)...)}
	}
	for _, unknown := range append(misspelt, others...) {
		resolved.Logger.Warn("a variable is ignored", "why", unknown)
	}
	return resolved, nil
}

// stop closes the nodes, and gives up after stopTimeout in case a disk hangs. Exiting
// then is no worse than a crash.
func stop(handOver time.Duration, closeNodes func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), handOver)
	defer cancel()
	closed := make(chan error, 1)
	go func() { closed <- closeNodes(ctx) }()
	select {
	case err := <-closed:
		return err
	case <-time.After(stopTimeout):
		return fmt.Errorf("the node did not close its files within %v; nothing acknowledged is lost, but check its disk", stopTimeout)
	}
}
