package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/sealed"
)

// survey is a judgement of a log's folder, made without changing it.
type survey struct {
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

	// visit, when set, is shown every frame, and has every segment read.
	visit func(path string, seen sighting)
	ended bool
}

// run fills in the survey and the log's segments, history and holes. It reads
// only the segments after the checkpoint and any that look wrong from outside.
func (v *survey) run() error {
	l := v.log
	var err error
	v.mark, err = readMark(l.fs, filepath.Join(l.dir, markName))
	if err != nil {
		return err
	}
	v.damage = append(v.damage, v.mark.damage...)
	if !v.mark.readable() {
		v.lose("its mark is unreadable")
	}

	if err := inOrder(v.listSegments, v.readCheckpoint); err != nil || v.unusable {
		return err
	}
	l.written = l.checkpoint.history
	v.synced = max(v.mark.synced.Last.Index, l.written.Last.Index)
	v.limit = max(v.limit, v.synced)
	for len(l.segments) > 1 && l.segments[1].first <= l.checkpoint.needed {
		v.unneeded, l.segments = append(v.unneeded, l.segments[0]), l.segments[1:]
	}
	if len(l.segments) == 0 || l.segments[0].first > l.checkpoint.needed {
		l.segments = append([]*segment{{first: l.checkpoint.needed, salt: uint32(l.random())}}, l.segments...)
	}

	vouched, err := v.readBlocks()
	if err != nil {
		return err
	}
	for i, s := range l.segments {
		last := cluster.Index(maxIndex)
		if i+1 < len(l.segments) {
			last = l.segments[i+1].first - 1
		}
		if v.visit == nil && vouched[i] && last <= l.checkpoint.history.Last.Index {
			continue
		}
		if err := v.readSegment(s, last); err != nil {
			return err
		}
		if v.ended {
			break
		}
	}
	if marked := v.mark.synced.Last; marked.Index > l.checkpoint.history.Last.Index && !l.written.Holds(marked) {
		v.lose(fmt.Sprintf("its log ends at %v, but was synced through %v", l.written.Last, marked))
	}
	// With one slot gone, the other may be a second out of date.
	if len(v.mark.damage) > 0 {
		if v.torn {
			v.lose("both its mark and the end of its log are damaged")
		}
		v.torn = true
	}
	return nil
}

func (v *survey) lose(why string) {
	if v.lost == "" {
		v.lost = why
	}
}

func (v *survey) listSegments() error {
	l := v.log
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
func (v *survey) readCheckpoint() error {
	l := v.log
	var err error
	l.checkpoint, err = verifyCheckpoint(l.fs, filepath.Join(l.dir, checkpointName))
	var damage *Damage
	if !errors.As(err, &damage) {
		return err
	}
	v.damage = append(v.damage, *damage)
	v.noCheckpoint, l.checkpoint = true, checkpointHeader{needed: 1}
	if len(l.segments) == 0 || l.segments[0].first != 1 {
		v.unusable = true
		v.lose("its checkpoint is unreadable and cannot be rebuilt")
	}
	return nil
}

// readBlocks reports, for each segment, whether its successor vouches for it.
func (v *survey) readBlocks() ([]bool, error) {
	l := v.log
	vouched := make([]bool, len(l.segments))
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
			v.badBlocks = append(v.badBlocks, s)
			if s.first <= v.synced {
				v.damage = append(v.damage, Damage{Path: l.pathOf(s), What: "the segment's opening block is damaged"})
			}
		case err != nil:
			return nil, fmt.Errorf("%s: %w", l.pathOf(s), err)
		case i > 0:
			vouched[i-1] = previous.first == l.segments[i-1].first && previous.end <= l.segments[i-1].size
		}
	}
	return vouched, nil
}

// readSegment scans one segment, which answers for the frames through last.
func (v *survey) readSegment(s *segment, last cluster.Index) error {
	l, path := v.log, v.log.pathOf(s)
	found, blank := scan{end: framesOffset}, true
	f, err := l.fs.OpenReadOnly(path)
	if err == nil {
		defer closeQuietly(f)
		found, err = scanSegment(f, s, scanBounds{synced: v.synced, last: min(last, v.limit)}, func(seen sighting) {
			v.name(seen.frame)
			if v.visit != nil {
				v.visit(path, seen)
			}
		})
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}

	next := s.first + cluster.Index(len(found.places))
	missing := Span{next, min(last, v.synced)}
	for _, hole := range found.holes {
		v.note(s, found, hole, "damaged")
	}
	if missing.First <= missing.Last {
		v.note(s, found, missing, "missing")
		if last == maxIndex {
			// No later segment shows that these frames were ever there. Those that
			// the checkpoint covers are committed, and so can still be repaired.
			v.lose(fmt.Sprintf("its log ends before frame %d, which was synced", next))
			missing.Last = min(missing.Last, l.checkpoint.history.Last.Index)
		}
		v.nameUnseen(missing.Last, nil)
	}
	for _, hole := range found.holes.plus(missing) {
		l.holes = l.holes.plus(hole)
	}
	v.ended = v.ended || max(next, missing.Last+1) <= last
	if v.ended && f != nil {
		blank, err = blankFrom(f, found.end)
		if err != nil {
			return err
		}
	}
	// Frames past the limit were dropped on purpose, and were never acknowledged.
	short := f != nil && s.size < l.segmentSize
	v.torn = v.torn || v.ended && next <= v.limit && (!blank || short || last != maxIndex)
	return nil
}

func (v *survey) note(s *segment, found scan, hole Span, how string) {
	if hole.Last < v.log.checkpoint.needed && v.visit == nil {
		return
	}
	scanned := segment{first: s.first, places: found.places}
	what := fmt.Sprintf("frames %d to %d are %s", hole.First, hole.Last, how)
	if hole.First == hole.Last {
		what = fmt.Sprintf("frame %d is %s", hole.First, how)
	}
	v.damage = append(v.damage, Damage{Path: v.log.pathOf(s), Offset: scanned.endThrough(hole.First - 1), Frame: hole.First, What: what})
}

// name extends the history to a frame whose header was read.
func (v *survey) name(frame Frame) {
	l := v.log
	previous := frame.Previous()
	v.nameUnseen(previous.Index, &previous)
	switch {
	case v.ended || frame.Index() <= l.written.Last.Index:
	case previous == l.written.Last:
		l.written = l.written.Extend(frame.Position())
	default:
		v.ended = true
	}
}

// nameUnseen extends the history over frames with no readable header. Their
// leases come from the mark, or from a successor that names the lease before
// them. Where neither tells, the log ends, short of its mark.
func (v *survey) nameUnseen(through cluster.Index, named *cluster.Position) {
	l := v.log
	for !v.ended && l.written.Last.Index < through {
		next, known := v.mark.synced.At(l.written.Last.Index + 1)
		switch {
		case known && next.Lease >= l.written.Last.Lease:
			l.written = l.written.Extend(next)
			l.written.Last.Index = min(through, v.mark.synced.endOf(next))
		case named != nil && named.Lease != 0 && (named.Lease == l.written.Last.Lease ||
			named.Lease > l.written.Last.Lease && through == l.written.Last.Index+1):
			l.written = l.written.Extend(*named)
		default:
			v.ended = true
		}
	}
}
