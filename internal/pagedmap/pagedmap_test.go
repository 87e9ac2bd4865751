package pagedmap

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

type item struct{ key string }

func (i *item) Key() string { return i.key }

func TestAMapAndItsCopiesAgreeWithPlainMaps(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	someKey := func() string { return fmt.Sprintf("%03d", random.IntN(5*pageSize)) }
	var m Map[*item]
	model := map[string]*item{}
	for round := range 40 {
		since, old := m, maps.Clone(model)
		for range random.IntN(200) {
			key := someKey()
			delete(model, key)
			if random.IntN(40) > round {
				model[key] = &item{key}
			}
			m.Set(key, model[key])
		}
		require.Equal(t, len(model), m.Len())

		from, listed := someKey(), []string{}
		for i := range m.After(from) {
			listed = append(listed, i.key)
		}
		want := slices.DeleteFunc(slices.Sorted(maps.Keys(model)), func(key string) bool { return key <= from })
		require.True(t, slices.Equal(want, listed), "after %s", from)

		for key, was := range old {
			require.Same(t, was, since.Get(key))
		}
		for was, now := range m.Changes(since) {
			require.True(t, was != now)
			if was != nil {
				require.Same(t, old[was.key], was)
				delete(old, was.key)
			}
			if now != nil {
				old[now.key] = now
			}
		}
		require.True(t, maps.Equal(model, old))
	}
}
