package gcpace

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestHeadroomFollowsTheLoadWithinItsBounds(t *testing.T) {
	var p pacer
	var allocated uint64
	run := func(perInterval, live uint64) (headroom uint64, changes, rests int) {
		for range 100 {
			allocated += perInterval
			changed, burstEnded := p.observe(allocated, live)
			if changed {
				changes++
			}
			if burstEnded {
				rests++
			}
		}
		return live * uint64(p.percent) / 100, changes, rests
	}

	headroom, changes, rests := run(10<<10, 10<<20)
	require.Equal(t, []int{4 << 20, 1, 0}, []int{int(headroom), changes, rests}, "idle")

	headroom, _, rests = run(500<<20, 10<<20)
	require.InEpsilon(t, maxHeadroom, headroom, 0.25, "busy")
	require.Zero(t, rests)

	headroom, _, _ = run(500<<20, 1000<<20)
	require.EqualValues(t, 400<<20, headroom, "a large heap is not collected ever more often")

	headroom, _, rests = run(10<<10, 10<<20)
	require.EqualValues(t, 4<<20, headroom, "idle again")
	require.Equal(t, 1, rests, "memory is given back once")
}
