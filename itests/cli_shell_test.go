package itests

import (
	"context"
	"encoding/json"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/cli"
)

// shell runs holdfast's commands against one cluster.
type shell struct {
	t      *testing.T
	server string
	input  string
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

// execute runs a command in this process.
func (s shell) execute(ctx context.Context, stdout, stderr io.Writer, line string, more ...string) int {
	root := &cobra.Command{Use: "holdfast"}
	root.AddCommand(cli.Commands()...)
	root.SetArgs(s.words(line, more...))
	root.SetIn(strings.NewReader(s.input))
	root.SetOut(stdout)
	root.SetErr(stderr)
	return cli.Execute(ctx, root)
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

// process prepares to run a command as the real program.
func (s shell) process(line string, more ...string) *exec.Cmd {
	command := exec.CommandContext(s.t.Context(), Binary(s.t), s.words(line, more...)...)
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
