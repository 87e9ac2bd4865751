package cli

import (
	"context"
	"errors"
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
	var choice restoreChoice
	return choice.register(s.command(&cobra.Command{
		Use:   "restore FILE",
		Short: "Load a backup, or some of its queues, into a running cluster",
		Long: `Load a backup, or some of its queues, into a running cluster of any size. No
queue is ever overwritten: if the name is taken, give another with --as. A queue
under another name captures no subjects if any of its own is taken.

The whole file is checked first: one that is damaged or cut off is refused before
anything is written. The queues open only when all of them are in, so a restore
that was interrupted can be run again.`,
		Example: `holdfast restore queues.hfb
holdfast restore queues.hfb --queue orders --as orders-monday`,
	}, func(ctx context.Context, args []string) error {
		file, err := os.Open(args[0])
		if err != nil {
			return err
		}
		defer closeRead(file)
		r := restore{session: s, progress: s.progress(), file: file, choice: choice, queues: map[string]*contents{}, ids: map[string]uint64{}}
		err = r.run(ctx)
		r.progress.clear()
		if err != nil {
			return err
		}
		return r.report()
	}))
}

type restore struct {
	session  *session
	progress *progress
	file     *os.File
	size     int64
	choice   restoreChoice
	// queues has those to restore, by their names in the backup. It has the later copy of a
	// queue that was deleted and made again during the backup, and so is in it twice. That is
	// also the one that the cluster keeps.
	queues map[string]*contents
	// ids has the cluster's name for the restore of each queue that has begun, by its new name.
	ids map[string]uint64
	// overlap, if set, is why the queue was restored without its subjects.
	overlap error
}

func (r *restore) run(ctx context.Context) error {
	if err := r.checkFile(ctx); err != nil {
		return fmt.Errorf("%s: %w\nNothing was restored", r.file.Name(), err)
	}
	if err := r.refuseClashes(ctx); err != nil {
		return fmt.Errorf("%w\nNothing was restored", err)
	}
	err := r.read(ctx, "Restoring", func(page wire.BackupPage, _ []byte) error {
		if r.queues[page.Queue] == nil {
			return nil
		}
		if err := r.load(ctx, page); err != nil {
			return fmt.Errorf("queue %s: %w", r.choice.name(page.Queue), err)
		}
		return nil
	})
	if err != nil {
		return r.cutShort(err)
	}
	// Ignore an interruption from here on: once some queues are open, the restore cannot
	// simply be run again.
	return r.open(context.WithoutCancel(ctx))
}

// load sends a page of the backup, changed as the choice says.
func (r *restore) load(ctx context.Context, page wire.BackupPage) error {
	renamed := r.choice.name(page.Queue) != page.Queue
	page.Queue = r.choice.name(page.Queue)
	if !page.First {
		page.Restore = r.ids[page.Queue]
		return r.send(ctx, page)
	}
	if r.choice.subjects != nil {
		return r.sendCapturing(ctx, page, *r.choice.subjects)
	}
	switch err := r.send(ctx, page); {
	case !errors.Is(err, wire.CodeSubjectOverlap):
		return err
	case renamed:
		r.overlap = err
		return r.sendCapturing(ctx, page, []string{})
	default:
		return fmt.Errorf(`%w; restore it alone with --queue, and give it other --subjects, or "" for none`, err)
	}
}

func (r *restore) sendCapturing(ctx context.Context, first wire.BackupPage, subjects []string) error {
	first, err := withSubjects(first, subjects)
	if err != nil {
		return err
	}
	return r.send(ctx, first)
}

func (r *restore) send(ctx context.Context, page wire.BackupPage) error {
	data, err := r.session.caller.Exchange(ctx, wire.OpRestorePage, page.Append(nil), page.Queue)
	if err != nil || !page.First {
		return err
	}
	var reply wire.Restoring
	err = wire.DecodeReply(data, &reply)
	r.ids[page.Queue] = reply.Restore
	return err
}

// cutShort says what a restore that failed while it was loading has left.
func (r *restore) cutShort(err error) error {
	if taken := errors.Is(err, wire.CodeConflict) || errors.Is(err, wire.CodeQueueExists); taken || len(r.ids) == 0 {
		return fmt.Errorf("%w\nThis restore has opened no queue", err)
	}
	return fmt.Errorf("%w\nNone of the queues is open yet. Run the restore again, or free their room with 'holdfast queue delete QUEUE --yes': %s",
		err, excerpt(strings.Join(slices.Sorted(maps.Keys(r.ids)), ", "), 400))
}

func (r *restore) open(ctx context.Context) error {
	for i, queue := range slices.Sorted(maps.Keys(r.ids)) {
		r.progress.show("Opening queue %d of %d", i+1, len(r.ids))
		_, err := call[wire.QueueInfo](ctx, r.session, wire.OpRestoreFinish, wire.RestoreFinish{Restore: r.ids[queue]}, queue)
		if err != nil {
			return fmt.Errorf("opening queue %s: %w\n'holdfast queue list' shows which are open; restore the others again with --queue", queue, err)
		}
	}
	return nil
}

func (r *restore) report() error {
	result := struct {
		contents
		SubjectsLeftOut bool `json:"subjects_left_out,omitempty"`
	}{SubjectsLeftOut: r.overlap != nil}
	for _, queue := range r.queues {
		result.include(*queue)
	}
	text := "Restored " + result.String()
	if r.choice.as != "" {
		text += " as " + r.choice.as
	}
	if r.overlap != nil {
		fmt.Fprintf(r.session.errOut, "Queue %s captures no subjects (%s). 'holdfast queue update %[1]s --subjects' gives it some.\n",
			r.choice.as, printable(r.overlap.Error()))
	}
	return r.session.report(result, text+".")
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
		if r.choice.includes(page.Queue) {
			largest = max(largest, len(encoded)-len(page.Queue)+len(r.choice.name(page.Queue)))
		}
		return nil
	})
	if err != nil {
		return err
	}
	if limit := r.session.caller.Conn.MaxPayload(); int64(largest) > limit {
		return fmt.Errorf("it has a page of %d bytes, and this cluster's max_payload is %d; raise that to the backed-up cluster's", largest, limit)
	}
	err = r.choice.check(r.queues)
	maps.DeleteFunc(r.queues, func(queue string, _ *contents) bool { return !r.choice.includes(queue) })
	return err
}

func (r *restore) refuseClashes(ctx context.Context) error {
	existing, err := r.session.caller.Queues(ctx)
	if err != nil {
		return err
	}
	var clashes []string
	for _, queue := range existing {
		if queue.Name == r.choice.as {
			return fmt.Errorf("the cluster already has a queue %s; give another name with --as, or first use 'holdfast queue delete'", queue.Name)
		}
		if r.choice.as == "" && r.queues[queue.Name] != nil {
			clashes = append(clashes, queue.Name)
		}
	}
	if len(clashes) > 0 {
		return fmt.Errorf("the cluster already has %d of the backup's queues: %s; choose others with --queue, give one another name with --as, or first use 'holdfast queue delete'",
			len(clashes), excerpt(strings.Join(clashes, ", "), 200))
	}
	return nil
}
