package csl

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/cslpb"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// maxContacts bounds the nodes whose greetings are remembered. The oldest is dropped.
const maxContacts = 2 * ledgerstate.MaxMembers

// discovery holds what has been learnt from greetings. Greetings pass between nodes
// whatever their clusters, and a healthy cluster sends none.
type discovery struct {
	contacts map[cluster.NodeID]*contact
	// greetUntil is when a node that has just started Raft stops greeting. It greets even
	// if it has a leader, because the answers may show that its folder is another
	// cluster's.
	greetUntil time.Duration
	// askAgainAt is when a node that has been admitted may next ask for a snapshot.
	askAgainAt time.Duration
	// foundRewound is set from finding the journal rewound until it has been replaced.
	foundRewound bool
}

// contact is the latest greeting from one node.
type contact struct {
	greeting *cslpb.Greeting
	heardAt  time.Duration
	// welcomeAgainAt is when the node may next be sent a first snapshot.
	welcomeAgainAt time.Duration
}

// knownNodes lists the other nodes that this one knows by name.
func (d *driver) knownNodes() []cluster.NodeID {
	nodes := d.config.names()
	for _, p := range d.peers {
		nodes = append(nodes, p.Node)
	}
	slices.Sort(nodes)
	return slices.DeleteFunc(slices.Compact(nodes), func(node cluster.NodeID) bool { return node == d.config.Node })
}

// recentGreeting returns node's answer to this run, or nil if there is none lately.
func (d *driver) recentGreeting(node cluster.NodeID) *cslpb.Greeting {
	c := d.discovery.contacts[node]
	if c == nil || cluster.RunID(c.greeting.ToRun) != d.runID || d.clock.Now()-c.heardAt > 2*d.config.Tuning.Silence {
		return nil
	}
	return c.greeting
}

// discover runs every tick. A node greets all that it knows until it is sure of its
// place in the cluster, and the leader greets the members that are down.
func (d *driver) discover() error {
	if d.raftNode == nil || d.mayBeOutdated() {
		for _, node := range d.knownNodes() {
			d.greet(node, true)
		}
	} else if d.raftNode.leading() && d.raftNode.ticks%10 == 0 {
		// A member that is away may come back knowing none of today's members.
		for _, p := range d.peers {
			if !p.Alive {
				d.greet(p.Node, true)
			}
		}
	}
	return d.tryFounding()
}

func (d *driver) mayBeOutdated() bool {
	return !d.raftNode.connected() || !d.raftNode.started() || d.clock.Now() < d.discovery.greetUntil
}

func (d *driver) greet(node cluster.NodeID, question bool) {
	d.sendMessage(node, cluster.TopicDiscovery, d.greeting(node, question))
}

func (d *driver) greeting(to cluster.NodeID, question bool) *cslpb.Greeting {
	g := &cslpb.Greeting{
		Version: protocolVersion, Run: uint64(d.runID), Question: question,
		Incarnation: uint64(d.identity.Incarnation), Cluster: uint64(d.identity.Cluster),
		NewestLevel: uint32(d.config.newestLevel), HoldsLevel: d.config.HoldLevel,
	}
	c := d.discovery.contacts[to]
	if c != nil {
		g.ToRun = c.greeting.Run
	}
	if d.raftNode == nil {
		g.Blank, g.Rewound, g.Members = d.blank(), d.identity.Rewound, texts(d.config.names())
		g.Level, g.Zone = uint32(d.journal.Level()), string(d.config.Zone)
		if record := d.recentGreeting(to).GetRecord(); record.GetMember() && record.Incarnation != g.Incarnation {
			g.Replaces = &record.RaftId
		}
		return g
	}
	g.Record = recordOf(d.raftNode.state, to)
	g.Record.Taken = d.taken(to, cluster.RunID(g.ToRun))
	level := d.raftNode.state.Level
	g.Level = uint32(level)
	if c != nil && newestLevelOf(c.greeting) < level {
		g.Trouble = tooNew(level, newestLevelOf(c.greeting)) // the first release ignores g.Level, and shows this
	} else if !d.raftNode.connected() {
		g.Trouble = d.waitingForLeader()
	}
	return g
}

func recordOf(state *ledgerstate.State, node cluster.NodeID) *cslpb.Record {
	m, member := state.Member(node)
	return &cslpb.Record{
		NextRaftId: uint64(state.NextRaftID), Member: member, RaftId: uint64(m.RaftID),
		FirstRaftId: uint64(m.FirstRaftID), Incarnation: uint64(m.Incarnation), Started: m.Run != 0,
	}
}

// taken reports whether a process other than run is alive under node's name.
func (d *driver) taken(node cluster.NodeID, run cluster.RunID) bool {
	p := d.peer(node)
	return p.Alive && p.Run != run
}

func (d *driver) receiveGreeting(m cluster.Message) error {
	g, err := decodeGreeting(m.Payload)
	if err != nil {
		d.refuse(m.From, err)
		return nil
	}
	if d.journal == nil || m.From == d.config.Node || m.From.Validate() != nil {
		return nil
	}
	d.discovery.remember(m.From, g, d.clock.Now())
	answered := cluster.RunID(g.ToRun) == d.runID
	if g.Question || !answered {
		d.greet(m.From, false)
	}
	switch {
	case !answered:
		return nil
	case d.raftNode == nil:
		return d.tryJoining(m.From, g)
	case g.Cluster == 0:
		return d.raftNode.receiveNewcomer(m.From, g)
	case cluster.ID(g.Cluster) != d.identity.Cluster:
		return d.checkCluster(cluster.ID(g.Cluster))
	}
	if err := d.checkLevel(cluster.Level(g.Level), "the cluster"); err != nil {
		return err
	}
	return d.checkRecord(g.Record)
}

func (v *discovery) remember(node cluster.NodeID, g *cslpb.Greeting, now time.Duration) {
	c := v.contacts[node]
	if c == nil || c.greeting.Run != g.Run {
		if len(v.contacts) >= maxContacts {
			delete(v.contacts, slices.MinFunc(slices.Collect(maps.Keys(v.contacts)), func(a, b cluster.NodeID) int {
				return int(v.contacts[a].heardAt - v.contacts[b].heardAt)
			}))
		}
		c = &contact{}
		v.contacts[node] = c
	}
	c.greeting, c.heardAt = g, now
}

// checkCluster is called when a node of another cluster answers. This node's folder is
// the wrong one if most of the members that it was started with are in that cluster.
func (d *driver) checkCluster(other cluster.ID) error {
	theirs := slices.DeleteFunc(d.config.names(), func(node cluster.NodeID) bool {
		return cluster.ID(d.recentGreeting(node).GetCluster()) != other
	})
	if 2*len(theirs) <= len(d.config.Members) || !d.mayBeOutdated() {
		return nil
	}
	return fmt.Errorf("%w: %s belongs to cluster %v, but %s are in cluster %v; start %s with its own folder, or with an empty one",
		ErrForeign, d.config.Dir, d.identity.Cluster, list(theirs), other, d.config.Node)
}

// checkRecord compares this node's Raft ID with the one that a ledger has on record for
// it. Raft IDs only grow, so any ledger that has already given out this node's ID can be
// believed.
func (d *driver) checkRecord(record *cslpb.Record) error {
	switch own := uint64(d.identity.RaftID); {
	case record.GetNextRaftId() <= own || record.RaftId == own:
		return nil
	case !record.Member || own < record.FirstRaftId:
		return d.removed()
	}
	return rewoundError{"the cluster has gone on from a later copy of this node's ledger, or from a recovery"}
}

func (d *driver) removed() error {
	return fmt.Errorf("%s has been %w; to use it again, empty %s and make it a member", d.config.Node, ErrRemoved, d.config.Dir)
}

func (d *driver) sendMessage(to cluster.NodeID, topic cluster.Topic, m proto.Message) {
	payload, err := proto.Marshal(m)
	if err != nil {
		panic(err) // only text that is not UTF-8 can fail, and all of ours is checked
	}
	d.config.Transport.Send(to, topic, payload)
}
