package engine

import (
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/bubble"
)

func TestAClockThatIsSetForwardIsDoubtedForAWhile(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var off time.Duration
		c := newClock(func() time.Time { return time.Now().Add(off) }, slog.New(slog.DiscardHandler))
		doubtAfter := func(wait, offBy time.Duration) time.Duration {
			time.Sleep(wait)
			off = offBy
			_, doubt := c.read()
			return doubt
		}
		require.Zero(t, doubtAfter(time.Hour, clockStep/2))
		require.Zero(t, doubtAfter(time.Hour, 0))
		require.Equal(t, time.Hour, doubtAfter(time.Second, time.Hour))
		require.Zero(t, doubtAfter(time.Minute, 0), "it was put right")
		require.Equal(t, time.Hour, doubtAfter(time.Hour, time.Hour))
		require.Equal(t, time.Hour, doubtAfter(doubtSpan-1, time.Hour))
		require.Zero(t, doubtAfter(1, time.Hour), "it has stayed so")
		require.Zero(t, doubtAfter(time.Second, 0))
		require.Equal(t, time.Minute, doubtAfter(time.Second, time.Minute))
		require.Equal(t, time.Hour, doubtAfter(doubtSpan-1, time.Hour))
		require.Equal(t, time.Hour, doubtAfter(doubtSpan-1, time.Hour), "a second step has its own span")
		require.Zero(t, doubtAfter(time.Second, -time.Hour))
	})
}
