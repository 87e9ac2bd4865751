package peernet

import (
	"bytes"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
)

func encodedChunks(t testing.TB, data []byte, capacity int) [][]byte {
	var chunks [][]byte
	for m := newOutgoing(7, cluster.TopicPartitionBulk, [][]byte{data}); m.offset < m.size; {
		c, _ := m.cut(capacity)
		c.from = "a"
		raw, err := c.appendTo(nil)
		require.NoError(t, err)
		chunks = append(chunks, raw)
	}
	return chunks
}

func feed(t *testing.T, a *assembler, now time.Time, chunks ...[]byte) (messages []string) {
	for _, raw := range chunks {
		c, data, err := parseChunk(raw)
		require.NoError(t, err)
		if whole, _ := a.add(c, data, now); whole != nil {
			messages = append(messages, string(whole))
		}
	}
	return messages
}

func TestLostChunksNeverSpliceTwoMessages(t *testing.T) {
	x, y := encodedChunks(t, []byte("aabbcc"), 2), encodedChunks(t, []byte("ddeeff"), 2)
	a, now := newAssembler(maxPartialBytes), time.Now()
	require.Empty(t, feed(t, a, now, x[0], y[1], y[2]))
	require.Empty(t, feed(t, a, now, x[0], x[2], x[1]))
	require.Equal(t, []string{"ddeeff"}, feed(t, a, now, x[0], x[1], y[0], y[1], y[2]))
	require.Zero(t, a.cost)
}

func TestPartialMessagesAreBoundedAndExpire(t *testing.T) {
	chunks := encodedChunks(t, make([]byte, 3000), 1000)
	a, now := newAssembler(2*(1000+pieceCost)), time.Now()
	require.Empty(t, feed(t, a, now, chunks...))
	require.Empty(t, a.partials)

	feed(t, a, now, chunks[0])
	a.expire(now.Add(partialLifetime))
	require.Len(t, a.partials, 1)
	a.expire(now.Add(partialLifetime + 1))
	require.Empty(t, a.partials)
	require.Zero(t, a.cost)
}

func TestStalledPeersQueueIsGivenUp(t *testing.T) {
	o, now := newOutbox(limits{queue: 1 << 20, window: 1000}), time.Now()
	for range 3 {
		require.NoError(t, o.add("a", newOutgoing(7, cluster.TopicLedger, [][]byte{make([]byte, 1000)})))
	}
	first, ok := o.next(4096)
	require.True(t, ok)
	_, ok = o.next(4096)
	require.False(t, ok)
	o.credit("a", first.credit+1)
	require.Equal(t, []stall{{node: "a", credit: first.credit}}, o.stalls(now), "credit for more than was sent counts for nothing")
	require.Equal(t, []stall{{node: "a", credit: first.credit, dropped: 2}}, o.stalls(now.Add(stallLifetime+1)))
	require.Empty(t, o.waiting)
}

func FuzzChunks(f *testing.F) {
	seed := encodedChunks(f, []byte("hello, peer"), 6)
	f.Add(seed[0], seed[1])
	f.Add(encodedChunks(f, []byte("whole"), 6)[0], []byte{Version, 255})
	f.Fuzz(func(t *testing.T, first, second []byte) {
		a := newAssembler(1 << 20)
		for _, raw := range [][]byte{first, second} {
			c, data, err := parseChunk(raw)
			if err != nil {
				continue
			}
			c.data = [][]byte{data}
			again, err := c.appendTo(nil)
			require.NoError(t, err)
			same, sameData, err := parseChunk(again)
			require.NoError(t, err)
			require.True(t, bytes.Equal(data, sameData))
			c.data = nil
			require.Equal(t, c, same)
			if c.size == 0 {
				continue
			}
			if whole, _ := a.add(c, data, time.Time{}); whole != nil {
				require.Len(t, whole, c.size)
			}
			require.LessOrEqual(t, a.cost, len(first)+len(second)+2*pieceCost)
		}
	})
}
