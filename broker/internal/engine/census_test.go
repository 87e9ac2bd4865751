package engine

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/queue"
)

func TestCallersShareACountOnlyUntilItBegins(t *testing.T) {
	var s slowCounts
	var counts queue.Instant
	var late func() (counted, error)
	var count func() (counted, error)
	count = func() (counted, error) {
		counts++
		late = s.join(countKey{queue: 1}, count)
		return counted{at: counts}, nil
	}
	numberOf := func(wait func() (counted, error)) queue.Instant {
		result, err := wait()
		require.NoError(t, err)
		return result.at
	}
	first, second, ofAnother := s.join(countKey{queue: 1}, count), s.join(countKey{queue: 1}, count), s.join(countKey{queue: 2}, count)
	require.EqualValues(t, 1, numberOf(second))
	require.EqualValues(t, 1, numberOf(first))
	require.EqualValues(t, 2, numberOf(late))
	require.EqualValues(t, 3, numberOf(ofAnother))
}
