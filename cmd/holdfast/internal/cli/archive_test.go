package cli

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func samplePages() []wire.BackupPage {
	page := func(queue string, first, last bool, items string) wire.BackupPage {
		return wire.BackupPage{Queue: queue, First: first, Last: last, Messages: 1, Settings: []byte{}, Items: []byte(items)}
	}
	return []wire.BackupPage{page("a", true, false, "one"), page("a", false, false, "two"), page("a", false, true, "end"), page("b", true, true, "")}
}

// archiveOf also returns where each block starts.
func archiveOf(t testing.TB, pages ...wire.BackupPage) (data []byte, starts []int64) {
	path := filepath.Join(t.TempDir(), "backup")
	require.NoError(t, replaceFile(path, func(file *os.File) error {
		w, err := newArchiveWriter(file)
		require.NoError(t, err)
		for _, page := range pages {
			mark := w.archiveCursor
			require.NoError(t, errors.Join(w.add(make([]byte, 500)), w.rewind(mark), w.add(page.Append(nil))))
			starts = append(starts, mark.offset)
		}
		return w.finish()
	}))
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data, starts
}

func pagesIn(data []byte) (pages []wire.BackupPage, err error) {
	err = readArchive(bytes.NewReader(data), func(_ wire.BackupPage, encoded []byte, _ int64) error {
		page, err := wire.DecodeBackupPage(bytes.Clone(encoded))
		pages = append(pages, page)
		return err
	})
	return pages, err
}

func TestArchiveRoundTrip(t *testing.T) {
	for _, want := range [][]wire.BackupPage{nil, samplePages()} {
		data, _ := archiveOf(t, want...)
		pages, err := pagesIn(data)
		require.NoError(t, err)
		require.Equal(t, want, pages)
	}
}

func TestEveryCutAndEveryFlippedBitIsFound(t *testing.T) {
	data, _ := archiveOf(t, samplePages()...)
	for at := range data {
		_, err := pagesIn(data[:at])
		require.ErrorContains(t, err, "cut off", "at %d", at)
		for bit := range 8 {
			flipped := bytes.Clone(data)
			flipped[at] ^= 1 << bit
			_, err = pagesIn(flipped)
			require.ErrorContains(t, err, "damaged", "at %d", at)
		}
	}
}

func TestBlocksOutOfPlaceAreFound(t *testing.T) {
	pages := samplePages()
	data, starts := archiveOf(t, pages...)
	unfinished, _ := archiveOf(t, pages[0])
	headless, _ := archiveOf(t, pages[1:]...)
	for name, bad := range map[string][]byte{
		"missing":    slices.Concat(data[:starts[1]], data[starts[2]:]),
		"repeated":   slices.Concat(data[:starts[2]], data[starts[1]:]),
		"appended":   slices.Concat(data, data),
		"unfinished": unfinished,
		"headless":   headless,
	} {
		_, err := pagesIn(bad)
		require.ErrorContains(t, err, "damaged in the block at byte", name)
	}
}

func TestAFailedBackupLeavesTheOldFile(t *testing.T) {
	folder := t.TempDir()
	path := filepath.Join(folder, "backup")
	require.NoError(t, os.WriteFile(path, []byte("old"), 0o600))
	require.Error(t, replaceFile(path, func(file *os.File) error {
		_, err := file.WriteString("half")
		return errors.Join(err, errors.New("failed"))
	}))

	kept, err := os.ReadFile(path)
	require.NoError(t, err)
	require.Equal(t, "old", string(kept))
	entries, err := os.ReadDir(folder)
	require.NoError(t, err)
	require.Len(t, entries, 1)
}

func FuzzArchive(f *testing.F) {
	data, _ := archiveOf(f, samplePages()...)
	f.Add(data)
	f.Fuzz(func(t *testing.T, data []byte) {
		if pages, err := pagesIn(data); err == nil && len(pages) > 0 {
			require.True(t, pages[0].First && pages[len(pages)-1].Last)
			_, err = pagesIn(data[:len(data)-1])
			require.Error(t, err)
		}
	})
}
