package catalog

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/holdfast/holdfast/internal/names"
)

func TestEveryOverlappingSubjectIsFound(t *testing.T) {
	patterns := rapid.Custom(func(t *rapid.T) string {
		tokens := rapid.SliceOfN(rapid.SampledFrom([]string{"a", "ab", "a-", "$b", "*"}), 0, 3).Draw(t, "tokens")
		return strings.Join(append(tokens, rapid.SampledFrom([]string{"a", "ab", "*", ">"}).Draw(t, "last")), ".")
	})
	rapid.Check(t, func(t *rapid.T) {
		var queues []*Listing
		for i, pattern := range rapid.SliceOfN(patterns, 1, 40).Draw(t, "captured") {
			queues = append(queues, &Listing{Name: fmt.Sprint("q", i), Subjects: []string{pattern}})
		}
		index, changed := capturesOf(queues), &Listing{Name: "q0", Subjects: []string{patterns.Draw(t, "changed")}}
		index.replace(queues[0], changed)
		queues[0] = changed

		asked := patterns.Draw(t, "asked")
		var wanted, found []string
		for _, q := range queues {
			if names.Overlap(q.Subjects[0], asked) {
				wanted = append(wanted, q.Name)
			}
		}
		for c := range index.overlapping(asked) {
			found = append(found, c.queue)
		}
		require.ElementsMatch(t, wanted, found)
	})
}
