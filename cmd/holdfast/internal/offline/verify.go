package offline

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/filestore/vfs"
)

func verifyCommand() *cobra.Command {
	var asJSON bool
	command := &cobra.Command{
		Use:   "verify DIR",
		Short: "Check the files of a stopped node",
		Long: `Check the ledger and every partition in a stopped node's folder against their
checksums, and name the file and offset of any damage. It changes nothing.
DIR may also be the folder of 'holdfast dev'.

The exit status is 1 if anything is damaged.`,
		Example: "  holdfast verify /var/lib/holdfast",
		Args:    oneFolder,
		RunE: func(command *cobra.Command, args []string) error {
			return verify(interruptibleDisk(command.Context()), args[0], command.OutOrStdout(), asJSON)
		},
	}
	command.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return command
}

func verify(disk vfs.FS, dir string, out io.Writer, asJSON bool) error {
	folders, err := findFolders(disk, dir)
	if err != nil {
		return err
	}
	var report struct {
		OK    bool           `json:"ok"`
		Nodes []nodeFindings `json:"nodes"`
	}
	damaged := uint64(0)
	for _, f := range folders {
		err := f.lockedForReading(func() error {
			found, err := f.inspect()
			report.Nodes, damaged = append(report.Nodes, found), damaged+found.damaged()
			return err
		})
		if err != nil {
			return err
		}
	}

	report.OK = damaged == 0
	w := bufio.NewWriter(out)
	if asJSON {
		err = json.NewEncoder(w).Encode(report)
	} else {
		for _, node := range report.Nodes {
			node.print(w)
		}
		if report.OK {
			fmt.Fprintln(w, "No damage found.")
		}
	}
	return cmp.Or(err, w.Flush(), damageError(damaged))
}

func damageError(places uint64) error {
	if places == 0 {
		return nil
	}
	return fmt.Errorf("found damage in %s; start the node, and it repairs itself from the other copies, "+
		"or if there are none see 'holdfast recover --help'", count(places, "place"))
}

func (n nodeFindings) print(w io.Writer) {
	fmt.Fprintf(w, "%s: node %s of cluster %s\n", n.Dir, cmp.Or(n.Node, "(unknown)"), cmp.Or(n.Cluster, "(unknown)"))
	fmt.Fprintf(w, "  ledger: %s, %s, %s",
		condition(n.Ledger.Damage), count(uint64(len(n.Ledger.Members)), "member"), count(uint64(n.Ledger.Queues), "queue"))
	if n.Ledger.Level != 0 {
		fmt.Fprintf(w, ", feature level %d", n.Ledger.Level)
	}
	fmt.Fprintln(w)
	printDamage(w, n.Ledger.Damage)
	for _, s := range n.Partitions {
		fmt.Fprintf(w, "  partition %d: %s, %s in %s, ends at frame %d of lease %d\n",
			s.Partition, condition(s.Damage), count(s.Records, "record"), count(s.Frames, "frame"), s.Last, s.Lease)
		printDamage(w, s.Damage)
		if s.Lost != "" {
			fmt.Fprintf(w, "    This copy may lack acknowledged messages: %s.\n", s.Lost)
		}
		if s.Emptied {
			fmt.Fprintln(w, "    This copy holds no queues: it was emptied to make room for a snapshot, which has yet to arrive.")
		}
		if s.Torn {
			fmt.Fprintln(w, "    An unfinished write follows, as after a power cut. Starting the node removes it.")
		}
	}
	for _, path := range n.SetAside {
		fmt.Fprintf(w, "  set aside, not checked: %s\n", path)
	}
}

func condition(found []damage) string {
	if len(found) > 0 {
		return "DAMAGED"
	}
	return "ok"
}

func printDamage(w io.Writer, found []damage) {
	for _, d := range found {
		fmt.Fprintf(w, "    %v\n", d)
	}
}
