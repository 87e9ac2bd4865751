package itests

import (
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/memnet"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// The stories that need every order of a few messages are scripted in package sim.

func TestAPutCompletesWhenKilledReplicasReturnWithNoMoreTraffic(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Tuned(func(tuning *storagemgr.Tuning) {
		// The primary must not be replaced: a new one would send a new advisory.
		tuning.AppendTimeout, tuning.Patience = Patience, Patience
	}))
	c.CreateQueue("orders", `{"groups":["billing","shipping"]}`)
	primary, replicas := c.Primary("orders"), c.Replicas("orders")
	lease, users := c.Assignment(0).Lease, c.Via(primary.URL())
	c.Kill(replicas...)

	before := primary.Replica(0).Last.Index
	put := users.PutAsync("orders", "waits for a majority")
	awaitReplica(primary, 0, func(s storagemgr.ReplicaStats) bool { return s.Last.Index > before })
	early, err := users.Fetch("orders", "billing", 1, 200*time.Millisecond)
	require.NoError(t, err)
	require.Empty(t, early, "it was delivered from one disk")

	// Each replica is kept healing until one ACTIVE has reached it, and gets no other.
	for _, n := range replicas {
		n.OnReceive(when(func(p memnet.Packet) bool { return is[advisoryMessage](p) || is[planMessage](p) }, memnet.Hold))
	}
	c.Start(replicas...)
	for _, n := range replicas {
		awaitReplica(n, 0, inState(cluster.ReplicaHealing))
		advisory, err := n.Filter().Await(t.Context(), is[advisoryMessage])
		require.NoError(t, err)
		n.Filter().Inject(advisory)
	}
	require.True(t, put.Pending(), "it was acknowledged from one disk")
	for _, n := range replicas {
		n.OnReceive(when(is[advisoryMessage], memnet.Drop))
	}

	require.NoError(t, put.Wait())
	require.Equal(t, lease, c.Assignment(0).Lease)
	for _, group := range []string{"billing", "shipping"} {
		require.Equal(t, []string{"waits for a majority"}, users.Drain("orders", group))
	}
	c.AwaitAvailable(replicas...)
	c.Audit()
}

func TestAPutCompletesWhenFrozenReplicasThaw(t *testing.T) {
	t.Parallel()
	p := StartProcesses(t, 3, "--partitions", "1")
	p.CreateQueue("orders", `{"groups":["billing","shipping"]}`)
	primary := p.Primary("orders")
	users := p.Via(primary.URL())
	for _, n := range p.Except(primary) {
		n.Freeze()
	}

	put := users.PutAsync("orders", "waits for a majority")
	Eventually(t, func() error { return Unless(primary.Ready() != nil, "the primary has not noticed") })
	early, err := users.Fetch("orders", "billing", 1, 200*time.Millisecond)
	require.NoError(t, err)
	require.Empty(t, early, "it was delivered from one disk")
	require.True(t, put.Pending(), "it was acknowledged from one disk")

	for _, n := range p.Except(primary) {
		n.Thaw()
	}
	require.NoError(t, put.Wait())
	for _, group := range []string{"billing", "shipping"} {
		require.Equal(t, []string{"waits for a majority"}, users.Drain("orders", group))
	}
	p.Audit()
}

func TestAPutPastItsDeadlineIsToldThatItsOutcomeIsUnknown(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Tuned(func(tuning *storagemgr.Tuning) { tuning.AppendTimeout = time.Second }))
	c.CreateQueue("orders", "")
	users := c.Via(c.Primary("orders").URL())
	c.Kill(c.Replicas("orders")...)

	require.ErrorIs(t, users.TryPut("orders", "in doubt"), wire.CodeOutcomeUnknown)

	c.RestartAll()
	require.Equal(t, uint64(1), users.Put("orders", "in doubt"))
	require.Equal(t, []string{"in doubt"}, users.Drain("orders", "default"))
	c.Audit()
}

func TestAHealingReplicaKeepsTheLatestAdvisoryOfItsPrimary(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("orders", "")
	c.transfer(0, c.Replicas("orders")[0]) // so that there is an old lease
	primary, replicas := c.Primary("orders"), c.Replicas("orders")
	healing, bystander := replicas[0], replicas[1]
	a := c.Assignment(0)
	advise := func(from *Node, lease cluster.LeaseID, serial uint64, status advisories.Status) {
		healing.Filter().Inject(forgeAdvisory(from, lease, serial, status == advisories.Active))
	}

	for round, order := range [][]uint64{{1, 2, 3}, {1, 3, 2}, {2, 1, 3}, {2, 3, 1}, {3, 1, 2}, {3, 2, 1}} {
		c.Kill(healing)
		c.Put("orders", fmt.Sprint("missed ", round))
		healing.OnReceive(when(func(p memnet.Packet) bool { return is[advisoryMessage](p) || is[planMessage](p) }, memnet.Drop))
		c.Start(healing)
		awaitReplica(healing, 0, inState(cluster.ReplicaHealing))

		advise(primary, a.Lease-1, 9, advisories.Passive)
		advise(bystander, a.Lease, 9, advisories.Passive)
		for _, serial := range order {
			advise(primary, a.Lease, serial, []advisories.Status{1: advisories.Active, 2: advisories.Passive, 3: advisories.Active}[serial])
		}
		healing.OnReceive(when(is[advisoryMessage], memnet.Drop))

		// Only a replica whose store has an active primary can catch up.
		awaitReplica(healing, 0, func(s storagemgr.ReplicaStats) bool { return s.CaughtUp })
		require.Equal(t, uint64(2), healing.Replica(0).AdvisoriesDropped)
	}
	require.Equal(t, a.Lease, c.Assignment(0).Lease)
	healing.OnReceive(nil)
	c.Audit()
}

func TestAStoreTakesNoFramesFromAPrimaryThatHasGonePassive(t *testing.T) {
	t.Parallel()
	c := Start(t, 3)
	c.CreateQueue("orders", "")
	primary, replica := c.Primary("orders"), c.Replicas("orders")[0]
	c.Put("orders", "while active")
	c.AwaitWhole(0)

	// The replica alone hears PASSIVE, and the primary's ACTIVE goes on being repeated.
	passive := forgeAdvisory(primary, c.Assignment(0).Lease, 99, false)
	replica.OnSend(when(is[logStatusMessage], memnet.Hold))
	replica.OnReceive(when(is[liveMessage], memnet.Hold))
	c.Put("orders", "late")
	frames, err := replica.Filter().Await(t.Context(), func(p memnet.Packet) bool {
		_, frames := split(p)
		return is[liveMessage](p) && len(frames) > 0
	})
	require.NoError(t, err)
	last := replica.Replica(0).Last
	replica.Filter().Inject(passive, frames)

	// Off the live path it repeats its healing reply, which says where its log ends.
	for range 3 {
		_, err := replica.Filter().Await(t.Context(), nil)
		require.NoError(t, err)
		Eventually(t, func() error { return Unless(len(replica.Filter().Take(is[logStatusMessage])) > 0, "no reply") })
	}
	require.Equal(t, last, replica.Replica(0).Last)

	replica.OnSend(nil)
	replica.OnReceive(nil)
	c.transfer(0, c.Except(primary, replica)[0])
	c.Audit()
}

func TestEachDeposedPrimaryCutsBackToTheCommonPoint(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Tuned(func(tuning *storagemgr.Tuning) { tuning.AppendTimeout = Patience }))
	c.CreateQueue("orders", "")
	c.Fill("orders", "common", 200, 5000)
	a, b, third := c.Nodes[0], c.Nodes[1], c.Nodes[2]

	for round, deposed := range []*Node{a, b, a, third} {
		c.transfer(0, deposed)
		c.AwaitWhole(0)
		c.Isolate(deposed)
		before := deposed.Replica(0)
		stranded := c.PutAsync("orders", fmt.Sprint("stranded ", round))
		awaitReplica(deposed, 0, func(s storagemgr.ReplicaStats) bool { return s.Last.Index > before.Last.Index })

		Eventually(t, func() error { return Unless(c.Assignment(0).Primary != deposed.Name, "it is still named") })
		c.Primary("orders")
		c.Put("orders", fmt.Sprint("under the next primary ", round))
		c.Mend()
		require.Error(t, stranded.Wait())
		c.AwaitWhole(0)
		require.Less(t, deposed.Replica(0).CaughtUpBytes-before.CaughtUpBytes, uint64(5000), "it copied more than the difference")
		require.Zero(t, deposed.Replica(0).SnapshotsInstalled)
	}
	for _, body := range c.Drain("orders", "default") {
		require.NotContains(t, body, "stranded")
	}
	c.Audit()
}

func TestRepliesAndReceiptsOfAnOldLeaseCountForNothing(t *testing.T) {
	t.Parallel()
	c := Start(t, 3, Tuned(func(tuning *storagemgr.Tuning) { tuning.AppendTimeout, tuning.Patience = Patience, Patience }))
	c.CreateQueue("orders", "")
	primary, replicas := c.Primary("orders"), c.Replicas("orders")
	answers := func(p memnet.Packet) bool { return is[receiptMessage](p) || is[logStatusMessage](p) }

	// One replica's healing replies and receipts are kept, as well as delivered.
	var mu sync.Mutex
	var kept []memnet.Packet
	primary.OnReceive(func(p memnet.Packet) memnet.Verdict {
		if answers(p) {
			mu.Lock()
			defer mu.Unlock()
			kept = append(kept, p)
		}
		return memnet.Pass
	})
	c.Kill(replicas[0])
	c.RestartAll()
	c.Fill("orders", "old lease", 20, 100)
	c.transfer(0, replicas[1])
	mu.Lock()
	old := slices.Clone(kept)
	mu.Unlock()
	require.True(t, slices.ContainsFunc(old, is[logStatusMessage]) && slices.ContainsFunc(old, is[receiptMessage]))
	c.transfer(0, primary)
	c.AwaitWhole(0)

	primary.OnReceive(when(answers, memnet.Drop))
	before := primary.Replica(0)
	put := c.PutAsync("orders", "new lease")
	awaitReplica(primary, 0, func(s storagemgr.ReplicaStats) bool { return s.Last.Index > before.Last.Index })
	primary.Filter().Inject(old...)
	awaitReplica(primary, 0, func(s storagemgr.ReplicaStats) bool { return s.StaleMessages >= before.StaleMessages+uint64(len(old)) })
	require.Equal(t, before.Commit, primary.Replica(0).Commit)
	require.True(t, put.Pending())

	primary.OnReceive(nil)
	require.NoError(t, put.Wait())
	c.Audit()
}

func TestThePrimaryChangesWhileAReplicaHeals(t *testing.T) {
	t.Parallel()
	c := Start(t, 5, Configure(func(config *broker.Config) { config.Replicas = 5 }))
	c.CreateQueue("orders", "")
	load := c.Load(Work{Queues: []string{"orders"}, Writers: 1, Pace: 10 * time.Millisecond})
	healing := c.Replicas("orders")[0]
	const entry, advisory, frame = 0, 1, 2
	kinds := []memnet.Match{
		entry:    func(p memnet.Packet) bool { return p.Topic == cluster.TopicLedger },
		advisory: is[advisoryMessage],
		frame:    func(p memnet.Packet) bool { return is[planMessage](p) || is[liveMessage](p) },
	}

	for _, order := range [][]int{{0, 1, 2}, {0, 2, 1}, {1, 0, 2}, {1, 2, 0}, {2, 0, 1}, {2, 1, 0}} {
		c.Kill(healing)
		healing.OnReceive(when(kinds[frame], memnet.Drop))
		c.Start(healing)
		awaitReplica(healing, 0, inState(cluster.ReplicaHealing))

		healing.OnReceive(when(func(p memnet.Packet) bool { return kinds[entry](p) || kinds[advisory](p) || kinds[frame](p) }, memnet.Hold))
		next := c.Except(healing, c.Primary("orders"))[0]
		c.transfer(0, next)
		for _, kind := range order {
			_, err := healing.Filter().Await(t.Context(), func(p memnet.Packet) bool { return kinds[kind](p) && (kind == entry || p.From == next.Name) })
			require.NoError(t, err)
			healing.Filter().Release(kinds[kind])
		}
		healing.OnReceive(nil)
		c.AwaitAvailable(healing)
		load.Advance(2)
	}
	load.Stop()
	c.Audit()
}
