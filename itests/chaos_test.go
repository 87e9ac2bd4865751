package itests

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

var (
	chaosTime = flag.Duration("chaos", 0, "how long the chaos test runs; by default it does each kind of harm once")
	chaosSeed = flag.Uint64("chaos.seed", 0, "the seed of its schedule; by default a random one")
)

// nemesis harms a cluster of real processes, within what the cluster promises to survive.
type nemesis struct {
	*Processes
	random *rand.Rand
	// homebound has, for each node, the load of users that know of no other.
	homebound []*Load
	stock     *stockLoad
}

// harm is one fault. Afterwards every node is thawed, reconnected and started.
type harm struct {
	name string
	// survivable is set if puts must go on meanwhile.
	survivable bool
	do         func(*nemesis)
}

var harms = []harm{
	{"kill a minority", true, func(n *nemesis) { n.each(n.minority(), (*procs.Node).Kill) }},
	{"freeze a minority", true, func(n *nemesis) { n.each(n.minority(), (*procs.Node).Freeze) }},
	{"stop a node", true, func(n *nemesis) { require.NoError(n.t, n.some(1)[0].Stop()) }},
	{"wipe a node", true, func(n *nemesis) { require.NoError(n.t, n.some(1)[0].Wipe()) }},
	{"kill all", false, func(n *nemesis) { n.each(n.Nodes, (*procs.Node).Kill) }},
	{"freeze a majority", false, func(n *nemesis) { n.each(n.some(len(n.Nodes)/2+1), (*procs.Node).Freeze) }},
	{"split off a minority", false, func(n *nemesis) { n.split(n.minority(), true) }},
	{"split off the counter's primary until another has taken over", false, func(n *nemesis) {
		n.split([]*procs.Node{n.Primary("KV_" + counterBucket)}, true)
		n.stock.awaitIncrements()
	}},
	{"split one way", false, func(n *nemesis) { n.split(n.minority(), false) }},
	{"cut one link for a moment", false, (*nemesis).cutOneLink},
	{"cut one link until every node takes puts", false, func(n *nemesis) {
		n.cutOneLink()
		n.awaitServiceThroughACut()
	}},
	{"wipe a node, and kill another while it heals", false, func(n *nemesis) {
		pair := n.some(2)
		require.NoError(n.t, pair[0].Wipe())
		n.Start(pair[0])
		n.linger(500 * time.Millisecond)
		pair[1].Kill()
	}},
}

func (n *nemesis) some(count int) (nodes []*procs.Node) {
	for _, i := range n.random.Perm(len(n.Nodes))[:count] {
		nodes = append(nodes, n.Nodes[i])
	}
	return nodes
}

// minority returns a minority of every partition's replicas.
func (n *nemesis) minority() []*procs.Node { return n.some(1 + n.random.IntN(len(n.Nodes)/2)) }

func (n *nemesis) each(nodes []*procs.Node, do func(*procs.Node)) {
	for _, node := range nodes {
		do(node)
	}
}

func (n *nemesis) split(side []*procs.Node, bothWays bool) {
	for _, a := range side {
		for _, b := range n.Nodes {
			if slices.Contains(side, b) {
				continue
			}
			n.Links.Cut(a.Name, b.Name)
			if bothWays {
				n.Links.Cut(b.Name, a.Name)
			}
		}
	}
}

// cutOneLink cuts a link in one direction or both. At least half of the time, one end is the
// ledger's leader.
func (n *nemesis) cutOneLink() {
	pair, bothWays := n.some(2), n.random.IntN(2) == 0
	end, atLeader := n.random.IntN(2), n.random.IntN(2) == 0
	if leader := n.Node(cluster.NodeID(n.Status().LedgerLeader)); atLeader && leader != nil && !slices.Contains(pair, leader) {
		pair[end] = leader
	}
	n.t.Logf("from %s to %s, both ways: %v", pair[0].Name, pair[1].Name, bothWays)
	n.Links.Cut(pair[0].Name, pair[1].Name)
	if bothWays {
		n.Links.Cut(pair[1].Name, pair[0].Name)
	}
}

// awaitServiceThroughACut requires that every node is available and takes puts to every queue,
// and that the cluster admits to its trouble.
func (n *nemesis) awaitServiceThroughACut() {
	for _, load := range n.homebound {
		load.Advance(5)
	}
	n.AwaitAvailable(n.Nodes...)
	Eventually(n.t, func() error {
		problems := n.Status().Problems
		return Unless(slices.ContainsFunc(problems, func(p string) bool { return strings.Contains(p, " cut") }), "problems: %q", problems)
	})
}

// linger lets a fault last for a random time. The time is the fault's, not a wait for anything.
func (n *nemesis) linger(most time.Duration) {
	<-time.After(time.Duration(n.random.Int64N(int64(most))))
}

func TestChaos(t *testing.T) {
	t.Parallel()
	seed := cmp.Or(*chaosSeed, rand.Uint64())
	t.Logf("-chaos.seed %d", seed)
	random, began := rand.New(rand.NewPCG(seed, 0)), time.Now()
	for round := 0; !t.Failed() && (round == 0 || time.Since(began) < *chaosTime); round++ {
		size := 3 + 2*(round%2)
		t.Run(fmt.Sprintf("round %d, %d nodes", round, size), func(t *testing.T) {
			n := &nemesis{Processes: StartSplittable(t, size, "--replicas", fmt.Sprint(size), "--partitions", "3"), random: random}
			n.rage(min(*chaosTime-time.Since(began), 2*time.Minute))
		})
	}
}

// rage does each harm at least once, and goes on for the given time.
func (n *nemesis) rage(duration time.Duration) {
	queues := n.QueuePerPartition(`{"ack_wait":"1s"}`)
	// The users roam, and each node has more that know of no other.
	roaming := n.Load(Work{Queues: queues[1:], Consume: true, Size: 1000, Pace: 10 * time.Millisecond})
	for _, node := range n.Nodes {
		n.homebound = append(n.homebound, n.Via(node.URL()).Load(Work{Queues: queues, Writers: 1, Size: 4000, Pace: 50 * time.Millisecond}))
	}
	n.stock = n.stockLoad()

	count := 0
	for began := time.Now(); count == 0 || time.Since(began) < duration; {
		for _, i := range n.random.Perm(len(harms)) {
			n.t.Logf("%s: %s", time.Now().Format(time.StampMilli), harms[i].name)
			harms[i].do(n)
			n.linger(2500 * time.Millisecond)
			if harms[i].survivable {
				roaming.Advance(5)
				n.stock.advance()
			}
			n.Links.Mend()
			n.each(n.Nodes, (*procs.Node).Thaw)
			n.Start(n.Nodes...)
			// A disk may be lost only while all the others are whole.
			n.AwaitAvailable(n.Nodes...)
			roaming.Advance(5)
			n.stock.advance()
			count++
		}
	}
	for _, load := range append(n.homebound, roaming) {
		load.Stop()
	}
	n.stock.stopAndAudit()
	n.Audit()
	for _, queue := range queues {
		require.Equal(n.t, porcupine.Ok, porcupine.CheckOperationsTimeout(counter, n.history.operations(queue), Patience), "queue %s", queue)
	}
	n.t.Logf("%d faults, %d acknowledged puts", count, n.Acknowledged())
}

// counter is the model of a queue's puts: each takes the next sequence number, at some
// moment between its first sending and its acknowledgement.
var counter = porcupine.Model{
	Init: func() any { return uint64(0) },
	Step: func(last, _, seq any) (bool, any) { return seq.(uint64) == last.(uint64)+1, seq },
}

// operations lists the puts that were stored. One that was never acknowledged could have
// been stored at any later time.
func (h *history) operations(queue string) (operations []porcupine.Operation) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for seq, m := range h.queues[queue].bySeq {
		operations = append(operations, porcupine.Operation{Call: int64(m.sent), Return: int64(cmp.Or(m.acked, h.now())), Output: seq})
	}
	return operations
}
