package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/badsector"
	"github.com/holdfast/holdfast/internal/sealed"
)

// inspection is what a log's folder was found to hold. Making one changes nothing.
type inspection struct {
	log  *log
	mark markReading
	// synced is the last frame known to have been synced.
	synced cluster.Index
	// limit is the last frame to keep, however good later ones look.
	limit cluster.Index

	// noCheckpoint is set when the checkpoint is missing or damaged, and unusable
	// when the log cannot do without it.
	noCheckpoint, unusable bool
	// unneeded holds the segments that lie wholly before what the checkpoint needs.
	unneeded []*segment
	// badBlocks holds the segments whose opening block must be written again.
	badBlocks []*segment
	// lost says why the log may lack frames that it acknowledged.
	lost string
	torn bool
	// damage lists all that is wrong, but for a torn end.
	damage []Damage

	// visit, when set, is shown every frame, and makes run read every segment.
	visit func(path string, seen scannedFrame)
	ended bool
}

// run fills in the inspection and the log's segments, history and holes. It reads only
// the segments after the checkpoint and any that look wrong from outside.
func (in *inspection) run() error {
	l := in.log
	var err error
	in.mark, err = readMark(l.fs, filepath.Join(l.dir, markName))
	if err != nil {
		return err
	}
	in.damage = append(in.damage, in.mark.damage...)
	if !in.mark.readable() {
		in.markLost("its mark is unreadable")
	}

	if err := inOrder(in.listSegments, in.readCheckpoint); err != nil || in.unusable {
		return err
	}
	l.written = l.checkpoint.history
	in.synced = max(in.mark.synced.Last.Index, l.written.Last.Index)
	in.limit = max(in.limit, in.synced)
	for len(l.segments) > 1 && l.segments[1].first <= l.checkpoint.needed {
		in.unneeded, l.segments = append(in.unneeded, l.segments[0]), l.segments[1:]
	}
	if len(l.segments) == 0 || l.segments[0].first > l.checkpoint.needed {
		l.segments = append([]*segment{{first: l.checkpoint.needed, salt: uint32(l.random())}}, l.segments...)
	}

	complete, err := in.readBlocks()
	if err != nil {
		return err
	}
	for i, s := range l.segments {
		last := cluster.Index(maxIndex)
		if i+1 < len(l.segments) {
			last = l.segments[i+1].first - 1
		}
		if in.visit == nil && complete[i] && last <= l.checkpoint.history.Last.Index {
			continue
		}
		if err := in.readSegment(s, last); err != nil {
			return err
		}
		if in.ended {
			break
		}
	}
	if marked := in.mark.synced.Last; marked.Index > l.checkpoint.history.Last.Index && !l.written.Holds(marked) {
		in.markLost(fmt.Sprintf("its log ends at %v, but was synced through %v", l.written.Last, marked))
	}
	// With one slot gone, the other may be a second out of date.
	if len(in.mark.damage) > 0 {
		if in.torn {
			in.markLost("both its mark and the end of its log are damaged")
		}
		in.torn = true
	}
	return nil
}

func (in *inspection) markLost(why string) {
	if in.lost == "" {
		in.lost = why
	}
}

func (in *inspection) listSegments() error {
	l := in.log
	names, err := l.fs.List(l.dir)
	if err != nil {
		return err
	}
	for _, name := range names {
		s, ok := parseSegmentName(name)
		if !ok {
			continue
		}
		if n := len(l.segments); n > 0 && l.segments[n-1].first == s.first {
			return fmt.Errorf("%s: two segments start at frame %d; move the one that does not belong", l.dir, s.first)
		}
		l.segments = append(l.segments, s)
	}
	return nil
}

// readCheckpoint falls back on the empty state if the log still starts at its
// first frame, since the state can then be built again.
func (in *inspection) readCheckpoint() error {
	l := in.log
	var err error
	l.checkpoint, err = verifyCheckpoint(l.fs, filepath.Join(l.dir, checkpointName))
	var damage *Damage
	if !errors.As(err, &damage) {
		return err
	}
	in.damage = append(in.damage, *damage)
	in.noCheckpoint, l.checkpoint = true, checkpointHeader{needed: 1}
	if len(l.segments) == 0 || l.segments[0].first != 1 {
		in.unusable = true
		in.markLost("its checkpoint is unreadable and cannot be rebuilt")
	}
	return nil
}

// readBlocks reports, for each segment, whether its successor's block shows that its
// file is all there.
func (in *inspection) readBlocks() ([]bool, error) {
	l := in.log
	complete := make([]bool, len(l.segments))
	for i, s := range l.segments {
		f, size, err := openSized(l.fs, l.pathOf(s))
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		s.size = size
		previous, err := readSegmentBlock(f)
		closeQuietly(f)
		switch {
		case errors.Is(err, sealed.ErrDamaged):
			// An unreadable one is written when the repair of the frames beside it replaces the file.
			if !errors.Is(err, badsector.ErrUnreadable) {
				in.badBlocks = append(in.badBlocks, s)
			}
			if s.first <= in.synced {
				in.damage = append(in.damage, Damage{Path: l.pathOf(s), What: "the segment's opening block is damaged"})
			}
		case err != nil:
			return nil, fmt.Errorf("%s: %w", l.pathOf(s), err)
		case i > 0:
			complete[i-1] = previous.first == l.segments[i-1].first && previous.end <= l.segments[i-1].size
		}
	}
	return complete, nil
}

// readSegment scans one segment, which covers the frames through last.
func (in *inspection) readSegment(s *segment, last cluster.Index) error {
	l, path := in.log, in.log.pathOf(s)
	found, blank := scan{end: framesOffset}, true
	f, err := l.fs.OpenReadOnly(path)
	if err == nil {
		defer closeQuietly(f)
		found, err = scanSegment(f, s, scanBounds{synced: in.synced, last: min(last, in.limit)}, func(seen scannedFrame) {
			in.extendHistory(seen.frame)
			if in.visit != nil {
				in.visit(path, seen)
			}
		})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	next := s.first + cluster.Index(len(found.places))
	missing := Span{next, min(last, in.synced)}
	for _, hole := range found.holes {
		in.addDamage(s, found, hole, "damaged")
	}
	if missing.First <= missing.Last {
		in.addDamage(s, found, missing, "missing")
		if last == maxIndex {
			// No later segment shows that these frames were ever there. Those that
			// the checkpoint covers are committed, and so can still be repaired.
			in.markLost(fmt.Sprintf("its log ends before frame %d, which was synced", next))
			missing.Last = min(missing.Last, l.checkpoint.history.Last.Index)
		}
		in.extendOverUnreadable(missing.Last, nil)
	}
	for _, hole := range found.holes.plus(missing) {
		l.holes = l.holes.plus(hole)
	}
	in.ended = in.ended || max(next, missing.Last+1) <= last
	if in.ended && f != nil {
		blank, err = blankFrom(f, found.end)
		if err != nil {
			return err
		}
	}
	// Frames past the limit were dropped on purpose, and were never acknowledged.
	short := f != nil && l.cutShort(s.size, found.end)
	in.torn = in.torn || in.ended && next <= in.limit && (!blank || short || last != maxIndex)
	return nil
}

func (in *inspection) addDamage(s *segment, found scan, hole Span, how string) {
	if hole.Last < in.log.checkpoint.needed && in.visit == nil {
		return
	}
	scanned := segment{first: s.first, places: found.places}
	what := fmt.Sprintf("frames %d to %d are %s", hole.First, hole.Last, how)
	if hole.First == hole.Last {
		what = fmt.Sprintf("frame %d is %s", hole.First, how)
	}
	in.damage = append(in.damage, Damage{Path: in.log.pathOf(s), Offset: scanned.endThrough(hole.First - 1), Frame: hole.First, What: what})
}

// extendHistory extends the history to a frame whose header was read.
func (in *inspection) extendHistory(frame Frame) {
	l := in.log
	previous := frame.Previous()
	in.extendOverUnreadable(previous.Index, &previous)
	switch {
	case in.ended || frame.Index() <= l.written.Last.Index:
	case previous == l.written.Last:
		l.written = l.written.Extend(frame.Position())
	default:
		in.ended = true
	}
}

// extendOverUnreadable extends the history over frames with no readable header. Their
// leases come from the mark, or from a successor that names the lease before
// them. Where neither tells, the log ends, short of its mark.
func (in *inspection) extendOverUnreadable(through cluster.Index, named *cluster.Position) {
	l := in.log
	for !in.ended && l.written.Last.Index < through {
		next, known := in.mark.synced.At(l.written.Last.Index + 1)
		switch {
		case known && next.Lease >= l.written.Last.Lease:
			l.written = l.written.Extend(next)
			l.written.Last.Index = min(through, in.mark.synced.endOf(next))
		case named != nil && named.Lease != 0 && (named.Lease == l.written.Last.Lease ||
			named.Lease > l.written.Last.Lease && through == l.written.Last.Index+1):
			l.written = l.written.Extend(*named)
		default:
			in.ended = true
		}
	}
}
