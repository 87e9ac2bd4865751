package filestore

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

const (
	logNameFormat = "log-%06d"
	stagingName   = "staging"
	// damagedName holds a log that could not be opened, until the copy has healed.
	damagedName = "damaged"

	defaultSegmentSize = 16 << 20

	lostIdentity = "its identity file is unreadable"
	lostLog      = "its log is missing"
)

// Options says which store to open.
type Options struct {
	FS        vfs.FS
	Dir       string
	Cluster   cluster.ID
	Partition cluster.PartitionID
	// SegmentSize is the size of new segments. The default is 16 MiB.
	SegmentSize int64
	// Random supplies store IDs and salts. The default is the runtime's generator.
	Random func() uint64
	// After is this process's earlier Store on the same folder, if it was closed
	// after a failure. Whatever it did not know to be synced is dropped: a failed
	// sync can leave bytes readable that will never reach the disk.
	After *Store
}

// Recovery says what opening a store found.
type Recovery struct {
	// Renewed is set when the store was given a new ID: it is new, or lost.
	Renewed bool
	// Lost says why an existing store may have forgotten something, or is empty.
	Lost   string
	Damage []Damage
}

// Open opens the store in a folder, creating or recovering it as needed. Damage is never
// an error: it becomes holes to repair, or makes the store lost, with a new ID. With an
// error, the Recovery says what had been found by then.
func Open(o Options) (*Store, Recovery, error) {
	if o.SegmentSize == 0 {
		o.SegmentSize = defaultSegmentSize
	}
	if o.Random == nil {
		o.Random = rand.Uint64
	}
	s := &Store{options: o}
	s.options.FS, s.options.After = s.withBadSectors(o.FS), nil
	recovery, err := s.open(o.After)
	if err != nil {
		return nil, recovery, fmt.Errorf("open %s: %w", o.Dir, err)
	}
	s.fence = s.State().History.Last.Lease
	return s, recovery, nil
}

func (s *Store) open(after *Store) (Recovery, error) {
	o := s.options
	// This also makes durable any rename that an earlier process died after.
	if err := vfs.MkdirAll(o.FS, o.Dir); err != nil {
		return Recovery{}, err
	}
	generations, err := listGenerations(o.FS, o.Dir)
	if err != nil {
		return Recovery{}, err
	}
	s.identity, err = ReadIdentity(o.FS, o.Dir)
	noIdentity := unreadable(err)
	switch {
	case noIdentity:
	case err != nil:
		return Recovery{}, err
	case s.identity.Cluster != o.Cluster || s.identity.Partition != o.Partition:
		return Recovery{}, fmt.Errorf("%w: it is partition %d of cluster %v", errForeign, s.identity.Partition, s.identity.Cluster)
	}

	var in *inspection
	switch {
	case len(generations) > 0:
		s.generation = slices.Max(generations)
		in, err = s.inspect(after)
	case noIdentity:
		// A new store gets its log first, so that a crash in between is not taken for a loss.
		in, err = s.startEmpty(false)
	default:
		in = &inspection{unusable: true, lost: lostLog}
	}
	if err != nil {
		return Recovery{}, err
	}
	if noIdentity && !in.unusable && in.log.written.Last.Index > 0 {
		in.lost = lostIdentity
	}
	recovery := Recovery{Renewed: noIdentity || in.lost != "", Lost: in.lost, Damage: in.damage}

	// What was found is recorded before recovery erases the signs of it.
	if recovery.Renewed {
		err = s.Renew()
	} else {
		id := s.identity
		id.Torn = id.Torn || in.torn
		err = s.setIdentity(id)
	}
	if err == nil {
		err = s.clearLeftovers(generations)
	}
	if err == nil && in.unusable {
		in, err = s.startEmpty(len(generations) > 0)
	}
	if err != nil {
		return recovery, err
	}
	return recovery, s.adopt(in)
}

// inspect reads the current generation, and compares it with what an earlier Store knew
// of it if there was one.
func (s *Store) inspect(after *Store) (*inspection, error) {
	l := newLog(s.options, s.logDir(s.generation))
	in := &inspection{log: l, limit: maxIndex}
	if after == nil || after.current.Load().dir != l.dir {
		return in, in.run()
	}
	known := after.State()
	in.limit = known.History.Last.Index
	if err := in.run(); err != nil || in.unusable {
		return in, err
	}
	if l.written.Last.Index < known.History.Last.Index && s.identity.Store == known.Identity.Store {
		in.markLost(fmt.Sprintf("its log ends at %v, but was synced through %v", l.written.Last, known.History.Last))
	}
	// Keep the earlier Store's holes: some lie in segments that were not read, and a
	// repair that failed has filled none.
	for _, hole := range known.Holes {
		hole = hole.within(Span{l.segments[0].first, l.written.Last.Index})
		if hole.First <= hole.Last {
			l.holes = l.holes.replace(hole, Holes{hole})
		}
	}
	return in, nil
}

func (s *Store) logDir(generation int) string {
	return filepath.Join(s.options.Dir, fmt.Sprintf(logNameFormat, generation))
}

func parseLogName(name string) (generation int, ok bool) {
	_, err := fmt.Sscanf(name, "log-%d", &generation)
	return generation, err == nil && name == fmt.Sprintf(logNameFormat, generation)
}

func listGenerations(disk vfs.FS, dir string) ([]int, error) {
	names, err := disk.List(dir)
	var generations []int
	for _, name := range names {
		if n, ok := parseLogName(name); ok {
			generations = append(generations, n)
		}
	}
	return generations, err
}

// clearLeftovers removes a snapshot that was not installed, and logs that one replaced.
func (s *Store) clearLeftovers(generations []int) error {
	o := s.options
	for _, n := range generations {
		if n == s.generation {
			continue
		}
		if err := o.FS.RemoveAll(s.logDir(n)); err != nil {
			return err
		}
	}
	if err := o.FS.RemoveAll(filepath.Join(o.Dir, stagingName)); err != nil {
		return err
	}
	return o.FS.SyncDir(o.Dir)
}

// startEmpty installs an empty log, as a snapshot of nothing.
func (s *Store) startEmpty(setAside bool) (*inspection, error) {
	o := s.options
	if setAside {
		aside := filepath.Join(o.Dir, damagedName)
		err := inOrder(
			func() error { return o.FS.RemoveAll(aside) },
			func() error { return o.FS.Rename(s.logDir(s.generation), aside) },
		)
		if err != nil {
			return nil, err
		}
	}
	staging, err := s.stage()
	if err != nil {
		return nil, err
	}
	defer staging.log.close()
	err = inOrder(
		func() error { return staging.log.writeCheckpoint(checkpointHeader{needed: 1}, nil) },
		staging.startLog,
		func() error { return s.swap(staging) },
	)
	if err != nil {
		return nil, err
	}
	return s.inspect(nil)
}

// adopt recovers an inspected log and makes it the store's.
func (s *Store) adopt(in *inspection) error {
	if err := in.recoverFolder(); err != nil {
		in.log.close()
		return err
	}
	s.current.Store(in.log)
	return nil
}
