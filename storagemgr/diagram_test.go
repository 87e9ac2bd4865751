package storagemgr_test

import (
	"flag"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/storagemgr/internal/fsm"
)

//go:generate go test -run TestTheManualShowsTheTransitionTable -update

var update = flag.Bool("update", false, "redraw the state diagram in the manual")

func TestTheManualShowsTheTransitionTable(t *testing.T) {
	const path, opening, closing = "../docs/architecture.md", "```mermaid\n", "```"
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	before, rest, found := strings.Cut(string(page), opening)
	require.True(t, found)
	diagram, after, _ := strings.Cut(rest, closing)
	if *update {
		require.NoError(t, os.WriteFile(path, []byte(before+opening+fsm.Diagram()+closing+after), 0o644))
		return
	}
	require.Equal(t, fsm.Diagram(), diagram, "run go generate ./storagemgr")
}
