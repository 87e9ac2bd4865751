package natsapi

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/ledgerstate"
	"github.com/holdfast/holdfast/internal/wire"
)

// clusterAdmin does the admin operations on members, partitions and the number of replicas.
type clusterAdmin struct {
	ledger *csl.Ledger
	log    *slog.Logger
}

func (a clusterAdmin) operations() map[wire.Op]operation {
	return map[wire.Op]operation{
		wire.OpClusterReplicas:    a.change(withJSON(a.setReplicas)),
		wire.OpMemberAdd:          a.change(withJSON(a.addMember)),
		wire.OpMemberDrain:        a.change(withJSON(a.drainOrRemove)),
		wire.OpMemberRemove:       a.change(withJSON(a.drainOrRemove)),
		wire.OpPartitionAdd:       a.change(withJSON(a.addPartitions)),
		wire.OpPartitionMove:      a.change(withJSON(a.move)),
		wire.OpPartitionTransfer:  a.change(withJSON(a.transfer)),
		wire.OpPartitionAbort:     a.change(withJSON(a.abort)),
		wire.OpPartitionRebalance: a.change(withJSON(a.rebalance)),
	}
}

// change has a request judged by a ledger that has every earlier change, made through any node.
func (a clusterAdmin) change(handle handler) operation {
	return operation{onCluster: true, handle: func(ctx context.Context, r adminRequest) ([]byte, error) {
		if err := a.ledger.Barrier(ctx); err != nil {
			return nil, wire.Errorf(wire.CodeUnavailable, "nothing was changed: %v", err)
		}
		reply, err := handle(ctx, r)
		if err != nil {
			return nil, ledgerError(err)
		}
		a.log.Info("an administrator changed the cluster", "operation", r.op, "request", fmt.Sprintf("%.300s", r.body))
		return reply, nil
	}}
}

func (a clusterAdmin) setReplicas(ctx context.Context, _ adminRequest, asked wire.ReplicasRequest) (wire.Done, error) {
	if asked.Replicas < 1 {
		return done, wire.Errorf(wire.CodeBadRequest, `the field "replicas" must be 1 or more`)
	}
	return done, a.ledger.SetReplicas(ctx, asked.Replicas)
}

func (a clusterAdmin) addMember(ctx context.Context, _ adminRequest, asked wire.MemberRequest) (wire.Done, error) {
	node := cluster.NodeID(asked.Node)
	if asked.Abort {
		return done, wire.Errorf(wire.CodeBadRequest, "an addition cannot be aborted; remove the member instead")
	}
	if err := node.Validate(); err != nil {
		return done, wire.Errorf(wire.CodeBadName, "%.300v", err)
	}
	return done, a.ledger.AddMember(ctx, csl.Member{Node: node})
}

func (a clusterAdmin) drainOrRemove(ctx context.Context, r adminRequest, asked wire.MemberRequest) (wire.Done, error) {
	node := cluster.NodeID(asked.Node)
	switch err := a.checkMember(field{"node", asked.Node}); {
	case err != nil:
		return done, err
	case asked.Abort:
		return done, a.ledger.KeepMember(ctx, node)
	case r.op == wire.OpMemberDrain:
		return done, a.ledger.DrainMember(ctx, node)
	}
	return done, a.ledger.RemoveMember(ctx, node)
}

func (a clusterAdmin) move(ctx context.Context, _ adminRequest, asked wire.MoveRequest) (wire.Done, error) {
	id, err := a.locate(asked.Partition, field{"from", asked.From}, field{"to", asked.To})
	if err != nil {
		return done, err
	}
	return done, a.ledger.MoveReplica(ctx, id, cluster.NodeID(asked.From), cluster.NodeID(asked.To))
}

func (a clusterAdmin) transfer(ctx context.Context, _ adminRequest, asked wire.TransferRequest) (wire.Done, error) {
	id, err := a.locate(asked.Partition, field{"to", asked.To})
	if err != nil {
		return done, err
	}
	return done, a.ledger.TransferPrimary(ctx, id, cluster.NodeID(asked.To))
}

func (a clusterAdmin) abort(ctx context.Context, _ adminRequest, asked wire.AbortRequest) (wire.Done, error) {
	id, err := a.locate(asked.Partition)
	if err != nil {
		return done, err
	}
	return done, a.ledger.AbortMove(ctx, id)
}

func (a clusterAdmin) rebalance(ctx context.Context, _ adminRequest, _ noFields) (wire.Done, error) {
	return done, a.ledger.Rebalance(ctx)
}

func (a clusterAdmin) addPartitions(ctx context.Context, _ adminRequest, asked wire.PartitionAddRequest) (added wire.PartitionsAdded, err error) {
	view, _ := a.ledger.Watch()
	count := max(asked.Count, 1)
	switch have := len(view.Partitions); {
	case asked.Count < 0:
		return added, wire.Errorf(wire.CodeBadRequest, "count cannot be negative: partitions are never removed")
	case count > ledgerstate.MaxPartitions-have:
		return added, wire.Errorf(wire.CodeLimit, "the cluster has %d partitions, and the limit is %d", have, ledgerstate.MaxPartitions)
	}
	for range count {
		id, err := a.ledger.AddPartition(ctx)
		if err != nil && len(added.Partitions) > 0 {
			// A refusal's code would promise that nothing was done.
			return added, wire.Errorf(wire.CodeOutcomeUnknown, "only %d of %d partitions are known to be added: %v", len(added.Partitions), count, err)
		}
		if err != nil {
			return added, err
		}
		added.Partitions = append(added.Partitions, uint32(id))
	}
	return added, nil
}

// field is a request's mention of a member.
type field struct{ name, node string }

// locate checks that a request names a partition and members that exist.
func (a clusterAdmin) locate(partition *uint32, members ...field) (cluster.PartitionID, error) {
	view, _ := a.ledger.Watch()
	switch {
	case partition == nil:
		return 0, wire.Errorf(wire.CodeBadRequest, `the field "partition" is missing`)
	case int64(*partition) >= int64(len(view.Partitions)):
		return 0, wire.Errorf(wire.CodeNoPartition, "there is no partition %d; they run from 0 to %d", *partition, len(view.Partitions)-1)
	}
	for _, member := range members {
		if err := a.checkMember(member); err != nil {
			return 0, err
		}
	}
	return cluster.PartitionID(*partition), nil
}

func (a clusterAdmin) checkMember(f field) error {
	view, _ := a.ledger.Watch()
	switch {
	case f.node == "":
		return wire.Errorf(wire.CodeBadRequest, "the field %q is missing; it names a member", f.name)
	case !slices.Contains(view.Members, cluster.NodeID(f.node)):
		return wire.Errorf(wire.CodeNoNode, "%.80q is not a member; the members are %v", f.node, view.Members)
	}
	return nil
}

// ledgerError gives the ledger's errors their place in the protocol.
func ledgerError(err error) error {
	if _, worded := errors.AsType[*wire.Error](err); worded {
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
