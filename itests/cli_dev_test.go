package itests

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/itests/internal/ports"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

func TestATextFileComesBackFromDevAfterARestart(t *testing.T) {
	block, err := ports.Claim()
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, block.Close()) })
	var listen, http string
	require.NoError(t, block.Addresses(&listen, &http))
	folder := t.TempDir()
	dev := &procs.Process{Binary: Binary(t), Args: []string{"dev", "--dir", filepath.Join(folder, "data"), "--listen", listen, "--http", http}}
	t.Cleanup(dev.Kill)
	start := func(log string) {
		dev.Log = filepath.Join(folder, log)
		require.NoError(t, dev.Start())
		Eventually(t, func() error {
			text, _ := os.ReadFile(dev.Log) // it shows as empty
			return Unless(strings.Contains(string(text), "Holdfast is ready"), "dev has said:\n%s", text)
		})
	}
	run := func(sh shell, line string) string {
		var stderr strings.Builder
		command := sh.process(line)
		command.Stderr = &stderr
		stdout, err := command.Output()
		require.NoError(t, err, stderr.String())
		return string(stdout)
	}

	var saved, want strings.Builder
	saved.WriteString("\ufeff")
	for i := range 100_000 {
		line := fmt.Sprintf(" %d\tnaïve %s", i%60_000, strings.Repeat("語", i%40))
		saved.WriteString(line + []string{"\n", "\r\n", "\n\n", "\r\n\r\n"}[i%4])
		want.WriteString(line + "\n")
	}

	sh := newShell(t, "nats://"+listen)
	start("first.log")
	run(sh, "queue create lines")
	require.Equal(t, "Stored 100000 messages in lines.\n", run(sh.typing(saved.String()), "put lines"))
	require.NoError(t, dev.Stop())
	start("second.log")
	require.True(t, want.String() == run(sh, "get lines"), "the file came back changed")
	require.Empty(t, run(sh, "get lines --wait 0"))
}
