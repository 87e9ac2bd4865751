package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

func restoreCommand(s *session) *cobra.Command {
	return s.command(&cobra.Command{
		Use:   "restore FILE",
		Short: "Load a backup into a running cluster that has none of its queues",
		Long: `Load a backup into a running cluster, of any size, that has none of its queues.

The whole file is checked first: one that is damaged or cut off is refused before
anything is written. The queues open only when all of them are in, so a restore
that was interrupted can be run again.`,
		Example: "holdfast restore queues.hfb",
	}, func(ctx context.Context, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer closeRead(file)
		r := restore{session: s, progress: s.progress(), file: file, queues: map[string]*contents{}}
		err = r.run(ctx)
		r.progress.clear()
		if err != nil {
			return err
		}
		var total contents
		for _, queue := range r.queues {
			total.include(*queue)
		}
		return s.report(total, fmt.Sprintf("Restored %s.", total))
	})
}

type restore struct {
	session  *session
	progress *progress
	file     *os.File
	size     int64
	// queues has the later copy of a queue that was deleted and made again during the
	// backup, and so is in it twice. That is also the one that the cluster keeps.
	queues map[string]*contents
}

func (r *restore) run(ctx context.Context) error {
	if err := r.checkFile(ctx); err != nil {
		return fmt.Errorf("%s: %w\nNothing was restored", r.file.Name(), err)
	}
	if err := r.refuseClashes(ctx); err != nil {
		return fmt.Errorf("%w\nNothing was restored", err)
	}
	err := r.read(ctx, "Restoring", func(page wire.BackupPage, encoded []byte) error {
		if _, err := r.session.caller.Exchange(ctx, wire.OpRestorePage, encoded, page.Queue); err != nil {
			return fmt.Errorf("queue %s: %w", page.Queue, err)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("%w\nNone of the queues is open yet; run the restore again", err)
	}
	// Ignore an interruption from here on: once some queues are open, the restore cannot
	// simply be run again.
	ctx = context.WithoutCancel(ctx)
	for i, queue := range slices.Sorted(maps.Keys(r.queues)) {
		r.progress.show("Opening queue %d of %d", i+1, len(r.queues))
		if _, err := call[wire.QueueInfo](ctx, r.session, wire.OpRestoreFinish, nil, queue); err != nil {
			return fmt.Errorf("opening queue %s: %w\nThe queues before it, by name, are open; delete those, and run the restore again", queue, err)
		}
	}
	return nil
}

func (r *restore) read(ctx context.Context, doing string, each func(wire.BackupPage, []byte) error) error {
	defer r.progress.clear()
	return readArchive(io.NewSectionReader(r.file, 0, r.size), func(page wire.BackupPage, encoded []byte, end int64) error {
		if err := ctx.Err(); err != nil {
			return err
		}
		r.progress.show("%s: %d%% of %s", doing, percent(uint64(end), uint64(r.size)), roughSize(uint64(r.size)))
		return each(page, encoded)
	})
}

// checkFile checks the whole file, and that this cluster can take each page.
func (r *restore) checkFile(ctx context.Context) error {
	info, err := r.file.Stat()
	if err != nil {
		return err
	}
	r.size = info.Size()
	if !info.Mode().IsRegular() {
		return usagef("a backup is read twice, so it must be a plain file")
	}
	largest := 0
	err = r.read(ctx, "Checking", func(page wire.BackupPage, encoded []byte) error {
		if page.First {
			r.queues[page.Queue] = &contents{}
		}
		r.queues[page.Queue].add(page)
		largest = max(largest, len(encoded))
		return nil
	})
	if limit := r.session.caller.Conn.MaxPayload(); err == nil && int64(largest) > limit {
		return fmt.Errorf("it has a page of %d bytes, and this cluster's max_payload is %d; raise that to the backed-up cluster's", largest, limit)
	}
	return err
}

func (r *restore) refuseClashes(ctx context.Context) error {
	existing, err := r.session.caller.Queues(ctx)
	if err != nil {
		return err
	}
	var clashes []string
	for _, queue := range existing {
		if r.queues[queue.Name] != nil {
			clashes = append(clashes, queue.Name)
		}
	}
	if len(clashes) > 0 {
		return fmt.Errorf("the cluster already has %d of the backup's queues: %s; restore into another cluster, or first use 'holdfast queue delete'",
			len(clashes), excerpt(strings.Join(clashes, ", "), 200))
	}
	return nil
}
