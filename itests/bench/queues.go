package main

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
)

// idleQueues measures what a number of queues costs by being there.
func idleQueues(count int) workload {
	run := func(_ *bench, s system) ([]float64, error) {
		queues := queueNames(count)
		took, err := createEach(s, queues)
		if err != nil {
			return nil, err
		}
		// The first of all also wait for the cluster to settle, which a median leaves out.
		sample := min(count/2, 500)
		first, last := quantile(took[:sample], 0.5), quantile(took[count-sample:], 0.5)
		return connected(s, queues[:1], func(conn *nats.Conn) ([]float64, error) {
			idle, idleErr := idleCores(s)
			traffic, trafficErr := idleTraffic(s)
			gap, err := gapAfter(s, conn, syscall.SIGKILL, true, queues)
			return []float64{first, last, traffic, idle, milliseconds(gap.longest)}, errors.Join(idleErr, trafficErr, err)
		})
	}
	return workload{name: fmt.Sprint("queues-", count), run: run, figures: []figure{
		{name: format(float64(count)) + " queues: time to create one of the first", unit: ms},
		{name: "One of the last", unit: ms},
		{name: "Idle traffic between nodes", unit: " B/s"},
		{name: "Idle CPU of all three", unit: cores},
		{name: "Gap after kill -9 of a primary that leads the ledger", unit: ms},
	}}
}

// createEach returns the milliseconds that each queue took.
func createEach(s system, queues []string) (took []float64, err error) {
	conn, err := connect(s.nodes()[0])
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for _, queue := range queues {
		began := time.Now()
		if err := until(func() error { return s.create(conn, queue) }); err != nil {
			return nil, err
		}
		took = append(took, milliseconds(time.Since(began)))
	}
	return took, nil
}

// spreadOn returns up to four of the queues that a node leads, from the first by name to the last.
// So no order of taking queues over favours them all.
func spreadOn(s system, conn *nats.Conn, leader *node, queues []string) (chosen []string, err error) {
	sorted := slices.Sorted(slices.Values(queues))
	for i, part := range slices.Collect(slices.Chunk(sorted, (len(sorted)+3)/4)) {
		if i > 0 {
			slices.Reverse(part)
		}
		for _, queue := range part {
			at, err := leaderOf(s, conn, queue)
			if err != nil {
				return nil, err
			}
			if at == leader {
				chosen = append(chosen, queue)
				break
			}
		}
	}
	return chosen, nil
}

func idleTraffic(s system) (float64, error) {
	began := time.Now()
	before, beforeErr := peerTraffic(s)
	time.Sleep(5 * time.Second)
	length := time.Since(began) // a scrape of many queues takes a while
	after, afterErr := peerTraffic(s)
	return (after - before) / length.Seconds(), errors.Join(beforeErr, afterErr)
}

func peerTraffic(s system) (float64, error) { return metricSum(s, "holdfast_peer_sent_bytes_total") }
