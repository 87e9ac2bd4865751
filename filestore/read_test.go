package filestore

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/filestore/vfs"
)

// hintedDisk lists its files' reads and the hints about them, as the bytes that each was for.
type hintedDisk struct {
	vfs.FS
	reads, hints [][2]int64
	// late counts the hints that came after a read.
	late int
}

type hintedFile struct {
	vfs.File
	disk *hintedDisk
}

func (d *hintedDisk) Create(path string) (vfs.File, error) {
	f, err := d.FS.Create(path)
	return hintedFile{f, d}, err
}

func (f hintedFile) ReadAt(b []byte, offset int64) (int, error) {
	f.disk.reads = append(f.disk.reads, [2]int64{offset, int64(len(b))})
	return f.File.ReadAt(b, offset)
}

func (f hintedFile) ReadAhead(offset, length int64) {
	f.disk.hints, f.disk.late = append(f.disk.hints, [2]int64{offset, length}), f.disk.late+min(1, len(f.disk.reads))
}

func TestRecordsThatLieApartAreAskedForBeforeTheFirstIsRead(t *testing.T) {
	r := blankRig(t, vfs.NewMem(1), 1)
	disk := &hintedDisk{FS: r.options.FS}
	reserve, err := NewReserve(vfs.Intercept(disk, func(vfs.Op) error { return nil }), "/", pageSize)
	require.NoError(t, err)
	r.options.FS = reserve.FS()
	r.open()
	r.newLease()
	const apart = 2 * maxRecordGap
	r.appendUpTo(r.model.with(r.lease, 10, apart, 20, 30, apart, 40).with(r.lease, 50, apart, 60))
	small := func(frame Frame) (addresses []Address) {
		for offset, data := range frame.Records() {
			if len(data) < apart {
				addresses = append(addresses, Address{frame.Index(), offset, uint32(len(data))})
			}
		}
		return addresses
	}
	read := func(addresses []Address) {
		disk.reads, disk.hints, disk.late = nil, nil, 0
		records, err := r.readRecords(addresses...)
		require.NoError(t, err)
		require.Len(t, records, len(addresses))
	}

	read(small(r.model.frames[1]))
	require.Len(t, disk.reads, 3)
	require.Equal(t, disk.reads, disk.hints)
	require.Zero(t, disk.late)

	read(small(r.model.frames[1])[1:3])
	require.Empty(t, disk.hints, "one read needs no hint")
	read(small(r.model.frames[2]))
	require.Empty(t, disk.hints, "the last segment has just been written")

	r.appendUpTo(r.model.with(r.lease, slices.Repeat([]int{maxRecordRun * 3 / 4}, 2*maxReadAhead/maxRecordRun)...).with(r.lease, 10))
	read(slices.Concat(small(r.model.frames[1]), small(r.model.frames[2])))
	require.Equal(t, disk.reads, disk.hints, "each segment has its turn")

	var large []Address
	for offset, data := range r.model.frames[3].Records() {
		large = append(large, Address{r.model.frames[3].Index(), offset, uint32(len(data))})
	}
	read(large)
	require.Equal(t, disk.reads, disk.hints)
	require.NotZero(t, disk.late, "only so much is asked for at once")
}
