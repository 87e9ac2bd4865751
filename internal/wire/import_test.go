package wire

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzImportPage(f *testing.F) {
	page := ImportPage{After: 1, Through: 9, Messages: []ImportedMessage{
		{Seq: 2, Time: 5, Subject: []byte("a"), Headers: Headers(nil).Add("k", "v"), Body: []byte("b")}, {Seq: 9, Time: 1, Subject: []byte("c")},
	}}
	f.Add(page.Append(nil))
	page.Messages[1].Seq = 2
	f.Add(page.Append(nil))
	f.Fuzz(func(t *testing.T, data []byte) {
		page, err := DecodeImportPage(data)
		if err != nil {
			return
		}
		again, err := DecodeImportPage(page.Append(nil))
		require.NoError(t, err)
		last := page.After
		for i, m := range page.Messages {
			require.True(t, last < m.Seq && m.Seq <= page.Through)
			require.Equal(t, m.Sum(), again.Messages[i].Sum())
			last = m.Seq
		}
	})
}

func TestAnImportMatchIsChecked(t *testing.T) {
	require.NoError(t, ImportMatch{After: 1, Through: 5, Runs: [][2]uint64{{2, 2}, {4, 5}}}.Validate())
	for _, runs := range [][][2]uint64{{{1, 2}}, {{3, 2}}, {{2, 3}, {3, 4}}, {{2, 6}}} {
		require.ErrorIs(t, ImportMatch{After: 1, Through: 5, Runs: runs}.Validate(), CodeBadRequest, runs)
	}
	largest := ImportMatch{After: maxImportSeq, Through: maxImportSeq, Runs: make([][2]uint64, MaxImportRuns)}
	for i := range largest.Runs {
		largest.Runs[i] = [2]uint64{math.MaxInt64, math.MaxInt64}
	}
	require.LessOrEqual(t, len(Encode(largest)), MaxRequest)
}
