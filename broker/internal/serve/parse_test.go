package serve

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

func TestACharterResolvesEachGroupsOverrides(t *testing.T) {
	var given wire.Settings
	require.NoError(t, wire.Decode([]byte(`{"backoff":["1s"],"max_deliveries":3,"groups":[{"name":"b","backoff":[],"max_deliveries":0},"a"]}`), &given))
	c, err := readCharter(wire.Encode(newCharter(given)))
	require.NoError(t, err)
	groups := c.definition("q", 1).Groups
	require.Equal(t, []queue.GroupDefinition{
		{ID: groups[0].ID, Name: "a", AckWait: wire.DefaultAckWait, MaxUnconfirmed: 10_000, Backoff: []time.Duration{time.Second}, MaxDeliveries: 3},
		{ID: groups[1].ID, Name: "b", AckWait: wire.DefaultAckWait, MaxUnconfirmed: 10_000},
	}, groups)
	require.NotEqual(t, groups[0].ID, groups[1].ID)
}

func TestACharterOfANewerFormatIsRefusedByName(t *testing.T) {
	_, err := readCharter([]byte(`{"version":2}`))
	require.ErrorContains(t, err, "format version 2")
}

// A charter can come from a client, in a backup. One that is taken must give a record
// that every replica can apply.
func FuzzCharter(f *testing.F) {
	f.Add(wire.Encode(newCharter(wire.Settings{})))
	f.Add([]byte(`{"version":1,"settings":{"groups":[{"name":"g","backoff":["1s"]}],"max_bytes":9},"groups":{"g":{"id":1}}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, err := readCharter(data)
		if err != nil || c.Settings.Validate(wire.DefaultPrefix) != nil {
			return
		}
		_, err = queue.NewState().Apply(storagemgr.Record{Data: queue.DefineRecord(1, 1, c.definition("q", 1))})
		require.NoError(t, err)
		again, err := readCharter(wire.Encode(c))
		require.NoError(t, err)
		require.Equal(t, wire.Encode(c), wire.Encode(again))
	})
}

func FuzzSubject(f *testing.F) {
	for _, seed := range []string{
		"ack.q.g.zik0zj.1.5f3", "ack.q.g.1.2.3.4", "fetch.q.g", "admin.queue.create.q", "admin.dead.list.q.g", "admin.queue.list",
		"node.call.0.1.2.3.queue.info", "node.call.0.1.2.3.dead.list.g",
	} {
		f.Add(seed)
	}
	s := &Server{prefix: wire.DefaultPrefix}
	f.Fuzz(func(t *testing.T, rest string) {
		subject := "hf." + rest
		if parsed, ok := parseTicket(s.splitRequest(subject).tail); ok {
			again, ok := parseTicket(string(parsed.append(nil))[1:])
			require.True(t, ok)
			require.Equal(t, parsed, again)
		}
		if o, do, err := s.parseOrder(subject, nil); err == nil {
			require.Equal(t, subject, s.prefix.Admin(o.op, []string{o.queue, o.group}[:do.names]...))
		}
		if c, err := parseCall(strings.TrimPrefix(subject, s.callSubject(0, 1)), nil); err == nil {
			again, err := parseCall(c.tail(), nil)
			require.NoError(t, err)
			require.Equal(t, c, again)
		}
	})
}
