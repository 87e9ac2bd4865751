package broker_test

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// BenchmarkRetainATenth puts b.N MiB in one partition. A tenth is retained for ever, and the rest is
// confirmed at once. For each quarter of the run it gives all that the node wrote to its disk, for each
// byte of body. The files are a sixteenth of their usual size, so that -benchtime 1024x stands for 16 GiB.
func BenchmarkRetainATenth(b *testing.B) {
	for _, size := range []int{1024, 256} {
		b.Run(fmt.Sprint(size, "B"), func(b *testing.B) { retainATenth(b, size) })
	}
}

func retainATenth(b *testing.B, size int) {
	var dir string
	n := startBenchNode(b, func(c *broker.Config) {
		dir, c.StorageTuning = c.Dir, storagemgr.Tuning{SegmentSize: 1 << 20, CheckpointEvery: 4 << 20}
	})
	n.admin(wire.OpQueueCreate, `{"retain":"forever","groups":[]}`, "kept")
	n.admin(wire.OpQueueCreate, "", "jobs")
	c, err := client.New(n.conn)
	require.NoError(b, err)
	kept, err := c.Producer("kept", client.ProducerOptions{})
	require.NoError(b, err)
	jobs, err := c.Producer("jobs", client.ProducerOptions{})
	require.NoError(b, err)

	ctx, tens := b.Context(), (1<<20)/size/10
	message := client.Message{Body: make([]byte, size)}
	written := []int64{bytesWritten(b)}
	for b.Loop() {
		for i := range 10 * tens {
			to := jobs
			if i%10 == 0 {
				to = kept
			}
			if _, err := to.PutAsync(ctx, message); err != nil {
				b.Fatal(err)
			}
		}
		require.NoError(b, kept.Flush(ctx))
		require.NoError(b, jobs.Flush(ctx))
		confirm := func(context.Context, *client.Delivery) error { return nil }
		require.NoError(b, c.Consume(ctx, "jobs", confirm, client.ConsumeOptions{Limit: 9 * tens}))
		written = append(written, bytesWritten(b))
	}

	rounds, perRound := len(written)-1, float64(10*tens*size)
	if written[rounds] == written[0] {
		b.Skip("this file system does not count what is written")
	}
	for quarter := 0; quarter < 4 && rounds >= 4; quarter++ {
		from, to := quarter*rounds/4, (quarter+1)*rounds/4
		b.ReportMetric(float64(written[to]-written[from])/perRound/float64(to-from), fmt.Sprintf("written/put-q%d", quarter+1))
	}
	b.ReportMetric(float64(bytesIn(dir))/(perRound*float64(rounds)/10), "disk/retained")
}

// bytesWritten is what this process has sent to storage, in whole pages.
func bytesWritten(b *testing.B) (count int64) {
	text, err := os.ReadFile("/proc/self/io")
	require.NoError(b, err)
	_, rest, _ := strings.Cut(string(text), "\nwrite_bytes:")
	_, err = fmt.Sscan(rest, &count)
	require.NoError(b, err)
	return count
}

// bytesIn passes over the files that are deleted while it looks.
func bytesIn(dir string) (total int64) {
	_ = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return nil
		}
		if info, err := entry.Info(); err == nil {
			total += info.Size()
		}
		return nil
	})
	return total
}
