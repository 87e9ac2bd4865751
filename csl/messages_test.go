package csl

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/cslpb"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/internal/memnet"
)

func marshal(t testing.TB, m proto.Message) []byte {
	data, err := proto.Marshal(m)
	require.NoError(t, err)
	return data
}

func entryOf(t testing.TB, kind raftpb.EntryType, commands ...ledgerstate.Command) *raftpb.Entry {
	data, err := ledgerstate.Batch{Node: "n2", Commands: commands}.Encode()
	require.NoError(t, err)
	if kind == raftpb.EntryConfChange {
		data = marshal(t, &raftpb.ConfChange{Context: data})
	}
	return &raftpb.Entry{Index: new(uint64(2)), Term: new(uint64(2)), Type: &kind, Data: data}
}

// envelopeOf wraps a message from Raft ID 2 to 1.
func envelopeOf(t testing.TB, kind raftpb.MessageType, term uint64, m *raftpb.Message) []byte {
	m.Type, m.Term, m.From, m.To = &kind, &term, new(uint64(2)), new(uint64(1))
	return marshal(t, &cslpb.Envelope{Version: protocolVersion, Raft: marshal(t, m), Sender: &cslpb.RunSerial{Run: 1, Serial: 1}})
}

func TestMalformedMessagesChangeNothing(t *testing.T) {
	demote := ledgerstate.Command{Kind: ledgerstate.Demote, Node: "n3", RaftID: 3}
	rise := ledgerstate.Command{Kind: ledgerstate.RaiseLevel, Level: cluster.NewestLevel}
	entries := func(e ...*raftpb.Entry) *raftpb.Message { return &raftpb.Message{Entries: e} }
	payloads := map[string][]byte{
		"empty":                     nil,
		"no protobuf":               []byte("\xff\xff\xff"),
		"later protocol":            marshal(t, &cslpb.Envelope{Version: protocolVersion + 1}),
		"welcome with no position":  marshal(t, &cslpb.Envelope{Version: protocolVersion, Welcome: &cslpb.Snapshot{}}),
		"local type":                envelopeOf(t, raftpb.MsgHup, 99, &raftpb.Message{}),
		"vote with no term":         envelopeOf(t, raftpb.MsgVote, 0, &raftpb.Message{}),
		"entries after a gap":       envelopeOf(t, raftpb.MsgApp, 99, entries(entryOf(t, raftpb.EntryNormal))),
		"empty proposal":            envelopeOf(t, raftpb.MsgProp, 0, entries()),
		"proposed change of voters": envelopeOf(t, raftpb.MsgProp, 0, entries(entryOf(t, raftpb.EntryConfChange, demote))),
		"the same in a plain entry": envelopeOf(t, raftpb.MsgProp, 0, entries(entryOf(t, raftpb.EntryNormal, demote))),
		"forwarded rise":            envelopeOf(t, raftpb.MsgProp, 0, entries(entryOf(t, raftpb.EntryNormal, rise))),
		"snapshot of nothing":       envelopeOf(t, raftpb.MsgSnap, 99, &raftpb.Message{}),
	}
	simulate(t, 3, func(t *testing.T, r *rig) {
		r.found()
		n := r.nodes["n1"]
		before := n.Status()
		for name, payload := range payloads {
			_, _, err := decodeEnvelope(payload)
			require.Error(t, err, name)
			for topic := cluster.TopicDiscovery; topic <= cluster.TopicLedgerBulk; topic++ {
				n.filter.Inject(memnet.Packet{From: "n2", Topic: topic, Payload: payload})
				synctest.Wait()
			}
		}
		r.settle()
		require.Equal(t, before, n.Status())
	})
}

func FuzzEnvelope(f *testing.F) {
	state, err := ledgerstate.Found(Config{Members: []Member{{Node: "n1"}, {Node: "n2"}}, Partitions: 1, Replicas: 2}.founding(1))
	require.NoError(f, err)
	encoded, err := state.Encode()
	require.NoError(f, err)
	f.Add(marshal(f, &cslpb.Envelope{Version: protocolVersion, Welcome: &cslpb.Snapshot{Index: 1, Term: 1, State: encoded}}))
	f.Add(envelopeOf(f, raftpb.MsgSnap, 2, &raftpb.Message{
		Snapshot: &raftpb.Snapshot{Data: encoded, Metadata: &raftpb.SnapshotMetadata{ConfState: confState(state)}},
	}))
	for _, e := range []*raftpb.Entry{
		entryOf(f, raftpb.EntryNormal, ledgerstate.Command{Kind: ledgerstate.CreateQueue, Queue: ledgerstate.Queue{Name: "orders"}}),
		entryOf(f, raftpb.EntryConfChange, ledgerstate.Command{Kind: ledgerstate.Demote, Node: "n2", RaftID: 2}),
	} {
		f.Add(envelopeOf(f, raftpb.MsgApp, 2, &raftpb.Message{Index: new(uint64(1)), Entries: []*raftpb.Entry{e}}))
		f.Add(envelopeOf(f, raftpb.MsgProp, 0, &raftpb.Message{Entries: []*raftpb.Entry{e}}))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		envelope, m, err := decodeEnvelope(payload)
		if err != nil {
			return
		}
		require.NotEqual(t, envelope.Welcome != nil, m != nil)
		for _, e := range m.GetEntries() {
			batch, _ := decodeEntry(e) // a bad one is empty
			after := *state
			_, _ = after.ApplyBatch(batch) // it may be out of date
			if e.GetType() != raftpb.EntryConfChange {
				require.NoError(t, confState(&after).Equivalent(confState(state)), "a plain entry has changed the voters")
			}
		}
	})
}

// No one greeting from a stranger may make a node rejoin, or stop it.
func FuzzGreeting(f *testing.F) {
	f.Add(marshal(f, &cslpb.Greeting{Version: protocolVersion, Run: 1, Incarnation: 1, Blank: true, Question: true, Members: []string{"n1", "n2"}}))
	f.Add(marshal(f, &cslpb.Greeting{Version: protocolVersion, Run: 1, Incarnation: 1, Replaces: new(uint64(1)), WantsSnapshot: true}))
	f.Add(marshal(f, &cslpb.Greeting{Version: protocolVersion, Run: 1, Incarnation: 1, Cluster: 1, Record: &cslpb.Record{NextRaftId: 9}}))
	f.Fuzz(func(t *testing.T, payload []byte) {
		g, err := decodeGreeting(payload)
		if err != nil {
			return
		}
		simulate(t, 1, func(t *testing.T, r *rig) {
			r.quiet = true
			r.found()
			n := r.any()
			before := n.Status()
			g.ToRun = uint64(n.monitor.Peers()[0].Run)
			n.filter.Inject(memnet.Packet{From: "n2", Topic: cluster.TopicDiscovery, Payload: marshal(t, g)})
			synctest.Wait()
			require.Empty(t, n.view().Waiting)
			require.Equal(t, before, n.Status())
		})
	})
}
