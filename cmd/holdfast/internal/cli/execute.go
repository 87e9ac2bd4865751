// Package cli holds the commands that talk to a running cluster, and the rules
// that every holdfast command shares: how errors are shown and what the exit
// status means.
package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/job"
)

// The exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// UsageError marks a mistake in the command line. It gives exit status 2.
type UsageError struct{ Err error }

func (e UsageError) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e UsageError) Unwrap() error { return e.Err }

func usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Execute runs the command that root's arguments choose, prints its error if it
// has one, and returns the exit status. Whatever cobra refuses before a RunE
// starts is wrong usage. Cancelling ctx asks the command to stop cleanly.
//
// In a process that work has started to supervise its jobs, it does that instead.
func Execute(ctx context.Context, root *cobra.Command) int {
	if job.IsSupervisor() {
		job.Supervise()
		return exitDone
	}
	root.SilenceErrors, root.SilenceUsage = true, true
	root.InitDefaultCompletionCmd()
	started := false
	prepare(root, &started)
	// Cobra would take the word after a flag that it does not know yet for its value.
	if root.Flags().Lookup("json") == nil {
		root.Flags().Bool("json", false, "")
		root.Flags().Lookup("json").Hidden = true
	}

	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitDone
	}
	fmt.Fprintf(root.ErrOrStderr(), "%s: %s\n", root.Name(), printableLines(err.Error()))
	if _, usage := errors.AsType[UsageError](err); usage || !started {
		fmt.Fprintf(root.ErrOrStderr(), "Run '%s --help' for usage and examples.\n", command.CommandPath())
		return exitUsage
	}
	return exitFailed
}

// prepare makes each command note that it has started, and makes those that only
// hold others refuse a word that names none: cobra would print help and succeed.
func prepare(command *cobra.Command, started *bool) {
	if !command.Runnable() {
		command.Args, command.RunE = cobra.ArbitraryArgs, chooseSubcommand
	}
	if run := command.RunE; run != nil {
		command.RunE = func(command *cobra.Command, args []string) error {
			*started = true
			return run(command, args)
		}
	}
	for _, child := range command.Commands() {
		prepare(child, started)
	}
}

func chooseSubcommand(command *cobra.Command, args []string) error {
	if len(args) == 0 && !command.HasParent() {
		return command.Help()
	}
	var names []string
	for _, child := range command.Commands() {
		if child.IsAvailableCommand() {
			names = append(names, child.Name())
		}
	}
	if len(args) == 0 {
		return usagef("%s needs one of: %s", command.Name(), strings.Join(names, ", "))
	}
	command.SuggestionsMinimumDistance = 2
	if near := command.SuggestionsFor(args[0]); len(near) > 0 {
		return usagef("unknown command %q; did you mean %s?", args[0], strings.Join(near, " or "))
	}
	return usagef("unknown command %q; choose one of: %s", args[0], strings.Join(names, ", "))
}
