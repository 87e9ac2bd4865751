package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/cli"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/config"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/devcluster"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/gcpace"
	"github.com/holdfast/holdfast/internal/wire"
)

func devCommand() *cobra.Command {
	settings := config.NewDev()
	command := &cobra.Command{
		Use:   "dev",
		Short: "Run three nodes in one process, to try things out",
		Long: `Run three nodes in one process, with NATS embedded. They sync and replicate as any
cluster does, and keep their data in --dir from one run to the next.`,
		Example: `  holdfast dev
  holdfast dev --dir /tmp/queues --listen 127.0.0.1:4333 --http 127.0.0.1:8333`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			resolved, err := resolve(command, settings)
			if err == nil {
				err = config.NameFlags(devcluster.Check(resolved))
			}
			if err != nil {
				return cli.UsageError{Err: err}
			}
			go gcpace.Run(command.Context())
			nodes, err := devcluster.Start(resolved)
			if err != nil {
				return config.NameFlags(err)
			}
			if nodes.AwaitReady(command.Context()) {
				printWelcome(command.OutOrStdout(), resolved, nodes)
			}
			nodes.Wait(command.Context())
			// All three go together, so there is nobody to hand over to.
			return stop(0, nodes.Close)
		},
	}
	addFlags(command, settings)
	return command
}

func printWelcome(out io.Writer, settings broker.Config, nodes *devcluster.Cluster) {
	var flags string
	if nodes.URL() != "nats://127.0.0.1:4222" {
		flags += " --server " + nodes.URL()
	}
	if settings.Prefix != string(wire.DefaultPrefix) {
		flags += " --prefix " + settings.Prefix
	}
	var text strings.Builder
	fmt.Fprintf(&text, "Holdfast is ready, with three nodes.\n\n  NATS         %s\n", nodes.URL())
	if address := nodes.HTTPAddress(); address != "" {
		fmt.Fprintf(&text, "  Status page  http://%s/\n", address)
	}
	fmt.Fprintf(&text, "  Data         %s\n\nIn another terminal, try:\n\n", settings.Dir)
	for _, words := range []string{"queue create orders", "put orders hello", "get orders", "status"} {
		fmt.Fprintf(&text, "  %s %s%s\n", invocation(), words, flags)
	}
	fmt.Fprintf(out, "%s\nCtrl-C stops it. The data is kept.\n", text.String())
}

// invocation is how the user ran this program, which may not be on their PATH.
func invocation() string {
	if strings.Contains(os.Args[0], "go-build") {
		return "go run ./cmd/holdfast"
	}
	return os.Args[0]
}
