package fsm

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
)

func encoded(message Message) []byte {
	_, parts := Envelope{Partition: 3, Lease: rigLease, Message: message}.Encode()
	return bytes.Join(parts, nil)
}

func TestMessagesSurviveTheWire(t *testing.T) {
	for name, message := range sampleMessages() {
		decoded, err := Decode(encoded(message))
		require.NoError(t, err, name)
		require.Equal(t, Envelope{Partition: 3, Lease: rigLease, Message: message}, decoded, name)
	}
}

func TestImpossibleMessagesAreRefused(t *testing.T) {
	first, future := emptyFrame(1, cluster.Position{}), emptyFrame(rigLease+1, cluster.Position{})
	flipped := bytes.Clone(first)
	flipped[len(flipped)-1]++
	for name, message := range map[string]Message{
		"a log from a later lease":       LogStatus{History: historyOf(future)},
		"a log with no start":            LogStatus{History: filestore.History{Last: first.Position()}},
		"an unknown amount of room":      Receipt{Room: filestore.Exhausted + 1},
		"an index that would overflow":   Receipt{Synced: 1 << 63},
		"a plan for another lease":       Plan{History: historyOf(first)},
		"a fetch of nothing":             Fetch{From: first.Position()},
		"an unknown purpose":             Supply{Purpose: ForSnapshot + 1},
		"a damaged frame":                Supply{Frames: []filestore.Frame{flipped}},
		"half a frame":                   Live{Frames: []filestore.Frame{first[:20]}},
		"frames that do not follow":      Live{Frames: []filestore.Frame{first, first}},
		"a frame from a later lease":     Live{Frames: []filestore.Frame{future}},
		"a negative offset":              SnapshotRequest{Offset: -1},
		"a chunk past a snapshot's size": SnapshotChunk{Manifest: filestore.Manifest{Size: 2}, Data: []byte("abc")},
		"no message":                     nil,
	} {
		_, err := Decode(encoded(message))
		require.ErrorIs(t, err, errMalformed, name)
	}
}

func TestAnotherProtocolVersionIsNamed(t *testing.T) {
	payload := encoded(Survey{})
	payload[0] = 9
	_, err := Decode(payload)
	require.ErrorContains(t, err, "version 9")
}

// FuzzDecode requires of whatever decodes that it encodes to the same message, and that
// no core panics on it, whatever its state.
func FuzzDecode(f *testing.F) {
	for _, message := range sampleMessages() {
		f.Add(encoded(message))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		envelope, err := Decode(payload)
		if err != nil {
			return
		}
		_, parts := envelope.Encode()
		again, err := Decode(bytes.Join(parts, nil))
		require.NoError(t, err)
		require.Equal(t, envelope, again)

		for _, state := range serving() {
			r := rigIn(t, state)
			r.step(Received{From: "b", Envelope: envelope})
			r.wait(time.Second)
			r.Report()
		}
	})
}
