package fsm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

func TestAnUndamagedReplicaIsNotEmptiedForAStateThatItsLogReaches(t *testing.T) {
	through := func(last cluster.Index) (history filestore.History) {
		for index := range last {
			history = history.Extend(cluster.Position{Lease: 1, Index: index + 1})
		}
		return history
	}
	empties := func(last cluster.Index, holes filestore.Holes) bool {
		c := &Core{level: cluster.Level2}
		c.log = filestore.State{History: through(last), Needed: 1, Holes: holes}
		c.lease.incoming = &incomingSnapshot{lackedRoom: true, manifest: &filestore.Manifest{History: through(9), Needed: 5}}
		return c.mustEmpty()
	}
	require.False(t, empties(9, nil), "it may be the only second copy")
	require.True(t, empties(8, nil), "a majority without it has the snapshot's last frame")
	require.True(t, empties(9, filestore.Holes{{First: 2, Last: 2}}), "it cannot apply its own log")
}
