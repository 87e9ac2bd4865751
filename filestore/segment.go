package filestore

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

const (
	segmentNameFormat = "%020d-%08x.segment"
	// framesOffset is where a segment's first frame starts, after its block.
	framesOffset = 64

	// A log keeps at most this many segments open, and this many frames' places
	// in memory. Others are found again by reading their segment.
	maxLoadedSegments = 128
	maxLoadedPlaces   = 1 << 19
)

// place is where a frame lies in its segment. It is zero when that is not known.
type place struct {
	offset int64
	size   int32
}

func (p place) end() int64 { return p.offset + int64(p.size) }

// segment is one file of frames. It covers every index from its first up to the next
// segment's, so the frames of a missing file are holes in the one before, and are
// repaired into it.
//
// The name holds all that is needed to read the file: a damaged block at its
// start costs nothing.
type segment struct {
	first cluster.Index
	salt  uint32

	// zeroedThrough is how far zeros have been written. Only the log's writer uses it.
	zeroedThrough int64

	// loading is held while the file is opened and scanned.
	loading sync.Mutex

	// The rest is guarded by the log's mutex.
	size    int64
	loaded  bool
	file    vfs.File // nil when not loaded, or missing
	places  []place
	pins    int
	lastUse uint64
	removed bool
	// replaced holds earlier files of the segment, until no reader can be using them.
	replaced []vfs.File
}

func (s *segment) name() string { return fmt.Sprintf(segmentNameFormat, uint64(s.first), s.salt) }

func parseSegmentName(name string) (*segment, bool) {
	s := new(segment)
	_, err := fmt.Sscanf(name, segmentNameFormat, &s.first, &s.salt)
	return s, err == nil && s.name() == name && s.first > 0 && s.first <= maxIndex
}

func (s *segment) placeOf(index cluster.Index) place {
	if i := index - s.first; i < cluster.Index(len(s.places)) {
		return s.places[i]
	}
	return place{}
}

func (s *segment) setPlace(index cluster.Index, p place) {
	i := int(index - s.first)
	s.places = append(s.places, make([]place, max(0, i+1-len(s.places)))...)
	s.places[i], s.size = p, max(s.size, p.end())
}

// endThrough returns where the last frame with a known place, up to index, ends.
func (s *segment) endThrough(index cluster.Index) int64 {
	for n := min(cluster.Index(len(s.places)), index+1-s.first); n > 0; n-- {
		if p := s.places[n-1]; p.size != 0 {
			return p.end()
		}
	}
	return framesOffset
}

// predecessor is what a segment's block says of the segment before it. Opening
// compares it with the folder, and so notices a missing or short file without
// reading the whole log.
type predecessor struct {
	first cluster.Index
	end   int64
}

func (s *segment) writeBlock(f vfs.File, previous predecessor) error {
	_, err := f.WriteAt(encodeBlock(segmentBlock, uint64(s.first), uint64(previous.first), uint64(previous.end)), 0)
	return err
}

func readSegmentBlock(f vfs.File) (predecessor, error) {
	words, err := readBlock(f, 0, framesOffset, segmentBlock, 3)
	if err != nil {
		return predecessor{}, err
	}
	return predecessor{first: cluster.Index(words[1]), end: int64(words[2])}, nil
}

func (l *log) pathOf(s *segment) string { return filepath.Join(l.dir, s.name()) }

// pin returns the segment that covers index, loaded, and the last index that it covers.
// The segment stays loaded until unpin.
func (l *log) pin(index cluster.Index) (*segment, cluster.Index, error) {
	l.mu.Lock()
	switch {
	case l.closed:
		l.mu.Unlock()
		return nil, 0, errClosed
	case index < l.segments[0].first:
		l.mu.Unlock()
		return nil, 0, ErrReclaimed
	}
	i := l.segmentAt(index)
	s, last := l.segments[i], l.lastIn(i)
	l.uses++
	s.pins, s.lastUse = s.pins+1, l.uses
	loaded := s.loaded
	l.mu.Unlock()
	if !loaded {
		if err := l.load(s, last); err != nil {
			l.unpin(s)
			return nil, 0, err
		}
	}
	return s, last, nil
}

func (l *log) unpin(s *segment) {
	l.mu.Lock()
	defer l.mu.Unlock()
	s.pins--
	if s.pins > 0 {
		return
	}
	for _, f := range s.replaced {
		closeQuietly(f)
	}
	s.replaced = nil
	if s.removed {
		s.unload()
	}
}

func (l *log) load(s *segment, last cluster.Index) error {
	s.loading.Lock()
	defer s.loading.Unlock()
	l.mu.Lock()
	loaded := s.loaded
	l.mu.Unlock()
	if loaded {
		return nil
	}
	var found scan
	f, err := l.fs.Open(l.pathOf(s))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		f = nil
	case err != nil:
		return err
	default:
		found, err = scanSegment(f, s, scanBounds{synced: last, last: last}, nil)
		if err != nil {
			return errors.Join(err, f.Close())
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	s.file, s.places, s.loaded = f, found.places, true
	if s.removed {
		return ErrReclaimed
	}
	l.evict()
	return nil
}

// evict unloads the least recently used segments until the rest fit the bounds.
func (l *log) evict() {
	for {
		var oldest *segment
		count, places := 0, 0
		for _, s := range l.segments[:len(l.segments)-1] {
			if !s.loaded {
				continue
			}
			count, places = count+1, places+len(s.places)
			if s.pins == 0 && (oldest == nil || s.lastUse < oldest.lastUse) {
				oldest = s
			}
		}
		if oldest == nil || count <= maxLoadedSegments && places <= maxLoadedPlaces {
			return
		}
		oldest.unload()
	}
}

func (s *segment) unload() {
	if s.file != nil {
		closeQuietly(s.file)
	}
	s.file, s.places, s.loaded = nil, nil, false
}

// retire closes the segment's file as soon as no reader is using it.
func (s *segment) retire() {
	s.removed = true
	if s.pins == 0 {
		s.unload()
	}
}
