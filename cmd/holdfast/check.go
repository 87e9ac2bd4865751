package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/config"
)

func configCommand() *cobra.Command {
	settings := config.NewNode()
	checkCommand := &cobra.Command{
		Use:   "check [FILE]",
		Short: "Validate a node's settings, and print those in force",
		Long: `Validate what "holdfast node" would run with on this machine: the file, the HOLDFAST_
variables and any flags. It reads the secrets, the certificates and the NATS configuration
that they name, opens no port, leaves the data alone, and prints no secret.`,
		Example: "  holdfast config check /etc/holdfast/holdfast.yaml",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 1 {
				if err := settings.Flags.Set("config", args[0]); err != nil {
					return err
				}
			}
			if err := checkSettings(command, settings); err != nil {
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

// checkSettings prints the warnings, and returns the mistakes.
func checkSettings(command *cobra.Command, settings *config.Node) error {
	_, err := resolve(command, settings, broker.Config.Check)
	misspelt, others := settings.UnknownVariables(os.Environ())
	found := config.Findings{Mistakes: []error{err}}
	if err == nil {
		found = settings.Examine(command.Context())
	}
	for _, warning := range append(others, found.Warnings...) {
		// As a comment, it leaves the output YAML even where the two streams are joined.
		fmt.Fprintln(command.ErrOrStderr(), "# Warning:", warning)
	}
	return errors.Join(append(misspelt, found.Mistakes...)...)
}
