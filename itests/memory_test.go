package itests

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func TestAConsumerThatNeverReadsIsNotSentItsWholeBatch(t *testing.T) {
	t.Parallel()
	const count, size = 48, 512 << 10
	c := Start(t, 1)
	q := newPlainQueue(t, c.Conn, `{"groups":[{"name":"stuck","ack_wait":"100ms"},"reading"]}`)
	for range count {
		q.put(strings.Repeat("x", size))
	}
	request := fmt.Sprintf(`{"batch":%d,"max_bytes":%d}`, count+1, 2*count*size)

	stuck, err := net.Dial("tcp", strings.TrimPrefix(c.Nodes[0].URL(), "nats://"))
	require.NoError(t, err)
	defer func() { _ = stuck.Close() }()
	_, err = fmt.Fprintf(stuck, "CONNECT {\"headers\":true}\r\nSUB _INBOX.stuck 1\r\nPUB hf.fetch.%s.stuck _INBOX.stuck %d\r\n%s\r\n", q.name, len(request), request)
	require.NoError(t, err)

	deliveries, end := q.collect(q.ask("reading", request), count+1)
	require.Len(t, deliveries, count)
	require.Equal(t, wire.EndEmpty, end.Header.Get(wire.HeaderEnd))

	Eventually(t, func() error {
		page := q.page("queue.peek", `{"group":"stuck","limit":1}`)
		return Unless(page.Messages[0].Deliveries == 1, "the fetch has not been served")
	})
	q.awaitGroup(wire.GroupInfo{Name: "stuck", Ready: count})
	require.Zero(t, q.page("queue.peek", fmt.Sprintf(`{"group":"stuck","from":%d}`, count)).Messages[0].Deliveries,
		"the last message should have been taken back unsent")
}
