package itests

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
)

// traffic puts to a queue and consumes from it, and notes how far each has come.
// A message's body follows from its sequence number.
type traffic struct {
	mu sync.Mutex
	// Those up to acknowledged are stored. None after handled has been confirmed.
	acknowledged, handled uint64
}

func trafficBody(queue string, seq uint64) string { return Body(fmt.Sprint(queue, seq), 1000) }

func (tr *traffic) marks() (acknowledged, handled uint64) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.acknowledged, tr.handled
}

func (tr *traffic) raise(mark *uint64, to uint64) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	*mark = max(*mark, to)
}

// step puts some messages and confirms fewer.
func (tr *traffic) step(ctx context.Context, c *client.Client, producer *client.Producer, queue string, puts uint64) error {
	last, _ := tr.marks()
	for i := range puts {
		if _, err := producer.PutAsync(ctx, client.Message{Body: []byte(trafficBody(queue, last+1+i))}); err != nil {
			return err
		}
	}
	if err := producer.Flush(ctx); err != nil {
		return err
	}
	tr.raise(&tr.acknowledged, last+puts)
	return c.Consume(ctx, queue, func(_ context.Context, d *client.Delivery) error {
		tr.raise(&tr.handled, d.Seq)
		return nil
	}, client.ConsumeOptions{Limit: 2})
}

// tripwire relays one client's connection to a node. The first time that the client
// sends a given text, it runs a function before the node gets that text.
type tripwire struct {
	text string
	trip func()
	// sent is all that the client has sent.
	sent []byte
}

func (w *tripwire) Write(data []byte) (int, error) {
	tripped := bytes.Contains(w.sent, []byte(w.text))
	w.sent = append(w.sent, data...)
	if !tripped && bytes.Contains(w.sent, []byte(w.text)) {
		w.trip()
	}
	return len(data), nil
}

// relay returns the URL for the client.
func (w *tripwire) relay(t *testing.T, to *Node) (url string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	var copying sync.WaitGroup
	copying.Go(func() {
		client, err := listener.Accept()
		if !assert.NoError(t, err) {
			return
		}
		node, err := net.Dial("tcp", to.listen)
		if !assert.NoError(t, err) {
			assert.NoError(t, client.Close())
			return
		}
		// Each copy ends when either side hangs up, which is no failure.
		copying.Go(func() { _, _ = io.Copy(client, node) })
		_, _ = io.Copy(io.MultiWriter(w, node), client)
		assert.NoError(t, errors.Join(client.Close(), node.Close()))
	})
	t.Cleanup(func() {
		assert.NoError(t, listener.Close())
		copying.Wait()
	})
	return "nats://" + listener.Addr().String()
}

func TestBackupUnderLoadRestoresIntoAClusterOfAnotherSize(t *testing.T) {
	commandBinary(t) // building it does not count against the load's time
	source := Start(t, 3, Partitions(2))
	queues := source.QueuePerPartition("")
	c := newClient(t, Connect(t, source.URLs()))

	loaded, stop := context.WithTimeout(t.Context(), Patience)
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	traffics := map[string]*traffic{}
	for _, queue := range queues {
		tr := &traffic{}
		traffics[queue] = tr
		producer, err := c.Producer(queue, client.ProducerOptions{})
		require.NoError(t, err)
		require.NoError(t, tr.step(t.Context(), c, producer, queue, 3000))
		load.Go(func() {
			for going := true; going; {
				going = assert.NoError(t, tr.step(t.Context(), c, producer, queue, 3)) && loaded.Err() == nil
			}
		})
	}

	// The first page is asked for once partition 0 is captured. Its primary stops before it hears.
	before := map[string]uint64{}
	for queue, tr := range traffics {
		before[queue], _ = tr.marks()
	}
	primary, path := source.Primary(queues[0]), filepath.Join(t.TempDir(), "backup")
	trap := &tripwire{text: wire.DefaultPrefix.Admin(wire.OpBackupRead), trip: func() { source.Stop(primary) }}
	other := source.Except(primary)[0]
	observer := source.Via(other.URL()).Conn
	opens, err := observer.SubscribeSync(wire.DefaultPrefix.Admin(wire.OpBackupOpen))
	require.NoError(t, err)
	require.NoError(t, observer.Flush())
	require.Contains(t, newShell(t, trap.relay(t, other)).run("backup --timeout 1m", path), "Saved 2 queues")
	require.False(t, primary.Running())
	for range 2 {
		open, err := opens.NextMsg(Patience)
		require.NoError(t, err)
		require.JSONEq(t, `{"partition":0}`, string(open.Data), "partition 0 is captured twice")
	}
	handled := map[string]uint64{}
	for queue, tr := range traffics {
		_, handled[queue] = tr.marks()
	}
	stop()
	load.Wait()

	target := Start(t, 1, Partitions(3))
	sh := newShell(t, target.URLs())
	require.Contains(t, sh.run("restore", path), "Restored 2 queues")
	for _, queue := range queues {
		restored := map[uint64]bool{}
		for _, m := range printed[printedMessage](sh, "get --wait 0 "+queue) {
			require.Equal(t, trafficBody(queue, m.Seq), m.Body)
			require.False(t, restored[m.Seq])
			restored[m.Seq] = true
		}
		require.Less(t, handled[queue], before[queue])
		for seq := handled[queue] + 1; seq <= before[queue]; seq++ {
			require.True(t, restored[seq], "%s lacks seq %d", queue, seq)
		}
		require.False(t, restored[1] || restored[2], "these were confirmed before the backup")
	}
}

func TestRestoreKeepsEveryGroupsPositionAndRefusesBadFiles(t *testing.T) {
	source, target := Start(t, 1), Start(t, 3, Partitions(2))
	from, to := newShell(t, source.URLs()), newShell(t, target.URLs())
	from.run("queue create empty --subjects e.> --max-age 7d")
	from.run("queue create jobs --groups a,b --max-deliveries 1")
	from.typing("1\n2\n3\n").run("put jobs --id line --key k")
	from.run("put jobs 4 --delay 1h")
	from.run("get jobs --group a --count 2")
	from.run("work jobs --group b --count 1 -- false")
	from.run("group pause jobs b")

	folder := t.TempDir()
	path := filepath.Join(folder, "backup")
	require.Contains(t, from.run("backup", path), "Saved 2 queues with 4 messages")
	require.Contains(t, from.fails(2, "backup", path), "replace the file")
	from.run("backup --yes", path)
	require.Contains(t, from.fails(1, "backup", filepath.Join(folder, "missing", "backup")), "no such file")
	require.Contains(t, from.fails(1, "restore", path), "already has 2 of the backup's queues: empty, jobs")

	whole, err := os.ReadFile(path)
	require.NoError(t, err)
	flipped := bytes.Clone(whole)
	flipped[len(whole)-20] ^= 1
	for want, data := range map[string][]byte{"cut off": whole[:len(whole)-8], "damaged": flipped, "not a Holdfast backup": []byte("hello")} {
		bad := filepath.Join(folder, "bad")
		require.NoError(t, os.WriteFile(bad, data, 0o600))
		require.Contains(t, to.fails(1, "restore", bad), want)
		// Not even an unfinished queue, which a list would not show.
		require.ErrorIs(t, target.Admin(wire.OpQueueDelete, "", nil, "empty"), wire.CodeNoQueue)
	}

	// An interrupted restore leaves a queue unfinished, which the next replaces.
	first := whole[len("holdfast backup\n")+1:]
	page := first[4 : 4+binary.LittleEndian.Uint32(first)]
	unfinished, err := wire.DecodeBackupPage(page)
	require.NoError(t, err)
	target.MustAdmin(wire.OpRestorePage, string(page), nil, unfinished.Queue)
	require.Contains(t, to.run("restore", path), "Restored 2 queues with 4 messages")

	placeless := func(info wire.QueueInfo) wire.QueueInfo {
		info.Partition, info.Primary = 0, ""
		for i := range info.Groups {
			info.Groups[i].OldestAge = 0
		}
		return info
	}
	for _, queue := range []string{"empty", "jobs"} {
		require.Equal(t, placeless(source.Info(queue)), placeless(target.Info(queue)))
	}
	require.Equal(t, printed[printedMessage](from, "dead list jobs --group b"), printed[printedMessage](to, "dead list jobs --group b"))
	require.Contains(t, to.run("put jobs again --id line-3"), "Already in jobs as seq 3")
	require.Contains(t, to.run("put jobs 5"), "seq 5")
	require.Equal(t, "3\n5\n", to.run("get jobs --group a --wait 0"))
}
