package itests

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/natstest"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// steadyPublisher keeps a window of puts in flight with a plain connection, and sends none again.
type steadyPublisher struct {
	t      *testing.T
	window chan struct{}
	stop   func()

	mu sync.Mutex
	// answers has those of each put so far. A refusal is a zero.
	answers [][]uint64
	stored  int
}

func startSteadyPublisher(t *testing.T, url string, subjects ...string) *steadyPublisher {
	conn, p := Connect(t, url), &steadyPublisher{t: t, window: make(chan struct{}, 64)}
	inbox := conn.NewInbox() + "."
	_, err := conn.Subscribe(inbox+"*", func(m *nats.Msg) {
		number, _ := strconv.Atoi(m.Subject[len(inbox):])
		p.note(number, m.Data)
	})
	require.NoError(t, err)
	stopping := make(chan struct{})
	var running sync.WaitGroup
	p.stop = sync.OnceFunc(func() { close(stopping); running.Wait() })
	t.Cleanup(p.stop)
	running.Go(func() {
		for number := range 1_000_000 {
			select {
			case p.window <- struct{}{}:
			case <-stopping:
				return
			}
			p.mu.Lock()
			p.answers = append(p.answers, nil)
			p.mu.Unlock()
			// One that is not sent shows as unanswered.
			_ = conn.PublishMsg(&nats.Msg{Subject: subjects[number%len(subjects)], Reply: fmt.Sprint(inbox, number), Header: nats.Header{"A": {"b"}}})
			time.Sleep(50 * time.Microsecond) // the window must outlast a hand-over, so that puts meet each step of it
		}
	})
	return p
}

func (p *steadyPublisher) note(number int, answer []byte) {
	var reply wire.PutReply
	_ = json.Unmarshal(answer, &reply) // "no responders" has no body
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.answers[number] = append(p.answers[number], reply.Seq); len(p.answers[number]) == 1 {
		<-p.window
	}
	if reply.Seq != 0 {
		p.stored++
	}
}

func (p *steadyPublisher) counts() (sent, stored int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.answers), p.stored
}

func (p *steadyPublisher) awaitMore() {
	_, before := p.counts()
	Eventually(p.t, func() error {
		_, stored := p.counts()
		return Unless(stored > before+cap(p.window), "puts are not being stored")
	})
}

// finish requires that every put was answered, and that those which were stored were so once and in order.
// It returns how many were not stored.
func (p *steadyPublisher) finish() (refused int) {
	p.awaitMore()
	p.stop()
	Eventually(p.t, func() error {
		p.mu.Lock()
		defer p.mu.Unlock()
		for number, answers := range p.answers {
			if len(answers) == 0 {
				return fmt.Errorf("put %d of %d has no answer", number, len(p.answers))
			}
		}
		return nil
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	last := uint64(0)
	for number, answers := range p.answers {
		seqs := slices.DeleteFunc(answers, func(seq uint64) bool { return seq == 0 })
		require.LessOrEqual(p.t, len(seqs), 1, "put %d was stored twice", number)
		if len(seqs) == 0 {
			refused++
			continue
		}
		require.Greater(p.t, seqs[0], last, "put %d has overtaken another", number)
		last = seqs[0]
	}
	return refused
}

func TestPutsThatMeetAHandOverAreStoredOnceAndInOrder(t *testing.T) {
	for name, options := range map[string]func(*testing.T) []Option{
		"embedded": func(*testing.T) []Option { return nil },
		"existing": func(t *testing.T) []Option { return []Option{ExternalNATS(natstest.Start(t, "").ClientURL())} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := Start(t, 3, options(t)...)
			c.CreateQueue("jobs", `{"subjects":["jobs.>"]}`)
			first := c.Primary("jobs")
			others := c.Except(first)
			p := startSteadyPublisher(t, others[0].URL(), "hf.put.jobs", "jobs.a")
			for _, to := range []*Node{others[0], others[1], first} {
				p.awaitMore()
				c.transfer(c.PartitionOf("jobs"), to)
			}
			p.awaitMore()
			c.Stop(first)
			// A put is refused if it was on its way into the log just as a hand-over began.
			const handOvers = 4
			refused := p.finish()
			require.LessOrEqual(t, refused, handOvers)
			sent, _ := p.counts()
			require.EqualValues(t, sent-refused, c.Info("jobs").Messages)
		})
	}
}

func TestAHeldPutIsRefusedIfTheSuccessorNeverAsksForIt(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("jobs", "{}")
	id, old := c.PartitionOf("jobs"), c.Primary("jobs")
	next := c.Except(old)[0]
	release := c.stallHandOver(id, next)

	// On a slow machine the old primary may have stopped listening already.
	if err := plainRequest(c.Conn, &nats.Msg{Subject: "hf.put.jobs"}, nil); !errors.Is(err, nats.ErrNoResponders) {
		requireRefusal(t, err, wire.CodeNotPrimary, "changing its primary")
	}
	release()
	require.EqualValues(t, 1, c.Put("jobs", "first"))
}

func TestAQueueAnswersNothingButItsOwnSubjects(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	c.CreateQueue("status", "{}")
	require.EqualValues(t, 1, c.Put("status", "a"))
	require.NotEmpty(t, c.Status().Partitions)
	requireRefusal(t, plainRequest(c.Conn, &nats.Msg{Subject: "hf.fetch.status"}, nil), wire.CodeUnknownOperation, "must name a group")
	require.EqualValues(t, 1, c.Info("status").Messages)
}

func TestAPrimaryOfManyQueuesServesThemAllFromItsStart(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks(), Partitions(2))
	c.createQueues(560)
	queues := c.QueuePerPartition("{}")
	moved, stays := queues[0], queues[1]
	next := c.Except(c.Primary(moved), c.Primary(stays))[0]
	via := c.Except(next)[0].URL()
	toMoved, toStays := startSteadyPublisher(t, via, "hf.put."+moved), startSteadyPublisher(t, via, "hf.put."+stays)
	toMoved.awaitMore()
	c.transfer(c.PartitionOf(moved), next)
	require.Len(t, c.Take(moved, wire.DefaultGroup, 1), 1)

	// The primary answers for a missing queue while it listens for all, and NATS does afterwards.
	conn := Connect(t, via)
	for deadline := time.Now().Add(Patience); ; {
		reply, err := conn.Request("hf.put.missing", nil, time.Second)
		if errors.Is(err, nats.ErrNoResponders) {
			break
		}
		// One that meets the end of the wildcards may be lost.
		if !errors.Is(err, nats.ErrTimeout) {
			require.NoError(t, err)
			requireRefusal(t, wire.ReplyError(reply.Data), wire.CodeNotPrimary, "missing")
		}
		require.True(t, time.Now().Before(deadline), "the wildcards have not ended")
	}
	require.LessOrEqual(t, toMoved.finish(), 1)
	require.Zero(t, toStays.finish())
	c.Put("q0-0", "after")
}

func TestAPutThatEqualsAHandedOverOneIsNotDropped(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("jobs", "{}")
	id, next := c.PartitionOf("jobs"), c.Except(c.Primary("jobs"))[0]
	answers, err := c.Conn.SubscribeSync(c.Conn.NewInbox())
	require.NoError(t, err)
	putBoth := func() {
		require.NoError(t, c.Conn.Publish("hf.put.jobs", []byte("tick")))
		require.NoError(t, c.Conn.PublishRequest("hf.put.jobs", answers.Subject, []byte("tick")))
		require.NoError(t, c.Conn.Flush())
	}
	awaitAnswer := func() (stored uint64) {
		answer, err := answers.NextMsg(Patience)
		if errors.Is(err, nats.ErrNoResponders) {
			return 0
		}
		require.NoError(t, err)
		if wire.ReplyError(answer.Data) != nil {
			return 0
		}
		return 1
	}
	release := c.stallHandOver(id, next)
	putBoth()
	release()
	awaitAnswer()
	c.transfer(id, next)

	before := c.Put("jobs", "before")
	putBoth()
	stored := awaitAnswer()
	require.Equal(t, before+stored+2, c.Put("jobs", "after"))
}

func TestPutsThatWaitForTheLogWhenAHandOverBeginsAreStoredInOrder(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, MemDisks(), Partitions(1))
	c.CreateQueue("jobs", "{}")
	c.CreateQueue("other", "{}")
	c.Put("other", "with two queues in use, few puts go into the log at once")
	id, old := c.PartitionOf("jobs"), c.Primary("jobs")
	next, other := c.Except(old)[0], c.Except(old)[1]
	awaitReplica(next, id, func(stats storagemgr.ReplicaStats) bool { return stats.CaughtUp })
	releaseNext := next.stall(func(op vfs.Op) bool { return next.inStore(id, op.Path) })
	releaseOther := other.stall(func(op vfs.Op) bool { return other.inStore(id, op.Path) })

	const count = 48
	answers, err := c.Conn.SubscribeSync(c.Conn.NewInbox() + ".*")
	require.NoError(t, err)
	inbox := strings.TrimSuffix(answers.Subject, "*")
	for i := range count {
		require.NoError(t, c.Conn.PublishRequest("hf.put.jobs", fmt.Sprint(inbox, i+1), make([]byte, 64<<10)))
	}
	// This is refused with no commit, after the others have been taken.
	requireRefusal(t, plainRequest(c.Conn, &nats.Msg{Subject: "hf.putbatch.jobs", Data: []byte("?")}, nil), wire.CodeUnknownVersion, "version")
	require.NoError(t, old.Parts().Ledger.TransferPrimary(t.Context(), id, next.Name))
	releaseNext()
	releaseOther()
	for range count {
		answer, err := answers.NextMsg(Patience)
		require.NoError(t, err)
		require.NoError(t, wire.ReplyError(answer.Data))
		var reply wire.PutReply
		require.NoError(t, json.Unmarshal(answer.Data, &reply))
		require.Equal(t, fmt.Sprint(inbox, reply.Seq), answer.Subject)
	}
}

func TestAConnectionThatAnExistingNATSStillBelievesInTakesNoPuts(t *testing.T) {
	t.Parallel()
	existing := natstest.Start(t, "")
	c := Start(t, 3, MemDisks(), Partitions(1), ExternalNATS(existing.ClientURL()))
	c.createQueues(260)
	c.CreateQueue("jobs", "{}")
	c.transfer(c.PartitionOf("jobs"), c.Except(c.Primary("jobs"))[0])

	// This stands for the primary's connection from before it reconnected.
	stale := Connect(t, existing.ClientURL())
	subs, err := existing.Subsz(&server.SubszOptions{Subscriptions: true, Test: "hf.put.jobs"})
	require.NoError(t, err)
	require.NotEmpty(t, subs.Subs)
	for _, sub := range subs.Subs {
		_, err := stale.QueueSubscribeSync(sub.Subject, sub.Queue)
		require.NoError(t, err)
	}
	require.NoError(t, stale.Flush())
	for range 20 {
		require.NoError(t, plainRequest(c.Conn, &nats.Msg{Subject: "hf.put.jobs"}, nil))
	}
}

// stallHandOver returns once the successor has the lease. It cannot become active until release is called.
func (c *Cluster) stallHandOver(id cluster.PartitionID, next *Node) (release func()) {
	awaitReplica(next, id, func(stats storagemgr.ReplicaStats) bool { return stats.CaughtUp })
	lease := c.Assignment(id).Lease
	release = next.stall(func(op vfs.Op) bool { return next.inStore(id, op.Path) })
	Eventually(c.t, func() error {
		err := next.Parts().Ledger.TransferPrimary(c.t.Context(), id, next.Name)
		return Unless(c.Assignment(id).Lease > lease, "the lease is as it was: %v", err)
	})
	return release
}

func (c *Cluster) createQueues(count int) {
	const workers = 20
	var creating sync.WaitGroup
	for worker := range workers {
		creating.Go(func() {
			for i := range count / workers {
				if err := c.Admin(wire.OpQueueCreate, "{}", nil, fmt.Sprint("q", worker, "-", i)); err != nil {
					c.t.Error(err)
				}
			}
		})
	}
	creating.Wait()
}
