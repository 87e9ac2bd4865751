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
	// furthest holds the highest serials that the peer's mark has been seen to reach,
	// in the two runs that got furthest. With only one, a run that began on an old
	// copy of the folder could displace the evidence against it.
	furthest []*cslpb.Sighting
	// snapshotDue is when the snapshot on its way to the peer is taken for lost.
	snapshotDue time.Duration
}

func (l *link) see(sighting *cslpb.Sighting) {
	if sighting.GetRun() == 0 {
		return
	}
	l.furthest = append(l.furthest, sighting)
	slices.SortStableFunc(l.furthest, func(a, b *cslpb.Sighting) int { return cmp.Compare(b.Serial, a.Serial) })
	l.furthest = slices.CompactFunc(l.furthest, func(a, b *cslpb.Sighting) bool { return a.Run == b.Run })
	l.furthest = l.furthest[:min(len(l.furthest), 2)]
}

// seeStarts notes the starts in a log that has just been read. Each shows how far its
// node had come, whether or not it is known to be committed.
func (s *seat) seeStarts(entries []*raftpb.Entry) {
	for _, entry := range entries {
		batch, _ := decodeEntry(entry) // applying it will tell what is wrong
		for _, c := range batch.Commands {
			if c.Kind == ledgerstate.Start {
				s.linkTo(c.Node, c.RaftID).see(&cslpb.Sighting{Run: uint64(c.Run), Serial: c.Starts})
			}
		}
	}
}

// nameOf finds a peer by its Raft ID. One that joined after this copy's last entry
// is known only from its messages.
func (s *seat) nameOf(id ledgerstate.RaftID) cluster.NodeID {
	if m, ok := s.state.MemberByRaftID(id); ok {
		return m.Node
	}
	for node, l := range s.links {
		if l.id == id {
			return node
		}
	}
	return ""
}

func (s *seat) linkTo(node cluster.NodeID, id ledgerstate.RaftID) *link {
	l := s.links[node]
	if l == nil || l.id != id {
		if len(s.links) >= maxContacts {
			maps.DeleteFunc(s.links, func(node cluster.NodeID, _ *link) bool {
				_, member := s.state.Member(node)
				return !member
			})
		}
		l = &link{id: id}
		s.links[node] = l
	}
	return l
}

func (s *seat) send(m *raftpb.Message) {
	d, id := s.driver, ledgerstate.RaftID(m.GetTo())
	node := s.nameOf(id)
	if node == "" {
		return
	}
	message, err := proto.Marshal(m)
	if err != nil {
		panic(err) // it holds no text, and nothing else can fail
	}
	l, topic := s.linkTo(node, id), cluster.TopicLedger
	if m.GetType() == raftpb.MsgSnap {
		topic, l.snapshotDue = cluster.TopicLedgerBulk, d.clock.Now()+d.timeToSend(len(message))
	}
	if member, ok := s.state.MemberByRaftID(id); ok {
		l.see(&cslpb.Sighting{Run: uint64(member.Run), Serial: member.Starts})
	}
	envelope := &cslpb.Envelope{
		Version: protocolVersion, Raft: message, Receiver: l.furthest,
		Sender: &cslpb.Sighting{Run: uint64(d.runID), Serial: d.journal.Serial()},
	}
	if m.GetType() == raftpb.MsgPreVote || m.GetType() == raftpb.MsgPreVoteResp {
		envelope.AppliedIndex, envelope.AppliedTerm = s.applied, s.appliedTerm
	}
	d.sendMessage(node, topic, envelope)
}

func (d *driver) receiveEnvelope(m cluster.Message) error {
	envelope, message, err := decodeEnvelope(m.Payload)
	switch {
	case err != nil:
		d.refuse(m.From, err)
	case d.seat != nil && message != nil:
		return d.seat.receive(m.From, envelope, message)
	case d.seat == nil && d.journal != nil && message == nil:
		return d.receiveWelcome(m.From, envelope.Welcome)
	}
	return nil
}

func (s *seat) receive(from cluster.NodeID, envelope *cslpb.Envelope, m *raftpb.Message) error {
	id := ledgerstate.RaftID(m.GetFrom())
	member, _ := s.state.Member(from)
	if ledgerstate.RaftID(m.GetTo()) != s.id || id != member.RaftID && id < s.state.NextRaftID {
		return nil // to or from a Raft ID that has been retired
	}
	if err := s.checkMemory(from, envelope.Receiver, m); err != nil {
		return err
	}
	s.linkTo(from, id).see(envelope.Sender)
	if s.missedChangeOfVoters(envelope.AppliedIndex, envelope.AppliedTerm) {
		return s.commitThrough(envelope.AppliedIndex)
	}
	s.election.hear(s, m)
	// Raft refuses only what is late or misdirected, and senders try again.
	_ = s.raft.Step(m)
	return nil
}

// checkMemory finds a journal that has gone back in time, before Raft can vote or
// count a vote with it. Each message says how far its sender has seen this node get.
func (s *seat) checkMemory(from cluster.NodeID, seen []*cslpb.Sighting, m *raftpb.Message) error {
	undone := func(at *cslpb.Sighting) bool {
		return at.Serial >= s.driver.opened && cluster.RunID(at.Run) != s.driver.runID
	}
	switch {
	case slices.ContainsFunc(seen, undone):
		return rewoundError{fmt.Sprintf("it has gone back in time: %s has seen a later state of it", from)}
	case m.GetType() == raftpb.MsgHeartbeat && m.GetCommit() > s.lastIndex():
		return rewoundError{fmt.Sprintf("it has gone back in time: it ends at entry %d, but has acknowledged entry %d to %s",
			s.lastIndex(), m.GetCommit(), from)}
	}
	return nil
}
