package itests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

// rejoin waits for a queue's primary, and returns the queue on a connection to it.
func (q plainQueue) rejoin(c *Cluster) plainQueue {
	q.t.Helper()
	q.conn = c.Via(c.Node(cluster.NodeID(c.Info(q.name).Primary)).URL()).Conn
	return q
}

// arrangeEverything leaves a queue with a message in each state. It returns the one in flight.
func arrangeEverything(t *testing.T, c *Cluster) (plainQueue, *nats.Msg) {
	q := newPlainQueue(t, c.Conn, `{"subjects":["kept.>"],"ack_wait":"1h","dedup_window":"1h","max_messages":8,
		"groups":[{"name":"g","backoff":["1h"]},"paused"]}`)
	require.NoError(t, q.admin("group.pause", "", nil, "paused"))
	q.put("confirmed", "Nats-Msg-Id", "id")
	q.putAll("dead", "backing off")
	q.put("in flight", "Holdfast-Key", "k")
	m := q.ready("g")
	q.say(m[0], "+ACK")
	q.say(m[1], "+TERM poison")
	q.say(m[2], "-NAK")
	q.put("blocked", "Holdfast-Key", "k")
	q.put("delayed", "Holdfast-Delay", "1h")
	require.NoError(t, plainRequest(c.Conn, &nats.Msg{Subject: "kept.x", Header: nats.Header{"A": {"b"}}, Data: []byte("ready")}, nil))
	return q, m[3]
}

// checkEverything checks, and uses up, what arrangeEverything left.
func checkEverything(q plainQueue, inFlight *nats.Msg) {
	t := q.t
	q.awaitGroup(wire.GroupInfo{Name: "paused", Paused: true, Ready: 5, Delayed: 1, Blocked: 1})
	require.Empty(t, q.ready("paused"))
	dead := q.page("dead.list", "", "g").Messages
	require.Len(t, dead, 1)
	require.Equal(t, []string{"dead", "poison"}, []string{string(dead[0].Body), dead[0].Reason})

	ready := q.ready("g")
	if inFlight == nil {
		inFlight, ready = ready[0], ready[1:]
	}
	require.Equal(t, "in flight", string(inFlight.Data))
	require.Equal(t, []string{"ready"}, plainBodies(ready))
	require.Equal(t, []string{"7", "kept.x", "b"},
		[]string{ready[0].Header.Get("Holdfast-Seq"), ready[0].Header.Get("Holdfast-Subject"), ready[0].Header.Get("A")})
	q.awaitGroup(wire.GroupInfo{Name: "g", InFlight: 2, Delayed: 2, Blocked: 1, Dead: 1})
	q.say(inFlight, "+ACK")
	require.Equal(t, []string{"blocked"}, plainBodies(q.ready("g")))

	require.Equal(t, wire.PutReply{Queue: q.name, Seq: 1, Duplicate: true}, q.put("", "Nats-Msg-Id", "id"))
	var reply wire.PutReply
	require.NoError(t, plainRequest(q.conn, &nats.Msg{Subject: "kept.y"}, &reply))
	require.Equal(t, uint64(8), reply.Seq)
	_, err := q.tryPut("")
	requireRefusal(t, err, wire.CodeQueueFull, "max_messages")
}

// churn passes bytes through a queue of its own, confirming everything.
func churn(t *testing.T, conn *nats.Conn, size int) {
	q, body := newPlainQueue(t, conn, ""), strings.Repeat("c", 32<<10)
	for ; size > 0; size -= 8 * len(body) {
		for range 7 {
			require.NoError(t, conn.Publish("hf.put."+q.name, []byte(body)))
		}
		q.put(body)
		for _, m := range q.ready("default") {
			require.NoError(t, m.Ack())
		}
	}
	q.awaitGroup(wire.GroupInfo{Name: "default"})
}

// awaitSmallLogs waits until no node's copy of partition 0 takes more than size.
func awaitSmallLogs(t *testing.T, c *Cluster, size int64) {
	Eventually(t, func() error {
		for _, n := range c.Nodes {
			var total int64
			replica, open := n.Parts().Manager.Replica(0)
			if !open {
				return fmt.Errorf("%s has no replica", n.Name)
			}
			for _, extent := range replica.Extents() {
				total += extent.Bytes
			}
			if total > size {
				return fmt.Errorf("the log of %s takes %d bytes", n.Name, total)
			}
		}
		return nil
	})
}

func TestEveryStateOfAMessageSurvives(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testing.T, *Cluster, *Node){
		"a failover":  func(_ *testing.T, c *Cluster, primary *Node) { c.Kill(primary) },
		"a hand-over": func(_ *testing.T, c *Cluster, primary *Node) { c.Stop(primary) },
		"a power cut": func(_ *testing.T, c *Cluster, _ *Node) {
			c.PowerCut(c.Nodes...)
			c.RestartAll()
		},
		"reclaiming, and new disks one by one": func(t *testing.T, c *Cluster, _ *Node) {
			churn(t, c.Conn, 4<<20)
			awaitSmallLogs(t, c, 1<<20)
			for _, n := range c.Nodes {
				c.Wipe(n)
				c.RestartAll()
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := Start(t, 3, MemDisks())
			q, inFlight := arrangeEverything(t, c)
			fault(t, c, c.Node(cluster.NodeID(q.info().Primary)))
			checkEverything(q.rejoin(c), inFlight)
		})
	}
}

func TestAWaitingFetchIsToldThatItsQueueHasMoved(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("q", "")
	successor := c.Replicas("q")[0]
	q := plainQueue{t, c.Conn, "q"}
	waiting := q.ask("default", `{"wait":"1h"}`)
	require.Empty(t, q.ready("default"))
	c.MustAdmin(wire.OpPartitionTransfer, fmt.Sprintf(`{"partition":0,"to":%q}`, successor.Name), nil)
	_, end := q.collect(waiting, 1)
	require.Equal(t, "moved", end.Header.Get("Holdfast-End"))
}

func TestEveryTenthMessageIsNeverConfirmed(t *testing.T) {
	t.Parallel()
	const messages, limit = 200, 3
	c := Start(t, 3)
	c.CreateQueue("q", fmt.Sprintf(`{"ack_wait":"1s","max_deliveries":%d}`, limit))
	for i := range messages {
		c.Put("q", fmt.Sprint(i+1))
	}
	primary, seen, killed := c.Primary("q"), map[uint64]int{}, false
	users := c.Via(c.Replicas("q")[0].URL())
	Eventually(t, func() error {
		deliveries, err := users.Fetch("q", "default", 50, 100*time.Millisecond)
		require.NoError(t, err)
		var confirm []Delivery
		for _, d := range deliveries {
			seen[d.Seq]++
			if d.Seq%10 != 0 {
				confirm = append(confirm, d)
			} else if d.Deliveries == limit && !killed {
				c.Kill(primary)
				killed = true
			}
		}
		Eventually(t, func() error { return users.TryConfirm(confirm...) })
		g := users.Info("q").Groups[0]
		return Unless(g.Ready+g.InFlight == 0, "the group has %+v", g)
	})
	require.True(t, killed)

	q := plainQueue{t, users.Conn, "q"}
	dead := q.page("dead.list", "", "default").Messages
	require.Len(t, dead, messages/10)
	require.Equal(t, uint64(messages/10), q.info().Messages)
	for i, m := range dead {
		require.Equal(t, fmt.Sprint(10*(i+1)), string(m.Body))
		require.Equal(t, uint32(limit), m.Deliveries)
		require.Contains(t, m.Reason, "max_deliveries")
		require.LessOrEqual(t, seen[m.Seq], limit)
	}
	c.RestartAll()
	require.Equal(t, messages/10, q.count("dead.retry", `{"all":true}`, "default"))
	c.Audit()
}

func TestOneMessageStaysUnconfirmedWhileManyPass(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("old", `{"ack_wait":"1h"}`)
	c.Put("old", "the old one")
	held := c.Take("old", "default", 1)[0]
	// A dense backlog is carried too, once it holds more than its own size in place.
	c.CreateQueue("dense", "")
	c.Fill("dense", "m", 500, 2000)

	for range 2 {
		churn(t, c.Conn, 8<<20)
		awaitSmallLogs(t, c, 3<<20)
	}
	c.Kill(c.Nodes...)
	c.RestartAll()
	plainQueue{t, c.Conn, "old"}.rejoin(c).say(held.Msg, "-NAK")
	again := c.Take("old", "default", 1)[0]
	require.Equal(t, []string{"the old one", held.Msg.Header.Get("Holdfast-Time"), "2"},
		[]string{again.Body, again.Msg.Header.Get("Holdfast-Time"), again.Msg.Header.Get("Holdfast-Deliveries")})
	require.NoError(t, c.Confirm(again))
	c.Audit()
}

func TestAQueueIsDrainedAndReclaimedThenTwoPowerCutsThenAPut(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks())
	c.CreateQueue("q", "")
	c.Fill("q", "m", 100, 20_000)
	require.Len(t, c.Drain("q", "default"), 100)
	awaitSmallLogs(t, c, 256<<10)
	for range 2 {
		c.PowerCut(c.Nodes...)
		c.RestartAll()
	}
	require.Equal(t, uint64(101), c.Put("q", "after"))
	require.Equal(t, []string{"after"}, c.Drain("q", "default"))
	c.Audit()
}

// rot flips a bit in a node's copy of a body.
func rot(t *testing.T, n *Node, body string) {
	for _, file := range n.Mem.Files() {
		if !strings.HasPrefix(file.Path, n.StoreDir(0)+string(filepath.Separator)) {
			continue
		}
		f, err := n.Mem.Open(file.Path)
		require.NoError(t, err)
		content, err := io.ReadAll(io.NewSectionReader(f, 0, file.Size))
		require.NoError(t, errors.Join(err, f.Close()))
		if at := bytes.Index(content, []byte(body)); at >= 0 {
			require.NoError(t, n.Mem.FlipBit(file.Path, int64(at), 0))
			return
		}
	}
	require.Fail(t, "the body is not on the disk", n.Name)
}

func TestADamagedBodyIsNeverDelivered(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks())
	c.CreateQueue("q", "")
	q := plainQueue{t, c.Conn, "q"}
	q.putAll("before", "rots on the primary", "rots everywhere", "after")
	c.AwaitWhole(0)
	rot(t, c.Primary("q"), "rots on the primary")
	for _, n := range c.Nodes {
		rot(t, n, "rots everywhere")
	}
	for _, want := range []string{"before", "rots on the primary", "after"} {
		m := q.next("default")
		require.Equal(t, want, string(m.Data))
		require.Equal(t, 1, plainCount(m))
		q.say(m, "+ACK")
	}
	require.Empty(t, q.ready("default"))
	require.Equal(t, uint64(1), q.info().Messages)
	requireRefusal(t, q.admin("queue.peek", "", nil), wire.CodeDamaged, "damaged")
}

// The first disk to fill may be the primary's, which then hands over.
func TestAFullDiskPinnedByOneMessageIsFreedUnaided(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks())
	c.CreateQueue("old", "")
	c.CreateQueue("busy", "")
	c.Put("old", "pins the log")
	for _, n := range c.Nodes {
		n.Mem.SetCapacity(n.Mem.Used() + 2<<20)
	}
	tries := 0
	Eventually(t, func() error {
		tries++
		err := c.BrieflyTryPut("busy", Body(fmt.Sprint(tries), 20_000))
		return Unless(errors.Is(err, wire.CodeNoRoom), "put %d: %v", tries, err)
	})
	require.NotEmpty(t, c.Drain("busy", "default"))
	c.Put("busy", Body("room again", 20_000))
	require.Equal(t, []string{"pins the log"}, c.Drain("old", "default"))
	c.Audit()
}
