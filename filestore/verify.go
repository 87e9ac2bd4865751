package filestore

import (
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/badsector"
)

// Verdict is what Verify found in a store's folder.
type Verdict struct {
	// Identity is zero if its file is damaged.
	Identity Identity
	// Checkpoint, Mark and Last are where the checkpoint, the mark and the log end.
	Checkpoint, Mark, Last cluster.Position
	// Needed is the oldest frame that the checkpoint refers to.
	Needed cluster.Index
	Damage []Damage
	// Holes lists the damaged frames that are still needed.
	Holes Holes
	// Unusable is set when opening the store would start it empty.
	Unusable bool
	// Lost says why opening the store would make it lost, or is empty.
	Lost string
	// Torn is set when unsynced bytes follow the log, as after a power cut.
	Torn bool
	// Emptied is set when the store has given up its state to make room for a snapshot.
	Emptied bool
}

// Located is a whole frame and where it lies.
type Located struct {
	// Frame is valid only during the visit.
	Frame  Frame
	Path   string
	Offset int64
}

// Verify reads all that opening a store would keep, and changes nothing. The store
// must not be open. It shows each whole frame to visit, which may be nil.
func Verify(disk vfs.FS, dir string, visit func(Located)) (Verdict, error) {
	disk = badsector.FS{FS: disk}
	generations, err := listGenerations(disk, dir)
	if err != nil {
		return Verdict{}, err
	}
	var verdict Verdict
	verdict.Identity, err = ReadIdentity(disk, dir)
	noIdentity := unreadable(err)
	if noIdentity {
		verdict.Damage = []Damage{{Path: filepath.Join(dir, identityName), What: "the identity is missing or damaged"}}
	} else if err != nil {
		return Verdict{}, err
	}
	if len(generations) == 0 {
		verdict.Lost, verdict.Unusable = lostLog, true
		verdict.Damage = append(verdict.Damage, Damage{Path: dir, What: "the log is missing"})
		return verdict, nil
	}

	s := Store{options: Options{FS: disk, Dir: dir, Random: func() uint64 { return 0 }}}
	in := inspection{log: newLog(s.options, s.logDir(slices.Max(generations))), limit: maxIndex}
	in.visit = func(path string, seen scannedFrame) {
		if seen.whole && visit != nil {
			le.PutUint32(seen.frame, checksum(seen.frame[checksumSize:frameHeaderSize]))
			visit(Located{Frame: seen.frame, Path: path, Offset: seen.offset})
		}
	}
	if err := in.run(); err != nil {
		return Verdict{}, err
	}
	l := in.log
	if noIdentity && !in.unusable && l.written.Last.Index > 0 {
		in.lost = lostIdentity
	}
	verdict.Checkpoint, verdict.Needed = l.checkpoint.history.Last, l.checkpoint.needed
	verdict.Mark, verdict.Last = in.mark.synced.Last, l.written.Last
	verdict.Damage, verdict.Lost, verdict.Torn = append(verdict.Damage, in.damage...), in.lost, in.torn
	verdict.Holes, verdict.Unusable = l.holes.replace(Span{1, verdict.Needed - 1}, nil), in.unusable
	verdict.Emptied = l.checkpoint.emptied.Index != 0
	return verdict, nil
}

// Empty reports whether the folder is certain to hold no frame and no state: its
// store was never written to, or its creation was cut short.
func Empty(disk vfs.FS, dir string) bool {
	names, err := disk.List(dir)
	if err != nil {
		return false
	}
	hasLog := false
	for _, name := range names {
		_, isLog := parseLogName(name)
		if !isLog && name != stagingName && !strings.HasPrefix(name, identityName) {
			return false
		}
		hasLog = hasLog || isLog
	}
	verdict, err := Verify(disk, dir, nil)
	return err == nil && (!hasLog || verdict.Lost == "" && verdict.Last.Index == 0)
}
