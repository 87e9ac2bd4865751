package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

func statusCommand(s *session) *cobra.Command {
	var watch, check bool
	command := s.command(&cobra.Command{
		Use:   "status",
		Short: "Say whether the cluster is healthy, and if not, why",
		Example: `holdfast status
holdfast status --watch
holdfast status --check --json`,
	}, func(ctx context.Context, _ []string) error {
		if watch {
			return s.watchStatus(ctx)
		}
		status, err := s.status(ctx)
		if err == nil {
			err = s.report(status, describeStatus(status))
		}
		if err == nil && check && !status.Healthy {
			return errors.New("the cluster is not healthy")
		}
		return err
	})
	command.Flags().BoolVarP(&watch, "watch", "w", false, "show each change until interrupted")
	command.Flags().BoolVar(&check, "check", false, "exit with status 1 unless the cluster is healthy")
	command.MarkFlagsMutuallyExclusive("watch", "check")
	return command
}

func (s *session) status(ctx context.Context) (wire.Status, error) {
	status, err := call[wire.Status](ctx, s, wire.OpStatus, nil)
	if status.Level == 0 && len(status.Nodes) > 0 {
		// The first release answered. It names no level, and runs only at level 1.
		status.Level, status.LevelHeldBy = 1, []string{status.Node + " runs an older build"}
	}
	return status, err
}

const (
	watchInterval = 500 * time.Millisecond
	// watchPatience is short, so that an old report does not stay on the screen for long.
	watchPatience = 2 * time.Second
	clearScreen   = "\x1b[H\x1b[2J"
)

// watchStatus keeps asking while the cluster does not answer.
func (s *session) watchStatus(ctx context.Context) error {
	s.caller.Patience = min(s.caller.Patience, watchPatience)
	for shown := ""; ; {
		status, err := s.status(ctx)
		var report string
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && !errors.Is(err, wire.CodeUnavailable):
			return err
		case err != nil && s.json:
			report = string(jsonLine(wire.Status{Problems: []string{err.Error()}}))
		case err != nil:
			report = "No answer: " + printable(err.Error()) + "\n"
		case s.json:
			report = string(jsonLine(status))
		default:
			report = describeStatus(status)
		}
		if report != shown {
			if err := s.write([]byte(s.withHeading(report))); err != nil {
				return err
			}
			shown = report
		}
		if !pause(ctx, watchInterval) {
			return nil
		}
	}
}

func (s *session) withHeading(report string) string {
	heading := "Since " + time.Now().Format(time.TimeOnly) + "\n"
	switch {
	case s.json:
		return report
	case isTerminal(s.out):
		return clearScreen + heading + report
	default:
		return heading + report + "\n"
	}
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

func describeStatus(status wire.Status) string {
	health := "Healthy"
	if !status.Healthy {
		health = "NOT HEALTHY"
	}
	text := printable(fmt.Sprintf("%s: %s, %s, %s (cluster %s)", health, plural(len(status.Nodes), "node"),
		plural(len(status.Partitions), "partition"), plural(status.Queues, "queue"), cmp.Or(status.Cluster, "not founded yet"))) + "\n"
	for _, problem := range status.Problems {
		text += "  - " + printable(problem) + "\n"
	}
	text += describeLevel(status) + describeCopies(status)
	if len(status.Nodes) > 0 {
		text += "\n" + describeNodes(status)
	}
	if len(status.Partitions) > 0 {
		text += "\n" + describePartitions(status)
	}
	return text
}

func describeLevel(status wire.Status) string {
	switch {
	case status.Level == 0:
		return ""
	case len(status.LevelHeldBy) == 0:
		return fmt.Sprintf("Feature level %d\n", status.Level)
	}
	return fmt.Sprintf("Feature level %d, held back because %s\n", status.Level, printable(commaList(status.LevelHeldBy).String()))
}

// describeCopies says how many replicas are wanted, and how they are spread over zones.
func describeCopies(status wire.Status) string {
	if status.Replicas == 0 {
		return ""
	}
	text := plural(status.Replicas, "replica") + " of each partition"
	if reached := withReplicas(status, status.Replicas); reached < len(status.Partitions) {
		text += fmt.Sprintf(" wanted; %d of %d have that many", reached, len(status.Partitions))
	}
	switch {
	case len(status.NotSpread) > 0:
		text += "\nNOT SPREAD over zones:"
	case hasZones(status):
		text += "\nReplicas and the ledger's votes are spread over zones"
	}
	for _, sentence := range status.NotSpread {
		text += "\n  - " + printable(sentence)
	}
	return text + "\n"
}

func hasZones(status wire.Status) bool {
	return slices.ContainsFunc(status.Nodes, func(n wire.NodeStatus) bool { return n.Zone != "" })
}

// commaList is printed with commas between its items.
type commaList []string

func (l *commaList) add(applies bool, item string) {
	if applies {
		*l = append(*l, item)
	}
}

func (l commaList) String() string { return strings.Join(l, ", ") }

func describeNodes(status wire.Status) string {
	primaries, replicas := map[string]int{}, map[string]int{}
	for _, p := range status.Partitions {
		primaries[p.Primary]++
		for _, r := range p.Replicas {
			replicas[r.Node]++
		}
	}
	t := newTable("NODE", "STATE", "LEDGER", "PRIMARIES", "REPLICAS", "NOTES")
	for _, n := range status.Nodes {
		state, ledger := "available", "no vote"
		switch {
		case !n.Alive:
			state = "DOWN"
		case n.Stopping:
			state = "stopping"
		case !n.Available:
			state = "not available"
		}
		if n.Name == status.LedgerLeader {
			ledger = "leader"
		} else if n.Voter {
			ledger = "voter"
		}
		var notes commaList
		notes.add(n.Zone != "", "zone "+n.Zone)
		notes.add(n.Draining, "draining")
		notes.add(n.DiskFull, "disk full")
		notes.add(n.Waiting != "", n.Waiting)
		t.row(n.Name, state, ledger, primaries[n.Name], replicas[n.Name], notes)
	}
	return t.String()
}

func describePartitions(status wire.Status) string {
	t := newTable("PARTITION", "STATE", "PRIMARY", "LEASE", "REPLICAS", "NOTES")
	for _, p := range status.Partitions {
		state := "active"
		if !p.Active {
			state = "WAITING"
		}
		var replicas, notes commaList
		for _, r := range p.Replicas {
			replicas = append(replicas, describeReplica(r))
		}
		notes.add(p.Successor != "", "handing over to "+p.Successor)
		notes.add(len(p.NeedsZones) > 0, "needs zone "+strings.Join(p.NeedsZones, " and "))
		if p.Move != nil {
			notes = append(notes, describeMove(p))
		}
		t.row(p.ID, state, cmp.Or(p.Primary, "-"), p.Lease, replicas, notes)
	}
	return t.String()
}

// describeReplica is just the node's name when all is well.
func describeReplica(r wire.ReplicaStatus) string {
	var notes commaList
	notes.add(r.State != "PrimaryActive" && r.State != "ReplicaHealed", r.State)
	notes.add(r.Seat != "", r.Seat)
	notes.add(r.Lost, "lost")
	notes.add(r.Holes > 0, plural(r.Holes, "hole"))
	notes.add(r.Lag > 0, fmt.Sprint("lag ", r.Lag))
	if len(notes) == 0 {
		return r.Node
	}
	return fmt.Sprintf("%s (%s)", r.Node, notes)
}

func describeMove(p wire.PartitionStatus) string {
	if p.Move.To == "" {
		return "dropping the replica on " + p.Move.From
	}
	text := p.Move.Step
	if p.Move.From != "" {
		text += " from " + p.Move.From
	}
	return text + " to " + p.Move.To
}
