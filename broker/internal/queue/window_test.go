package queue

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func numberedID(n int) (id MessageID) {
	binary.LittleEndian.PutUint64(id[:], uint64(n)+1)
	return id
}

// Busy and quiet spells make the window grow, split, shrink and empty. The clock is not steady.
func TestTheWindowFindsWhatAListWould(t *testing.T) {
	const span = 1000
	for _, start := range []ordinal{0, 1<<32 - 5000} {
		random := rand.New(rand.NewPCG(1, uint64(start)))
		w, known := window{first: start, end: start}, map[MessageID]Seq{}
		var list []remembered
		var clock millis
		for _, spell := range []struct{ puts, perTick int }{{30_000, 20}, {300, 1}, {3000, 1}, {9000, 100}, {1, 0}, {500, 1}} {
			for range spell.puts {
				if spell.perTick == 0 {
					clock += 2 * span
				} else if random.IntN(spell.perTick) == 0 {
					clock++
				}
				now, before := clock+millis(random.IntN(20)), len(list)
				for ; len(list) > 0 && list[0].time+span <= now; list = list[1:] {
					delete(known, list[0].id)
				}
				r := remembered{numberedID(random.IntN(100_000)), Seq(random.Uint32()) + 1, now}
				forgotten := w.forget(now.instant(), span*time.Millisecond)
				if first, _ := w.find(r.id); first.seq != known[r.id] || forgotten != before-len(list) {
					t.Fatalf("it forgot %d and found %d, in place of %d and %d", forgotten, first.seq, before-len(list), known[r.id])
				}
				if known[r.id] == 0 {
					known[r.id], list = r.seq, append(list, r)
					w.add(r)
				}
			}
			require.True(t, slices.Equal(list, slices.Collect(w.all())))
			require.LessOrEqual(t, w.index.cells, 16*max(w.len(), minBucketCells), "the index has not shrunk")
		}
	}
}

func TestTheWindowGrowsAndAgesAFewBucketsAtATime(t *testing.T) {
	const ids = 200_000
	var w window
	for n := range ids {
		before := w.index.cells
		w.add(remembered{numberedID(n), Seq(n), millis(n)})
		if grown := w.index.cells - before; grown > maxBucketCells {
			t.Fatalf("ID %d added %d cells", n, grown)
		}
	}
	require.Less(t, w.index.cells, 3*ids)

	buckets := w.index.buckets
	require.Equal(t, ids-10, w.forget(millis(ids-10).instant(), time.Millisecond))
	require.Same(t, &buckets[0], &w.former.buckets[0], "the index was built again")
	_, found := w.find(numberedID(ids - 11))
	require.False(t, found)
	_, found = w.find(numberedID(ids - 10))
	require.True(t, found)

	w.add(remembered{numberedID(0), ids, ids})
	require.Equal(t, 10, w.forget(millis(ids).instant(), time.Millisecond))
	require.Equal(t, minBucketCells, w.index.cells+w.former.cells)
}
