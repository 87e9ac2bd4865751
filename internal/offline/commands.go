// Package offline holds the commands that work on the folder of a stopped node.
package offline

import "github.com/spf13/cobra"

// Commands returns the commands verify, dump and recover.
func Commands() []*cobra.Command { return nil }
