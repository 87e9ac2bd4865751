package cli

import (
	"context"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

func partitionCommand(s *session) *cobra.Command {
	return parentCommand("partition", "Add partitions, and move their replicas and primaries",
		partitionAdd(s), partitionMove(s), partitionTransfer(s), partitionAbort(s), partitionRebalance(s))
}

// placement is a partition and the nodes that a command names.
type partitionArgs struct {
	partition uint32
	from, to  string
}

// register reads the partition from the first argument, and adds the required flags of the given names.
func (p *partitionArgs) register(command *cobra.Command, usages map[string]string) *cobra.Command {
	targets := map[string]*string{"from": &p.from, "to": &p.to}
	for name, usage := range usages {
		command.Flags().Var(parsedFlag("node", "", targets[name], func(text string) (string, error) {
			return text, cluster.NodeID(text).Validate()
		}), name, usage)
	}
	command.PreRunE = func(_ *cobra.Command, args []string) error {
		number, err := strconv.ParseUint(args[0], 10, 32)
		if err != nil {
			return fmt.Errorf("%.40q is not a partition's number; 'holdfast status' shows them", args[0])
		}
		p.partition = uint32(number)
		for _, name := range []string{"from", "to"} {
			if usages[name] != "" && *targets[name] == "" {
				return fmt.Errorf("--%s is missing: %s", name, usages[name])
			}
		}
		return nil
	}
	return command
}

func partitionAdd(s *session) *cobra.Command {
	var wait waitFlag
	add := wire.PartitionAddRequest{Count: 1}
	command := wait.register(s.command(&cobra.Command{
		Use:     "add",
		Short:   "Add partitions, for new queues to use",
		Long:    "Add partitions, for new queues to use. Queues stay in the partition that they have, and a partition is never removed.",
		Example: "holdfast partition add --count 2",
	}, func(ctx context.Context, _ []string) error {
		added, err := call[wire.PartitionsAdded](ctx, s, wire.OpPartitionAdd, add)
		if err != nil {
			return err
		}
		var numbers commaList
		for _, id := range added.Partitions {
			numbers = append(numbers, fmt.Sprint(id))
		}
		return wait.follow(ctx, s, added, clusterChange{
			name: "the start of partition " + numbers.String(), done: fmt.Sprintf("Added %s: %s.", plural(len(numbers), "partition"), numbers),
			stage: func(status wire.Status) stage {
				for _, id := range added.Partitions {
					if p, _ := partitionIn(status, id); !p.Active {
						return stage{doing: fmt.Sprintf("partition %d is starting", id)}
					}
				}
				return stage{done: true}
			},
		})
	}))
	command.Flags().VarP(countFlag(&add.Count, 1, 1024), "count", "n", "how many to add")
	return command
}

func partitionMove(s *session) *cobra.Command {
	var wait waitFlag
	var move partitionArgs
	return move.register(wait.register(s.command(&cobra.Command{
		Use:     "move PARTITION",
		Short:   "Move a partition's replica from one node to another",
		Long:    "Move a partition's replica, while it serves. The old copy goes only once the new one has caught up.",
		Example: "holdfast partition move 2 --from n1 --to n4",
	}, func(ctx context.Context, _ []string) error {
		return wait.start(ctx, s, wire.OpPartitionMove, wire.MoveRequest{Partition: &move.partition, From: move.from, To: move.to}, clusterChange{
			name: "the move", abort: fmt.Sprint("holdfast partition abort ", move.partition),
			done:  fmt.Sprintf("Moved the replica of partition %d from %s to %s.", move.partition, move.from, move.to),
			stage: move.moveStage,
		})
	})), map[string]string{"from": "the node that has the replica", "to": "the node to move it to"})
}

func (p *partitionArgs) moveStage(status wire.Status) stage {
	partition, _ := partitionIn(status, p.partition)
	_, stayed := replicaIn(partition, p.from)
	_, arrived := replicaIn(partition, p.to)
	switch move := partition.Move; {
	case move != nil && move.From == p.from && move.To == p.to:
		return stage{doing: moveProgress(partition)}
	case arrived && !stayed && !partition.Active:
		return stage{doing: fmt.Sprintf("partition %d: starting on its new replicas", p.partition)}
	}
	return stage{done: arrived && !stayed}
}

func partitionTransfer(s *session) *cobra.Command {
	var wait waitFlag
	var transfer partitionArgs
	return transfer.register(wait.register(s.command(&cobra.Command{
		Use:     "transfer PARTITION",
		Short:   "Make another of a partition's replicas its primary",
		Example: "holdfast partition transfer 2 --to n3",
	}, func(ctx context.Context, _ []string) error {
		return wait.start(ctx, s, wire.OpPartitionTransfer, wire.TransferRequest{Partition: &transfer.partition, To: transfer.to}, clusterChange{
			name: "the transfer", done: fmt.Sprintf("%s is the primary of partition %d.", transfer.to, transfer.partition),
			stage: transfer.transferStage,
		})
	})), map[string]string{"to": "the node to make primary"})
}

func (p *partitionArgs) transferStage(status wire.Status) stage {
	switch partition, _ := partitionIn(status, p.partition); {
	case partition.Primary == p.to && partition.Active:
		return stage{done: true}
	case partition.Primary == p.to || partition.Successor == p.to:
		return stage{doing: fmt.Sprintf("partition %d: handing over to %s", p.partition, p.to)}
	}
	return stage{}
}

func partitionAbort(s *session) *cobra.Command {
	var abort partitionArgs
	return abort.register(s.command(&cobra.Command{
		Use:     "abort PARTITION",
		Short:   "Take back a partition's move that is under way",
		Example: "holdfast partition abort 2",
	}, func(ctx context.Context, _ []string) error {
		return s.change(ctx, wire.OpPartitionAbort, wire.AbortRequest{Partition: &abort.partition},
			fmt.Sprintf("Partition %d keeps the replicas that it had.", abort.partition))
	}), nil)
}

func partitionRebalance(s *session) *cobra.Command {
	return s.command(&cobra.Command{
		Use:     "rebalance",
		Short:   "Spread replicas and primaries evenly, now",
		Long:    "Spread replicas and primaries evenly over the nodes, without waiting for the cluster to have been steady.",
		Example: "holdfast partition rebalance",
	}, func(ctx context.Context, _ []string) error {
		return s.change(ctx, wire.OpPartitionRebalance, nil, "Rebalancing. 'holdfast status --watch' shows its progress.")
	})
}
