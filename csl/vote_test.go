package csl

import (
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/internal/memnet"
)

// A node that forgot its vote in a power cut could give another, and elect two leaders in one term.
func TestAVoteIsOnTheDiskBeforeAnyoneHearsOfIt(t *testing.T) {
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		var asked, granted atomic.Bool
		leader := r.leader()
		for _, name := range r.others(leader) {
			n := r.nodes[name]
			n.filter.Outgoing(func(p memnet.Packet) memnet.Verdict {
				if p.Topic != cluster.TopicLedger {
					return memnet.Pass
				}
				switch _, m, _ := decodeEnvelope(p.Payload); {
				case m.GetType() == raftpb.MsgVote:
					asked.Store(true)
					n.assertDurableVote(t, m.GetTerm(), m.GetFrom())
				case m.GetType() == raftpb.MsgVoteResp && !m.GetReject():
					granted.Store(true)
					n.assertDurableVote(t, m.GetTerm(), m.GetTo())
				}
				return memnet.Pass
			})
		}
		r.kill(leader)
		r.settle()
		require.True(t, asked.Load() && granted.Load(), "there was no election")
	})
}

func (n *node) assertDurableVote(t *testing.T, term, candidate uint64) {
	disk := n.disk.Clone(0)
	disk.PowerCutLosingAll()
	found, err := readCurrent(journal.Folder{Disk: disk, Dir: nodeDir})
	if assert.NoError(t, err) {
		assert.Equal(t, term, found.HardState.Term, "the term on the disk of %s", n.name)
		assert.Equal(t, candidate, found.HardState.Vote, "the vote on the disk of %s", n.name)
	}
}
