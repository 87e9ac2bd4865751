package queue

import (
	"maps"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func requireHolds(t require.TestingT, want map[chunkNumber]int, got *table[int], from chunkNumber) {
	require.Equal(t, len(want), got.len())
	var numbers []chunkNumber
	for n, value := range got.from(from) {
		require.Equal(t, want[n], *value)
		require.Same(t, value, got.get(n))
		numbers = append(numbers, n)
	}
	later := slices.DeleteFunc(slices.Sorted(maps.Keys(want)), func(n chunkNumber) bool { return n < from })
	require.True(t, slices.Equal(later, numbers), "%v, and not %v", numbers, later)
}

func TestATableAndItsSnapshotsHoldWhatMapsWould(t *testing.T) {
	number := rapid.Custom(func(t *rapid.T) chunkNumber {
		return chunkNumber(rapid.SampledFrom([]int{0, 62, 254, 1022, 1 << 40}).Draw(t, "base") + rapid.IntRange(0, 3).Draw(t, "offset"))
	})
	rapid.Check(t, func(t *rapid.T) {
		var got, snapshot table[int]
		want, wantSnapshot := map[chunkNumber]int{}, map[chunkNumber]int{}
		t.Repeat(map[string]func(*rapid.T){
			"edit": func(t *rapid.T) {
				n := number.Draw(t, "number")
				want[n]++
				*got.edit(n)++
			},
			"delete": func(t *rapid.T) {
				n := number.Draw(t, "number")
				delete(want, n)
				got.delete(n)
				require.Nil(t, got.get(n))
			},
			"snapshot": func(*rapid.T) { snapshot, wantSnapshot = got.snapshot(), maps.Clone(want) },
			"": func(t *rapid.T) {
				requireHolds(t, want, &got, number.Draw(t, "from"))
				requireHolds(t, wantSnapshot, &snapshot, 0)
			},
		})
	})
}

func TestAHeapAndAListKeepTheirOrderAcrossPages(t *testing.T) {
	var heap dueHeap
	var list seqList
	for _, count := range []int{3*listPage + 5, 10, listPage + 1} {
		for i, n := range rand.New(rand.NewPCG(1, 2)).Perm(count) {
			heap.push(dueItem{seq: Seq(n)})
			list = list.with(Seq(i))
		}
		for want := range Seq(count) {
			if got := heap.pop(); got != want || list.front[0] != want {
				t.Fatalf("the heap has %d and the list %d, in place of %d", got, list.front[0], want)
			}
			list = list.withoutFirst()
		}
		require.Zero(t, heap.len())
		require.Empty(t, list.front)
		require.Nil(t, list.rest)
	}
}
