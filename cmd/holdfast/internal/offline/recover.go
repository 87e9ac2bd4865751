package offline

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore"
)

const recoverHelp = `Bring back a cluster that waits for data which will never return: a majority of its
nodes is gone for good, or a damaged message has no good copy anywhere. This can lose
acknowledged messages. It says what may be lost, and asks before it changes anything.
A node that is only down, or one damaged copy among good ones, needs none of this.

  1. Stop every node, and copy their folders somewhere safe.
  2. Run this on the folder of ONE surviving node, naming the others with --survivors.
  3. Erase the folders of all the rest.
  4. Start the nodes with their usual commands. The erased ones are filled again.

Damaged records are given up only in partitions that no other survivor holds. So when
every copy of a message is damaged, name no survivors.`

// recovery is one run of the recover command.
type recovery struct {
	folder    folder
	survivors []cluster.NodeID
	out       io.Writer
	// askOperator returns nil if the operator agrees.
	askOperator func() error
}

func recoverCommand() *cobra.Command {
	var survivors []string
	var yes bool
	command := &cobra.Command{
		Use:     "recover DIR",
		Short:   "Go on from a surviving node, giving up what is gone for good",
		Long:    recoverHelp,
		Example: "  holdfast recover /var/lib/holdfast\n  holdfast recover /var/lib/holdfast --survivors n4",
		Args:    oneFolder,
		RunE: func(command *cobra.Command, args []string) error {
			r := recovery{out: command.OutOrStdout(), askOperator: func() error {
				if yes {
					return nil
				}
				return ask(command.Context(), command.InOrStdin(), command.ErrOrStderr())
			}}
			for _, name := range survivors {
				node := cluster.NodeID(strings.TrimSpace(name))
				if err := node.Validate(); err != nil {
					return usagef("--survivors: %w", err)
				}
				r.survivors = append(r.survivors, node)
			}
			folders, err := findFolders(interruptibleDisk(command.Context()), args[0])
			if err != nil {
				return err
			}
			r.folder = folders[0]
			if r.folder.dir != args[0] {
				return usagef("%s is not a node's own folder; name the one to go on from, such as %s", args[0], r.folder.dir)
			}
			if err := checkOwner(r.folder.dir, os.Geteuid()); err != nil {
				return err
			}
			return r.folder.locked(r.run)
		},
	}
	command.Flags().StringSliceVar(&survivors, "survivors", nil, "the other nodes whose folders are still there")
	command.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask first")
	return command
}

// checkOwner keeps root from leaving files that the node's own user cannot read.
func checkOwner(dir string, user int) error {
	info, err := os.Stat(dir)
	if err != nil {
		return err
	}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok && user == 0 && stat.Uid != 0 {
		return fmt.Errorf("%s belongs to user %d, who could not read files written by root; run this as that user", dir, stat.Uid)
	}
	return nil
}

func ask(ctx context.Context, in io.Reader, out io.Writer) error {
	fmt.Fprint(out, "Go ahead? [y/N] ")
	answer := make(chan string, 1)
	go func() {
		lines := bufio.NewScanner(in)
		lines.Scan()
		answer <- strings.ToLower(strings.TrimSpace(lines.Text()))
	}()
	select {
	case word := <-answer:
		if word == "yes" || word == "y" {
			return nil
		}
	case <-ctx.Done():
	}
	fmt.Fprintln(out)
	return errors.New("nothing was changed; answer yes, or add --yes, to go ahead")
}

func (r recovery) run() error {
	found, err := r.folder.inspect()
	if err != nil {
		return err
	}
	var plan csl.Recovery
	var refusal error
	options := csl.RecoverOptions{Survivors: r.survivors, Confirm: func(proposed csl.Recovery) bool {
		plan = proposed
		refusal = r.explain(plan, found)
		if refusal == nil {
			refusal = r.askOperator()
		}
		return refusal == nil
	}}
	for _, store := range found.Partitions {
		options.MinLease = max(options.MinLease, store.Lease, store.verdict.Mark.Lease, store.verdict.Identity.Healed)
	}
	// Recover the ledger before the stores. That cuts the node off from the old cluster,
	// whose replicas must never meet a log that salvage has changed.
	if err := csl.Recover(r.folder.disk, r.folder.dir, options); refusal != nil {
		return refusal
	} else if err != nil {
		return err
	}
	if err := r.salvage(found, plan); err != nil {
		return fmt.Errorf("%w; the ledger is recovered but not every partition, so run this again", err)
	}

	fmt.Fprintf(r.out, "Recovered. Start %s as usual.\n", names(append([]cluster.NodeID{plan.Node}, plan.Survivors...)))
	if len(plan.Gone) > 0 {
		fmt.Fprintf(r.out, "Start %s with an empty folder to get copies back there, or use 'holdfast member remove'.\n", names(plan.Gone))
	}
	return nil
}

// otherHolders returns the survivors that may have a copy of a partition too.
func otherHolders(found nodeFindings, id cluster.PartitionID, plan csl.Recovery) []cluster.NodeID {
	assignment := assignmentOf(found.Ledger.inspection, id)
	if assignment.Lease == 0 || len(found.Ledger.Damage) > 0 {
		return plan.Survivors
	}
	return slices.DeleteFunc(slices.Clone(plan.Survivors), func(node cluster.NodeID) bool {
		_, holds := assignment.Replica(node)
		return !holds
	})
}

func (r recovery) salvage(found nodeFindings, plan csl.Recovery) error {
	recovered, err := csl.Verify(r.folder.disk, r.folder.dir)
	if err != nil {
		return err
	}
	for _, store := range found.Partitions {
		foreign := store.verdict.Identity.Store != 0 && store.verdict.Identity.Cluster != recovered.Cluster
		if !store.belongsHere || foreign || len(store.losses()) == 0 || len(otherHolders(found, store.Partition, plan)) > 0 {
			continue
		}
		options := filestore.Options{FS: r.folder.disk, Dir: r.folder.store(store.Partition), Cluster: recovered.Cluster, Partition: store.Partition}
		if err := filestore.Salvage(options); err != nil {
			return err
		}
	}
	return nil
}

// explain says what may be lost. Nothing goes ahead if that cannot be shown.
func (r recovery) explain(plan csl.Recovery, found nodeFindings) error {
	w := bufio.NewWriter(r.out)
	fmt.Fprintf(w, "Recovering the cluster from node %s in %s. Every node must be stopped.\n", plan.Node, r.folder.dir)
	if len(plan.Survivors) > 0 {
		fmt.Fprintf(w, "Also surviving: %s.\n", names(plan.Survivors))
	}
	fmt.Fprintln(w, "\nWhat may be lost:")
	for _, warning := range plan.Warnings {
		fmt.Fprintf(w, "  - %s\n", warning)
	}
	for _, store := range found.Partitions {
		losses := store.losses()
		if len(losses) == 0 {
			continue
		}
		if others := otherHolders(found, store.Partition, plan); len(others) > 0 {
			losses = []string{fmt.Sprintf("is not whole here. It is left to be repaired from %s.", names(others))}
		}
		for _, loss := range losses {
			fmt.Fprintf(w, "  - Partition %d%s %s\n", store.Partition, store.queueList(), loss)
		}
		printDamage(w, store.Damage)
	}
	fmt.Fprintln(w)
	return w.Flush()
}

// losses says what going on from this copy alone gives up.
func (s storeFindings) losses() (losses []string) {
	switch {
	case !s.belongsHere:
		return []string{"has no copy here, and starts empty."}
	case s.verdict.Unusable:
		return []string{fmt.Sprintf("starts empty, because %s. Its files are kept in its folder.", s.Lost)}
	case s.Emptied:
		return []string{"starts empty, because this copy was deleted to make room for a snapshot."}
	case s.Lost != "":
		losses = append(losses, fmt.Sprintf("loses whatever came after frame %d: %s.", s.Last, s.Lost))
	}
	if s.Holes > 0 {
		losses = append(losses, fmt.Sprintf("loses the damaged records of %s. Their good records are kept.", count(s.Holes, "frame")))
	}
	if _, unapplied := s.verdict.Holes.After(s.Checkpoint); unapplied {
		losses = append(losses, "numbers its later messages again without those records. "+
			"Stored confirms may then fall on their neighbours, which are lost too or come twice.")
	}
	return losses
}

func (s storeFindings) queueList() string {
	const most = 5
	switch {
	case len(s.Queues) == 0:
		return ""
	case len(s.Queues) > most:
		return fmt.Sprintf(" (%s and %d more)", strings.Join(s.Queues[:most], ", "), len(s.Queues)-most)
	}
	return fmt.Sprintf(" (%s)", strings.Join(s.Queues, ", "))
}
