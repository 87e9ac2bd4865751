package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"

	"github.com/holdfast/holdfast/itests/internal/procs"
)

func slowKind() kind {
	return kind{name: "Holdfast, 2 ms syncs", pkg: procs.Holdfast, tags: "slowsync", layOut: layOutHoldfast}
}

// slowWorkloads are those that only put, each with a count of its syncs.
func slowWorkloads() (workloads []workload) {
	for _, w := range comparisons() {
		if slices.Contains([]string{"pipelined-1KiB", "callers", "pipelined-128B", "pipelined-64KiB", "latency"}, w.name) {
			w.run, w.figures = countingSyncs(w.run), append(w.figures, figure{name: "Syncs of the log for each put, on each node"})
			workloads = append(workloads, w)
		}
	}
	return workloads
}

func countingSyncs(run measurement) measurement {
	return func(b *bench, s system) ([]float64, error) {
		values, runErr := run(b, s)
		syncs, syncsErr := metricSum(s, "holdfast_sync_seconds_count")
		puts, putsErr := metricSum(s, "holdfast_puts_total")
		return append(values, syncs/float64(len(s.nodes()))/puts), errors.Join(runErr, syncsErr, putsErr)
	}
}

// metricSum adds up a metric over its labels and the nodes.
func metricSum(s system, name string) (sum float64, err error) {
	pattern := regexp.MustCompile(`(?m)^` + name + `(?:\{.*\})? (\S+)$`)
	for _, n := range s.nodes() {
		metrics, err := get(n.http + "/metrics")
		if err != nil {
			return 0, err
		}
		for _, match := range pattern.FindAllSubmatch(metrics, -1) {
			value, err := strconv.ParseFloat(string(match[1]), 64)
			if err != nil {
				return 0, err
			}
			sum += value
		}
	}
	if sum == 0 {
		return 0, fmt.Errorf("no node has counted any %s", name)
	}
	return sum, nil
}
