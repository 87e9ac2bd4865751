//go:build long

package itests

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func TestLongAJobEndsBeforeItsMessageIsDeliveredAgain(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	sh := newShell(t, c.URLs())
	busy := func(queue string) *busyWorker {
		c.CreateQueue(queue, `{"ack_wait":"2s"}`)
		c.Put(queue, "body")
		return startBusyWorker(sh, "work "+queue)
	}

	for queue, stop := range map[string]syscall.Signal{"stopped": syscall.SIGSTOP, "suspended": syscall.SIGTSTP} {
		w := busy(queue)
		w.signal(stop)
		again := c.Take(queue, wire.DefaultGroup, 1)
		for _, id := range w.job {
			require.Equal(t, "Z", processState(id), queue)
		}
		require.NoError(t, c.Confirm(again...))
		w.signal(syscall.SIGCONT)
		c.Put(queue, "the worker goes on")
		Eventually(t, func() error { return Unless(c.Info(queue).Messages == 0, "%s", &w.stderr) })
		w.signal(syscall.SIGTERM)
		require.NoError(t, w.Wait())
		require.Contains(t, w.stderr.String(), "seq 1 given back on delivery 1: killed, because its message may be another consumer's")
	}

	t.Log("a delivery that waited for a stopped worker is not run")
	c.CreateQueue("idle", `{"ack_wait":"2s"}`)
	var output logBuffer
	idle := sh.process("work idle --concurrency 2 -- cat")
	idle.Stdout = &output
	require.NoError(t, idle.Start())
	t.Cleanup(func() { _ = idle.Process.Kill() }) // it has ended, unless the test has failed
	runs := func(body string) {
		c.Put("idle", body)
		Eventually(t, func() error {
			return Unless(strings.Contains(output.String(), body) && c.Info("idle").Messages == 0, "%s is not done", body)
		})
	}
	runs("first ")
	require.NoError(t, idle.Process.Signal(syscall.SIGSTOP))
	awaitState(t, "T", idle.Process.Pid)
	c.Put("idle", "stale ")
	require.NoError(t, c.Confirm(c.Take("idle", wire.DefaultGroup, 1)...))
	require.NoError(t, idle.Process.Signal(syscall.SIGCONT))
	runs("last")
	require.NoError(t, idle.Process.Signal(syscall.SIGTERM))
	require.NoError(t, idle.Wait())
	require.Equal(t, "first last", output.String())

	t.Log("a job ends with its queue")
	w := busy("deleted")
	c.MustAdmin(wire.OpQueueDelete, "", nil, "deleted")
	w.requireFailure("no_queue")

	t.Log("a job ends when its worker is cut off, and the worker goes on")
	w = busy("cut")
	c.Kill(c.Nodes...)
	awaitState(t, "Z", w.job...)
	c.Start(c.Nodes...)
	c.AwaitAvailable(c.Nodes...)
	Eventually(t, func() error {
		var info wire.QueueInfo
		err := c.Admin(wire.OpQueueInfo, "", &info, "cut")
		return Unless(err == nil && info.Messages == 0, "%v; %s", err, &w.stderr)
	})
	w.signal(syscall.SIGTERM)
	require.NoError(t, w.Wait())
}
