package csl

import (
	"errors"
	"fmt"
	"slices"

	"go.etcd.io/raft/v3/raftpb"
	"google.golang.org/protobuf/proto"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/cslpb"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

const (
	protocolVersion = 1
	maxGreeting     = 64 << 10
)

func checkProtocol(version uint32) error {
	if version != protocolVersion {
		return fmt.Errorf("it speaks ledger protocol %d, and this release speaks %d", version, protocolVersion)
	}
	return nil
}

func decodeGreeting(payload []byte) (*cslpb.Greeting, error) {
	if len(payload) > maxGreeting {
		return nil, fmt.Errorf("a greeting of %d bytes is too long", len(payload))
	}
	g := &cslpb.Greeting{}
	if err := proto.Unmarshal(payload, g); err != nil {
		return nil, err
	}
	if err := checkProtocol(g.Version); err != nil {
		return nil, err
	}
	if joined := g.Cluster != 0; g.Run == 0 || g.Incarnation == 0 || joined != (g.Record != nil) || joined && (g.Blank || g.Replaces != nil) {
		return nil, errors.New("a greeting contradicts itself")
	}
	if err := cluster.Zone(g.Zone).Validate(); err != nil {
		return nil, err
	}
	return g, nil
}

// decodeEnvelope returns a nil message for a welcome.
func decodeEnvelope(payload []byte) (*cslpb.Envelope, *raftpb.Message, error) {
	e := &cslpb.Envelope{}
	if err := proto.Unmarshal(payload, e); err != nil {
		return nil, nil, err
	}
	if err := checkProtocol(e.Version); err != nil {
		return nil, nil, err
	}
	if e.Welcome != nil {
		if e.Welcome.Index == 0 || e.Welcome.Term == 0 {
			return nil, nil, errors.New("a snapshot has no position")
		}
		return e, nil, nil
	}
	m := &raftpb.Message{}
	if err := proto.Unmarshal(e.Raft, m); err != nil {
		return nil, nil, err
	}
	if err := checkRaft(m); err != nil {
		return nil, nil, fmt.Errorf("%v: %w", m.GetType(), err)
	}
	return e, m, nil
}

// checkRaft refuses what Raft would take on trust, and then store or panic over.
func checkRaft(m *raftpb.Message) error {
	termless := m.GetType() == raftpb.MsgProp || m.GetType() == raftpb.MsgReadIndex
	if m.GetFrom() == 0 || m.GetFrom() == m.GetTo() || termless != (m.GetTerm() == 0) {
		return errors.New("its sender or term is impossible")
	}
	switch m.GetType() {
	case raftpb.MsgAppResp, raftpb.MsgVote, raftpb.MsgVoteResp, raftpb.MsgPreVote, raftpb.MsgPreVoteResp,
		raftpb.MsgHeartbeat, raftpb.MsgHeartbeatResp, raftpb.MsgTimeoutNow, raftpb.MsgTransferLeader:
		return nil
	case raftpb.MsgApp:
		for i, e := range m.Entries {
			if e.GetIndex() != m.GetIndex()+1+uint64(i) || e.GetTerm() > m.GetTerm() || e.GetType() > raftpb.EntryConfChange {
				return errors.New("its entries are out of order, or of an unknown type")
			}
		}
		return nil
	case raftpb.MsgProp, raftpb.MsgReadIndex, raftpb.MsgReadIndexResp:
		if len(m.Entries) != 1 || m.Entries[0].GetType() != raftpb.EntryNormal {
			return errors.New("it must hold one plain entry")
		}
		if m.GetType() != raftpb.MsgProp {
			return nil
		}
		batch, err := decodeEntry(m.Entries[0])
		if slices.ContainsFunc(batch.Commands, func(c ledgerstate.Command) bool { return c.Kind == ledgerstate.RaiseLevel }) {
			return errors.New("only the leader may raise the feature level")
		}
		return err
	case raftpb.MsgSnap:
		state, err := ledgerstate.DecodeState(m.GetSnapshot().GetData())
		if err != nil {
			return err
		}
		return m.GetSnapshot().GetMetadata().GetConfState().Equivalent(confState(state))
	}
	return errors.New("peers do not send this type")
}

// decodeEntry returns an empty batch for the entry with which a leader begins. A
// command that changes who takes part travels alone, as a configuration change, so
// that Raft lets only one be under way.
func decodeEntry(e *raftpb.Entry) (ledgerstate.Batch, error) {
	data, alone := e.GetData(), e.GetType() == raftpb.EntryConfChange
	if alone {
		var change raftpb.ConfChange
		if err := proto.Unmarshal(data, &change); err != nil {
			return ledgerstate.Batch{}, err
		}
		data = change.Context
	} else if len(data) == 0 {
		return ledgerstate.Batch{}, nil
	}
	batch, err := ledgerstate.DecodeBatch(data)
	if err != nil {
		return ledgerstate.Batch{}, asFormat(err)
	}
	reconfigures := slices.ContainsFunc(batch.Commands, func(c ledgerstate.Command) bool { return c.Kind.Reconfigures() })
	if reconfigures != alone || alone && len(batch.Commands) != 1 {
		return ledgerstate.Batch{}, errors.New("ledger entry: a change of voters must travel alone")
	}
	return batch, nil
}

// confState is Raft's view of the members. It is derived, so the two cannot differ.
func confState(state *ledgerstate.State) *raftpb.ConfState {
	conf := &raftpb.ConfState{AutoLeave: new(false)}
	for _, m := range state.Members {
		if m.Voter {
			conf.Voters = append(conf.Voters, uint64(m.RaftID))
		} else if m.RaftID != 0 {
			conf.Learners = append(conf.Learners, uint64(m.RaftID))
		}
	}
	return conf
}
