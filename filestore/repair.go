package filestore

import (
	"errors"
	"fmt"
	"slices"

	"github.com/holdfast/holdfast/cluster"
)

// Examine reads the whole segment around a frame that a reader found damaged, and
// records the holes in it. Readers leave that to the writer, because a read that
// races with a cut sees damage where there is none.
func (s *Store) Examine(index cluster.Index) error {
	if index == identityAndMark {
		return s.rewriteIdentityAndMark()
	}
	return s.current.Load().examine(index)
}

func (l *log) examine(index cluster.Index) error {
	seg, last, err := l.pin(index)
	if errors.Is(err, ErrReclaimed) {
		return nil
	}
	if err != nil {
		return err
	}
	defer l.unpin(seg)
	found, missing, err := l.scanPath(seg, last, false)
	if err != nil {
		return err
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case seg.removed:
		return nil
	case missing != (seg.file == nil):
		// Writes would not reach the file of that name. Opening the store again finds the
		// right one.
		return &Damage{Path: l.pathOf(seg), Frame: seg.first, What: "the segment was deleted or put back while in use"}
	}
	l.holes = l.holes.replace(Span{seg.first, last}, found.holes)
	// A frame that could not be read when the segment was loaded may be whole now.
	for i, p := range found.places {
		if p.size != 0 {
			seg.setPlace(seg.first+cluster.Index(i), p)
		}
	}
	return nil
}

// Repair writes those of the frames that fill a hole, and syncs them. Each goes
// back where it was, and only if its position is the one that belongs there.
func (s *Store) Repair(frames []Frame) error {
	l := s.current.Load()
	state := s.State()
	frames = slices.DeleteFunc(slices.Clone(frames), func(frame Frame) bool {
		return !state.Holes.Contains(frame.Index()) || !state.History.Holds(frame.Position())
	})
	return s.write(func() error { return l.repair(frames, state.Needed) })
}

// repair records the frames' span in the mark before it writes them, so that whoever
// opens the log after a kill or a failed sync does not take them for synced just because
// they are readable.
func (l *log) repair(frames []Frame, needed cluster.Index) error {
	if len(frames) == 0 {
		return nil
	}
	span := Span{First: maxIndex}
	for _, frame := range frames {
		span = Span{min(span.First, frame.Index()), max(span.Last, frame.Index())}
	}
	l.mark.repairing = span
	if err := inOrder(func() error { return l.mark.write(l.history()) }, l.mark.sync); err != nil {
		return err
	}
	for len(frames) > 0 {
		count, err := l.repairSegment(frames, needed)
		if err != nil {
			return err
		}
		frames = frames[count:]
	}
	l.mark.repairing = Span{}
	return l.mark.write(l.history())
}

// repairSegment deals with the frames that share the first one's segment, and
// returns how many that was.
func (l *log) repairSegment(frames []Frame, needed cluster.Index) (int, error) {
	seg, last, err := l.pin(frames[0].Index())
	if errors.Is(err, ErrReclaimed) {
		return 1, nil
	}
	if err != nil {
		return 0, err
	}
	defer l.unpin(seg)
	if err := l.ensureFile(seg); err != nil {
		return 0, err
	}

	count, replaced := 0, false
	var repaired Holes
	for ; count < len(frames) && frames[count].Index() >= seg.first && frames[count].Index() <= last; count++ {
		frame := frames[count]
		offset, ok, err := l.placeFor(seg, frame, needed)
		if err != nil {
			return 0, err
		}
		if !ok {
			continue
		}
		newFile, err := l.makeWritable(seg, offset, int64(len(frame)))
		if errors.Is(err, ErrReclaimed) {
			return count + 1, nil
		}
		if err == nil {
			err = l.writeFrames(seg.file, seg.salt, offset, []Frame{frame})
		}
		if err != nil {
			return 0, err
		}
		repaired, replaced = repaired.plus(Span{frame.Index(), frame.Index()}), replaced || newFile
	}
	if err := seg.file.Sync(); err != nil {
		return 0, err
	}
	if replaced {
		// The new file lacks whatever else had become unreadable.
		return count, l.examine(frames[0].Index())
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, span := range repaired {
		l.holes = l.holes.replace(span, nil)
	}
	return count, nil
}

// placeFor returns where a damaged frame belongs: where it is known to have been, or
// else straight after its predecessor. ok is false while the predecessor's own place is
// unknown, unless nothing needs the predecessor.
func (l *log) placeFor(seg *segment, frame Frame, needed cluster.Index) (offset int64, ok bool, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	index := frame.Index()
	p := seg.placeOf(index)
	if p.size == 0 {
		if index > max(seg.first, needed) && seg.placeOf(index-1).size == 0 {
			return 0, false, nil
		}
		p = place{seg.endThrough(index - 1), int32(len(frame))}
	}
	i := index - seg.first
	if int(p.size) != len(frame) || i >= maxFramesInSegment {
		return 0, false, fmt.Errorf("%s: the peer's frame %v does not fit the hole", l.pathOf(seg), frame.Position())
	}
	// Frames repaired while this one was not needed may lie in its place. They came
	// from peers, and are fetched again.
	for i++; i < cluster.Index(len(seg.places)) && seg.places[i].offset < p.end(); i++ {
		if displaced := (Span{seg.first + i, seg.first + i}); seg.places[i].size != 0 {
			seg.places[i], l.holes = place{}, l.holes.replace(displaced, Holes{displaced})
		}
	}
	seg.setPlace(index, p)
	return p.offset, true, nil
}
