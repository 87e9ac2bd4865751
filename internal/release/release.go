// Package release says which build of Holdfast is running.
package release

import "runtime/debug"

const module = "github.com/holdfast/holdfast"

// Version returns the module's version as the Go toolchain recorded it, also when
// another program embeds the module. It is "(devel)" for a build without git.
func Version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(build.Deps, &build.Main) {
			if m.Path == module && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
