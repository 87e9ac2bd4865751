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

const quickSeeds = 200

var (
	firstSeed = flag.Uint64("from", 1, "the first seed to run")
	seedCount = flag.Uint64("seeds", quickSeeds, "how many seeds to run")
	replay    = flag.Uint64("seed", 0, "run only this seed, and print its trace")
	failures  = flag.Int("failures", 1, "stop after this many seeds have failed")
)

func TestSeeds(t *testing.T) {
	if *replay != 0 {
		_, err := simulate(*replay, os.Stdout)
		require.NoError(t, err)
		return
	}
	total, failed, began := counters{}, 0, time.Now()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		reached, err := simulate(seed, nil)
		for what, count := range reached {
			total[what] += count
		}
		if err != nil {
			t.Errorf("seed %d: %v\nreplay: go test ./storagemgr/internal/sim -run Seeds -seed %d", seed, err, seed)
			failed++
			if failed == *failures {
				return
			}
		}
	}
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(total)) {
		fmt.Fprintf(&text, "\n%12d %s", total[what], what)
	}
	if *seedCount >= quickSeeds {
		requireHarsh(t, total)
	}
	t.Logf("%d seeds in %v%s", *seedCount, time.Since(began).Round(time.Millisecond), text.String())
}

// requireHarsh keeps the seeds from passing because nothing happens in them.
func requireHarsh(t *testing.T, total counters) {
	wanted := []string{
		"frames acknowledged", "cuts", "repairs", "snapshots installed", "drops", "stores found lost", "replica failures",
		"kills in a task", "overlapped tasks", "puts refused for room", "stores emptied", "ledger finish-move", "ledger transfer",
		"ledger set-replicas", barriersPassed,
	}
	for _, f := range allFaults() {
		wanted = append(wanted, f.name)
	}
	for _, what := range wanted {
		require.NotZero(t, total[what], "no seed reached: %s", what)
	}
}

func TestSeedReplaysExactly(t *testing.T) {
	for seed := uint64(1); seed <= 12; seed++ {
		var first, second strings.Builder
		traced, _ := simulate(seed, &first)
		_, _ = simulate(seed, &second)
		require.True(t, first.String() == second.String(), "seed %d took two courses", seed)
		untraced, _ := simulate(seed, nil)
		require.Equal(t, traced, untraced, "tracing changed the course of seed %d", seed)
	}
}
