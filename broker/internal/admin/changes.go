package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/internal/wire"
)

func (s *Server) answer(ctx context.Context, m *nats.Msg) []byte {
	op, names, _ := s.Prefix.ParseAdmin(m.Subject)
	if len(names) > 0 {
		return wire.ErrorReply(wire.Errorf(wire.CodeUnknownOperation, "%.200q is no operation; the names go in the request, not the subject", m.Subject))
	}
	// Judge the request by a ledger that has every earlier change, made through any node.
	if err := s.Ledger.Barrier(ctx); err != nil {
		return wire.ErrorReply(wire.Errorf(wire.CodeUnavailable, "nothing was changed: %v", err))
	}
	reply, err := s.change(ctx, op, m.Data)
	if err != nil {
		return wire.ErrorReply(coded(err))
	}
	s.Logger.Info("an administrator changed the cluster", "operation", op, "request", fmt.Sprintf("%.300s", m.Data))
	return wire.Encode(reply)
}

func (s *Server) change(ctx context.Context, op wire.Op, data []byte) (reply any, err error) {
	switch op {
	case wire.OpMemberAdd, wire.OpMemberDrain, wire.OpMemberRemove:
		err = decoded(data, func(r wire.MemberRequest) error { return s.changeMember(ctx, op, r) })
	case wire.OpPartitionAdd:
		var added wire.PartitionsAdded
		err = decoded(data, func(r wire.PartitionAddRequest) error { return s.addPartitions(ctx, r.Count, &added) })
		return added, err
	case wire.OpPartitionMove:
		err = decoded(data, func(r wire.MoveRequest) error {
			id, err := s.locate(r.Partition, field{"from", r.From}, field{"to", r.To})
			if err != nil {
				return err
			}
			return s.Ledger.MoveReplica(ctx, id, cluster.NodeID(r.From), cluster.NodeID(r.To))
		})
	case wire.OpPartitionTransfer:
		err = decoded(data, func(r wire.TransferRequest) error {
			id, err := s.locate(r.Partition, field{"to", r.To})
			if err != nil {
				return err
			}
			return s.Ledger.TransferPrimary(ctx, id, cluster.NodeID(r.To))
		})
	case wire.OpPartitionAbort:
		err = decoded(data, func(r wire.AbortRequest) error {
			id, err := s.locate(r.Partition)
			if err != nil {
				return err
			}
			return s.Ledger.AbortMove(ctx, id)
		})
	case wire.OpPartitionRebalance:
		err = decoded(data, func(struct{}) error { return s.Ledger.Rebalance(ctx) })
	default:
		err = wire.Errorf(wire.CodeUnknownOperation, "%.100q is no operation; a member takes add, drain and remove, and a partition add, move, transfer, abort and rebalance", op)
	}
	return wire.Done{OK: true}, err
}

func decoded[Request any](data []byte, use func(Request) error) error {
	var request Request
	if err := wire.Decode(data, &request); err != nil {
		return err
	}
	return use(request)
}

func (s *Server) changeMember(ctx context.Context, op wire.Op, r wire.MemberRequest) error {
	node := cluster.NodeID(r.Node)
	if op == wire.OpMemberAdd {
		if r.Abort {
			return wire.Errorf(wire.CodeBadRequest, "an addition cannot be aborted; remove the member instead")
		}
		if err := node.Validate(); err != nil {
			return wire.Errorf(wire.CodeBadName, "%.300v", err)
		}
		return s.Ledger.AddMember(ctx, csl.Member{Node: node})
	}
	switch err := s.checkMember(field{"node", r.Node}); {
	case err != nil:
		return err
	case r.Abort:
		return s.Ledger.KeepMember(ctx, node)
	case op == wire.OpMemberDrain:
		return s.Ledger.DrainMember(ctx, node)
	}
	return s.Ledger.RemoveMember(ctx, node)
}

func (s *Server) addPartitions(ctx context.Context, count int, added *wire.PartitionsAdded) error {
	view, _ := s.Ledger.Watch()
	switch have := len(view.Partitions); {
	case count < 0:
		return wire.Errorf(wire.CodeBadRequest, "count cannot be negative: partitions are never removed")
	case max(count, 1) > ledgerstate.MaxPartitions-have:
		return wire.Errorf(wire.CodeLimit, "the cluster has %d partitions, and the limit is %d", have, ledgerstate.MaxPartitions)
	}
	for range max(count, 1) {
		id, err := s.Ledger.AddPartition(ctx)
		if err != nil && len(added.Partitions) > 0 {
			// A refusal's code would promise that nothing was done.
			return wire.Errorf(wire.CodeOutcomeUnknown, "only %d of %d partitions are known to be added: %v", len(added.Partitions), count, err)
		}
		if err != nil {
			return err
		}
		added.Partitions = append(added.Partitions, uint32(id))
	}
	return nil
}

// field is a request's mention of a member.
type field struct{ name, node string }

// locate checks that a request names a partition and members that exist.
func (s *Server) locate(partition *uint32, members ...field) (cluster.PartitionID, error) {
	view, _ := s.Ledger.Watch()
	switch {
	case partition == nil:
		return 0, wire.Errorf(wire.CodeBadRequest, `the field "partition" is missing`)
	case int64(*partition) >= int64(len(view.Partitions)):
		return 0, wire.Errorf(wire.CodeNoPartition, "there is no partition %d; they run from 0 to %d", *partition, len(view.Partitions)-1)
	}
	for _, member := range members {
		if err := s.checkMember(member); err != nil {
			return 0, err
		}
	}
	return cluster.PartitionID(*partition), nil
}

func (s *Server) checkMember(f field) error {
	view, _ := s.Ledger.Watch()
	switch {
	case f.node == "":
		return wire.Errorf(wire.CodeBadRequest, "the field %q is missing; it names a member", f.name)
	case !slices.Contains(view.Members, cluster.NodeID(f.node)):
		return wire.Errorf(wire.CodeNoNode, "%.80q is not a member; the members are %v", f.node, view.Members)
	}
	return nil
}

// coded gives the ledger's errors their place in the protocol.
func coded(err error) error {
	if _, done := errors.AsType[*wire.Error](err); done {
		return err
	}
	switch {
	case errors.Is(err, csl.ErrRefused):
		return wire.Errorf(wire.CodeUnsafe, "%s", strings.TrimPrefix(err.Error(), csl.ErrRefused.Error()+": "))
	case errors.Is(err, csl.ErrConflict), errors.Is(err, csl.ErrNotFound):
		return wire.Errorf(wire.CodeConflict, "%v; look at the status, and try again", err)
	}
	return wire.Errorf(wire.CodeOutcomeUnknown, "%v; the status will show whether the change was made", err)
}
