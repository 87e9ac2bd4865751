package csl

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/cslpb"
	"github.com/holdfast/holdfast/csl/internal/journal"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// A node joins in three steps. The ledger comes to hold its incarnation, by founding or
// by a Join. It hears so in a greeting, and binds its transport. Then it asks that
// member for a snapshot, and stores it together with its Raft ID.

// blank reports whether the node has never been in a cluster.
func (d *driver) blank() bool {
	return d.identity.RaftID == 0 && !d.identity.Rejoining && !d.config.HasStores
}

// tryFounding founds the cluster if that is this node's job and all are blank.
func (d *driver) tryFounding() error {
	if d.raftNode != nil || !d.blank() || d.config.Members[0].Node != d.config.Node {
		return nil
	}
	founding := d.config.founding(cluster.ID(randomID()))
	founding.Level = d.config.newestLevel
	founding.Members[0].Incarnation, founding.Members[0].Zone = d.identity.Incarnation, d.config.Zone
	for i := 1; i < len(founding.Members); i++ {
		founder := &founding.Members[i]
		g := d.recentGreeting(founder.Node)
		if !g.GetBlank() || !d.sameMembers(g.Members) {
			return nil
		}
		founder.Incarnation, founder.Zone = ledgerstate.Incarnation(g.Incarnation), cluster.Zone(g.Zone)
		founding.Level = min(founding.Level, newestLevelOf(g))
	}
	state, err := ledgerstate.Found(founding)
	if err != nil {
		return err
	}
	encoded, err := state.Encode()
	if err != nil {
		return err
	}
	if err := d.storeFirstSnapshot(state, journal.Snapshot{Index: 1, Term: 1, State: encoded}); err != nil {
		return err
	}
	d.log.Info("founded the cluster", "cluster", state.Cluster.String(), "partitions", len(state.Partitions), "replicas", state.Replicas,
		"feature_level", state.Level)
	return d.discover()
}

// tryJoining acts on a greeting, for a node that has not joined.
func (d *driver) tryJoining(from cluster.NodeID, g *cslpb.Greeting) error {
	switch record := g.Record; {
	case record == nil:
		return d.tryFounding()
	case record.Member && cluster.Level(g.Level) > d.config.newestLevel:
		return d.checkLevel(cluster.Level(g.Level), "the cluster")
	case ledgerstate.Incarnation(record.Incarnation) != d.identity.Incarnation:
		return nil
	case record.Started:
		return rewoundError{"this node has run in the cluster since its folder was in this state"}
	case d.clock.Now() >= d.discovery.askAgainAt:
		d.discovery.askAgainAt = d.clock.Now() + 2*d.config.Tuning.tick()
		d.config.Transport.Bind(cluster.ID(g.Cluster))
		ask := d.greeting(from, false)
		ask.WantsSnapshot = true
		d.sendMessage(from, cluster.TopicDiscovery, ask)
	}
	return nil
}

// receiveWelcome joins the cluster, if a first snapshot gives a Raft ID to this
// journal's incarnation.
func (d *driver) receiveWelcome(from cluster.NodeID, welcome *cslpb.Snapshot) error {
	state, err := ledgerstate.DecodeState(welcome.State)
	if err != nil {
		d.refuse(from, err)
		return nil
	}
	m, _ := state.Member(d.config.Node)
	if m.Incarnation != d.identity.Incarnation || m.RaftID == 0 || m.Run != 0 {
		return nil
	}
	if err := d.storeFirstSnapshot(state, journal.Snapshot{Index: welcome.Index, Term: welcome.Term, State: welcome.State}); err != nil {
		return err
	}
	d.log.Info("joined the cluster", "cluster", state.Cluster.String())
	return nil
}

// receiveNewcomer acts on the greeting of a node that has not joined.
func (rn *raftNode) receiveNewcomer(node cluster.NodeID, g *cslpb.Greeting) error {
	d := rn.driver
	m, member := rn.state.Member(node)
	switch c := d.discovery.contacts[node]; {
	case !member || newestLevelOf(g) < rn.state.Level:
	case m.Incarnation != ledgerstate.Incarnation(g.Incarnation):
		rn.placement.due = true
		return d.checkLevel(survivorLevel(m, g), "the folder of "+string(node))
	case g.WantsSnapshot && d.clock.Now() >= c.welcomeAgainAt:
		snapshot, err := rn.snapshot()
		if err != nil {
			return err
		}
		c.welcomeAgainAt = d.clock.Now() + d.timeToSend(len(snapshot.State))
		d.sendMessage(node, cluster.TopicLedgerBulk, &cslpb.Envelope{
			Version: protocolVersion,
			Welcome: &cslpb.Snapshot{Index: snapshot.Index, Term: snapshot.Term, State: snapshot.State},
		})
	}
	return nil
}

// timeToSend is how long to wait before a snapshot is taken for lost.
func (d *driver) timeToSend(bytes int) time.Duration {
	const slowLink = 4 << 20 // bytes a second
	return d.config.Tuning.Silence + time.Duration(bytes)*time.Second/slowLink
}

// requestedJoin returns the Join for a member that asks for a new Raft ID, if one does.
// The greeting must name the ID that it replaces, so a late one cannot retire a newer
// ID. It is ignored if the member is running in another process, or if its build is too
// old for the cluster. A survivor whose folder is at a higher level gets a RaiseLevel first.
func (rn *raftNode) requestedJoin() (ledgerstate.Command, bool) {
	for _, m := range rn.state.Members {
		g := rn.driver.recentGreeting(m.Node)
		if g == nil || g.Replaces == nil || newestLevelOf(g) < rn.state.Level || rn.driver.taken(m.Node, cluster.RunID(g.Run)) {
			continue
		}
		if level := survivorLevel(m, g); level > rn.state.Level {
			return ledgerstate.Command{Kind: ledgerstate.RaiseLevel, Level: level, Reason: "a survivor's folder is at that level"}, true
		}
		join := ledgerstate.Command{
			Kind: ledgerstate.Join, Node: m.Node, RaftID: ledgerstate.RaftID(*g.Replaces),
			Incarnation: ledgerstate.Incarnation(g.Incarnation), Rewound: g.Rewound, Reason: "it has no ledger",
		}
		if trial := *rn.state; trial.Apply(join) == nil {
			return join, true
		}
	}
	return ledgerstate.Command{}, false
}
