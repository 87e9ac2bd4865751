package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/cli"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/config"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/gcpace"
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

On SIGTERM the node hands its partitions over and exits within ten seconds.`,
		Example: `  holdfast node --name n1 --dir data/n1 --listen 127.0.0.1:4222 --http 127.0.0.1:8222 \
      --members n1=127.0.0.1:6221,n2=127.0.0.1:6222,n3=127.0.0.1:6223
  holdfast node --name n1 --dir data/n1 --nats nats://127.0.0.1:4222 --members n1,n2,n3
  holdfast node --config /etc/holdfast/holdfast.yaml`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			checked, err := check(command, settings)
			if err != nil {
				return cli.UsageError{Err: err}
			}
			go gcpace.Run(command.Context())
			node, err := broker.Start(checked)
			if err != nil {
				return config.NameFlags(err)
			}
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

func resolve(command *cobra.Command, settings *config.Node) (broker.Config, error) {
	if err := settings.Resolve(os.Getenv); err != nil {
		return broker.Config{}, err
	}
	return settings.Broker(command.ErrOrStderr())
}

func check(command *cobra.Command, settings *config.Node) (broker.Config, error) {
	resolved, err := resolve(command, settings)
	if err == nil {
		err = config.NameFlags(resolved.Check())
	}
	return resolved, err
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

func configCommand() *cobra.Command {
	settings := config.NewNode()
	checkCommand := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Validate a node's settings, and print those in force",
		Long: `Validate what "holdfast node" would run with: the file, the HOLDFAST_ variables and
any flags. It reads the secrets and the NATS configuration that they name, opens
no port, leaves the data alone, and prints no secret.`,
		Example: "  holdfast config check /etc/holdfast/holdfast.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 1 {
				if err := settings.Flags.Set("config", args[0]); err != nil {
					return err
				}
			}
			if _, err := check(command, settings); err != nil {
				return err
			}
			return settings.Print(command.OutOrStdout())
		},
	}
	addFlags(checkCommand, settings)
	command := &cobra.Command{Use: "config", Short: "Check a node's configuration", Example: checkCommand.Example}
	command.AddCommand(checkCommand)
	return command
}
