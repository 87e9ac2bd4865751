// Package offline holds the commands that work on the folder of a stopped node:
// verify and dump, which change nothing, and recover.
package offline

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/cli"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// Commands returns the commands verify, dump and recover.
func Commands() []*cobra.Command {
	return []*cobra.Command{verifyCommand(), dumpCommand(), recoverCommand()}
}

func oneFolder(_ *cobra.Command, args []string) error {
	if len(args) != 1 || args[0] == "" {
		return usagef("give one folder: the --dir of a stopped node")
	}
	return nil
}

func usagef(format string, args ...any) error {
	return cli.UsageError{Err: fmt.Errorf(format, args...)}
}

// interruptibleDisk is the real disk, until ctx ends. Whatever is cut short that
// way is left as a crash would leave it.
func interruptibleDisk(ctx context.Context) vfs.FS {
	return vfs.Intercept(vfs.OS(), func(vfs.Op) error { return ctx.Err() })
}

func names(nodes []cluster.NodeID) string {
	texts := make([]string, len(nodes))
	for i, node := range nodes {
		texts[i] = string(node)
	}
	return strings.Join(texts, ", ")
}

func count(n uint64, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
