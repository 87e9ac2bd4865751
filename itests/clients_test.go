//go:build clients

package itests

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/natstest"
)

var (
	clientsDir  = flag.String("clients", "../.tools/clients", "the `folder` into which .ci/clients has installed the clients")
	clientsReal = flag.Bool("clients.real", false, "run the clients against a real JetStream, to check the checks")
)

// otherClients runs programs that know only JetStream, in a folder of their own.
type otherClients struct {
	t               *testing.T
	tools, dir, url string
}

func startForOtherClients(t *testing.T) otherClients {
	t.Parallel()
	tools, err := filepath.Abs(*clientsDir)
	require.NoError(t, err)
	c := otherClients{t: t, tools: tools, dir: t.TempDir()}
	if *clientsReal {
		c.url = natstest.Start(t, fmt.Sprintf("jetstream {store_dir: %q}", t.TempDir())).ClientURL()
	} else {
		c.url = Start(t, 3, Partitions(3)).Nodes[0].URL()
	}
	return c
}

func (c otherClients) run(program string, args ...string) (output string, err error) {
	ctx, cancel := context.WithTimeout(c.t.Context(), 2*Patience)
	defer cancel()
	command := exec.CommandContext(ctx, program, args...)
	command.Dir = c.dir
	command.Env = append(os.Environ(), "NATS_URL="+c.url, "NATS_TIMEOUT=30s", "XDG_CONFIG_HOME="+c.dir,
		"NODE_PATH="+filepath.Join(c.tools, "node_modules"), "LD_LIBRARY_PATH="+c.libraries())
	text, err := command.CombinedOutput()
	return string(text), err
}

func (c otherClients) libraries() string {
	found, _ := filepath.Glob(filepath.Join(c.tools, "debian/usr/lib/*-linux-*")) // the pattern is well formed
	return strings.Join(found, ":")
}

func (c otherClients) source(name string) string {
	path, err := filepath.Abs(filepath.Join("testdata/clients", name))
	require.NoError(c.t, err)
	return path
}

// Each line of the script is a command's arguments, and after a | what it must print. It must fail
// if the line starts with a !.
func TestClientsCommand(t *testing.T) {
	c := startForOtherClients(t)
	large := strings.Repeat("0123456789", 300_000)
	require.NoError(t, os.WriteFile(filepath.Join(c.dir, "large.txt"), []byte(large), 0o600))
	for line := range strings.Lines(readText(t, c.source("commands.txt"))) {
		words, want, _ := strings.Cut(line, "|")
		words, fails := strings.CutPrefix(words, "!")
		if strings.TrimSpace(words) == "" {
			continue
		}
		output, err := c.run(filepath.Join(c.tools, "nats"), strings.Fields(words)...)
		assert.True(t, fails == (err != nil) && strings.Contains(output, strings.TrimSpace(want)), "%s%v: %s", line, err, output)
	}
	require.True(t, large == readText(t, filepath.Join(c.dir, "copy.txt")), "the object came back changed")
}

func TestClientsNode(t *testing.T) {
	c := startForOtherClients(t)
	output, err := c.run("node", "--test-reporter=spec", c.source("check.cjs"))
	require.NoError(t, err, output)
}

func TestClientsC(t *testing.T) {
	c := startForOtherClients(t)
	output, err := c.run("cc", "-o", "check", c.source("check.c"), "-I", filepath.Join(c.tools, "debian/usr/include"), "-L", c.libraries(), "-lnats")
	require.NoError(t, err, output)
	output, err = c.run(filepath.Join(c.dir, "check"))
	require.NoError(t, err, output)
}
