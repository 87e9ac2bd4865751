package storagemgr_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/bubble"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

func TestAFailedReplicaIsExcusedOnlyIfItIsKnownToBeIntact(t *testing.T) {
	t.Parallel()
	logWrites := func(op vfs.Op) bool { return op.Kind == vfs.OpWrite && strings.HasSuffix(op.Path, ".segment") }
	for name, c := range map[string]struct {
		wiped, excused bool
		fails          func(vfs.Op) bool
	}{
		"intact":       {excused: true, fails: logWrites},
		"lost":         {wiped: true, fails: logWrites},
		"never opened": {fails: func(op vfs.Op) bool { return op.Kind == vfs.OpOpen }},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				r := start(t, storagetest.Config{Tuning: storagemgr.Tuning{SegmentSize: 16 << 10}})
				r.fill(0, 20, 100)
				r.audit(0)
				_, replicas, _ := r.roles(0)
				n := replicas[0]
				require.NoError(t, n.Stop(t.Context()))
				r.fill(0, 20, 100)
				if c.wiped {
					require.NoError(t, n.Disk().RemoveAll(storeDir(0)))
				}
				opened := func() bool { return !c.wiped && !c.excused || r.hasReached(n, cluster.ReplicaHealing) }
				r.forgetTransitions()
				r.onDisk.Store(new(func(node cluster.NodeID, op vfs.Op) error {
					if node == n.Name() && inStore(0, op.Path) && c.fails(op) && opened() {
						return syscall.EIO
					}
					return nil
				}))
				require.NoError(t, n.Start())
				r.await(n, 0, func(s storagemgr.ReplicaStats) bool { return s.Faults >= 4 })
				if c.excused {
					require.NoError(t, n.Manager().Available())
				} else {
					require.ErrorContains(t, n.Manager().Available(), "this node's replica is not whole")
				}

				r.onDisk.Store(nil)
				r.awaitAvailable(n)
				r.audit(0)
			})
		})
	}
}

func (r *rig) forgetTransitions() {
	r.mu.Lock()
	defer r.mu.Unlock()
	clear(r.transitions)
}

func (r *rig) hasReached(n *storagetest.Node, state cluster.State) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Contains(r.transitions[replicaID{n.Name(), 0}], state)
}
