package wire

import (
	"encoding/binary"

	"github.com/holdfast/holdfast/internal/names"
)

// The operations of backup and restore.
//
// A backup is taken one partition at a time: open, read pages from number zero
// until the end, and close. A restore sends the pages of some or all queues back in
// order, and finishes each queue once the pages of all of them are in.
const (
	// OpBackupOpen captures a partition as it is at one moment. The session lasts
	// until it is closed, is left alone for a minute, or the primary changes.
	OpBackupOpen Op = "backup.open" // BackupOpen → BackupSession
	// OpBackupRead gives the next page, or the latest again. CodeConflict means
	// that the session is over, and that the partition must be opened afresh.
	OpBackupRead  Op = "backup.read"  // BackupRead → BackupPage
	OpBackupClose Op = "backup.close" // BackupRead → Done

	// OpRestorePage may be repeated. A First page makes the queue, in place of any
	// that an earlier restore left unfinished. It takes no puts or fetches yet.
	OpRestorePage Op = "restore.page" // .<queue>  BackupPage → Restoring
	// OpRestoreFinish opens a queue whose Last page is in. It may be repeated.
	OpRestoreFinish Op = "restore.finish" // .<queue>  RestoreFinish → QueueInfo
)

// BackupOpen starts the backup of one partition. They are numbered from zero.
type BackupOpen struct {
	Partition uint32 `json:"partition"`
}

// BackupSession describes what was captured.
type BackupSession struct {
	// Partitions is how many the cluster has.
	Partitions uint32 `json:"partitions"`
	Session    string `json:"session"`
	Queues     int    `json:"queues"`
	Messages   uint64 `json:"messages"`
	Bytes      uint64 `json:"bytes"`
}

// BackupRead names a page of a session. Closing ignores Page.
type BackupRead struct {
	Partition uint32 `json:"partition"`
	Session   string `json:"session"`
	Page      uint64 `json:"page"`
}

// Restoring answers a page that was stored.
type Restoring struct {
	Done
	// Restore names this restore of the queue. Later requests that carry it are refused with
	// CodeConflict once another has taken its place. It is zero at feature level 1.
	Restore uint64 `json:"restore,omitempty"`
}

// RestoreFinish opens a queue.
type RestoreFinish struct {
	// Restore, if given, is that of the first page's Restoring.
	Restore uint64 `json:"restore,omitempty"`
}

// BackupPage is part of one queue. It fits the max_payload of the cluster that
// it came from.
//
//	version:1 flags:1 [restore:uvarint] queue:field messages:uvarint bytes:uvarint settings:field items…
type BackupPage struct {
	// Queue is empty in the page that ends a session, which holds nothing.
	Queue string
	// First and Last mark the ends of the queue's pages. One page may be both.
	First, Last bool
	// Messages and Bytes count this page's share of the session's totals.
	Messages, Bytes uint64
	// Settings, in a First page, and Items are the server's own.
	Settings []byte
	Items    []byte
	// Restore, if given in a page that is sent back, is that of the first page's Restoring.
	Restore uint64
}

const (
	pageFirst = 1 << iota
	pageLast
	pageNamesRestore
)

// Append encodes p.
func (p BackupPage) Append(out []byte) []byte {
	var flags byte
	if p.First {
		flags |= pageFirst
	}
	if p.Last {
		flags |= pageLast
	}
	if p.Restore == 0 {
		out = append(out, BatchVersion, flags)
	} else {
		out = binary.AppendUvarint(append(out, BatchVersion, flags|pageNamesRestore), p.Restore)
	}
	out = appendField(out, p.Queue)
	out = binary.AppendUvarint(binary.AppendUvarint(out, p.Messages), p.Bytes)
	return append(appendField(out, p.Settings), p.Items...)
}

// DecodeBackupPage reads a page, or returns the *Error that data holds. The
// result points into data.
func DecodeBackupPage(data []byte) (BackupPage, error) {
	if err := ReplyError(data); err != nil {
		return BackupPage{}, err
	}
	r, err := open(data, "backup page")
	if err != nil {
		return BackupPage{}, err
	}
	flags := r.UpTo(pageFirst | pageLast | pageNamesRestore)
	var restore uint64
	if flags&pageNamesRestore != 0 {
		restore = r.Uvarint()
	}
	p := BackupPage{
		First: flags&pageFirst != 0, Last: flags&pageLast != 0, Restore: restore,
		Queue: string(r.Field()), Messages: r.Uvarint(), Bytes: r.Uvarint(), Settings: r.Field(),
	}
	p.Items = r.Rest
	if r.Failed || p.Queue != "" && !names.Valid(p.Queue) {
		return BackupPage{}, malformed("backup page")
	}
	return p, nil
}
