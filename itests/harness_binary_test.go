package itests

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/itests/internal/procs"
)

// runDir lasts for the whole run, so that the command is built once.
var runDir string

// passOnNoIgnoredSignal gives the processes that the tests start their usual signals, even when the
// tests run under nohup or in a script's background. A child inherits an ignored signal, but not a caught one.
func passOnNoIgnoredSignal() {
	for _, s := range []os.Signal{syscall.SIGHUP, syscall.SIGINT} {
		if signal.Ignored(s) {
			signal.Notify(make(chan os.Signal, 1), s)
		}
	}
}

func TestMain(m *testing.M) {
	passOnNoIgnoredSignal()
	var err error
	runDir, err = os.MkdirTemp("", "holdfast-itests-")
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	if err := os.RemoveAll(runDir); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
	os.Exit(code)
}

var build = sync.OnceValues(func() (string, error) {
	// These tests do not import the command's source. Listing it makes "go test" drop
	// their cached results when it changes.
	if err := filepath.WalkDir("../cmd/holdfast", func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
		return "", err
	}
	return procs.Build(procs.Holdfast, runDir)
})

var buildWithRaceDetector = sync.OnceValues(func() (string, error) {
	return procs.Build(procs.Holdfast, filepath.Join(runDir, "race"), "-race")
})

// Binary returns the path of the holdfast command.
func Binary(t testing.TB) string {
	t.Helper()
	binary, err := build()
	require.NoError(t, err)
	return binary
}

// commandBinary is Binary for client and offline commands. It has the race detector if
// the tests do, and then exits with status 66 after a race.
func commandBinary(t testing.TB) string {
	t.Helper()
	info, ok := debug.ReadBuildInfo()
	if !ok || !slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return Binary(t)
	}
	binary, err := buildWithRaceDetector()
	require.NoError(t, err)
	return binary
}

// holdfast prepares a command that is interrupted when ctx ends, and killed if it
// ignores that.
func holdfast(ctx context.Context, t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	command := exec.CommandContext(ctx, commandBinary(t), args...)
	command.Cancel = func() error { return command.Process.Signal(os.Interrupt) }
	command.WaitDelay = Patience
	// The race detector would otherwise wait a second at every exit.
	command.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return command
}

// runHoldfast runs a command to its end, and returns its output followed by its errors.
func runHoldfast(t testing.TB, args ...string) (output string, status int) {
	t.Helper()
	return runWithInput(t, "", args...)
}

func runWithInput(t testing.TB, input string, args ...string) (output string, status int) {
	t.Helper()
	commandBinary(t) // building it does not count against the patience
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	defer cancel()
	var stdout, stderr strings.Builder
	command := holdfast(ctx, t, args...)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(input), &stdout, &stderr
	err := command.Run()
	output = stdout.String() + stderr.String()
	require.True(t, ctx.Err() == nil && command.ProcessState != nil && command.ProcessState.Exited(), "%v: %v\n%s", args, err, output)
	return output, command.ProcessState.ExitCode()
}
