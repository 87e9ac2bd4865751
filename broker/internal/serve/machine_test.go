package serve

import (
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// endedTerm returns a term that is over, of a queue that has room for two messages.
// Its replies stay in the outbox.
func endedTerm(t *testing.T) (*term, *route) {
	s := &Server{log: slog.New(slog.DiscardHandler)}
	s.outbox = newOutbox(nil, &s.counters.dropped)
	m := &machine{server: s, state: queue.NewState()}
	def := newCharter(wire.Settings{MaxMessages: new(int64(2))}).definition("q", 1)
	m.Apply(storagemgr.Record{Data: queue.DefineRecord(1, 1, def)})
	ended := &term{server: s, machine: m, primary: m.state.Lead(1), over: make(chan struct{})}
	m.term = ended
	m.endTerm(ended)
	require.Nil(t, m.currentTerm())
	return ended, &route{id: 1, name: "q"}
}

func takeReply(t *testing.T, o *outbox) []byte {
	require.Len(t, o.pending.letters, 1)
	body := o.pending.bodies
	o.pending = mail{}
	return body
}

func TestAPutThatOutlastsItsTermGetsItsTrueResult(t *testing.T) {
	ended, to := endedTerm(t)
	apply := func(record []byte) []byte {
		return ended.machine.Apply(storagemgr.Record{Address: storagemgr.Address{Frame: 2, Length: uint32(len(record))}, Data: record})
	}
	m := &queue.Message{Body: []byte("a")}
	put := queue.AppendPutRecord(nil, to.id, queue.MessageID{}, m)

	ended.answerPut(to, "inbox", 1, apply(put), nil)
	require.JSONEq(t, `{"stream":"q","seq":1}`, string(takeReply(t, ended.server.outbox)))

	batch := queue.AppendBatchPut(queue.Batch{Producer: wire.ProducerID{1}}.AppendRecord(nil, to.id), queue.MessageID{}, m)
	ended.answerBatch(to, "inbox", 1, 1, apply(batch), nil)
	outcomes, err := wire.DecodeOutcomes(takeReply(t, ended.server.outbox), 1)
	require.NoError(t, err)
	require.Equal(t, []wire.Outcome{{Count: 1, Seq: 2}}, outcomes)

	ended.answerPut(to, "inbox", 1, apply(put), nil)
	require.ErrorIs(t, wire.ReplyError(takeReply(t, ended.server.outbox)), wire.CodeQueueFull)
}

func TestAnUnreadableResultIsNeverASuccess(t *testing.T) {
	ended, to := endedTerm(t)
	for _, result := range [][]byte{nil, {0}, {0, 0x80}, {200, 1}, queue.Result{}.Append(nil)} {
		ended.answerPut(to, "inbox", 1, result, nil)
		require.ErrorIs(t, wire.ReplyError(takeReply(t, ended.server.outbox)), wire.CodeInternal, "%v", result)
		ended.answerBatch(to, "inbox", 1, 1, result, nil)
		require.ErrorIs(t, wire.ReplyError(takeReply(t, ended.server.outbox)), wire.CodeInternal, "%v", result)
	}
}
