package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/config"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/devcluster"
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
			hangUps := catchHangUps()
			resolved, err := resolveToRun(command, settings, devcluster.Check)
			if err != nil {
				return err
			}
			ctx, cancel := context.WithCancel(command.Context())
			defer cancel()
			if term.IsTerminal(int(os.Stderr.Fd())) {
				go stopWithTerminal(ctx, cancel)
			}
			prepareProcess(ctx, resolved.Logger)
			nodes, err := devcluster.Start(resolved)
			if err != nil {
				return config.NameFlags(err)
			}
			go reloader{settings, resolved.Logger, devcluster.Check, nodes.Reload}.run(ctx, hangUps)
			if nodes.AwaitReady(ctx) {
				printWelcome(command.OutOrStdout(), resolved, nodes)
			}
			nodes.Wait(ctx)
			// All three go together, so there is nobody to hand over to.
			return stop(0, nodes.Close)
		},
	}
	addFlags(command, settings)
	return command
}

// stopWithTerminal stops the nodes when their terminal has closed, since its SIGHUP only reloads them.
func stopWithTerminal(ctx context.Context, stop func()) {
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for ctx.Err() == nil && term.IsTerminal(int(os.Stderr.Fd())) {
		<-ticker.C
	}
	stop()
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
	if nodes.JetStream() {
		text.WriteString("\nJetStream's clients and the nats command work at the same address.\n")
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
