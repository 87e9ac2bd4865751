package cli

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/wire"
)

func TestAReasonKeepsTheEndOfStandardError(t *testing.T) {
	require.Equal(t, "exit status 1", jobReason("exit status 1", []byte(" \n")))
	for _, filler := range []string{"x", "é", "😀", "a\xff"} {
		reason := jobReason("exit status 1", []byte(strings.Repeat(filler, 2000)+"the end\n"))
		require.Regexp(t, `^exit status 1: \.\.\..{100,}the end$`, reason)
		require.Less(t, len(reason), wire.MaxReason)
		require.True(t, utf8.ValidString(reason))
	}
}
