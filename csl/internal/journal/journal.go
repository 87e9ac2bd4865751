package journal

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"go.etcd.io/raft/v3/raftpb"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/badsector"
	"github.com/holdfast/holdfast/internal/sealed"
)

// Journal is a journal open for writing. Every write is durable when it returns.
// After an error the only use left is Close: a failed sync is never tried again.
type Journal struct {
	disk  vfs.FS
	dir   string
	log   vfs.File
	slots sealed.Mark
	mark  mark
	// base is the log's length before its first Save.
	base   int64
	opened uint64
}

// Open opens the journal that was read, which must not be Lost. What was read may have
// come from the cache alone, so whatever may not be on the disk is written again.
func (r *Reading) Open(disk vfs.FS) (*Journal, error) {
	if r.Lost {
		return nil, fmt.Errorf("the ledger is damaged: %s", r.Damage[0])
	}
	j := &Journal{disk: disk, dir: r.dir, mark: r.mark, base: int64(len(r.Snapshot.State)), opened: r.mark.serial + 1}
	if r.slots == 1 {
		j.opened++ // the damaged slot may have been the newer
	}
	if err := j.resume(r); err != nil {
		return nil, errors.Join(err, j.Close())
	}
	return j, nil
}

func (j *Journal) resume(r *Reading) (err error) {
	if r.slots == 1 {
		if err := badsector.ReplaceIfUnreadable(badsector.FS{FS: j.disk}, filepath.Join(j.dir, markName), maxMark); err != nil {
			return err
		}
	}
	if err := j.openMark(j.disk.Open); err != nil {
		return err
	}
	j.log, err = j.disk.Open(r.Path)
	if err != nil {
		return err
	}
	if r.torn {
		if err := j.log.Truncate(r.good.length); err != nil {
			return err
		}
	}
	if r.torn || len(r.unmarked) > 0 {
		if err := writeSynced(j.log, r.unmarked, r.mark.length); err != nil {
			return err
		}
	}
	j.mark.level, j.mark.end = r.Level, r.good
	return j.finishGeneration()
}

// create makes a journal in dir, which must be an empty folder.
func create(disk vfs.FS, dir string, contents Contents) error {
	j := &Journal{disk: disk, dir: dir}
	if err := j.openMark(disk.Create); err != nil {
		return err
	}
	return errors.Join(j.Rewrite(contents), j.Close())
}

// openMark opens the mark's file. Even serials go in its first slot, and odd ones in the second.
func (j *Journal) openMark(open func(path string) (vfs.File, error)) error {
	file, err := open(filepath.Join(j.dir, markName))
	if err != nil {
		return err
	}
	j.slots = sealed.Mark{File: file, Slot: int64((j.mark.serial + 1) % 2)}
	return nil
}

// Level is the version of the log and of both slots of the mark.
func (j *Journal) Level() cluster.Level { return j.mark.level }

// Serial grows with every write, and every opening.
func (j *Journal) Serial() uint64 { return j.mark.serial }

// Opened is the lowest serial that the journal cannot have had before it was opened.
func (j *Journal) Opened() uint64 { return j.opened }

// Overgrown reports whether the log has outgrown its snapshot by more than slack bytes.
func (j *Journal) Overgrown(slack int64) bool { return j.mark.length > 2*j.base+slack }

// Save records the hard state and the entries, which replace any at or after the index
// of the first.
func (j *Journal) Save(hardState HardState, entries []*raftpb.Entry) error {
	offset := j.mark.length
	record, err := j.mark.appendRecord(nil, saveRecord(hardState, entries))
	if err != nil {
		return err
	}
	if err := writeSynced(j.log, record, offset); err != nil {
		return err
	}
	return j.writeMark()
}

// Rewrite atomically replaces all that the journal holds.
func (j *Journal) Rewrite(contents Contents) error {
	contents.Level = max(contents.Level, j.mark.level, cluster.Level1)
	log, end, err := contents.encode()
	if err != nil {
		return err
	}
	file, err := j.disk.Create(filepath.Join(j.dir, logName(j.mark.generation+1)))
	if err != nil {
		return err
	}
	old := j.log
	j.log, j.mark, j.base = file, mark{contents.Level, j.mark.serial, j.mark.generation + 1, end}, end.length
	if old != nil {
		if err := old.Close(); err != nil {
			return err
		}
	}
	if err := writeSynced(file, log, 0); err != nil {
		return err
	}
	if err := j.disk.SyncDir(j.dir); err != nil {
		return err
	}
	return j.finishGeneration()
}

// finishGeneration writes both slots, so that neither names another log, and deletes the others.
func (j *Journal) finishGeneration() error {
	for range 2 {
		if err := j.writeMark(); err != nil {
			return err
		}
	}
	names, err := j.disk.List(j.dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		if strings.HasPrefix(name, "log-") && name != logName(j.mark.generation) {
			if err := j.disk.RemoveAll(filepath.Join(j.dir, name)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (j *Journal) writeMark() error {
	j.mark.serial++
	if err := j.slots.Write(j.mark.encode()); err != nil {
		return err
	}
	return j.slots.Sync()
}

func writeSynced(file vfs.File, data []byte, offset int64) error {
	if _, err := file.WriteAt(data, offset); err != nil {
		return err
	}
	return file.Sync()
}

// Close closes the files. It writes nothing.
func (j *Journal) Close() (err error) {
	for _, file := range [...]vfs.File{j.log, j.slots.File} {
		if file != nil {
			err = errors.Join(err, file.Close())
		}
	}
	return err
}
