package natsapi

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
)

// A client must not have more batches out, or go on with one for longer, than a queue remembers.
func TestProducersStayWithinWhatAQueueRemembers(t *testing.T) {
	require.LessOrEqual(t, wire.ProducerWindow, queue.ProducerWindow)
	require.Less(t, wire.ProducerPatience, queue.ProducerMemory/2)
}

func FuzzSubject(f *testing.F) {
	for _, seed := range []string{
		"ack.q.g.zik0zj.1.5f3", "ack.q.g.1.2.3.4", "fetch.q.g", "admin.queue.create.q", "admin.dead.list.q.g", "admin.queue.list",
		"admin.member.add", "node.call.0.1.2.3.queue.info", "node.call.0.1.2.3.dead.list.g",
	} {
		f.Add(seed)
	}
	const prefix = wire.DefaultPrefix
	operations := (&queueAdmin{}).operations()
	maps.Copy(operations, clusterAdmin{}.operations())
	f.Fuzz(func(t *testing.T, rest string) {
		subject := "hf." + rest
		if parsed, ok := parseDeliveryRef(splitRequest(prefix, subject).tail); ok {
			again, ok := parseDeliveryRef(string(parsed.append(nil))[1:])
			require.True(t, ok)
			require.Equal(t, parsed, again)
		}
		if r, op, err := parseAdmin(prefix, operations, subject, nil); err == nil {
			require.Equal(t, subject, prefix.Admin(r.op, []string{r.queue, r.group}[:op.names]...))
		}
		if call, err := parseNodeCall(prefix, subject, nil); err == nil {
			again, err := parseNodeCall(prefix, call.subject(prefix), nil)
			require.NoError(t, err)
			require.Equal(t, call, again)
		}
	})
}
