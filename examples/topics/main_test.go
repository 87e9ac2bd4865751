package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Another module cannot import internal packages, so this also shows that the public
// API is enough.
func TestRunsFromAnotherModule(t *testing.T) {
	const module = "github.com/holdfast/holdfast"
	root, err := filepath.Abs("../..")
	require.NoError(t, err)
	dir := t.TempDir()
	for _, path := range []string{"main.go", "../../go.mod", "../../go.sum"} {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		require.NotContains(t, string(text), module+"/broker")
		if filepath.Base(path) == "go.mod" {
			// It starts from our own versions, so that nothing has to be downloaded.
			text = fmt.Appendf(nil, "%s\nrequire %s v0.0.0\nreplace %[2]s => %q\n",
				strings.Replace(string(text), module, "example.com/topics", 1), module, root)
		}
		require.NoError(t, os.WriteFile(filepath.Join(dir, filepath.Base(path)), text, 0o600))
	}

	run := exec.CommandContext(t.Context(), "go", "run", ".")
	run.Dir = dir
	output, err := run.CombinedOutput()
	require.NoError(t, err, "%s", output)

	match := regexp.MustCompile(`^a published "rain" as entry 1
b published "wind" as entry 2
c published "hail" as entry 3
the primary, (.), has crashed
(.) published "sun" as entry 4
(.) replays:
1: rain
2: wind
3: hail
4: sun
$`).FindStringSubmatch(string(output))
	require.NotNil(t, match, "%s", output)
	require.ElementsMatch(t, []string{"a", "b", "c"}, match[1:])
}
