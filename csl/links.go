package csl

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/cslpb"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// link is what has been learnt from one peer's consensus messages.
type link struct {
	id ledgerstate.RaftID
	// furthest holds the highest serials that the peer's mark has been seen to reach, in
	// the two runs that got furthest. If only one were kept, a run that began on an old
	// copy of the folder could overtake and replace the serial that shows the copy to be
	// old.
	furthest []*cslpb.RunSerial
	// snapshotDue is when the snapshot on its way to the peer is taken for lost.
	snapshotDue time.Duration
}

func (l *link) noteReached(reached *cslpb.RunSerial) {
	if reached.GetRun() == 0 {
		return
	}
	l.furthest = append(l.furthest, reached)
	slices.SortStableFunc(l.furthest, func(a, b *cslpb.RunSerial) int { return cmp.Compare(b.Serial, a.Serial) })
	l.furthest = slices.CompactFunc(l.furthest, func(a, b *cslpb.RunSerial) bool { return a.Run == b.Run })
	l.furthest = l.furthest[:min(len(l.furthest), 2)]
}

// noteStarts notes the starts in a log that has just been read. Each shows how far its
// node had come, whether or not it is known to be committed.
func (rn *raftNode) noteStarts(entries []*raftpb.Entry) {
	for _, entry := range entries {
		batch, _ := decodeEntry(entry) // applying it will tell what is wrong
		for _, c := range batch.Commands {
			if c.Kind == ledgerstate.Start {
				rn.linkTo(c.Node, c.RaftID).noteReached(&cslpb.RunSerial{Run: uint64(c.Run), Serial: c.Starts})
			}
		}
	}
}

// nameOf finds a peer by its Raft ID. One that joined after this copy's last entry
// is known only from its messages.
func (rn *raftNode) nameOf(id ledgerstate.RaftID) cluster.NodeID {
	if m, ok := rn.state.MemberByRaftID(id); ok {
		return m.Node
	}
	for node, l := range rn.links {
		if l.id == id {
			return node
		}
	}
	return ""
}

func (rn *raftNode) linkTo(node cluster.NodeID, id ledgerstate.RaftID) *link {
	l := rn.links[node]
	if l == nil || l.id != id {
		if len(rn.links) >= maxContacts {
			maps.DeleteFunc(rn.links, func(node cluster.NodeID, _ *link) bool {
				_, member := rn.state.Member(node)
				return !member
			})
		}
		l = &link{id: id}
		rn.links[node] = l
	}
	return l
}

func (rn *raftNode) send(m *raftpb.Message) {
	d, id := rn.driver, ledgerstate.RaftID(m.GetTo())
	node := rn.nameOf(id)
	if node == "" {
		return
	}
	message, err := proto.Marshal(m)
	if err != nil {
		panic(err) // it holds no text, and nothing else can fail
	}
	l, topic := rn.linkTo(node, id), cluster.TopicLedger
	if m.GetType() == raftpb.MsgSnap {
		topic, l.snapshotDue = cluster.TopicLedgerBulk, d.clock.Now()+d.timeToSend(len(message))
	}
	if member, ok := rn.state.MemberByRaftID(id); ok {
		l.noteReached(&cslpb.RunSerial{Run: uint64(member.Run), Serial: member.Starts})
	}
	envelope := &cslpb.Envelope{
		Version: protocolVersion, Raft: message, Receiver: l.furthest,
		Sender: &cslpb.RunSerial{Run: uint64(d.runID), Serial: d.journal.Serial()},
	}
	if m.GetType() == raftpb.MsgPreVote || m.GetType() == raftpb.MsgPreVoteResp {
		envelope.AppliedIndex, envelope.AppliedTerm = rn.applied, rn.appliedTerm
	}
	d.sendMessage(node, topic, envelope)
}

func (d *driver) receiveEnvelope(m cluster.Message) error {
	envelope, message, err := decodeEnvelope(m.Payload)
	switch {
	case err != nil:
		d.refuse(m.From, err)
	case d.raftNode != nil && message != nil:
		return d.raftNode.receive(m.From, envelope, message)
	case d.raftNode == nil && d.journal != nil && message == nil:
		return d.receiveWelcome(m.From, envelope.Welcome)
	}
	return nil
}

func (rn *raftNode) receive(from cluster.NodeID, envelope *cslpb.Envelope, m *raftpb.Message) error {
	id := ledgerstate.RaftID(m.GetFrom())
	member, _ := rn.state.Member(from)
	if ledgerstate.RaftID(m.GetTo()) != rn.id || id != member.RaftID && id < rn.state.NextRaftID {
		return nil // to or from a Raft ID that has been retired
	}
	if err := rn.checkNotRewound(from, envelope.Receiver, m); err != nil {
		return err
	}
	rn.linkTo(from, id).noteReached(envelope.Sender)
	if rn.missedChangeOfVoters(envelope.AppliedIndex, envelope.AppliedTerm) {
		return rn.commitThrough(envelope.AppliedIndex)
	}
	rn.election.hear(rn, m)
	// Raft refuses only what is late or misdirected, and senders try again.
	_ = rn.raft.Step(m)
	return nil
}

// checkNotRewound finds a journal that has gone back in time, before Raft can vote or
// count a vote with it. Each message says how far its sender has seen this node get.
func (rn *raftNode) checkNotRewound(from cluster.NodeID, seen []*cslpb.RunSerial, m *raftpb.Message) error {
	fromLostRun := func(at *cslpb.RunSerial) bool {
		return at.Serial >= rn.driver.opened && cluster.RunID(at.Run) != rn.driver.runID
	}
	switch {
	case slices.ContainsFunc(seen, fromLostRun):
		return rewoundError{fmt.Sprintf("it has gone back in time: %s has seen a later state of it", from)}
	case m.GetType() == raftpb.MsgHeartbeat && m.GetCommit() > rn.lastIndex():
		return rewoundError{fmt.Sprintf("it has gone back in time: it ends at entry %d, but has acknowledged entry %d to %s",
			rn.lastIndex(), m.GetCommit(), from)}
	}
	return nil
}
