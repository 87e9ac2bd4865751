//go:build !slowsync

package main

import "github.com/holdfast/holdfast/internal/nodehook"

// buildHooks changes nothing, except in the benchmark's build with a slow disk.
func buildHooks() *nodehook.Hooks { return nil }
