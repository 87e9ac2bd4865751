// Holdfast is the server and the command-line client of durable, replicated
// queues over NATS.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/cli"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/offline"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// The first signal asks for a clean stop. A second ends the process at once.
	context.AfterFunc(ctx, stop)
	os.Exit(cli.Execute(ctx, rootCommand()))
}

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:     "holdfast",
		Short:   "Durable, replicated queues over NATS",
		Version: currentVersion().String(),
		Example: `  holdfast dev
  holdfast queue create orders
  holdfast put orders hello
  holdfast get orders`,
	}
	root.SetVersionTemplate("{{.Version}}\n")
	addGroup(root, "Run a cluster:", devCommand(), nodeCommand(), configCommand())
	addGroup(root, "Use a running cluster:", cli.Commands()...)
	addGroup(root, "Work on a stopped node's folder:", offline.Commands()...)
	root.AddCommand(versionCommand())
	addCompletion(root)
	return root
}

func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title})
	for _, command := range commands {
		command.GroupID = title
	}
	root.AddCommand(commands...)
}

// addCompletion adds cobra's own command, which comes with no examples.
func addCompletion(root *cobra.Command) {
	root.InitDefaultCompletionCmd()
	examples := map[string]string{
		"bash":       "  source <(holdfast completion bash)",
		"zsh":        "  source <(holdfast completion zsh)",
		"fish":       "  holdfast completion fish | source",
		"powershell": "  holdfast completion powershell | Out-String | Invoke-Expression",
	}
	for _, command := range root.Commands() {
		if command.Name() == "completion" {
			command.Example = examples["bash"]
			for _, shell := range command.Commands() {
				shell.Example = examples[shell.Name()]
			}
		}
	}
}
