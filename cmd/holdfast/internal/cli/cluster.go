package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/wire"
)

func clusterCommand(s *session) *cobra.Command {
	return parentCommand("cluster", "Change the number of replicas", clusterReplicas(s))
}

func clusterReplicas(s *session) *cobra.Command {
	var wait waitFlag
	var yes yesFlag
	var count int
	return yes.register(wait.register(s.command(&cobra.Command{
		Use:   "replicas N",
		Short: "Change how many copies each partition has",
		Long: `Change how many copies each partition has, while the cluster serves. Each partition
gains or loses one copy at a time. It takes N members, so add those first. 3 copies
outlast the loss of one node, and 5 of two; an even number outlasts no more than the
odd one below it. Lowering the number deletes copies, so it asks first.

The cluster remembers the number. A node's --replicas counts only at founding.`,
		Example: `holdfast cluster replicas 3
holdfast cluster replicas 1 --yes`,
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			count, err = strconv.Atoi(args[0])
			if err != nil || count < 1 {
				return fmt.Errorf("%.40q is not a number of replicas; give 1 or more, such as 3", args[0])
			}
			return nil
		},
	}, func(ctx context.Context, _ []string) error {
		before, err := s.status(ctx)
		if err != nil {
			return err
		}
		if err := checkReplicasCanChange(before); err != nil {
			return err
		}
		if count < before.Replicas {
			effect := fmt.Sprintf("delete copies, so that each partition keeps %d of its %d, and %s", count, before.Replicas, tolerance(count))
			if err := yes.require(ctx, s, func() (string, error) { return effect, nil }); err != nil {
				return err
			}
		}
		change := clusterChange{
			name: "the change to " + plural(count, "replica"),
			done: fmt.Sprintf("Every partition has %s, and %s.\nThe cluster remembers this; a node's --replicas counts only at founding.",
				plural(count, "replica"), tolerance(count)),
			stage: func(status wire.Status) stage { return replicasStage(status, count) },
		}
		if count != before.Replicas {
			change.abort = fmt.Sprint("holdfast cluster replicas ", before.Replicas)
		}
		return wait.start(ctx, s, wire.OpClusterReplicas, wire.ReplicasRequest{Replicas: count}, change)
	})))
}

// checkReplicasCanChange spares a wait for nodes of the first release, which do not answer the request.
func checkReplicasCanChange(status wire.Status) error {
	switch {
	case len(status.Partitions) == 0:
		return wire.Errorf(wire.CodeUnavailable, "nothing was changed: %s", commaList(status.Problems))
	case cluster.Level(status.Level) >= cluster.Level2:
		return nil
	case len(status.LevelHeldBy) == 0:
		return nil // the level is about to rise, and the cluster will say if it has not
	}
	return fmt.Errorf("changing the number of replicas needs feature level 2, and the cluster is at level %d because %s",
		status.Level, commaList(status.LevelHeldBy))
}

// tolerance says what a partition with count copies does when nodes fail. A failover needs
// the ledger, whose five voters outlast two.
func tolerance(count int) string {
	switch (count - 1) / 2 {
	case 0:
		return "stops when a node that holds it is down"
	case 1:
		return "outlasts the loss of any one node if its other copies are whole"
	default:
		return "outlasts the loss of any 2 nodes if its other copies are whole"
	}
}

// withReplicas counts the partitions that have come to rest with count replicas. One
// that only swaps a replica for another has.
func withReplicas(status wire.Status, count int) (partitions int) {
	for _, p := range status.Partitions {
		swapping := p.Move != nil && p.Move.From != "" && p.Move.To != ""
		if p.Move == nil && len(p.Replicas) == count || swapping && len(p.Replicas) == count+1 {
			partitions++
		}
	}
	return partitions
}

func replicasStage(status wire.Status, count int) stage {
	if status.Replicas != count {
		return stage{}
	}
	var notes []string
	active := true
	for _, p := range status.Partitions {
		active = active && p.Active
		if p.Move != nil {
			notes = append(notes, moveProgress(p))
		}
	}
	reached := withReplicas(status, count)
	if reached == len(status.Partitions) && active {
		return stage{done: true}
	}
	if len(notes) == 0 && len(status.Problems) > 0 {
		notes = []string{"waiting: " + status.Problems[0]}
	}
	summary := fmt.Sprintf("%d of %d partitions have %s", reached, len(status.Partitions), plural(count, "replica"))
	return stage{doing: strings.Join(append([]string{summary}, notes...), "; ")}
}
