package nodesim

import (
	"context"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/holdfast/holdfast/filestore/vfs"
)

// reservePath is the one file that is synced under a lock, so its syncs must take no time.
const reservePath = dataDir + "/reserve"

// diskFaults is what is wrong with a node's disk at the moment.
type diskFaults struct {
	// delay is added to each sync, in nanoseconds.
	delay atomic.Int64
	// failing counts the faults that each fail some of the syncs.
	failing atomic.Int32
	// beforeChange, if set, is called before each operation that changes the disk.
	beforeChange atomic.Pointer[func()]
}

// intercept returns the disk as one process sees it.
func (f *diskFaults) intercept(alive context.Context, disk *vfs.Mem, syncTime time.Duration, d dice) vfs.FS {
	return vfs.Intercept(disk.Boot(), func(op vfs.Op) error {
		switch op.Kind {
		case vfs.OpCreate, vfs.OpMkdir, vfs.OpRename, vfs.OpRemoveAll, vfs.OpWrite, vfs.OpTruncate, vfs.OpAllocate:
			f.noteChange()
		case vfs.OpSync, vfs.OpSyncDir:
			if op.Path != reservePath {
				sleep(alive, d.between(syncTime/2, syncTime)+time.Duration(f.delay.Load()))
			}
			f.noteChange()
			if alive.Err() == nil && f.failing.Load() > 0 && d.chance(20) {
				return syscall.EIO
			}
		}
		return nil
	})
}

func (f *diskFaults) noteChange() {
	if call := f.beforeChange.Load(); call != nil {
		(*call)()
	}
}
