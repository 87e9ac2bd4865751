package fsm

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestFailuresAddUpHoweverSlowlyTheyCome(t *testing.T) {
	var f FailureCount
	for want := range uint32(10) {
		require.Zero(t, f.Add(), "the back-off starts afresh")
		require.Equal(t, want+1, f.Total())
		f.RanWell()
		f.RanWell()
		require.Zero(t, f.Total())
	}
}

func TestOneOutageCountsOnceWhenItIsOver(t *testing.T) {
	var f FailureCount
	for i := range uint32(20) {
		require.Equal(t, min(i, maxDoublings), f.Add())
	}
	f.RanWell()
	f.Add()
	require.EqualValues(t, 2, f.Total())
}
