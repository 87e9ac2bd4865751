package timing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/bubble"
)

func TestAClockLeavesOutAPause(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		clock := NewClock(time.Second)
		<-time.After(300 * time.Millisecond)
		require.Equal(t, 300*time.Millisecond, clock.Advance())
		<-time.After(time.Hour)
		require.Equal(t, time.Second, clock.Advance())
		require.Equal(t, 1300*time.Millisecond, clock.Now())
	})
}
