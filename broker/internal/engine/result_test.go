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
	m := &machine{state: queue.NewState()}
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

func FuzzCall(f *testing.F) {
	f.Add(encodeMessage(Call{Op: OpDecideFate, Group: "g", Seqs: []queue.Seq{1}}, nil))
	f.Add(encodeMessage(Call{Op: OpImport, Page: backup.Page{Queue: "q", First: true}}, []byte("items")))
	f.Fuzz(func(t *testing.T, request []byte) {
		var got reply
		var sent []byte
		items, err := decodeMessage(respond(t.Context(), request, func(_ context.Context, call Call) (Answer, error) {
			sent = call.Page.Items
			return Answer{Page: call.Page}, nil
		}), &got)
		require.NoError(t, err)
		require.Equal(t, string(sent), string(items))
	})
}
