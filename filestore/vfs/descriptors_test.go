package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const testShare = 4

// smallFS is the real file system with a share of four descriptors.
type smallFS struct {
	osFS
	t   *testing.T
	dir string
}

func newSmallFS(t *testing.T) smallFS {
	disk := smallFS{osFS{newDescriptors(testShare)}, t, t.TempDir()}
	t.Cleanup(func() {
		assert.Zero(t, disk.descriptors.held)
		assert.Empty(t, disk.descriptors.files)
	})
	return disk
}

func (d smallFS) path(name string) string { return filepath.Join(d.dir, name) }

// create returns an open file that holds its own name, unsynced.
func (d smallFS) create(name string) File {
	f, err := d.Create(d.path(name))
	require.NoError(d.t, err)
	d.t.Cleanup(func() { _ = f.Close() })
	_, err = f.WriteAt([]byte(name), 0)
	require.NoError(d.t, err)
	return f
}

// crowd takes the descriptor of every file that can do without.
func (d smallFS) crowd() {
	var files []File
	for i := range 2 * testShare {
		files = append(files, d.create(fmt.Sprint("crowd", i)))
	}
	for _, f := range files {
		require.NoError(d.t, f.Close())
	}
}

func (d smallFS) requireHolds(f File, want string) {
	d.t.Helper()
	b := make([]byte, len(want))
	_, err := f.ReadAt(b, 0)
	require.NoError(d.t, err)
	require.Equal(d.t, want, string(b))
}

func TestAFileWithoutADescriptorFollowsRenamesAndOutlastsItsName(t *testing.T) {
	disk := newSmallFS(t)
	require.NoError(t, disk.Mkdir(disk.path("a")))
	moved, replaced, removed := disk.create("a/moved"), disk.create("replaced"), disk.create("a/removed")
	disk.crowd()
	require.Zero(t, disk.descriptors.held)

	require.NoError(t, disk.Rename(disk.path("a"), disk.path("b")))
	require.NoError(t, disk.Rename(disk.path("b/moved"), disk.path("replaced")))
	require.NoError(t, disk.RemoveAll(disk.path("b")))
	disk.crowd()
	disk.requireHolds(moved, "a/moved")
	disk.requireHolds(replaced, "replaced")
	disk.requireHolds(removed, "a/removed")
}

func TestRemovedFilesCannotTakeTheWholeShare(t *testing.T) {
	disk := newSmallFS(t)
	var files []File
	for range 2 * testShare {
		files = append(files, disk.create("same"))
		require.NoError(t, disk.RemoveAll(disk.path("same")))
	}
	disk.create("same")
	disk.crowd()
	disk.requireHolds(files[len(files)-1], "same")
	_, err := files[0].Size()
	require.ErrorIs(t, err, syscall.ESTALE, "it must not become the new file of that name")
}

func TestAFileThatSomebodyElseReplacedIsNotOpenedAgain(t *testing.T) {
	disk := newSmallFS(t)
	f := disk.create("a")
	disk.create("b")
	disk.crowd()
	require.NoError(t, os.Rename(disk.path("b"), disk.path("a")))
	_, err := f.WriteAt([]byte("x"), 0)
	require.ErrorIs(t, err, syscall.ESTALE)
	require.NotErrorIs(t, err, fs.ErrNotExist)
}

func TestCleanFilesGiveUpTheirDescriptorsFirst(t *testing.T) {
	disk := newSmallFS(t)
	dirty := disk.create("dirty")
	for i := range 2 * testShare {
		require.NoError(t, disk.create(fmt.Sprint(i)).Sync())
	}
	require.NotNil(t, dirty.(*osFile).handle.file)
}

func TestManyUsersShareFewDescriptors(t *testing.T) {
	disk := newSmallFS(t)
	var users sync.WaitGroup
	for user := range 4 * testShare {
		name := fmt.Sprint("user", user)
		f := disk.create(name)
		users.Go(func() {
			for round := range 5 {
				next := fmt.Sprint(name, "-", round)
				_, writeErr := f.WriteAt([]byte{byte(round)}, 0)
				renameErr := disk.Rename(disk.path(name), disk.path(next))
				data, readErr := ReadFile(disk, disk.path(next), 100)
				_, listErr := disk.List(disk.dir)
				if !assert.NoError(t, errors.Join(writeErr, renameErr, readErr, listErr)) {
					return
				}
				assert.Equal(t, byte(round), data[0])
				name = next
			}
		})
	}
	users.Wait()
	require.LessOrEqual(t, disk.descriptors.held, testShare)
}

func TestAnExceededQuotaIsAFullDisk(t *testing.T) {
	f := newSmallFS(t).create("a").(*osFile)
	err := f.use(OpWrite, writing, func(*os.File) error { return syscall.EDQUOT })
	require.ErrorIs(t, err, syscall.ENOSPC)
	require.ErrorContains(t, err, f.path+": "+syscall.EDQUOT.Error())
}
