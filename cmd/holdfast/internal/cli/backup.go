package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/internal/wire"
)

// backupTries is how often a partition's backup is started. A change of primary ends a try.
const backupTries = 10

func backupCommand(s *session) *cobra.Command {
	var yes yesFlag
	return yes.register(s.command(&cobra.Command{
		Use:   "backup FILE",
		Short: "Save a running cluster's queues to a file",
		Long: `Save every queue of a running cluster: its settings, its messages and each group's
position. Each partition is saved as it was at one moment, while puts and
consumers go on. FILE appears only when the backup is whole and on disk.`,
		Example: "holdfast backup queues.hfb",
	}, func(ctx context.Context, args []string) error {
		path, occupied, err := backupTarget(args[0])
		if err == nil && occupied {
			err = yes.require(ctx, s, func() (string, error) { return "replace the file " + args[0], nil })
		}
		if err != nil {
			return err
		}
		b := backup{session: s, progress: s.progress()}
		err = replaceFile(path, func(file *os.File) error { return b.run(ctx, file) })
		b.progress.clear()
		if err != nil {
			return fmt.Errorf("no backup was made: %w", err)
		}
		return s.report(b.contents, printable(fmt.Sprintf("Saved %s to %s.", b.contents, args[0])))
	}))
}

// backupTarget finds where the file really is, and whether that holds something already.
func backupTarget(path string) (target string, occupied bool, err error) {
	info, err := os.Stat(path)
	switch {
	case path == "-" || path == "" || err == nil && !info.Mode().IsRegular():
		return "", false, usagef("%q cannot hold a backup; name a file", path)
	case errors.Is(err, fs.ErrNotExist):
		return path, false, nil
	case err != nil:
		return "", false, err
	}
	target, err = filepath.EvalSymlinks(path)
	return target, info.Size() > 0, err
}

// replaceFile gives path the content that write makes and syncs, or leaves it as it was.
func replaceFile(path string, write func(*os.File) error) error {
	folder, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer closeRead(folder)
	file, err := os.CreateTemp(folder.Name(), filepath.Base(path)+".*.partial")
	if err != nil {
		return err
	}
	err = errors.Join(write(file), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(file.Name()))
	}
	return folder.Sync()
}

// contents counts what a backup holds.
type contents struct {
	Queues   int    `json:"queues"`
	Messages uint64 `json:"messages"`
	Bytes    uint64 `json:"bytes"`
}

func (c *contents) add(page wire.BackupPage) {
	if page.First {
		c.Queues++
	}
	c.Messages += page.Messages
	c.Bytes += page.Bytes
}

func (c *contents) include(more contents) {
	c.Queues += more.Queues
	c.Messages += more.Messages
	c.Bytes += more.Bytes
}

func (c contents) String() string {
	return fmt.Sprintf("%s with %s (%s)", plural(c.Queues, "queue"), plural(c.Messages, "message"), roughSize(c.Bytes))
}

type backup struct {
	session  *session
	progress *progress
	archive  *archiveWriter
	// partitions is the latest count, since more may be added meanwhile.
	partitions uint32
	contents   contents
}

func (b *backup) run(ctx context.Context, file *os.File) (err error) {
	b.archive, err = newArchiveWriter(file)
	if err != nil {
		return err
	}
	for partition := uint32(0); partition < max(b.partitions, 1); partition++ {
		cursor := b.archive.archiveCursor
		err := b.partition(ctx, partition)
		for try := 1; errors.Is(err, wire.CodeConflict) && try < backupTries; try++ {
			err = b.archive.rewind(cursor)
			if err == nil {
				err = b.partition(ctx, partition)
			}
		}
		if err != nil {
			return fmt.Errorf("partition %d: %w", partition, err)
		}
	}
	return b.archive.finish()
}

// partition saves one partition from one session. CodeConflict means that the session ended early.
func (b *backup) partition(ctx context.Context, partition uint32) error {
	opened, err := call[wire.BackupSession](ctx, b.session, wire.OpBackupOpen, wire.BackupOpen{Partition: partition})
	if err != nil {
		return err
	}
	b.partitions = max(b.partitions, opened.Partitions)
	read := wire.BackupRead{Partition: partition, Session: opened.Session}
	defer func() {
		// A session that is not closed ends by itself a minute later.
		closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = call[wire.Done](closing, b.session, wire.OpBackupClose, read)
	}()

	var saved contents
	for ; ; read.Page++ {
		b.progress.show("Saving partition %d (%d of %d): %d%%, %s written",
			partition, partition+1, b.partitions, percent(saved.Messages, opened.Messages), roughSize(uint64(b.archive.offset)))
		encoded, err := b.session.caller.Exchange(ctx, wire.OpBackupRead, wire.Encode(read))
		if err != nil {
			return err
		}
		page, err := wire.DecodeBackupPage(encoded)
		if err != nil {
			return err
		}
		if page.Queue == "" {
			break
		}
		if err := b.archive.add(encoded); err != nil {
			return err
		}
		saved.add(page)
	}
	if promised := (contents{opened.Queues, opened.Messages, opened.Bytes}); saved != promised {
		return fmt.Errorf("it holds %s, but sent %s", promised, saved)
	}
	b.contents.include(saved)
	return nil
}
