package timing

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestAClockLeavesOutAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		clock := NewClock(time.Second)
		<-time.After(300 * time.Millisecond)
		require.Equal(t, 300*time.Millisecond, clock.Advance())
		<-time.After(time.Hour)
		require.Equal(t, time.Second, clock.Advance())
		require.Equal(t, 1300*time.Millisecond, clock.Now())
	})
}
