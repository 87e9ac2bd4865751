package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

// Commands returns the commands that talk to a running cluster.
func Commands() []*cobra.Command {
	var commands []*cobra.Command
	for _, build := range []func(*session) *cobra.Command{
		queueCommand, groupCommand, deadCommand, messageCommand, scheduleCommand,
		peekCommand, replayCommand, putCommand, getCommand, workCommand,
		statusCommand, clusterCommand, memberCommand, partitionCommand, backupCommand, restoreCommand, importCommand, benchCommand,
	} {
		s := &session{}
		command := build(s)
		s.register(command.PersistentFlags())
		commands = append(commands, command)
	}
	return commands
}

// action is a command's work. The session is connected.
type action func(ctx context.Context, args []string) error

// command completes the description of a command. Its arguments are checked
// against its Use line, and then by its PreRunE, before anything is connected.
func (s *session) command(command *cobra.Command, act action) *cobra.Command {
	if command.Args == nil {
		command.Args = argumentsOfUse
	}
	command.Example = indent(command.Example)
	command.RunE = func(command *cobra.Command, args []string) error {
		if err := s.connect(command); err != nil {
			return err
		}
		defer s.caller.Conn.Close()
		return s.explain(act(command.Context(), args))
	}
	return command
}

// parentCommand makes a command that only holds others, and shows the first example of each.
func parentCommand(name, short string, children ...*cobra.Command) *cobra.Command {
	var examples []string
	for _, child := range children {
		first, _, _ := strings.Cut(child.Example, "\n")
		examples = append(examples, first)
	}
	command := &cobra.Command{Use: name, Short: short, Example: strings.Join(examples, "\n")}
	command.AddCommand(children...)
	return command
}

func indent(text string) string { return "  " + strings.ReplaceAll(text, "\n", "\n  ") }

// argumentsNamingNew is argumentsOfUse for a command whose argument at the index names a new "queue" or "group".
func argumentsNamingNew(kind string, index int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if index < len(args) {
			if err := wire.CheckNewName(kind, args[index]); err != nil {
				return err
			}
		}
		return argumentsOfUse(command, args)
	}
}

// argumentsOfUse checks arguments against a Use line such as "put QUEUE [BODY]".
func argumentsOfUse(command *cobra.Command, args []string) error {
	words := strings.Fields(command.Use)[1:]
	for i, word := range words {
		switch {
		case strings.HasPrefix(word, "["):
		case i >= len(args):
			return fmt.Errorf("%s is missing: %s", strings.TrimSuffix(word, "..."), command.UseLine())
		case word == "QUEUE":
			if err := wire.CheckQueueName(args[i]); err != nil {
				return err
			}
		case word == "GROUP":
			if err := wire.CheckGroupName(args[i]); err != nil {
				return err
			}
		}
	}
	if len(args) > len(words) && !strings.HasSuffix(strings.TrimSuffix(command.Use, "]"), "...") {
		return fmt.Errorf("unexpected argument %.60q: %s; put quotes around text that has spaces", args[len(words)], command.UseLine())
	}
	return nil
}
