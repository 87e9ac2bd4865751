package names

import (
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/stretchr/testify/require"
)

func TestOverlap(t *testing.T) {
	for pair, want := range map[[2]string]bool{
		{"a", "a"}: true, {"a.*", "a.b"}: true, {"a.>", "a.b.c"}: true, {"a.*.c", "a.b.*"}: true,
		{"a", "b"}: false, {"a", "a.>"}: false, {"a.*", "a.b.c"}: false, {"a.*.c", "a.b.d"}: false,
	} {
		require.Equal(t, want, Overlap(pair[0], pair[1]), pair)
		require.Equal(t, want, Overlap(pair[1], pair[0]), pair)
	}
}

// The NATS server is the judge of what a subject is, and of which two overlap.
func FuzzOverlap(f *testing.F) {
	f.Add("a.*.c", "a.b.>")
	f.Fuzz(func(t *testing.T, a, b string) {
		if CheckPattern(a) == nil && CheckPattern(b) == nil {
			require.True(t, server.IsValidSubject(a))
			require.Equal(t, server.SubjectsCollide(a, b), Overlap(a, b))
		}
	})
}
