package names

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestWhatMayBeCaptured(t *testing.T) {
	type allowed struct{ queue, stream bool }
	for pattern, want := range map[string]allowed{
		"orders.>": {true, true}, "$KV.a.>": {true, true}, "$O.a.C.>": {true, true}, "hfx.>": {true, true},
		"*": {false, true}, "*.orders.>": {false, true}, "$money.>": {false, true}, "$JS.EVENT.ADVISORY.>": {false, true},
		">": {}, "*.>": {}, "*.*": {}, "*.*.x": {}, "*.put.x": {}, "*.API.>": {},
		"hf.x": {}, "_INBOX.a": {}, "$JS.API.>": {}, "$JS.>": {}, "$SYS.a": {},
	} {
		require.Equal(t, want, allowed{CheckCapture(pattern, "hf") == nil, CheckStreamCapture(pattern, "hf", []string{"put"}) == nil}, pattern)
	}
	require.ErrorContains(t, CheckStreamCapture("*.queues.>", "my.queues", []string{"put"}), "my.queues.put.>")
}

func TestReservedSubjects(t *testing.T) {
	for subject, want := range map[string]bool{"hf.orders.x": true, "_INBOX.orders": true, "$JS.orders": true, "hf": false, "$JS.EVENT.a": false, "hfx.orders": false, "$KV.a.b": false} {
		require.Equal(t, want, Reserved(subject, "hf"), subject)
	}
}

func TestNames(t *testing.T) {
	for _, name := range []string{"é", `a"b`, "a:b@c%&<", strings.Repeat("x", Max)} {
		require.True(t, Valid(name), name)
		require.False(t, Plain(name), name)
	}
	for _, name := range []string{"", "a.b", "a b", "*", "a>", "a/b", `a\b`, "a\x00", "\xff", "a\u00a0", strings.Repeat("x", Max+1)} {
		require.Error(t, Check("queue", name), name)
	}
}
