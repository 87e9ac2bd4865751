package itests

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/holdfast/holdfast/internal/wire"
)

// busyWorker is holdfast work in the middle of a job that never ends.
type busyWorker struct {
	*exec.Cmd
	t      *testing.T
	stderr logBuffer
	// job is the job's shell, a child, and an orphan in a session of its own.
	job []int
}

// startBusyWorker lets prepare change the command first. A job that is delivered again succeeds at once.
func startBusyWorker(sh shell, line string, prepare ...func(*exec.Cmd)) *busyWorker {
	const job = `[ -e "$0" ] && exit 0; sleep 100 & echo $$ $! $(setsid sleep 100 >/dev/null 2>&1 & echo $!) >"$0"; wait`
	t, started := sh.t, filepath.Join(sh.t.TempDir(), "started")
	w := &busyWorker{Cmd: sh.process(line+" -- sh -c", job, started), t: t}
	w.Stderr = &w.stderr
	for _, change := range prepare {
		change(w.Cmd)
	}
	require.NoError(t, w.Start())
	t.Cleanup(func() { _ = w.Process.Kill() }) // most have ended
	Eventually(t, func() error {
		text, _ := os.ReadFile(started)
		w.job = make([]int, 3)
		_, err := fmt.Sscanf(string(text), "%d %d %d\n", &w.job[0], &w.job[1], &w.job[2])
		return err
	})
	return w
}

func (w *busyWorker) signal(signal syscall.Signal) { require.NoError(w.t, w.Process.Signal(signal)) }

// processState is the kernel's letter for it, which is Z for any that has ended.
func processState(id int) string {
	line, err := os.ReadFile("/proc/" + strconv.Itoa(id) + "/stat")
	if err != nil {
		return "Z"
	}
	return string(line[strings.LastIndex(string(line), ") ")+2])
}

func awaitState(t *testing.T, want string, ids ...int) {
	t.Helper()
	for _, id := range ids {
		Eventually(t, func() error {
			return Unless(processState(id) == want, "process %d is in state %s", id, processState(id))
		})
	}
}

func (w *busyWorker) requireFailure(cause string) {
	w.t.Helper()
	awaitState(w.t, "Z", w.Process.Pid)
	require.EqualError(w.t, w.Wait(), "exit status 1", &w.stderr)
	require.Contains(w.t, w.stderr.String(), cause)
	for _, id := range w.job {
		require.Equal(w.t, "Z", processState(id))
	}
}

func openTerminal(t *testing.T) (screen, terminal *os.File) {
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	require.NoError(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(screen.Fd()), unix.TIOCGPTN)
	require.NoError(t, err)
	terminal, err = os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, terminal.Close()) })
	return screen, terminal
}

func TestWorkChargesAMessageOnlyForItsOwnJob(t *testing.T) {
	t.Parallel()
	c := Start(t, 1)
	queues := 0
	// Each story has a queue with one message, which one counted failure kills.
	story := func(name string, tell func(t *testing.T, sh shell, queue string)) {
		t.Run(name, func(t *testing.T) {
			queues++
			queue := fmt.Sprint("q", queues)
			c.CreateQueue(queue, `{"max_deliveries":1,"ack_wait":"10m"}`)
			c.Put(queue, "body")
			tell(t, newShell(t, c.URLs()), queue)
		})
	}
	requireUncharged := func(t *testing.T, queue string) {
		t.Helper()
		g := c.Info(queue).Groups[0]
		require.Equal(t, []uint64{1, 0, 0}, []uint64{g.Ready + g.Delayed, g.InFlight, g.Dead})
	}

	story("output that cannot be written", func(t *testing.T, sh shell, queue string) {
		reader, closed, err := os.Pipe()
		require.NoError(t, err)
		require.NoError(t, reader.Close())
		full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
		require.NoError(t, err)
		for _, broken := range []*os.File{closed, full} {
			for _, line := range []string{"get " + queue, "work " + queue + " -- cat", "work " + queue + " --json -- yes"} {
				command := sh.process(line)
				command.Stdout, command.Stderr = broken, broken
				require.EqualError(t, command.Run(), "exit status 1", line)
				requireUncharged(t, queue)
			}
			require.NoError(t, broken.Close())
		}
	})

	story("a reader that has had enough", func(t *testing.T, sh shell, queue string) {
		sh.typing(strings.Repeat("more\n", 199)).run("put " + queue)
		work := sh.process("work "+queue+" --concurrency 4 -- sh -c", `echo $(cat); [ $HOLDFAST_SEQ -le 3 ] || yes`)
		output, err := work.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, work.Start())
		require.True(t, bufio.NewScanner(output).Scan())
		require.NoError(t, output.Close())
		require.EqualError(t, work.Wait(), "exit status 1")
		g := c.Info(queue).Groups[0]
		require.Zero(t, g.Dead+g.InFlight)
		require.GreaterOrEqual(t, g.Ready, uint64(197))
	})

	story("a command that has gone or cannot start", func(t *testing.T, sh shell, queue string) {
		path := filepath.Join(t.TempDir(), "job")
		for _, command := range []string{"", "sh"} {
			c.Put(queue, "after "+command)
			require.NoError(t, exec.Command("sh", "-c", `printf '#!/bin/sh\nrm "$0"\n' >"$0"; chmod +x "$0"`, path).Run())
			require.Regexp(t, "cannot run the command.*no such file", sh.fails(1, "work "+queue+" -- "+command, path))
			requireUncharged(t, queue)
		}
		require.NoError(t, exec.Command("sh", "-c", `echo '#!/no/interpreter' >"$0"; chmod +x "$0"`, path).Run())
		require.Contains(t, sh.fails(1, "work "+queue+" --", path), "cannot run the command")
		requireUncharged(t, queue)
	})

	story("statuses that defer, reject and fail", func(t *testing.T, sh shell, queue string) {
		work := "work " + queue + " --json --defer-status 75,76 --defer-delay 1ms --reject-status 65 --count "
		require.Equal(t, 3, strings.Count(sh.run(work+"3 -- sh -c", "exit 76"), `"outcome":"deferred"`))
		requireUncharged(t, queue)
		sh.run(work+"1 -- sh -c", "seq 2000 >&2; echo no such user >&2; exit 3")
		c.MustAdmin(wire.OpQueueUpdate, `{"max_deliveries":0}`, nil, queue)
		sh.run("put " + queue + " second -H Name:caf\xe9")
		sh.run(work+"1 -- sh -c", "echo bad order >&2; exit 65")
		dead := printed[printedMessage](sh, "dead list "+queue)
		require.Len(t, dead, 2)
		require.Regexp(t, `(?s)exit status 3: \.\.\..*\n2000\nno such user$`, dead[0].Reason)
		require.Contains(t, dead[1].Reason, "exit status 65: bad order")

		const exact = `"headers_base64":{"Name":["Y2Fm6Q=="]}`
		require.Contains(t, sh.run("dead list --json "+queue), exact)
		sh.run("dead retry " + queue + " 2")
		require.Contains(t, sh.run("peek --json "+queue), exact)
		require.Contains(t, sh.run("get --json --count 1 "+queue), exact)
	})

	story("SIGKILL", func(t *testing.T, sh shell, queue string) {
		w := startBusyWorker(sh, "work "+queue, func(c *exec.Cmd) { c.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} })
		require.NoError(t, syscall.Kill(-w.Process.Pid, syscall.SIGKILL))
		awaitState(t, "Z", w.job...)
		require.EqualError(t, w.Wait(), "signal: killed")
	})

	story("a closed terminal", func(t *testing.T, sh shell, queue string) {
		screen, terminal := openTerminal(t)
		w := startBusyWorker(sh, "work "+queue, func(c *exec.Cmd) {
			c.Stdin, c.Stdout, c.SysProcAttr = terminal, terminal, &syscall.SysProcAttr{Setsid: true, Setctty: true}
		})
		require.NoError(t, screen.Close())
		w.requireFailure("SIGHUP")
		requireUncharged(t, queue)

		// A worker that the terminal does not signal finds out from its job.
		screen, terminal = openTerminal(t)
		w = startBusyWorker(sh, "work "+queue, func(c *exec.Cmd) { c.Stdout = terminal })
		require.NoError(t, screen.Close())
		require.NoError(t, syscall.Kill(w.job[0], syscall.SIGKILL))
		w.requireFailure("the terminal has been closed")
		requireUncharged(t, queue)
	})

	story("a second signal", func(t *testing.T, sh shell, queue string) {
		w := startBusyWorker(sh, "work "+queue)
		w.signal(syscall.SIGTERM)
		w.signal(syscall.SIGINT)
		w.requireFailure("second signal")
		requireUncharged(t, queue)
	})

	story("Ctrl-Z and fg", func(t *testing.T, sh shell, queue string) {
		w := startBusyWorker(sh, "work "+queue)
		w.signal(syscall.SIGTSTP)
		awaitState(t, "T", append(w.job, w.Process.Pid)...)
		w.signal(syscall.SIGCONT)
		awaitState(t, "S", w.job...)
		w.signal(syscall.SIGHUP)
		w.requireFailure("SIGHUP")
		requireUncharged(t, queue)
	})

	story("a service manager that signals every process", func(t *testing.T, sh shell, queue string) {
		w := startBusyWorker(sh, "work "+queue)
		w.signal(syscall.SIGTERM)
		require.NoError(t, syscall.Kill(-w.job[0], syscall.SIGTERM))
		awaitState(t, "Z", w.Process.Pid)
		require.NoError(t, w.Wait())
		requireUncharged(t, queue)
	})
}
