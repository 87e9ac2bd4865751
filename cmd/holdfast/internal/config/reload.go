package config

import (
	"errors"
	"slices"

	"github.com/spf13/pflag"
)

// Reread returns the settings that the same command line would give now.
func (n *Node) Reread(getenv func(string) string) (*Node, error) {
	next := n.defaults()
	var errs []error
	n.Flags.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed {
			errs = append(errs, next.Flags.Set(flag.Name, flag.Value.String()))
		}
	})
	return next, errors.Join(append(errs, next.Resolve(getenv))...)
}

// Adopt takes the log level of settings that the node has reloaded. It returns the names of those
// that differ from the ones that the node started with, and need a restart.
func (n *Node) Adopt(next *Node) (needRestart []string) {
	n.level.Set(levels[next.logLevel.chosen])
	credentials := credentialFlags()
	// The node itself says whether it could take these.
	reloaded := []string{"nats", "nats-config", "leaf-url", "leaf-user", "leaf-password-file", "leaf-creds", "http-password-file", "peer-secret-file", "log-level"}
	n.Flags.VisitAll(func(flag *pflag.Flag) {
		changed := flag.Value.String() != next.Flags.Lookup(flag.Name).Value.String()
		if changed && credentials.Lookup(flag.Name) == nil && !slices.Contains(reloaded, flag.Name) {
			needRestart = append(needRestart, flag.Name)
		}
	})
	return needRestart
}
