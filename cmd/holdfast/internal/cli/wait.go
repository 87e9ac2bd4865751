package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

const (
	waitInterval = 100 * time.Millisecond
	// lagAllowance is how long a change may be missing from the status before it is
	// taken to be cancelled. Any node answers, and one may be behind the ledger.
	lagAllowance = 5 * time.Second
)

// stage is how far a change of the cluster has come, as one status shows it.
type stage struct {
	done bool
	// doing is empty if the change is neither done nor under way.
	doing string
}

// clusterChange is a change that goes on in the cluster after its request is answered.
type clusterChange struct {
	// name is as in "the move".
	name string
	// abort is the command that takes it back, if there is one.
	abort string
	done  string
	stage func(wire.Status) stage
}

// waitFlag is the --no-wait of a command that starts a clusterChange.
type waitFlag struct{ noWait bool }

func (f *waitFlag) register(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&f.noWait, "no-wait", false, "return once the change has begun")
	return command
}

// start asks for a change, and follows it.
func (f *waitFlag) start(ctx context.Context, s *session, op wire.Op, body any, change clusterChange) error {
	reply, err := call[wire.Done](ctx, s, op, body)
	if err != nil {
		return err
	}
	return f.follow(ctx, s, reply, change)
}

// follow shows a change's progress until it is done, and then prints its reply.
func (f *waitFlag) follow(ctx context.Context, s *session, reply any, change clusterChange) error {
	if f.noWait {
		return s.report(reply, fmt.Sprintf("Started %s. 'holdfast status --watch' shows its progress.", change.name))
	}
	shown := s.progress()
	err := change.await(ctx, s, shown)
	shown.clear()
	if err != nil {
		return err
	}
	return s.report(reply, change.done)
}

func (change clusterChange) await(ctx context.Context, s *session, shown *progress) error {
	for seen := time.Now(); ; {
		status, err := s.status(ctx)
		if err == nil {
			switch stage := change.stage(status); {
			case stage.done && len(status.Partitions) > 0: // a node that is starting shows nothing
				return nil
			case stage.doing != "":
				shown.show("%s", stage.doing)
				seen = time.Now()
			case time.Since(seen) > lagAllowance:
				return fmt.Errorf("%s was called off, by an operator or by the cluster; 'holdfast status' and the nodes' logs say why", change.name)
			}
		}
		if err == nil && !pause(ctx, waitInterval) {
			err = ctx.Err()
		}
		if err != nil {
			return change.leftRunning(err)
		}
	}
}

func (change clusterChange) leftRunning(cause error) error {
	text := fmt.Sprintf("%s goes on in the cluster; 'holdfast status' shows it", change.name)
	if change.abort != "" {
		text += fmt.Sprintf(", and '%s' takes it back", change.abort)
	}
	if errors.Is(cause, context.Canceled) {
		return errors.New("stopped waiting, but " + text)
	}
	return fmt.Errorf("%w\nStopped waiting, but %s", cause, text)
}

// find returns the first item that matches.
func find[T any](items []T, matches func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(items, matches); i >= 0 {
		return items[i], true
	}
	return item, false
}

func nodeIn(status wire.Status, name string) (wire.NodeStatus, bool) {
	return find(status.Nodes, func(n wire.NodeStatus) bool { return n.Name == name })
}

func partitionIn(status wire.Status, id uint32) (wire.PartitionStatus, bool) {
	return find(status.Partitions, func(p wire.PartitionStatus) bool { return p.ID == id })
}

func replicaIn(p wire.PartitionStatus, node string) (wire.ReplicaStatus, bool) {
	return find(p.Replicas, func(r wire.ReplicaStatus) bool { return r.Node == node })
}

// moveProgress words how far a partition's move has come.
func moveProgress(p wire.PartitionStatus) string {
	text := fmt.Sprintf("partition %d: %s", p.ID, describeMove(p))
	if r, found := replicaIn(p, p.Move.To); found && r.Lag > 0 {
		text += fmt.Sprintf(", %s to go", plural(r.Lag, "frame"))
	}
	return text
}
