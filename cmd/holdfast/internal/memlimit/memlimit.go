// Package memlimit fits the Go runtime to the memory that a systemd unit or a container allows.
// The runtime does not look at that limit, and the kernel kills a process that passes it.
package memlimit

import (
	"io/fs"
	"log/slog"
	"os"
	"path"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
)

const (
	// runtimePercent leaves the rest to the program's code, and to the kernel's socket buffers and file cache.
	runtimePercent = 80
	// leastComfortable has room for a node's buffers when all of them are full.
	leastComfortable = 512 << 20
	// Version 1 of control groups writes "no limit" as a number above this.
	unlimited = 1 << 60
)

// Apply makes the garbage collector work harder near the limit, unless GOMEMLIMIT is set.
func Apply(logger *slog.Logger) {
	limit, found := find(os.DirFS("/"))
	if !found {
		return
	}
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(limit / 100 * runtimePercent)
	}
	if limit < leastComfortable {
		logger.Warn("the limit on memory is low, so heavy load may get the node killed; allow it 512 MiB or more", "limit_bytes", limit)
	}
}

// find returns the lowest limit of the process's control group and those above it.
func find(root fs.FS) (limit int64, found bool) {
	groups, _ := fs.ReadFile(root, "proc/self/cgroup") // only Linux has it
	limit = unlimited
	for line := range strings.Lines(string(groups)) {
		switch fields := strings.SplitN(strings.TrimSpace(line), ":", 3); {
		case len(fields) < 3:
		case fields[1] == "":
			limit = min(limit, lowest(root, "sys/fs/cgroup", fields[2], "memory.max", "memory.high"))
		case slices.Contains(strings.Split(fields[1], ","), "memory"):
			limit = min(limit, lowest(root, "sys/fs/cgroup/memory", fields[2], "memory.limit_in_bytes"))
		}
	}
	return limit, limit < unlimited
}

// lowest skips folders that are missing. A container may be told its group's whole path, and have
// that group at the top of the mount.
func lowest(root fs.FS, mount, group string, files ...string) int64 {
	limit := int64(unlimited)
	for group = path.Clean("/" + group); ; group = path.Dir(group) {
		for _, file := range files {
			text, _ := fs.ReadFile(root, path.Join(mount, group, file))
			if bytes, err := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64); err == nil && bytes > 0 {
				limit = min(limit, bytes)
			}
		}
		if group == "/" {
			return limit
		}
	}
}
