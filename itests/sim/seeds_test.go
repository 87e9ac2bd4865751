package sim

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

var (
	firstSeed = flag.Uint64("from", 1, "the first seed to run")
	seedCount = flag.Uint64("seeds", 300, "how many seeds to run")
	replay    = flag.Uint64("seed", 0, "run only this seed, and print its trace")
	failures  = flag.Int("failures", 1, "stop after this many seeds have failed")
)

func TestSeeds(t *testing.T) {
	if *replay != 0 {
		_, err := simulate(*replay, os.Stdout)
		require.NoError(t, err)
		return
	}
	total, failed, began := tally{}, 0, time.Now()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		reached, err := simulate(seed, nil)
		for what, count := range reached {
			total[what] += count
		}
		if err != nil {
			t.Errorf("seed %d: %v\nreplay: go test ./itests/sim -run Seeds -seed %d", seed, err, seed)
			if failed++; failed == *failures {
				return
			}
		}
	}
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(total)) {
		fmt.Fprintf(&text, "\n%12d %s", total[what], what)
	}
	t.Logf("%d seeds in %v%s", *seedCount, time.Since(began).Round(time.Millisecond), text.String())
}
