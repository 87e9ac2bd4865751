package csl

import (
	"context"
	"errors"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/ledgerstate"
)

// AddMember lets a new node join. Start it with an empty folder, and with Members
// that name it and at least one running member. It gets a vote if there are fewer
// than five and zones allow, and replicas when the cluster is next rebalanced.
//
// This and the other changes to the cluster return once they are on record, and
// Status shows how far they have come. One that could lose a majority, or that would
// overlap with another, fails with ErrRefused and the reason.
func (l *Ledger) AddMember(ctx context.Context, m Member) error {
	if err := m.validate(); err != nil {
		return err
	}
	_, err := l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.AddMember, Node: m.Node, Address: m.Address})
	return err
}

// DrainMember moves every replica off a member, and gives it no more.
func (l *Ledger) DrainMember(ctx context.Context, node cluster.NodeID) error {
	_, err := l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.DrainMember, Node: node})
	return err
}

// RemoveMember drains a member, which may be dead, and then takes it out of the
// cluster. Its Ledger stops with ErrRemoved. If no other member can take a replica,
// its partition is left with one fewer.
func (l *Ledger) RemoveMember(ctx context.Context, node cluster.NodeID) error {
	_, err := l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.RemoveMember, Node: node})
	return err
}

// KeepMember aborts a member's drain or removal, and lets it hold replicas again.
func (l *Ledger) KeepMember(ctx context.Context, node cluster.NodeID) error {
	_, err := l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.KeepMember, Node: node})
	return err
}

// AddPartition adds a partition on the least loaded members. Queues never move, so
// it fills with those that are created later.
func (l *Ledger) AddPartition(ctx context.Context) (cluster.PartitionID, error) {
	return l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.AddPartition})
}

// SetReplicas changes how many replicas each partition has, up or down. Each partition gains
// or loses one at a time, by a move. Another call takes the change back at any point. It
// needs feature level 2, and count members that can hold replicas.
func (l *Ledger) SetReplicas(ctx context.Context, count int) error {
	_, err := l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.SetReplicas, Replicas: count})
	return err
}

// MoveReplica moves a partition's replica from one member to another. The old copy
// is deleted only when the new one has taken its place. Automatic rebalancing leaves
// the partition's replicas alone until the next AddMember or Rebalance. A move that would
// leave them less well spread over zones is refused.
func (l *Ledger) MoveReplica(ctx context.Context, partition cluster.PartitionID, from, to cluster.NodeID) error {
	if err := errors.Join(Member{Node: from}.validate(), Member{Node: to}.validate()); err != nil {
		return err
	}
	move := ledgerstate.Move{From: from, To: to}
	_, err := l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.BeginMove, Partition: partition, Move: move, Chosen: true})
	return err
}

// AbortMove returns a moving partition to its old replicas. A move that is needed for a
// drain, for the number of replicas or for their spread over zones begins again.
func (l *Ledger) AbortMove(ctx context.Context, partition cluster.PartitionID) error {
	_, err := l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.AbortMove, Partition: partition, Chosen: true})
	return err
}

// TransferPrimary has a partition's primary hand over to another of its replicas.
// Automatic rebalancing leaves it there until the next AddMember or Rebalance.
func (l *Ledger) TransferPrimary(ctx context.Context, partition cluster.PartitionID, to cluster.NodeID) error {
	_, err := l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.Transfer, Partition: partition, Node: to, Chosen: true})
	return err
}

// Rebalance evens out replicas and primaries now, without waiting for the cluster to
// have been steady, and whatever operators chose before.
func (l *Ledger) Rebalance(ctx context.Context) error {
	_, err := l.administer(ctx, ledgerstate.Command{Kind: ledgerstate.Rebalance})
	return err
}

// administer vets c against the latest state and proposes it, again if that state
// moves on in between. It returns the partition that c came to name.
func (l *Ledger) administer(ctx context.Context, c ledgerstate.Command) (cluster.PartitionID, error) {
	for {
		if err := l.Barrier(ctx); err != nil {
			return 0, err
		}
		known := l.summary.load()
		state := known.state
		if c.Kind == ledgerstate.AddPartition {
			c.Partition = cluster.PartitionID(len(state.Partitions))
		} else if c.Kind.OnPartition() && int(c.Partition) < len(state.Partitions) {
			c.Lease = state.Partitions[c.Partition].Lease
		}
		if err := ledgerstate.Vet(&state, nodesOf(l.monitor.Peers(), known.cuts), c); err != nil {
			return 0, err
		}
		if err := l.submit(ctx, c).Err; !errors.Is(err, ErrConflict) {
			return c.Partition, err
		}
	}
}
