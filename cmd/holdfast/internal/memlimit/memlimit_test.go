package memlimit

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

func TestLimitIsTheLowestThatApplies(t *testing.T) {
	const unit = "0::/system.slice/holdfast.service\n"
	for name, c := range map[string]struct {
		groups string
		files  map[string]string
		limit  int64
	}{
		"a unit":      {unit, map[string]string{"system.slice/holdfast.service/memory.max": "2000", "system.slice/memory.max": "max"}, 2000},
		"its slice":   {unit, map[string]string{"system.slice/holdfast.service/memory.max": "2000", "system.slice/memory.max": "1000"}, 1000},
		"MemoryHigh":  {unit, map[string]string{"system.slice/holdfast.service/memory.max": "max", "system.slice/holdfast.service/memory.high": "900"}, 900},
		"a container": {"0::/\n", map[string]string{"memory.max": "3000"}, 3000},
		"version 1":   {"5:cpu:/x\n4:blkio,memory:/docker/abc\n0::/\n", map[string]string{"memory/memory.limit_in_bytes": "4000"}, 4000},
		"no limit":    {"4:memory:/\n", map[string]string{"memory/memory.limit_in_bytes": "9223372036854771712"}, 0},
		"another's":   {unit, map[string]string{"system.slice/other.service/memory.max": "2000"}, 0},
		"no groups":   {},
	} {
		root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(c.groups)}}
		for file, text := range c.files {
			root["sys/fs/cgroup/"+file] = &fstest.MapFile{Data: []byte(text + "\n")}
		}
		limit, found := find(root)
		require.Equal(t, c.limit != 0, found, name)
		if found {
			require.Equal(t, c.limit, limit, name)
		}
	}
}
