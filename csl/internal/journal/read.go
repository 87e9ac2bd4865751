package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/csl/internal/cslpb"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/badsector"
	"github.com/holdfast/holdfast/internal/sealed"
)

// Damage is one place where a journal is not as it was written.
type Damage struct {
	Path   string
	Offset int64
	What   string
}

func (d Damage) String() string { return fmt.Sprintf("%s, offset %d: %s", d.Path, d.Offset, d.What) }

// Reading is what a journal's folder was found to hold.
type Reading struct {
	// Contents go as far as the log is readable.
	Contents
	// Damage lists all that is wrong. Unless Lost is set, opening repairs it.
	Damage []Damage
	// Lost is set when the journal may have forgotten something that it acknowledged.
	Lost bool
	// Path is the log's, and Offsets says where in it each of Entries was saved.
	Path    string
	Offsets []int64

	dir  string
	mark mark
	// slots counts the mark's readable slots.
	slots int
	// good is where the last good record ends, and unmarked what lies between the
	// mark and there.
	good     end
	unmarked []byte
	// torn is set when bad bytes follow the last good record.
	torn bool
}

// Read reads the journal in dir, and changes nothing. Damage is no error, and that includes a
// sector that cannot be read. The error matches fs.ErrNotExist if the folder is missing or empty.
func Read(disk vfs.FS, dir string) (*Reading, error) { return read(badsector.FS{FS: disk}, dir) }

// ReadChecked is Read for one who will give up what is damaged. A sector counts as unreadable only
// if the disk takes a write, and so is not just out of service for a moment.
func (f Folder) ReadChecked(dir string) (*Reading, error) {
	// Tidy removes what a crash leaves under this name.
	check := func() error { return badsector.CheckWrite(f.Disk, f.path(draftName)) }
	return read(badsector.FS{FS: f.Disk, CheckDisk: check}, dir)
}

func read(disk badsector.FS, dir string) (*Reading, error) {
	names, err := disk.List(dir)
	if err == nil && len(names) == 0 {
		err = fmt.Errorf("%s is empty: %w", dir, fs.ErrNotExist)
	}
	if err != nil {
		return nil, err
	}
	r := &Reading{dir: dir}
	r.slots, err = r.readMark(disk)
	if err != nil {
		return nil, err
	}
	generation := r.mark.generation
	if r.slots == 0 {
		r.Lost = true
	}
	if r.slots == 0 || !slices.Contains(names, logName(generation)) {
		if r.slots > 0 {
			r.markLost(filepath.Join(dir, logName(generation)), 0, "the log is missing")
		}
		// Whatever log there is may still serve a recovery.
		generation = newestGeneration(names)
		if generation == 0 {
			return r, nil
		}
	}
	r.Path = filepath.Join(dir, logName(generation))
	log, err := badsector.ReadFile(disk, r.Path, maxLog)
	if errors.Is(err, vfs.ErrTooLarge) {
		r.markLost(r.Path, maxLog, "the log is longer than any that Holdfast writes")
		return r, nil
	}
	if err != nil {
		return nil, err
	}
	if err := r.readLog(log); err != nil {
		return nil, fmt.Errorf("%s: %w", r.Path, err)
	}
	if r.slots == 1 && r.torn && !r.Lost {
		// The other slot may have been the newer, and have said that these bytes were
		// synced.
		r.markLost(r.Path, r.good.length, "the last record fails its checksum")
	}
	return r, nil
}

func (r *Reading) markLost(path string, offset int64, what string) {
	r.Damage, r.Lost = append(r.Damage, Damage{path, offset, what}), true
}

// readMark finds the newest slot, and counts the readable ones.
func (r *Reading) readMark(disk badsector.FS) (slots int, err error) {
	path := filepath.Join(r.dir, markName)
	data, err := badsector.ReadFile(disk, path, maxMark)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, vfs.ErrTooLarge) {
		r.markLost(path, 0, "the mark is missing, or is some other file")
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	newest, damaged, err := sealed.ReadMark(func(offset int64) (mark, error) {
		return decodeMark(data[min(int(offset), len(data)):])
	})
	if err != nil {
		return 0, fmt.Errorf("%s: %w", path, err)
	}
	r.mark, r.Level = newest, newest.level
	for _, offset := range damaged {
		r.Damage = append(r.Damage, Damage{path, offset, "a slot of the mark is damaged"})
	}
	return 2 - len(damaged), nil
}

func (r *Reading) readLog(log []byte) error {
	version, _, err := logBlock.Unseal(log, 0)
	r.Level = max(r.Level, cluster.Level(version))
	if errors.Is(err, sealed.ErrDamaged) {
		r.markLost(r.Path, 0, "the header is damaged")
	} else if err != nil {
		return err
	}
	if len(log) < headerSize {
		return nil
	}
	marked := r.readRecords(log)
	r.torn = r.good.length < int64(len(log))
	switch {
	case marked:
		r.unmarked = log[r.mark.length:r.good.length]
	case r.good.length >= r.mark.length && r.Lost:
	case r.good.length >= r.mark.length:
		r.markLost(r.Path, 0, "the log does not belong with its mark")
	case r.torn:
		r.markLost(r.Path, r.good.length, "a record is damaged or cut short")
	default:
		r.markLost(r.Path, r.good.length, fmt.Sprintf("the log ends here, but was synced through offset %d", r.mark.length))
	}
	return nil
}

// readRecords reads as far as it can, and reports whether a record ended exactly at the
// mark.
func (r *Reading) readRecords(log []byte) (marked bool) {
	r.good = end{length: headerSize}
	var identity cslpb.Identity
	if !r.good.readRecord(log, &identity) {
		return false
	}
	r.Identity = identityOf(&identity)
	var snapshot cslpb.Snapshot
	if !r.good.readRecord(log, &snapshot) {
		return false
	}
	r.Snapshot = Snapshot{Index: snapshot.Index, Term: snapshot.Term, State: snapshot.State}
	for {
		var save cslpb.Save
		next := r.good
		if !next.readRecord(log, &save) || !r.replay(&save) {
			return marked
		}
		r.Offsets = append(r.Offsets[:len(r.Entries)-len(save.Entries)], slices.Repeat([]int64{r.good.length}, len(save.Entries))...)
		r.good, marked = next, marked || next == r.mark.end
	}
}

func newestGeneration(names []string) (newest uint64) {
	for _, name := range names {
		generation, err := strconv.ParseUint(strings.TrimPrefix(name, "log-"), 10, 64)
		if err == nil && name == logName(generation) {
			newest = max(newest, generation)
		}
	}
	return newest
}
