package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

func memberCommand(s *session) *cobra.Command {
	return parentCommand("member", "Add, drain and remove nodes", memberAdd(s), memberDrain(s), memberRemove(s))
}

func checkNode(_ *cobra.Command, args []string) error { return cluster.NodeID(args[0]).Validate() }

func memberAdd(s *session) *cobra.Command {
	return s.command(&cobra.Command{
		Use:   "add NODE",
		Short: "Let a new node join the cluster",
		Long: `Let a new node join the cluster. Start it with 'holdfast node', before or after,
with --members naming it and the present nodes. Replicas move to it once the
cluster has been steady for a while, or at once after 'holdfast partition rebalance'.

A node that has been alone needs an address for peers first: restart it with
--members NAME=host:port. 'holdfast cluster replicas' then makes more copies.`,
		Example: "holdfast member add n4",
		PreRunE: checkNode,
	}, func(ctx context.Context, args []string) error {
		return s.change(ctx, wire.OpMemberAdd, wire.MemberRequest{Node: args[0]},
			fmt.Sprintf("Added %[1]s. If it is not running yet, start it: holdfast node --name %[1]s ...", args[0]))
	})
}

func memberDrain(s *session) *cobra.Command {
	var wait waitFlag
	var abort bool
	command := wait.register(s.command(&cobra.Command{
		Use:   "drain NODE",
		Short: "Move all of a node's replicas to other nodes",
		Long:  "Move all of a node's replicas to other nodes, and give it no more. It stays a member.",
		Example: `holdfast member drain n1
holdfast member drain n1 --abort`,
		PreRunE: checkNode,
	}, func(ctx context.Context, args []string) error {
		node := args[0]
		if abort {
			return s.keepMember(ctx, node)
		}
		return wait.start(ctx, s, wire.OpMemberDrain, wire.MemberRequest{Node: node}, clusterChange{
			name: "the drain", abort: "holdfast member drain " + node + " --abort",
			done:  fmt.Sprintf("%[1]s holds no replicas. 'holdfast member remove %[1]s' takes it out of the cluster.", node),
			stage: func(status wire.Status) stage { return drainStage(status, node) },
		})
	}))
	command.Flags().BoolVar(&abort, "abort", false, "stop, and let the node hold replicas again")
	return command
}

func memberRemove(s *session) *cobra.Command {
	var wait waitFlag
	var yes yesFlag
	var abort bool
	command := yes.register(wait.register(s.command(&cobra.Command{
		Use: "remove NODE", Aliases: []string{"rm"},
		Short: "Take a node out of the cluster",
		Long: `Take a node out of the cluster, running or not. Its replicas move to other nodes
first. If there is none to take them, their partitions go on with fewer copies. A
removal that would lose a majority is refused.`,
		Example: `holdfast member remove n1 --yes
holdfast member remove n1 --abort`,
		PreRunE: checkNode,
	}, func(ctx context.Context, args []string) error {
		node := args[0]
		if abort {
			return s.keepMember(ctx, node)
		}
		if err := yes.require(ctx, s, func() (string, error) { return "remove " + node + " from the cluster", nil }); err != nil {
			return err
		}
		return wait.start(ctx, s, wire.OpMemberRemove, wire.MemberRequest{Node: node}, clusterChange{
			name: "the removal", abort: "holdfast member remove " + node + " --abort",
			done:  fmt.Sprintf("Removed %s. Stop its process if it still runs.", node),
			stage: func(status wire.Status) stage { return removalStage(status, node) },
		})
	})))
	command.Flags().BoolVar(&abort, "abort", false, "stop a removal that is under way")
	return command
}

func (s *session) keepMember(ctx context.Context, node string) error {
	return s.change(ctx, wire.OpMemberDrain, wire.MemberRequest{Node: node, Abort: true}, node+" stays, and may hold replicas again.")
}

func drainStage(status wire.Status, node string) stage {
	held := 0
	var moves commaList
	for _, p := range status.Partitions {
		if _, found := replicaIn(p, node); found {
			held++
			if p.Move != nil {
				moves = append(moves, moveProgress(p))
			}
		}
	}
	switch n, _ := nodeIn(status, node); {
	case held == 0:
		return stage{done: true}
	case !n.Draining:
		return stage{}
	case len(moves) == 0 && len(status.Problems) > 0:
		moves = commaList{"waiting: " + status.Problems[0]}
	case len(moves) == 0:
		moves = commaList{"waiting for a node to take one"}
	}
	return stage{doing: fmt.Sprintf("%s holds %s; %s", node, plural(held, "replica"), moves)}
}

func removalStage(status wire.Status, node string) stage {
	n, member := nodeIn(status, node)
	switch drain := drainStage(status, node); {
	case !member:
		return stage{done: true}
	case !n.Draining:
		return stage{}
	case !drain.done:
		return drain
	}
	return stage{doing: node + " holds no replicas, and is leaving the ledger"}
}
