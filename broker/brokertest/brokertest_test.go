package brokertest_test

import (
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/broker/brokertest"
	"github.com/holdfast/holdfast/client"
)

// recorder is a test whose log, and whose fatal error, can be read.
type recorder struct {
	testing.TB
	log   strings.Builder
	fatal string
}

func (r *recorder) Output() io.Writer { return &r.log }

func (r *recorder) Fatalf(format string, args ...any) {
	r.fatal = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func put(t *testing.T, url string) uint64 {
	conn, err := nats.Connect(url)
	require.NoError(t, err)
	defer conn.Close()
	c, err := client.New(conn)
	require.NoError(t, err)
	require.NoError(t, c.CreateQueue(t.Context(), "orders", client.Settings{}))
	receipt, err := c.Put(t.Context(), "orders", client.Message{Body: make([]byte, 1000)})
	require.NoError(t, err)
	return receipt.Seq
}

func TestANodeIsReadySmallQuietAndGoneAfterItsTest(t *testing.T) {
	var (
		node *broker.Node
		dir  string
		test recorder
	)
	t.Run("user's test", func(t *testing.T) {
		test.TB = t
		node = brokertest.Start(&test, func(c *broker.Config) { dir = c.Dir })
		require.NoError(t, node.Ready())
		require.EqualValues(t, 1, put(t, node.URL()))
		require.EqualValues(t, 1, put(t, brokertest.Start(t).URL()), "another node shares nothing with it")

		var size int64
		require.NoError(t, filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
			if err == nil {
				size += info.Size()
			}
			return nil // a temporary file of the running node may have gone
		}))
		require.Less(t, size, int64(2<<20))
	})
	require.Error(t, node.Ready())
	require.NoDirExists(t, dir)
	require.NotContains(t, test.log.String(), "level=INFO")
}

func TestANodeCanBeClosedAndStartedAgainOnItsFolder(t *testing.T) {
	dir := t.TempDir()
	for seq := range uint64(2) {
		node := brokertest.Start(t, func(c *broker.Config) { c.Dir = dir })
		require.Equal(t, seq+1, put(t, node.URL()))
		require.NoError(t, node.Close(t.Context()))
	}
}

func TestANodeThatCannotStartFailsTheTest(t *testing.T) {
	test, ended := &recorder{TB: t}, make(chan struct{})
	go func() {
		defer close(ended)
		brokertest.Start(test, func(c *broker.Config) { c.Replicas = 3 })
	}()
	<-ended
	require.Contains(t, test.fatal, "Config.Replicas is 3")
}
