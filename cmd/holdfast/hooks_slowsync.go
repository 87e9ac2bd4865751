//go:build slowsync

package main

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/nodehook"
)

// syncDelay is about what a sync takes on a cloud volume.
const syncDelay = 2 * time.Millisecond

// buildHooks gives the benchmark a node with a slow disk.
func buildHooks() *nodehook.Hooks {
	return &nodehook.Hooks{FS: vfs.Intercept(vfs.OS(), func(op vfs.Op) error {
		if op.Kind == vfs.OpSync || op.Kind == vfs.OpSyncDir {
			// A real sync blocks its thread, which time.Sleep would not.
			left := unix.NsecToTimespec(syncDelay.Nanoseconds())
			for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
				err = unix.Nanosleep(&left, &left)
			}
		}
		return nil
	})}
}
