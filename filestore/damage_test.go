package filestore

import (
	"flag"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/sealed"
)

var everyByte = flag.Bool("every-byte", false, "damage every byte in turn, not one of each field")

// harm is one way to damage one file.
type harm struct {
	path, name string
	do         func(*vfs.Mem) error
}

// keptButNotNeeded is the frame of a seasoned store that is never repaired.
const keptButNotNeeded = 5

// seasoned returns a store with several leases, a checkpoint, frames on both sides
// of it, and a reclaimed past.
func seasoned(t *testing.T) *rig {
	r := newRig(t)
	r.fill(6)
	r.newLease()
	r.appendUpTo(r.model.with(2, 100, 0, 300))
	r.fill(12)
	r.checkpoint(12, 6)
	r.reclaim()
	r.newLease()
	r.fill(16)
	r.newLease()
	r.append(200, 200)
	return r
}

// harms lists damage to each field of each header, and to the bytes between them.
func (r *rig) harms() (harms []harm) {
	headers := map[string][]int64{r.path(markName): {sealed.SlotSpacing}}
	_, err := Verify(r.mem, testDir, func(at Located) { headers[at.Path] = append(headers[at.Path], at.Offset) })
	require.NoError(r.t, err)
	for _, file := range r.mem.Files() {
		add := func(name string, offset int64, do func(*vfs.Mem) error) {
			harms = append(harms, harm{file.Path, fmt.Sprintf("%s %s at %d", file.Path, name, offset), do})
		}
		add("missing", 0, func(m *vfs.Mem) error { return m.RemoveAll(file.Path) })
		add("all zeros", 0, func(m *vfs.Mem) error { return m.ZeroRange(file.Path, 0, file.Size) })
		for offset := range file.Size {
			inField := offset%4 == 0 && slices.ContainsFunc(append(headers[file.Path], 0), func(start int64) bool {
				return offset >= start && offset < start+frameHeaderSize+recordOverhead
			})
			sparse := offset%256 == 0 || offset == file.Size-1
			if inField || sparse || *everyByte {
				add("flipped", offset, func(m *vfs.Mem) error { return m.FlipBit(file.Path, offset, uint(offset/4%8)) })
			}
			if inField && offset%32 == 0 || sparse || *everyByte {
				add("zeroed", offset, func(m *vfs.Mem) error { return m.ZeroRange(file.Path, offset, min(sectorSize, file.Size-offset)) })
				add("cut short", offset, func(m *vfs.Mem) error { return m.CutShort(file.Path, offset) })
			}
		}
	}
	return harms
}

// mendsOrOwnsUp opens a damaged store. Either it knows its true last position and
// peers can make it whole, or it says that it is lost. It reports which.
func (r *rig) mendsOrOwnsUp(what string) (lost bool) {
	verdict, err := Verify(r.mem, testDir, nil)
	require.NoError(r.t, err, what)
	r.open()
	if verdict.Lost != "" {
		require.Equal(r.t, verdict.Lost, r.recovery.Lost, what)
	}
	r.scrub()
	unreadable, state := r.auditBytes(), r.store.State()
	require.Len(r.t, unreadable, int(state.Holes.Count()), what)
	require.Equal(r.t, verdict.Holes, state.Holes, what)
	lost = r.recovery.Renewed
	if lost || len(unreadable) > 0 {
		require.NotEmpty(r.t, verdict.Damage, what)
	}
	if lost {
		r.id, r.model = state.Identity.Store, r.model.through(state.History.Last.Index)
		r.model.checkpoint, r.model.needed = state.Checkpoint, state.Needed
	}
	r.repair()
	r.audit()
	r.noteDamage(keptButNotNeeded)
	r.goesOn()
	return lost
}

func TestNoDamageToAStoppedStoreGivesWrongBytesOrHidesALoss(t *testing.T) {
	t.Parallel()
	written := seasoned(t)
	written.close()
	tail, _ := written.locate(written.model.last().Index)
	for _, harm := range written.harms() {
		r := written.fork(0)
		require.NoError(t, harm.do(r.mem))
		if r.mendsOrOwnsUp(harm.name) && strings.HasSuffix(harm.path, ".segment") {
			require.Equal(t, tail, harm.path, "%s should have left only holes", harm.name)
		}
	}
}

func TestNoDamageToTwoFilesOfAKilledStoreHidesALoss(t *testing.T) {
	t.Parallel()
	written := seasoned(t)
	require.NoError(t, written.store.SyncMark())
	harms := written.harms()
	for range 100 * *tearings {
		first, second := harms[written.options.Random()%uint64(len(harms))], harms[written.options.Random()%uint64(len(harms))]
		if first.path == second.path {
			continue
		}
		r := written.fork(0)
		require.NoError(t, first.do(r.mem))
		require.NoError(t, second.do(r.mem))
		r.mendsOrOwnsUp(first.name + " and " + second.name)
	}
}

func TestNoDamageUnderAnOpenStoreGivesWrongBytes(t *testing.T) {
	t.Parallel()
	written := seasoned(t)
	for _, harm := range written.harms() {
		if filepath.Ext(harm.path) != ".segment" || strings.Contains(harm.name, "missing") {
			continue
		}
		r := written.fork(0)
		r.open()
		require.NoError(t, harm.do(r.mem))
		unreadable := slices.DeleteFunc(r.auditBytes(), func(index cluster.Index) bool { return index < r.model.needed })
		r.scrub()
		for _, index := range unreadable {
			require.True(t, r.holes().Contains(index), harm.name)
		}
		r.repair()
		r.reopen()
		r.scrub()
		require.Empty(t, r.holes(), harm.name)
		r.noteDamage(keptButNotNeeded)
		r.audit()
	}
}

func TestTwoSegmentsThatStartAlikeAreRefusedByName(t *testing.T) {
	r := newRig(t)
	r.close()
	require.NoError(t, vfs.WriteFile(r.mem, r.path((&segment{first: 1, salt: 7}).name()), nil))
	_, _, err := Open(r.options)
	require.ErrorContains(t, err, "two segments start at frame 1")
}
