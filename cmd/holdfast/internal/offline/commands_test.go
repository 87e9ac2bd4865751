package offline

import (
	"bytes"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/cmd/holdfast/internal/cli"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/internal/nodedir"
)

// The stories that need a real cluster's folders are in itests.

func run(ctx context.Context, out io.Writer, args ...string) (status int, errors string) {
	var errOut bytes.Buffer
	root := &cobra.Command{Use: "holdfast"}
	root.AddCommand(Commands()...)
	root.SetArgs(args)
	root.SetOut(out)
	root.SetErr(&errOut)
	return cli.Execute(ctx, root), errOut.String()
}

// ledgerless returns the folder of a node that has one empty store and nothing else.
func ledgerless(t *testing.T) string {
	f := folder{vfs.OS(), filepath.Join(t.TempDir(), "n1")}
	store, _, err := filestore.Open(filestore.Options{FS: f.disk, Dir: f.store(0), Cluster: 1, SegmentSize: 4096})
	require.NoError(t, err)
	require.NoError(t, store.Close())
	return f.dir
}

func TestWhatIsNoNodesFolderIsRefusedAndLeftAlone(t *testing.T) {
	empty, file := t.TempDir(), filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(file, nil, 0o600))
	for _, command := range []string{"verify", "dump", "recover"} {
		for dir, want := range map[string]string{
			empty: "holds no Holdfast data", filepath.Join(empty, "typo"): "no such file", file: "not a directory",
		} {
			status, errors := run(t.Context(), io.Discard, command, dir)
			require.Equal(t, 1, status)
			require.Contains(t, errors, want)
			require.Contains(t, errors, dir)
		}
		for _, args := range [][]string{{command}, {command, ""}, {command, empty, empty}} {
			status, _ := run(t.Context(), io.Discard, args...)
			require.Equal(t, 2, status)
		}
	}
	left, err := os.ReadDir(empty)
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestRecoverNeedsOneNodesFolderWithALedgerAndValidNames(t *testing.T) {
	dir := ledgerless(t)
	for _, c := range []struct {
		args   []string
		status int
		want   string
	}{
		{[]string{filepath.Dir(dir)}, 2, "such as " + dir},
		{[]string{dir, "--survivors", "n2,n 3"}, 2, "--survivors"},
		{[]string{dir, "--yes"}, 1, "no readable copy"},
	} {
		status, errors := run(t.Context(), io.Discard, append([]string{"recover"}, c.args...)...)
		require.Equal(t, c.status, status, errors)
		require.Contains(t, errors, c.want)
	}
}

func TestStoresAreCheckedWithoutALedger(t *testing.T) {
	dir := ledgerless(t)
	require.NoError(t, os.Mkdir(filepath.Join(dir, nodedir.PartitionsName, "3.unknown-1"), 0o700))
	var out strings.Builder
	status, _ := run(t.Context(), &out, "verify", dir)
	require.Equal(t, 1, status)
	require.Contains(t, out.String(), "the ledger is missing")
	require.Contains(t, out.String(), "partition 0: ok")
	require.Contains(t, out.String(), "set aside, not checked: "+filepath.Join(dir, nodedir.PartitionsName, "3.unknown-1"))
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, syscall.ENOSPC }

func TestAnInterruptOrAFailedOutputIsNoSuccess(t *testing.T) {
	dir := ledgerless(t)
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	for _, command := range []string{"verify", "dump"} {
		_, errors := run(t.Context(), fullDisk{}, command, dir)
		require.Contains(t, errors, "no space left")
		_, errors = run(interrupted, io.Discard, command, dir)
		require.Contains(t, errors, "canceled")
	}

	silent, w := io.Pipe()
	require.ErrorContains(t, ask(interrupted, silent, io.Discard), "nothing was changed")
	require.NoError(t, w.Close())
}

func TestRootMayNotRecoverAnotherUsersFolder(t *testing.T) {
	dir := t.TempDir()
	if os.Geteuid() == 0 {
		require.NoError(t, os.Chown(dir, 1000, -1))
	}
	require.ErrorContains(t, checkOwner(dir, 0), "run this as that user")
	require.NoError(t, checkOwner(dir, 1000))
}

func TestTheLossOfAWholeCopyIsSpelledOut(t *testing.T) {
	queues := []string{"a", "b", "c", "d", "e", "f", "g"}
	require.Equal(t, " (a, b, c, d, e and 2 more)", storeFindings{Queues: queues}.queueList())
	require.Empty(t, storeFindings{belongsHere: true}.losses())
	require.Contains(t, storeFindings{}.losses()[0], "starts empty")
	unusable := storeFindings{belongsHere: true, Lost: "its log is missing", verdict: filestore.Verdict{Unusable: true}}
	require.Contains(t, unusable.losses()[0], "starts empty, because its log is missing")
}
