package fsm

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

func TestAFullReplicaWaitsBeforeItAsksAgainForASnapshotThatWasOfNoUse(t *testing.T) {
	r := rigIn(t, cluster.PrimaryCatchingUp)
	r.upkeep.freeingUntil = r.now + freeingPause*r.tuning.Upkeep
	// The rig has no budget, so its room is set after each event.
	requestedAfter := func(wait time.Duration, e Event) (id SnapshotID) {
		r.now += wait
		r.effects, r.Core.now = nil, r.now
		r.noteEvent(e)
		r.allowance.Room = filestore.Exhausted
		r.advance()
		r.advance()
		for _, effect := range r.effects {
			send, _ := effect.(Send)
			if request, is := send.Message.(SnapshotRequest); is && !request.Finished {
				id = request.ID
			}
		}
		return id
	}
	first := requestedAfter(0, Tick{})
	require.NotZero(t, first)
	old := SnapshotChunk{ID: first, Manifest: filestore.Manifest{Size: 1}, Data: []byte{1}}
	require.Zero(t, requestedAfter(time.Millisecond, Received{From: "b", Envelope: Envelope{Lease: rigLease, Message: old}}))
	require.NotZero(t, requestedAfter(r.tuning.Retry, Tick{}))
}
