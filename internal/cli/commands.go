package cli

import "github.com/spf13/cobra"

// Commands returns the commands that talk to a running cluster.
func Commands() []*cobra.Command { return nil }
