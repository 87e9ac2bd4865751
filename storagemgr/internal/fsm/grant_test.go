package fsm

import (
	"encoding/binary"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	pb "github.com/holdfast/holdfast/internal/partitionpb"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

func TestAReplicaOfTheFirstReleaseLimitsPutsOnlyByItsRoom(t *testing.T) {
	for room, want := range map[filestore.Room]space.Grant{filestore.Plenty: space.Unlimited(), filestore.Low: {}} {
		header, err := proto.Marshal(&pb.Envelope{
			Lease: uint64(rigLease), Message: &pb.Envelope_Receipt{Receipt: &pb.Receipt{Synced: 1, Received: 1, Room: uint32(room)}},
		})
		require.NoError(t, err)
		envelope, err := Decode(append(binary.LittleEndian.AppendUint32([]byte{protocolVersion}, uint32(len(header))), header...))
		require.NoError(t, err)

		r := rigIn(t, cluster.PrimaryActive)
		r.hear(envelope.Message)
		require.Equal(t, want, r.Granted())
	}
}
