package engine

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/bubble"
)

func TestAListDoesNotWaitForALongCountOrRepeatItAtOnce(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		const took = 3 * time.Second
		r := newRecounts(newRoutines())
		var counts uint64
		get := func() *groupSums {
			ctx, cancel := context.WithTimeout(t.Context(), recountPatience)
			defer cancel()
			r.forgetOld()
			return r.get(ctx, 1, func() *groupSums {
				time.Sleep(took)
				counts++
				return &groupSums{owed: Owed{Dead: counts}}
			})
		}
		require.Nil(t, get())
		require.Nil(t, get())
		time.Sleep(took)
		require.Equal(t, &groupSums{owed: Owed{Dead: 1}}, get())
		time.Sleep((recountRest - 1) * took)
		require.Equal(t, &groupSums{owed: Owed{Dead: 1}}, get())

		time.Sleep(took)
		require.Equal(t, &groupSums{owed: Owed{Dead: 1}}, get(), "the count before stands while the next is made")
		time.Sleep(took)
		require.Equal(t, &groupSums{owed: Owed{Dead: 2}}, get())

		time.Sleep(recountRest*took + recountMemory)
		require.Nil(t, get(), "a count from long ago is not shown")
		require.Nil(t, r.routines.stop())
	})
}
