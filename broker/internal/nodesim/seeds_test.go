package nodesim

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/internal/bubble"
)

const (
	quickSeeds = 6
	// harshSeeds is how many seeds are sure to reach every fault and every state that matters.
	harshSeeds = 200
	// hangLimit is how much real time a seed may take.
	hangLimit = 3 * time.Minute
)

var (
	firstSeed = flag.Uint64("from", 1, "the first seed to run")
	seedCount = flag.Uint64("seeds", quickSeeds, "how many seeds to run")
	replay    = flag.Uint64("seed", 0, "run only this seed, and print its trace")
	failures  = flag.Int64("failures", 1, "stop after this many seeds have failed")
)

func TestSeeds(t *testing.T) {
	t.Setenv("GODEBUG", "tracebacklabels=1") // so that a panic on any goroutine shows its seed
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	if *replay != 0 {
		trace, _ := runSeed(t, *replay)
		t.Log("\n" + trace.text(false))
		return
	}
	var (
		next    atomic.Uint64
		failed  atomic.Int64
		workers sync.WaitGroup
		mu      sync.Mutex
	)
	total, began := counts{}, time.Now()
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *seedCount && failed.Load() < *failures; i = next.Add(1) - 1 {
				trace, passed := runSeed(t, *firstSeed+i)
				if !passed {
					failed.Add(1)
				}
				mu.Lock()
				for what, count := range trace.counts {
					total[what] += count
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	var text strings.Builder
	for _, what := range slices.Sorted(maps.Keys(total)) {
		fmt.Fprintf(&text, "\n%12d %s", total[what], what)
	}
	t.Logf("in %v:%s", time.Since(began).Round(time.Millisecond), text.String())
	if !t.Failed() {
		requireHarsh(t, total)
	}
}

func runSeed(t *testing.T, seed uint64) (trace *trace, passed bool) {
	trace = newTrace()
	hang := time.AfterFunc(hangLimit, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d hangs: a goroutine spins, or waits for a lock that is held through a sync\n%s", seed, trace.text(true)))
	})
	defer hang.Stop()
	var err error
	pprof.Do(t.Context(), pprof.Labels("seed", fmt.Sprint(seed)), func(context.Context) {
		bubble.Test(t, func(*testing.T) {
			began := time.Now()
			err = simulate(seed, trace)
			trace.count("seeds", 1)
			trace.count("virtual seconds", int(time.Since(began).Seconds()))
		})
	})
	if err != nil {
		path, saveErr := trace.save(seed)
		if saveErr != nil {
			path = saveErr.Error()
		}
		t.Errorf("seed %d: %v\n%sthe whole trace: %s\ntry it again: go test ./broker/internal/nodesim -run Seeds -seed %d -count 20 -failfast",
			seed, err, trace.text(true), path, seed)
	}
	return trace, err == nil
}

// requireHarsh keeps the seeds from passing because nothing happens in them.
func requireHarsh(t *testing.T, total counts) {
	wanted := []string{"deliveries"}
	if *seedCount >= harshSeeds {
		wanted = append(wanted, "snapshots installed", "frames repaired", "replica failures", "requests with two primaries", "batches repeated",
			"messages purged", "dead messages retried or discarded", "answered no room", "answered busy", "answered outcome unknown",
			"messages deleted", "messages released", "seeks", "expectations met", "expectations refused", "firings", "markers",
			"messages purged by subject", "messages got", "messages replayed", "readers opened", "deliveries with numbers", "deliveries at a rate")
		for _, f := range faults {
			wanted = append(wanted, f.name)
		}
		for _, f := range lastingFaults {
			wanted = append(wanted, f.name)
		}
	}
	for _, what := range wanted {
		require.NotZero(t, total[what], "no seed reached: %s", what)
	}
}
