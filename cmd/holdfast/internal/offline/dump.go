package offline

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore"
)

// preview is how much of a record is shown without --full.
const preview = 160

// dumper prints what folders hold.
type dumper struct {
	asJSON, full bool
	// With neither of these, everything is printed.
	ledger     bool
	partitions []uint

	out *bufio.Writer
	// fail stops the reading when the output has failed.
	fail    context.CancelCauseFunc
	damaged uint64
}

func dumpCommand() *cobra.Command {
	var d dumper
	command := &cobra.Command{
		Use:   "dump DIR",
		Short: "Print the ledger and the logs of a stopped node",
		Long: `Print each entry of the ledger, and each frame and record of the partitions' logs,
with its file and offset. It changes nothing. Damage is named and stepped over, and
makes the exit status 1.

A record is shown as stored: a message's body is its last part. The logs also hold
messages that have been confirmed, until their space is reclaimed.`,
		Example: "  holdfast dump /var/lib/holdfast --ledger\n  holdfast dump /var/lib/holdfast --partition 2 --json",
		Args:    oneFolder,
		RunE: func(command *cobra.Command, args []string) error {
			ctx, fail := context.WithCancelCause(command.Context())
			defer fail(nil)
			d.out, d.fail = bufio.NewWriter(command.OutOrStdout()), fail
			folders, err := findFolders(interruptibleDisk(ctx), args[0])
			for _, f := range folders {
				err = f.lockedForReading(func() error { return d.dump(f) })
				if err != nil {
					break
				}
			}
			return cmp.Or(d.out.Flush(), err, damageError(d.damaged))
		},
	}
	flags := command.Flags()
	flags.BoolVar(&d.asJSON, "json", false, "print one JSON object per line, with whole records in base64")
	flags.BoolVar(&d.full, "full", false, "print long records whole")
	flags.BoolVar(&d.ledger, "ledger", false, "print only the ledger")
	flags.UintSliceVar(&d.partitions, "partition", nil, "print only these partitions")
	return command
}

func (d *dumper) dump(f folder) error {
	ledger, err := f.inspectLedger()
	if err != nil {
		return err
	}
	ids, _, err := f.partitions(ledger.inspection)
	if err != nil {
		return err
	}
	everything := !d.ledger && len(d.partitions) == 0
	if !everything {
		ids = slices.DeleteFunc(ids, func(id cluster.PartitionID) bool { return !slices.Contains(d.partitions, uint(id)) })
	}
	for _, wanted := range d.partitions {
		if !slices.ContainsFunc(ids, func(id cluster.PartitionID) bool { return uint(id) == wanted }) {
			return fmt.Errorf("%s has no copy of partition %d; 'holdfast verify' lists those that it has", f.dir, wanted)
		}
	}

	if everything || d.ledger {
		entries, err := csl.Dump(f.disk, f.dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			d.entry(entry)
		}
		d.damage(ledger.Damage)
	}
	for _, id := range ids {
		found, err := f.inspectStore(id, ledger.inspection, func(at filestore.Located) { d.frame(id, at) })
		if err != nil {
			return err
		}
		d.damage(found.Damage)
	}
	return nil
}

func (d *dumper) printf(format string, args ...any) {
	if _, err := fmt.Fprintf(d.out, format, args...); err != nil {
		d.fail(err)
	}
}

func (d *dumper) encode(line any) {
	if err := json.NewEncoder(d.out).Encode(line); err != nil {
		d.fail(err)
	}
}

type entryLine struct {
	Kind      string `json:"kind"`
	Path      string `json:"path"`
	Offset    int64  `json:"offset"`
	Index     uint64 `json:"index"`
	Term      uint64 `json:"term"`
	Committed bool   `json:"committed"`
	Text      string `json:"text"`
}

func (d *dumper) entry(e csl.Entry) {
	if d.asJSON {
		d.encode(entryLine{"entry", e.Path, e.Offset, e.Index, e.Term, e.Committed, e.Text})
		return
	}
	note := ""
	if !e.Committed {
		note = ", not known to be committed"
	}
	d.printf("%s at offset %d: entry %d of term %d%s\n  %s\n", e.Path, e.Offset, e.Index, e.Term, note, e.Text)
}

type frameLine struct {
	Kind      string              `json:"kind"`
	Path      string              `json:"path"`
	Offset    int64               `json:"offset"`
	Partition cluster.PartitionID `json:"partition"`
	Lease     cluster.LeaseID     `json:"lease"`
	Index     cluster.Index       `json:"index"`
	Records   [][]byte            `json:"records"`
}

func (d *dumper) frame(id cluster.PartitionID, at filestore.Located) {
	position := at.Frame.Position()
	line := frameLine{"frame", at.Path, at.Offset, id, position.Lease, position.Index, [][]byte{}}
	for _, data := range at.Frame.Records() {
		line.Records = append(line.Records, data)
	}
	if d.asJSON {
		d.encode(line)
		return
	}
	d.printf("%s at offset %d: frame %d of lease %d, %s\n", at.Path, at.Offset, line.Index, line.Lease, count(uint64(len(line.Records)), "record"))
	for _, data := range line.Records {
		if len(data) > preview && !d.full {
			d.printf("  %q and %s more\n", data[:preview], count(uint64(len(data)-preview), "byte"))
		} else {
			d.printf("  %q\n", data)
		}
	}
}

type damageLine struct {
	Kind string `json:"kind"`
	damage
}

func (d *dumper) damage(found []damage) {
	for _, place := range found {
		d.damaged++
		if d.asJSON {
			d.encode(damageLine{"damage", place})
		} else {
			d.printf("DAMAGED %v\n", place)
		}
	}
}
