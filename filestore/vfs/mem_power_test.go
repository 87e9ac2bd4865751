package vfs_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

// stored returns an open file whose name and bytes are durable.
func stored(t *testing.T, disk vfs.FS, path string, data []byte) vfs.File {
	t.Helper()
	require.NoError(t, vfs.WriteFile(disk, path, data))
	file, err := disk.Open(path)
	require.NoError(t, err)
	return file
}

// picture shows every file as path=sectors, with one letter for each sector: its
// repeated byte, "0" for zeros, or "?" for a mixture.
func picture(t *testing.T, disk *vfs.Mem) string {
	t.Helper()
	var files []string
	for _, file := range disk.Files() {
		var letters []byte
		for sector := range slices.Chunk(read(t, disk, file.Path), 512) {
			letter := max(sector[0], '0')
			if len(slices.Compact(sector)) > 1 {
				letter = '?'
			}
			letters = append(letters, letter)
		}
		files = append(files, file.Path[1:]+"="+string(letters))
	}
	return strings.Join(files, " ")
}

// requireOutcomes checks that power cuts can leave each of want, and nothing else.
func requireOutcomes(t *testing.T, disk *vfs.Mem, want ...string) {
	t.Helper()
	seen := map[string]bool{}
	for seed := range uint64(1000) {
		clone := disk.Clone(seed)
		clone.PowerCut()
		seen[picture(t, clone)] = true
	}
	require.ElementsMatch(t, want, slices.Collect(maps.Keys(seen)))
}

func TestPowerCutKeepsAnyVersionOfEachSector(t *testing.T) {
	disk := vfs.NewMem(1)
	file := stored(t, disk, "f", fill('a', 1536))
	write(t, file, fill('b', 1024), 512)
	write(t, file, fill('c', 512), 1024)
	requireOutcomes(t, disk, "f=aaa", "f=aab", "f=aac", "f=aba", "f=abb", "f=abc")
	require.NoError(t, file.Sync())
	requireOutcomes(t, disk, "f=abc")
}

func TestPowerCutTearsAnAppend(t *testing.T) {
	disk := vfs.NewMem(1)
	write(t, stored(t, disk, "f", fill('a', 512)), fill('b', 1024), 512)
	requireOutcomes(t, disk, "f=a", "f=a0", "f=ab", "f=a00", "f=a0b", "f=ab0", "f=abb")
}

func TestPowerCutCanUndoATruncation(t *testing.T) {
	disk := vfs.NewMem(1)
	file := stored(t, disk, "f", fill('a', 1536))
	require.NoError(t, file.Truncate(512))
	write(t, file, fill('b', 512), 512)
	requireOutcomes(t, disk, "f=aaa", "f=aba", "f=a", "f=a0", "f=ab")
}

func TestBytesPastALostLengthNeverReturn(t *testing.T) {
	for seed := range uint64(100) {
		disk := vfs.NewMem(seed)
		write(t, stored(t, disk, "f", []byte("a")), []byte("b"), 1)
		disk.PowerCut()
		want := append(read(t, disk, "f"), 0)
		file, err := disk.Open("f")
		require.NoError(t, err)
		require.NoError(t, file.Truncate(int64(len(want))))
		require.Equal(t, want, read(t, disk, "f"))
	}
}

func TestNamesAndBytesAreSyncedApart(t *testing.T) {
	disk := vfs.NewMem(1)
	require.NoError(t, create(t, disk, "f", []byte("a")).Sync())
	require.NoError(t, create(t, disk, "g", []byte("b")).Sync())
	requireOutcomes(t, disk, "", "f=a", "g=b", "f=a g=b")

	disk = vfs.NewMem(1)
	require.NoError(t, disk.Mkdir("d"))
	create(t, disk, "d/f", []byte("a"))
	require.NoError(t, disk.SyncDir("d"))
	requireOutcomes(t, disk, "", "d/f=", "d/f=0", "d/f=a")
}

func TestRenameIsAtomic(t *testing.T) {
	disk := vfs.NewMem(1)
	stored(t, disk, "f", []byte("a"))
	require.NoError(t, disk.Mkdir("d"))
	require.NoError(t, disk.Rename("f", "d/g"))
	require.NoError(t, create(t, disk, "f", []byte("b")).Sync())
	requireOutcomes(t, disk, "f=a", "d/g=a", "d/g=a f=b")
	require.NoError(t, disk.SyncDir("d"))
	requireOutcomes(t, disk, "d/g=a", "d/g=a f=b")
}

func TestRemoveAllIsNotAtomic(t *testing.T) {
	disk := vfs.NewMem(1)
	require.NoError(t, vfs.MkdirAll(disk, "d"))
	stored(t, disk, "d/f", []byte("a"))
	stored(t, disk, "d/g", []byte("b"))
	require.NoError(t, disk.RemoveAll("d"))
	requireOutcomes(t, disk, "", "d/f=a", "d/g=b", "d/f=a d/g=b")
	require.NoError(t, disk.SyncDir("/"))
	requireOutcomes(t, disk, "")
}

func TestExtremePowerCutsAfterACrash(t *testing.T) {
	disk := vfs.NewMem(1)
	write(t, stored(t, disk, "f", fill('a', 512)), fill('b', 1024), 0)
	create(t, disk, "g", []byte("c"))
	disk.Crash()
	require.Equal(t, "f=bb g=c", picture(t, disk))

	clone := disk.Clone(1)
	clone.PowerCutKeepingAll()
	requireOutcomes(t, clone, "f=bb g=c")
	disk.PowerCutLosingAll()
	requireOutcomes(t, disk, "f=a")
}

// shuffle stores files, then moves them and their folders about and makes, removes
// and syncs folders at random. It never removes or replaces a file.
func shuffle(t *testing.T, seed uint64, files int) *vfs.Mem {
	disk, random := vfs.NewMem(seed), rand.New(rand.NewPCG(seed, 1))
	for i := range files {
		write(t, stored(t, disk, fmt.Sprint(i), fill(byte('a'+i), 512)), fill('x', 1024), 512)
	}
	anywhere := func() string {
		at := "/"
		for range 1 + random.IntN(3) {
			if errorOf(disk.List(at)) == nil {
				at = path.Join(at, fmt.Sprint(random.IntN(files+2)))
			}
		}
		return at
	}
	for range 80 {
		// Many of these fail, harmlessly, for want of a file or a folder.
		switch from, to := anywhere(), anywhere(); random.IntN(10) {
		case 0:
			_ = disk.SyncDir(from)
		case 1:
			if !strings.Contains(" "+picture(t, disk), " "+from[1:]) {
				_ = disk.RemoveAll(from)
			}
		case 2, 3:
			_ = disk.Mkdir(from)
		default:
			if errorOf(disk.Open(to)) != nil {
				_ = disk.Rename(from, to)
			}
		}
	}
	return disk
}

func TestMovesNeverLoseOrDoubleASyncedFile(t *testing.T) {
	for seed := range uint64(500) {
		disk := shuffle(t, seed, 3)
		disk.PowerCut()
		var first []byte
		for _, file := range disk.Files() {
			first = append(first, read(t, disk, file.Path)[0])
		}
		require.ElementsMatch(t, []byte("abc"), first, "seed %d", seed)
	}
}

func TestPowerCutsFollowFromTheSeed(t *testing.T) {
	for seed := range uint64(50) {
		one, other := shuffle(t, seed, 6), shuffle(t, seed, 6)
		clone := one.Clone(seed)
		for _, disk := range []*vfs.Mem{one, other, clone} {
			disk.PowerCut()
		}
		require.Equal(t, picture(t, one), picture(t, other))
		require.Equal(t, picture(t, one), picture(t, clone))
	}
}
