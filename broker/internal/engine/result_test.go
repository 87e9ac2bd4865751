package engine

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/backup"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/queueconf"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestAnUnreadableResultIsNeverASuccess(t *testing.T) {
	for _, result := range [][]byte{nil, {0}, {0, 0x80}, {200, 1, 0}, queue.Result{}.Append(nil)} {
		_, err := storedOf("q", result, nil)
		require.ErrorIs(t, err, refusal.Internal, "%v", result)
		_, err = batchResultOf("q", 1, result, nil)
		require.ErrorIs(t, err, refusal.Internal, "%v", result)
	}
}

// The next primary may be the one to commit an append, and its appender is still waiting.
func TestAReplicaThatIsNotPrimaryGivesEachRecordsResult(t *testing.T) {
	m := &machine{state: queue.NewState(nil)}
	def := queue.Definition{Name: "q", Revision: 1, Bounds: queueconf.Bounds{MaxMessages: 1}, Groups: []queue.GroupDefinition{{ID: 1}}}
	m.Apply(storagemgr.Record{Data: queue.DefineRecord(cluster.Level1, 1, 1, def)})
	put := queue.AppendPutRecord(nil, 1, queue.MessageID{}, &queue.Message{})
	record := storagemgr.Record{Address: storagemgr.Address{Frame: 2, Length: uint32(len(put))}, Data: put}

	stored, err := storedOf("q", m.Apply(record), nil)
	require.NoError(t, err)
	require.Equal(t, Stored{Seq: 1}, stored)
	_, err = storedOf("q", m.Apply(record), nil)
	require.ErrorIs(t, err, refusal.QueueFull)
}

func TestTheLargestMessageFitsInAReplyToAnotherNode(t *testing.T) {
	want := Answer{Messages: Messages{List: []Message{{Seq: 1, Headers: []byte("h"), Body: make([]byte, 64<<20)}}}}
	link := managerLink{responder(func(context.Context, Call) (Answer, error) { return want, nil })}
	got, err := link.Call(t.Context(), 1, Call{Op: OpRead})
	require.NoError(t, err)
	require.Len(t, got.Messages.List, 1)
	require.Equal(t, "h", string(got.Messages.List[0].Headers))
	require.Equal(t, len(want.Messages.List[0].Body), len(got.Messages.List[0].Body))
}

// responder is a Requester that answers in place, with the storage manager's limit on a reply.
type responder func(context.Context, Call) (Answer, error)

func (r responder) RequestInLease(ctx context.Context, _ cluster.PartitionID, _ cluster.LeaseID, request []byte) ([]byte, error) {
	reply := respond(ctx, request, r)
	if len(reply) > storagemgr.MaxRecord {
		return nil, storagemgr.ErrOutcomeUnknown
	}
	return reply, nil
}

func FuzzCall(f *testing.F) {
	f.Add(encodeMessage(&Call{Op: OpDecideFate, Group: "g", Seqs: []queue.Seq{1}}))
	f.Add(encodeMessage(&Call{Op: OpImport, Page: backup.Page{Queue: "q", First: true, Items: []byte("items")}}))
	f.Fuzz(func(t *testing.T, request []byte) {
		var got reply
		var sent []byte
		require.NoError(t, decodeMessage(respond(t.Context(), request, func(_ context.Context, call Call) (Answer, error) {
			sent = call.Page.Items
			return Answer{Page: call.Page}, nil
		}), &got))
		require.Equal(t, string(sent), string(got.Page.Items))
	})
}
