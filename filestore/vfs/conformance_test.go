package vfs_test

import (
	"bytes"
	"io"
	"io/fs"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

func fill(b byte, n int) []byte { return bytes.Repeat([]byte{b}, n) }

func create(t *testing.T, disk vfs.FS, path string, data []byte) vfs.File {
	t.Helper()
	file, err := disk.Create(path)
	require.NoError(t, err)
	t.Cleanup(func() { _ = file.Close() })
	write(t, file, data, 0)
	return file
}

func write(t *testing.T, file vfs.File, data []byte, offset int64) {
	t.Helper()
	n, err := file.WriteAt(data, offset)
	require.NoError(t, err)
	require.Equal(t, len(data), n)
}

func read(t *testing.T, disk vfs.FS, path string) []byte {
	t.Helper()
	data, err := vfs.ReadFile(disk, path, 16<<20)
	require.NoError(t, err)
	return data
}

func list(t *testing.T, disk vfs.FS, dir string) []string {
	t.Helper()
	names, err := disk.List(dir)
	require.NoError(t, err)
	return names
}

func errorOf[T any](_ T, err error) error { return err }

// conform runs test on every FS, in an empty folder whose paths come from at.
func conform(t *testing.T, test func(t *testing.T, disk vfs.FS, at func(string) string)) {
	run := func(name string, disk vfs.FS) {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			require.NoError(t, vfs.MkdirAll(disk, dir))
			test(t, disk, func(name string) string { return filepath.Join(dir, name) })
		})
	}
	run("os", vfs.OS())
	run("mem", vfs.NewMem(1))
	run("intercepted boot", vfs.Intercept(vfs.NewMem(1).Boot(), func(vfs.Op) error { return nil }))
}

func TestReadsSeeWritesAndHoles(t *testing.T) {
	conform(t, func(t *testing.T, disk vfs.FS, at func(string) string) {
		file := create(t, disk, at("a"), []byte("hello"))
		write(t, file, fill('x', 1000), 20_000)
		write(t, file, []byte("L"), 2)
		write(t, file, nil, 50_000)
		require.NoError(t, file.Sync())
		require.Equal(t, bytes.Join([][]byte{[]byte("heLlo"), fill(0, 19_995), fill('x', 1000)}, nil), read(t, disk, at("a")))

		buffer := fill('?', 10)
		n, err := file.ReadAt(buffer, 20_996)
		require.Equal(t, io.EOF, err)
		require.Equal(t, "xxxx", string(buffer[:n]))
		require.Equal(t, io.EOF, errorOf(file.ReadAt(buffer, 30_000)))
		require.NoError(t, errorOf(file.ReadAt(buffer, 10_000)))
		require.Equal(t, fill(0, 10), buffer)
	})
}

func TestResizing(t *testing.T) {
	conform(t, func(t *testing.T, disk vfs.FS, at func(string) string) {
		file := create(t, disk, at("a"), fill('x', 2000))
		require.NoError(t, file.Truncate(700))
		require.NoError(t, file.Truncate(1500))
		require.NoError(t, file.Allocate(3000))
		require.NoError(t, file.Allocate(10))
		require.NoError(t, file.Allocate(0))
		require.Equal(t, append(fill('x', 700), fill(0, 2300)...), read(t, disk, at("a")))

		create(t, disk, at("a"), nil)
		size, err := file.Size()
		require.NoError(t, err)
		require.Zero(t, size, "Create empties the file in place")
	})
}

func TestMisusedFiles(t *testing.T) {
	conform(t, func(t *testing.T, disk vfs.FS, at func(string) string) {
		file := create(t, disk, at("a"), []byte("kept"))
		require.Error(t, errorOf(file.ReadAt([]byte{0}, -1)))
		require.Error(t, errorOf(file.WriteAt([]byte{0}, -1)))
		require.Error(t, file.Truncate(-1))
		require.Error(t, file.Allocate(-1))

		reader, err := disk.OpenReadOnly(at("a"))
		require.NoError(t, err)
		require.Error(t, errorOf(reader.WriteAt([]byte{0}, 0)))
		require.Error(t, reader.Truncate(0))
		require.Error(t, reader.Allocate(100))
		require.NoError(t, reader.Close())

		require.NoError(t, file.Close())
		for _, err := range []error{
			errorOf(file.ReadAt([]byte{0}, 0)), errorOf(file.WriteAt([]byte{0}, 0)), errorOf(file.Size()),
			file.Truncate(0), file.Allocate(100), file.Sync(), file.Close(),
		} {
			require.ErrorIs(t, err, fs.ErrClosed)
		}
		require.Equal(t, "kept", string(read(t, disk, at("a"))))
	})
}

func TestErrorsNameThePathAndTheCause(t *testing.T) {
	conform(t, func(t *testing.T, disk vfs.FS, at func(string) string) {
		create(t, disk, at("file"), nil)
		require.NoError(t, disk.Mkdir(at("dir")))
		for cause, errs := range map[error][]error{
			fs.ErrNotExist: {
				errorOf(disk.Open(at("no"))), errorOf(disk.OpenReadOnly(at("no"))), errorOf(disk.Create(at("no/a"))),
				errorOf(disk.List(at("no"))), errorOf(disk.Free(at("no"))), errorOf(disk.Lock(at("no/a"))),
				disk.Mkdir(at("no/a")), disk.SyncDir(at("no")),
				disk.Rename(at("no"), at("a")), disk.Rename(at("file"), at("no/a")),
			},
			fs.ErrExist:    {disk.Mkdir(at("dir")), disk.Mkdir(at("file")), disk.Rename(at("file"), at("dir"))},
			syscall.EISDIR: {errorOf(disk.Open(at("dir"))), errorOf(disk.Create(at("dir")))},
			syscall.EINVAL: {disk.Rename(at("dir"), at("dir/inside"))},
			syscall.ENOTDIR: {
				errorOf(disk.List(at("file"))), errorOf(disk.Create(at("file/a"))), disk.SyncDir(at("file")),
				disk.Rename(at("dir"), at("file")), vfs.MkdirAll(disk, at("file")), vfs.MkdirAll(disk, at("file/a")),
			},
		} {
			for i, err := range errs {
				assert.ErrorIs(t, err, cause, "case %d", i)
				assert.ErrorContains(t, err, at(""))
			}
		}
	})
}

func TestRenameAndRemoveLeaveOpenFilesUsable(t *testing.T) {
	conform(t, func(t *testing.T, disk vfs.FS, at func(string) string) {
		require.NoError(t, vfs.MkdirAll(disk, at("d/e")))
		moved, replaced := create(t, disk, at("a"), []byte("new")), create(t, disk, at("d/e/b"), []byte("old"))
		require.NoError(t, disk.Rename(at("a"), at("a")))
		require.NoError(t, disk.Rename(at("a"), at("d/e/b")))
		require.NoError(t, disk.Rename(at("d"), at("z")))
		write(t, moved, []byte("er"), 3)
		write(t, replaced, []byte("est"), 3)
		require.Equal(t, "newer", string(read(t, disk, at("z/e/b"))))

		create(t, disk, at("m"), nil)
		create(t, disk, at("c"), nil)
		require.Equal(t, []string{"c", "m", "z"}, list(t, disk, at("")))
		for _, name := range []string{"z", "z", "z/e/b", "m", "c"} {
			require.NoError(t, disk.RemoveAll(at(name)))
		}
		require.Empty(t, list(t, disk, at("")))
		buffer := make([]byte, 5)
		require.NoError(t, errorOf(moved.ReadAt(buffer, 0)))
		require.Equal(t, "newer", string(buffer))
		require.NoError(t, moved.Sync())
	})
}

func TestLockIsExclusiveUntilClosed(t *testing.T) {
	conform(t, func(t *testing.T, disk vfs.FS, at func(string) string) {
		for range 2 {
			lock, err := disk.Lock(at("lock"))
			require.NoError(t, err)
			require.Empty(t, read(t, disk, at("lock")), "opening and closing the file leaves the lock held")
			_, err = disk.Lock(at("lock"))
			require.ErrorIs(t, err, vfs.ErrLocked)
			require.ErrorContains(t, err, at("lock"))
			require.NoError(t, lock.Close())
		}
	})
}

func TestWholeFiles(t *testing.T) {
	conform(t, func(t *testing.T, disk vfs.FS, at func(string) string) {
		require.NoError(t, vfs.WriteFile(disk, at("a"), []byte("the first")))
		require.NoError(t, vfs.WriteFile(disk, at("a"), []byte("second")))
		require.Equal(t, []string{"a"}, list(t, disk, at("")))
		data, err := vfs.ReadFile(disk, at("a"), 6)
		require.NoError(t, err)
		require.Equal(t, "second", string(data))
		require.ErrorIs(t, errorOf(vfs.ReadFile(disk, at("a"), 5)), vfs.ErrTooLarge)
		free, err := disk.Free(at(""))
		require.NoError(t, err)
		require.Positive(t, free)
	})
}

func TestConcurrentWritesAndAllocations(t *testing.T) {
	conform(t, func(t *testing.T, disk vfs.FS, at func(string) string) {
		const writers, length = 8, 700
		file := create(t, disk, at("a"), nil)
		var group sync.WaitGroup
		var want []byte
		for i := range int64(writers) {
			data := fill(byte(i+1), length)
			want = append(want, data...)
			group.Go(func() {
				assert.NoError(t, errorOf(file.WriteAt(data, i*length)))
				assert.NoError(t, file.Allocate(writers*length))
				assert.NoError(t, file.Sync())
			})
		}
		group.Wait()
		require.Equal(t, want, read(t, disk, at("a")))
	})
}
