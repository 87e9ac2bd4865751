package itests

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func readBackupPage(conn *nats.Conn, session string, number int) (wire.BackupPage, error) {
	reply, err := conn.Request("hf.admin.backup.read", fmt.Appendf(nil, `{"session":%q,"page":%d}`, session, number), Patience)
	if err != nil {
		return wire.BackupPage{}, err
	}
	return wire.DecodeBackupPage(reply.Data)
}

func (q plainQueue) restore(page wire.BackupPage) error {
	return q.admin("restore.page", string(page.Append(nil)), nil)
}

func TestABackupIsOfOneMomentAndRestoresEveryState(t *testing.T) {
	t.Parallel()
	const maxPayload, largest = 64 << 10, 60 << 10
	from := Start(t, 3, NATSConfig(fmt.Sprint("max_payload: ", maxPayload)))
	q, stale := arrangeEverything(t, from)
	bulk, empty := newPlainQueue(t, from.Conn, ""), newPlainQueue(t, from.Conn, "")
	var bodies []string
	for i := range 300 {
		bodies = append(bodies, strings.Repeat(fmt.Sprint(i%10), []int{largest, 0, 700, 700, 700, 700}[i%6]))
	}
	bulk.putAll(bodies...)
	empty.put("purged")
	empty.count("queue.purge", "")

	var session wire.BackupSession
	require.NoError(t, from.Admin(wire.OpBackupOpen, `{"partition":0}`, &session))
	require.Equal(t, []uint64{1, 3, 307}, []uint64{uint64(session.Partitions), uint64(session.Queues), session.Messages})
	require.NoError(t, bulk.admin("queue.delete", "", nil))
	empty.put("too late")
	churn(t, from.Conn, 1<<20)

	var pages []wire.BackupPage
	var messages, size uint64
	for {
		page, err := readBackupPage(from.Conn, session.Session, len(pages))
		require.NoError(t, err)
		again, err := readBackupPage(from.Conn, session.Session, len(pages))
		require.NoError(t, err)
		require.Equal(t, page, again)
		if page.Queue == "" {
			break
		}
		pages, messages, size = append(pages, page), messages+page.Messages, size+page.Bytes
	}
	require.Equal(t, []uint64{session.Messages, session.Bytes}, []uint64{messages, size})
	_, err := readBackupPage(from.Conn, session.Session, 0)
	requireRefusal(t, err, wire.CodeOutOfOrder, "page")
	require.NoError(t, from.Admin(wire.OpBackupClose, fmt.Sprintf(`{"session":%q}`, session.Session), nil))
	_, err = readBackupPage(from.Conn, session.Session, len(pages))
	requireRefusal(t, err, wire.CodeConflict, "over")
	awaitSmallLogs(t, from, 1<<20)
	requireRefusal(t, q.restore(pages[0]), wire.CodeQueueExists, q.name)

	to := Start(t, 1, Partitions(2))
	q.conn, bulk.conn, empty.conn = to.Conn, to.Conn, to.Conn
	// A first attempt stops short, and leaves a queue that nobody can use.
	require.NoError(t, bulk.restore(pages[1]))
	requireRefusal(t, bulk.restore(pages[3]), wire.CodeOutOfOrder, bulk.name)
	requireRefusal(t, bulk.admin("restore.finish", "", nil), wire.CodeOutOfOrder, "last page")
	requireRefusal(t, bulk.admin("queue.info", "", nil), wire.CodeNoQueue, "restore")
	_, err = bulk.tryPut("")
	require.ErrorIs(t, err, nats.ErrNoResponders)

	for _, page := range pages {
		for range 2 {
			require.NoError(t, plainQueue{t, to.Conn, page.Queue}.restore(page))
		}
	}
	for _, restored := range []plainQueue{q, bulk, empty, q} {
		require.NoError(t, restored.admin("restore.finish", "", nil))
	}
	require.NoError(t, to.Conn.Publish(stale.Reply, []byte("+ACK")))
	checkEverything(q, nil)
	require.True(t, slices.Equal(bodies, plainBodies(bulk.ready("default"))), "the bodies have changed")
	require.Equal(t, uint64(2), empty.put("").Seq)
}
