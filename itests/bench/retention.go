package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

var retainedMillions = flag.Int("retained", 100, "how many `millions` of messages the retained workloads put")

func retentionWorkloads() []workload {
	return []workload{
		{name: "retained-1", run: manyRetained(1), figures: retainedFigures("One queue")},
		{name: "retained-128", run: manyRetained(128), figures: retainedFigures("128 queues")},
		{name: "empty-partitions", run: emptyPartitions, figures: []figure{{name: "Disk per node for each empty partition, of 128", unit: " KiB"}}},
	}
}

func retainedFigures(where string) []figure {
	return []figure{
		{name: fmt.Sprintf("%s, %d million retained 16 B: put rate over the first tenth", where, *retainedMillions), unit: perSecond},
		{name: "Over the last", unit: perSecond},
		{name: "Most memory per node, as they are put", unit: mib},
		{name: "Restart after kill -9", unit: seconds},
		{name: "Memory per node after it", unit: mib},
	}
}

// createRetaining makes a queue that keeps its messages for ever, and owes them to no group.
func createRetaining(conn *nats.Conn, queue string) error {
	return until(func() error {
		_, err := admin[wire.QueueInfo](conn, wire.OpQueueCreate, `{"retain":"forever","groups":[]}`, queue)
		return err
	})
}

// streamToAll puts count messages in each queue, all at once, with the Go client.
func streamToAll(s system, conn *nats.Conn, queues []string, count int) error {
	body, errs := make([]byte, 16), make([]error, len(queues))
	var all sync.WaitGroup
	for i, queue := range queues {
		all.Go(func() { errs[i] = s.stream(conn, queue, count, func() []byte { return body }) })
	}
	all.Wait()
	return errors.Join(errs...)
}

func manyRetained(count int) measurement {
	return func(_ *bench, s system) ([]float64, error) {
		return connected(s, queueNames(1), func(conn *nats.Conn) ([]float64, error) {
			queues := make([]string, count)
			for i := range queues {
				queues[i] = "retained" + strconv.Itoa(i)
				if err := createRetaining(conn, queues[i]); err != nil {
					return nil, err
				}
			}
			each := *retainedMillions * 100_000 / count
			var rates []float64
			var loaded float64
			for range 10 {
				began := time.Now()
				err := streamToAll(s, conn, queues, each)
				rates = append(rates, rate(each*count, began))
				resident, memoryErr := memory(s)
				if err := errors.Join(err, memoryErr); err != nil {
					return nil, err
				}
				loaded = max(loaded, resident)
				fmt.Fprintf(os.Stderr, "  tenth %d: %.0f/s, %.0f MiB\n", len(rates), rates[len(rates)-1], resident)
			}
			took, restartErr := restart(s, conn)
			rested, err := restingMemory(s)
			return []float64{rates[0], rates[9], loaded, took, rested}, errors.Join(restartErr, err, checkStored(s, conn, 10*each*count, queues...))
		})
	}
}

func emptyPartitions(_ *bench, s system) ([]float64, error) {
	const partitions = 128
	return connected(s, queueNames(1), func(conn *nats.Conn) ([]float64, error) {
		n := s.(*holdfast).cluster.Nodes[0]
		before, beforeErr := n.DiskUse()
		status, err := admin[wire.Status](conn, wire.OpStatus, "")
		if err := errors.Join(beforeErr, err); err != nil {
			return nil, err
		}
		added := partitions - len(status.Partitions)
		if _, err := admin[struct{}](conn, wire.OpPartitionAdd, fmt.Sprintf(`{"count":%d}`, added)); err != nil {
			return nil, err
		}
		err = until(func() error {
			status, err := admin[wire.Status](conn, wire.OpStatus, "")
			if err == nil && (len(status.Partitions) != partitions || !status.Healthy) {
				err = errors.New("the new partitions are not all healthy")
			}
			return err
		})
		after, afterErr := n.DiskUse()
		return []float64{float64(after-before) / float64(added) / (1 << 10)}, errors.Join(err, afterErr)
	})
}
