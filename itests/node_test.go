package itests

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/ports"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// storedData returns the contents of a node's ledger and stores.
func storedData(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && filepath.Dir(path) != dir {
			files[path] = readText(t, path)
		}
		return err
	}))
	require.NotEmpty(t, files)
	return files
}

func TestNodeThatCannotStartSaysWhyAndChangesNothing(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	c.CreateQueue("orders", "")
	c.Put("orders", "kept")
	n := c.Nodes[0]
	refused := func(status int, why string, flags ...string) {
		t.Helper()
		output, got := runHoldfast(t, append([]string{
			"node", "--name", "n1", "--members", "n1", "--dir", n.Dir, "--listen", "127.0.0.1:0", "--http", "off", "--reserve", "2MiB",
		}, flags...)...)
		require.Contains(t, output, why)
		require.NotContains(t, output, "Config.", "the command names its flags")
		require.Equal(t, status, got, output)
	}
	refused(1, "the folder "+n.Dir+" is locked by another process")

	c.Stop(n)
	before := storedData(t, n.Dir)
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, taken.Close()) }()
	address := taken.Addr().String()
	refused(1, "for clients on "+address+": address already in use", "--listen", address)
	refused(1, "for HTTP on "+address+": address already in use", "--http", address)
	refused(1, "for peers on "+address+": address already in use", "--members", "n1="+address)
	refused(1, "wrong folder", "--name", "n2", "--members", "n2")
	refused(1, "not a directory", "--dir", filepath.Join(n.Dir, "lock"))
	refused(2, `--name "n2" is not one of --members`, "--name", "n2")
	require.Equal(t, before, storedData(t, n.Dir))

	c.RestartAll()
	c.Audit()
}

func TestFolderOfAnotherClusterStopsItsNodeAndIsLeftAlone(t *testing.T) {
	t.Parallel()
	c, other := Start(t, 3), Start(t, 3)
	c.CreateQueue("orders", "")
	other.CreateQueue("orders", "")
	other.Put("orders", "theirs")
	n, theirs := c.Nodes[2], other.Nodes[2]
	c.Stop(n)
	other.Stop(theirs)
	before := storedData(t, filepath.Join(theirs.Dir, "partitions"))

	node, err := broker.Start(broker.Config{Name: n.Name, Members: n.members, Dir: theirs.Dir, Listen: "127.0.0.1:0", Reserve: 2 << 20, Logger: c.log.logger()})
	require.NoError(t, err)
	Eventually(t, func() error {
		select {
		case <-node.Failed():
			return nil
		default:
			return fmt.Errorf("it has not given up: %w", node.Ready())
		}
	})
	require.ErrorIs(t, node.Close(t.Context()), csl.ErrForeign)
	require.Equal(t, before, storedData(t, filepath.Join(theirs.Dir, "partitions")))

	for _, each := range []*Cluster{c, other} {
		each.RestartAll()
		each.Audit()
	}
}

func TestNodeJoinsARunningClusterThatIsNotToldItsAddress(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	c.CreateQueue("orders", "")
	c.Put("orders", "before")
	n := c.Add()
	c.Start(n)
	Eventually(t, func() error { return mentions(n.Ready(), "holdfast member add") })

	c.MustAdmin(wire.OpMemberAdd, `{"node":"n2"}`, nil)
	c.AwaitAvailable(n)
	require.NoError(t, c.Via(n.URL()).TryPut("orders", "through the newcomer"))

	// The founder's own list still names nobody else.
	c.Kill(c.Nodes[0])
	c.RestartAll()
	c.Audit()
}

func TestBadChangesToTheClusterAreRefusedByName(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	for _, bad := range []struct {
		op      wire.Op
		request string
		code    wire.Code
		why     string
	}{
		{wire.OpStatus, `{"verbose":true}`, wire.CodeBadRequest, `"verbose"`},
		{wire.OpMemberAdd, `n2`, wire.CodeBadRequest, "JSON"},
		{wire.OpMemberAdd, `{"node":"a b"}`, wire.CodeBadName, `"a b"`},
		{wire.OpMemberAdd, `{"node":"n1"}`, wire.CodeUnsafe, "already a member"},
		{wire.OpMemberDrain, ``, wire.CodeBadRequest, `"node" is missing`},
		{wire.OpMemberDrain, `{"node":"n9"}`, wire.CodeNoNode, "n9"},
		{wire.OpMemberRemove, `{"node":"n1"}`, wire.CodeUnsafe, "last member"},
		{wire.OpPartitionAdd, `{"count":-1}`, wire.CodeBadRequest, "negative"},
		{wire.OpPartitionAdd, `{"count":9223372036854775807}`, wire.CodeLimit, "1024"},
		{wire.OpPartitionMove, `{"from":"n1","to":"n1"}`, wire.CodeBadRequest, `"partition" is missing`},
		{wire.OpPartitionMove, `{"partition":0,"from":"n1","to":"n9"}`, wire.CodeNoNode, "n9"},
		{wire.OpPartitionTransfer, `{"partition":7,"to":"n1"}`, wire.CodeNoPartition, "7"},
		{wire.OpPartitionAbort, `{"partition":0}`, wire.CodeUnsafe, "0"},
		{"member.evict", ``, wire.CodeUnknownOperation, "evict"},
		{"member.remove.n1", ``, wire.CodeUnknownOperation, "not the subject"},
	} {
		err := c.Admin(bad.op, bad.request, nil)
		require.ErrorIs(t, err, bad.code, bad)
		require.ErrorContains(t, err, bad.why)
	}
	require.Len(t, c.Status().Partitions, 1)

	var added wire.PartitionsAdded
	require.NoError(t, c.Admin(wire.OpPartitionAdd, `{"count":2}`, &added))
	require.Equal(t, []uint32{1, 2}, added.Partitions)
}

func TestNewNodeIsSmallAndPrivateAndHandsOverOnSIGTERM(t *testing.T) {
	t.Parallel()
	p := StartProcesses(t, 3)
	p.CreateQueue("orders", "")
	p.Put("orders", "before")
	n := p.Primary("orders")
	used, err := n.DiskUse()
	require.NoError(t, err)
	require.Less(t, used, int64(512<<20))
	require.NoError(t, filepath.Walk(n.Dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			require.Zero(t, info.Mode().Perm()&0o077, path)
		}
		return err
	}))

	survivor := p.Via(p.Except(n)[0].URL())
	require.NoError(t, n.Stop())
	require.NoError(t, survivor.TryPut("orders", "the successor was active before the node left"))
	Eventually(t, func() error { return mentions(fmt.Errorf("%q", survivor.Status().Problems), string(n.Name)+" is down") })
	p.Start(n)
	p.Audit()
}

func TestDevSaysWhatToTryAndKeepsItsData(t *testing.T) {
	t.Parallel()
	block, err := ports.Claim()
	require.NoError(t, err)
	defer func() { require.NoError(t, block.Close()) }()
	var listen, web string
	require.NoError(t, block.Addresses(&listen, &web))
	dir := t.TempDir()
	dev := procs.Process{Binary: Binary(t), Log: filepath.Join(dir, "log"), Args: []string{"dev", "--dir", dir, "--listen", listen, "--http", web}}
	defer dev.Kill()

	// Each run follows some of the advice that it prints.
	for _, steps := range [][]string{{"queue create", "put"}, {"status", "get"}} {
		require.NoError(t, os.WriteFile(dev.Log, nil, 0o600))
		require.NoError(t, dev.Start())
		Eventually(t, func() error { return mentions(fmt.Errorf("%s", readText(t, dev.Log)), "Ctrl-C") })
		for _, step := range steps {
			_, rest, found := strings.Cut(readText(t, dev.Log), "  "+dev.Binary+" "+step)
			require.True(t, found, step)
			rest, _, _ = strings.Cut(rest, "\n")
			output, status := runHoldfast(t, strings.Fields(step+rest)...)
			require.Zero(t, status, output)
			if step == "get" {
				require.Equal(t, "hello\n", output)
			}
		}
		require.Equal(t, 1.0, scrape(t, web)[`holdfast_available{node="n3"}`])
		require.NoError(t, dev.Stop())
	}
}
