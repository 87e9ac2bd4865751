package job

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestMain(m *testing.M) {
	if IsSupervisor() {
		Supervise()
		return
	}
	os.Exit(m.Run())
}

func script(text string, arguments ...string) Job {
	return Job{
		Command: append([]string{"sh", "-c", text}, arguments...), Environment: os.Environ(),
		HeldUntil: func() time.Time { return time.Now().Add(time.Minute) },
	}
}

func newRunner(t *testing.T, stdout io.Writer) *Runner {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	r := &Runner{Stdout: stdout, Stderr: io.Discard}
	t.Cleanup(r.Close)
	return r
}

// writerFunc lets a test act when a job has printed something.
type writerFunc func(text string) error

func (f writerFunc) Write(data []byte) (int, error) { return len(data), f(string(data)) }

func numbers(t *testing.T, text string) (ids []int) {
	for word := range strings.FieldsSeq(text) {
		id, err := strconv.Atoi(word)
		require.NoError(t, err)
		ids = append(ids, id)
	}
	return ids
}

func running(id int) bool {
	for _, p := range listProcesses() {
		if p.id == id {
			return !p.zombie
		}
	}
	return false
}

func TestAJobGetsItsInputAndKeepsTheEndOfItsErrors(t *testing.T) {
	var out strings.Builder
	r := newRunner(t, &out)
	job := script(`cat; echo "$A $PPID"; seq 5000 >&2; exit 3`)
	job.Input, job.Environment = []byte(strings.Repeat("x", 1<<20)), append(job.Environment, "A=outer", "A=own")
	for range 2 {
		result, err := r.Run(t.Context(), job)
		require.NoError(t, err)
		require.Equal(t, 3, result.Status.ExitStatus())
		require.Len(t, result.Stderr, StderrKept)
		require.True(t, strings.HasSuffix(string(result.Stderr), "\n5000\n"))
	}
	lines := strings.Split(out.String(), "\n")
	require.True(t, strings.HasPrefix(lines[0], string(job.Input)+"own "))
	require.True(t, lines[0] == lines[1], "one supervisor runs both")
}

func TestEveryEndButSuccessKillsTheWholeTree(t *testing.T) {
	// It prints its supervisor, itself, a child and an orphan. Where setsid exists, the orphan leaves the group.
	const family = `sleep 60 & echo $PPID $$ $! $($(command -v setsid) sleep 60 >/dev/null 2>&1 & echo $!); `
	errFull := errors.New("the disk is full")
	for name, story := range map[string]struct {
		last    string
		timeout time.Duration
		lapse   bool
		started func(cancel func()) error
		ending  Ending
		err     error
	}{
		"failure":   {last: "exit 1", ending: Exited},
		"timeout":   {last: "wait", timeout: time.Second, ending: TimedOut},
		"lapse":     {last: "wait", lapse: true, ending: Lapsed},
		"cancelled": {last: "wait", started: func(cancel func()) error { cancel(); return nil }, ending: Cancelled},
		"output":    {last: "wait", started: func(func()) error { return errFull }, ending: Cancelled, err: errFull},
	} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			printed, seen := context.WithCancel(t.Context())
			var ids []int
			r := newRunner(t, writerFunc(func(text string) error {
				ids = numbers(t, text)
				seen()
				if story.started == nil {
					return nil
				}
				return story.started(cancel)
			}))
			job := script(family + story.last)
			job.Timeout, job.HeldUntil = story.timeout, func() time.Time {
				if story.lapse && printed.Err() != nil {
					return time.Time{}
				}
				return time.Now().Add(time.Minute)
			}
			result, err := r.Run(ctx, job)
			require.ErrorIs(t, err, story.err)
			require.Equal(t, story.ending, result.Ending)
			for i, id := range ids {
				// A supervisor retires if its job's children held the output past the job's end.
				if i > 0 || story.ending != Exited {
					require.Equal(t, i == 0, running(id), "process %d", i)
				}
			}
			require.True(t, len(ids) == 4 || story.timeout > 0)
		})
	}
}

func TestWhatASuccessfulJobLeavesIsNoPartOfTheNext(t *testing.T) {
	var out strings.Builder
	r := newRunner(t, &out)
	gate := filepath.Join(t.TempDir(), "gate")
	require.NoError(t, os.WriteFile(gate, nil, 0o600))
	for _, text := range []string{`while [ -e "$0" ]; do sleep 0.05; done & echo $!`, "exit 1"} {
		_, err := r.Run(t.Context(), script(text, gate))
		require.NoError(t, err)
	}
	require.True(t, running(numbers(t, out.String())[0]))
}

func TestAJobThatCannotStartSaysWhy(t *testing.T) {
	r := newRunner(t, io.Discard)
	huge, late := script("true"), script("true")
	huge.Environment, late.HeldUntil = append(huge.Environment, "A="+strings.Repeat("x", 4<<20)), func() time.Time { return time.Time{} }
	_, err := r.Run(t.Context(), huge)
	require.ErrorIs(t, err, syscall.E2BIG)
	result, err := r.Run(t.Context(), late)
	require.NoError(t, err)
	require.Equal(t, Lapsed, result.Ending)
}

func TestAJobEndsWithItsSupervisor(t *testing.T) {
	var ids []int
	r := newRunner(t, writerFunc(func(text string) error {
		ids = numbers(t, text)
		return syscall.Kill(ids[0], syscall.SIGKILL)
	}))
	_, err := r.Run(t.Context(), script(`sleep 60 & echo $PPID $$ $!; wait`))
	require.ErrorContains(t, err, "supervisor ended early")
	require.Eventually(t, func() bool { return !running(ids[1]) && !running(ids[2]) }, 30*time.Second, time.Millisecond)
}

func TestAProcessThatHasTakenAJobsNumberIsLeftAlone(t *testing.T) {
	other := exec.CommandContext(t.Context(), "sleep", "60")
	other.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, other.Start())
	supervisor := exec.CommandContext(t.Context(), "true")
	require.NoError(t, supervisor.Run())
	var reports bytes.Buffer
	require.NoError(t, gob.NewEncoder(&reports).Encode(report{Leader: other.Process.Pid}))

	_, err := (&remote{id: supervisor.Process.Pid, reports: gob.NewDecoder(&reports)}).follow(io.Discard, io.Discard)
	require.ErrorContains(t, err, "supervisor ended early")
	require.NoError(t, other.Process.Signal(syscall.SIGTERM))
	require.EqualError(t, other.Wait(), "signal: terminated")
}

func TestAJobIgnoresWhatItsWorkerIgnores(t *testing.T) {
	signal.Ignore(syscall.SIGHUP)
	defer signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) // Reset would leave it ignored
	result, err := newRunner(t, io.Discard).Run(t.Context(), script(`kill -HUP $$`))
	require.NoError(t, err)
	require.Zero(t, result.Status)
}
