package itests

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// shell runs holdfast's commands against one cluster.
type shell struct {
	t      *testing.T
	server string
	input  string
	// binary, if set, is run in place of this build's command.
	binary string
}

// newShell builds the command first, so that no story's patience is spent on that.
func newShell(t *testing.T, server string) shell {
	commandBinary(t)
	return shell{t: t, server: server}
}

// typing gives the commands a standard input.
func (s shell) typing(input string) shell {
	s.input = input
	return s
}

// words splits a command line at its spaces, and adds arguments that have spaces of their own.
func (s shell) words(line string, more ...string) []string {
	return slices.Concat([]string{"--server", s.server}, strings.Fields(line), more)
}

// execute runs a command to its end, and returns its exit status. When ctx ends the
// command is interrupted, as by Ctrl-C.
func (s shell) execute(ctx context.Context, stdout, stderr io.Writer, line string, more ...string) int {
	command := holdfast(ctx, s.t, s.words(line, more...)...)
	command.Path = cmp.Or(s.binary, command.Path)
	command.Stdin, command.Stdout, command.Stderr = strings.NewReader(s.input), stdout, stderr
	if err := command.Run(); command.ProcessState == nil {
		s.t.Errorf("holdfast %s: %v", line, err)
	}
	return command.ProcessState.ExitCode()
}

func (s shell) expect(status int, line string, more ...string) (stdout, stderr string) {
	s.t.Helper()
	ctx, cancel := context.WithTimeout(s.t.Context(), Patience)
	defer cancel()
	var out, errOut strings.Builder
	require.Equal(s.t, status, s.execute(ctx, &out, &errOut, line, more...), "holdfast %s\n%s", line, &errOut)
	require.NoError(s.t, ctx.Err(), "holdfast %s", line)
	return out.String(), errOut.String()
}

// run returns the output of a command that must succeed.
func (s shell) run(line string, more ...string) string {
	s.t.Helper()
	stdout, _ := s.expect(0, line, more...)
	return stdout
}

// fails returns the error of a command that must exit with the status.
func (s shell) fails(status int, line string, more ...string) string {
	s.t.Helper()
	_, stderr := s.expect(status, line, more...)
	return stderr
}

// process prepares a command, for a story that needs its pipes or sends it signals.
func (s shell) process(line string, more ...string) *exec.Cmd {
	command := holdfast(s.t.Context(), s.t, s.words(line, more...)...)
	command.Stdin = strings.NewReader(s.input)
	return command
}

// printed runs a command with --json, and decodes each line.
func printed[T any](s shell, line string) (values []T) {
	s.t.Helper()
	for text := range strings.Lines(s.run("--json " + line)) {
		var value T
		require.NoError(s.t, json.Unmarshal([]byte(text), &value))
		values = append(values, value)
	}
	return values
}

// printedMessage is a line of get, peek or dead list.
type printedMessage struct {
	Seq        uint64
	Deliveries int
	Reason     string
	Headers    map[string][]string
	Body       string
	Binary     []byte `json:"body_base64"`
}
