package timing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/bubble"
)

func TestTickersThatStartApartTickTogether(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		<-time.After(7 * time.Millisecond)
		slow := NewTicker(100 * time.Millisecond)
		defer slow.Stop()
		<-time.After(13 * time.Millisecond)
		fast := NewTicker(50 * time.Millisecond)
		for range 3 {
			between, together := <-fast.C, <-fast.C
			require.Equal(t, 50*time.Millisecond, together.Sub(between))
			require.Equal(t, together, <-slow.C)
		}

		fast.Stop()
		<-slow.C
		require.Empty(t, fast.C)
	})
}
