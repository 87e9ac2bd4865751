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
	followInterval = 100 * time.Millisecond
	// lagAllowance is how long a change may be missing from the status before it is
	// taken to be off. Any node answers, and one may be behind the ledger.
	lagAllowance = 5 * time.Second
)

// stage is how far a change of the cluster has come, as one status shows it.
type stage struct {
	done bool
	// doing is empty if the change is neither done nor under way.
	doing string
}

// undertaking is a change that goes on in the cluster after its request is answered.
type undertaking struct {
	// name is as in "the move".
	name string
	// abort is the command that takes it back, if there is one.
	abort string
	done  string
	stage func(wire.Status) stage
}

// follower is the --no-wait of a command that starts an undertaking.
type follower struct{ detached bool }

func (f *follower) register(command *cobra.Command) *cobra.Command {
	command.Flags().BoolVar(&f.detached, "no-wait", false, "return once the change has begun")
	return command
}

// start asks for a change, and follows it.
func (f *follower) start(ctx context.Context, s *session, op wire.Op, body any, u undertaking) error {
	reply, err := call[wire.Done](ctx, s, op, body)
	if err != nil {
		return err
	}
	return f.follow(ctx, s, reply, u)
}

// follow shows a change's progress until it is done, and then prints its reply.
func (f *follower) follow(ctx context.Context, s *session, reply any, u undertaking) error {
	if f.detached {
		return s.report(reply, fmt.Sprintf("Started %s. 'holdfast status --watch' shows its progress.", u.name))
	}
	shown := s.progress()
	err := u.await(ctx, s, shown)
	if shown.clear(); err != nil {
		return err
	}
	return s.report(reply, u.done)
}

func (u undertaking) await(ctx context.Context, s *session, shown *progress) error {
	for seen := time.Now(); ; {
		status, err := s.status(ctx)
		if err == nil {
			switch stage := u.stage(status); {
			case stage.done && len(status.Partitions) > 0: // a node that is starting shows nothing
				return nil
			case stage.doing != "":
				shown.show("%s", stage.doing)
				seen = time.Now()
			case time.Since(seen) > lagAllowance:
				return fmt.Errorf("%s was called off, by an operator or by the cluster; 'holdfast status' and the nodes' logs say why", u.name)
			}
		}
		if err == nil && !pause(ctx, followInterval) {
			err = ctx.Err()
		}
		if err != nil {
			return u.leftRunning(err)
		}
	}
}

func (u undertaking) leftRunning(cause error) error {
	text := fmt.Sprintf("%s goes on in the cluster; 'holdfast status' shows it", u.name)
	if u.abort != "" {
		text += fmt.Sprintf(", and '%s' takes it back", u.abort)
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
