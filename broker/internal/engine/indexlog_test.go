package engine

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheIndexCacheKeepsTheLatestUsedWithinItsLimit(t *testing.T) {
	cache, record := newIndexCache(2500), make([]byte, 1000)
	has := func(log uint64) bool {
		_, found := cache.get(indexKey{log: log})
		return found
	}
	cache.add(indexKey{log: 1}, record)
	cache.add(indexKey{log: 2}, record)
	require.True(t, has(1))
	cache.add(indexKey{log: 3}, record)
	require.Equal(t, []bool{true, false, true}, []bool{has(1), has(2), has(3)})
}
