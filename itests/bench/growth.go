package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"runtime"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/wire"
)

// growthWorkloads measure Holdfast against itself. Each runs once.
func growthWorkloads() []workload {
	workloads := []workload{
		{name: "backlog", run: largeBacklog, figures: []figure{
			{name: "128 queues, 512 B: put rate up to 2 million unread", unit: perSecond},
			{name: "Put rate from 18 to 20 million", unit: perSecond},
			{name: "Put rate of an empty cluster, just afterwards on the same disk", unit: perSecond},
			{name: "Restart after kill -9, with 2 million", unit: seconds},
			{name: "With 20 million", unit: seconds},
			{name: "Memory per node with 20 million, as they are put", unit: mib},
			{name: "The same after the restart", unit: mib},
		}},
		idleQueues(10),
		idleQueues(20_000),
		{name: "endurance", run: endurance, figures: []figure{
			{name: "Ten minutes of 4 KiB puts and confirms: rate in the second minute", unit: perSecond},
			{name: "Rate in the tenth", unit: perSecond},
			{name: "Memory per node in the second minute", unit: mib},
			{name: "Memory in the tenth", unit: mib},
			{name: "Passed through, while one old message stayed unconfirmed", unit: " GiB"},
			{name: "Most disk that a node used at any time", unit: mib},
		}},
		{name: "saturation", run: saturation, figures: []figure{
			{name: "Five minutes with every core saturated: put rate", unit: perSecond},
			{name: "Leases that changed"},
		}},
	}
	workloads = append(workloads, retentionWorkloads()...)
	for i := range workloads {
		workloads[i].once = true
	}
	return workloads
}

func largeBacklog(b *bench, s system) ([]float64, error) {
	const tenth = 2_000_000
	queues := queueNames(128)
	putTenth := func(conn *nats.Conn) (float64, error) {
		began := time.Now()
		_, err := pipeline(conn, queues, 512, upTo(tenth))
		fmt.Fprintf(os.Stderr, "  2 million: %.0f/s\n", rate(tenth, began))
		return rate(tenth, began), err
	}
	onEmpty := workload{run: func(_ *bench, s system) ([]float64, error) {
		return connected(s, queues, func(conn *nats.Conn) ([]float64, error) {
			perSecond, err := putTenth(conn)
			return []float64{perSecond}, err
		})
	}}
	return connected(s, queues, func(conn *nats.Conn) ([]float64, error) {
		var errs []error
		note := func(value float64, err error) float64 {
			errs = append(errs, err)
			return value
		}
		firstRate, firstRestart := note(putTenth(conn)), note(restart(s, conn))
		var lastRate float64
		for range 9 {
			lastRate = note(putTenth(conn))
		}
		loaded := note(memory(s))
		lastRestart, rested := note(restart(s, conn)), note(restingMemory(s))
		errs = append(errs, checkStored(s, conn, 10*tenth, queues...))
		// This tells a cluster that has slowed from a disk that has.
		for _, n := range s.nodes() {
			n.Kill()
		}
		emptyRate, err := b.measure(onEmpty, kind{binary: s.nodes()[0].Binary, layOut: layOutHoldfast})
		return slices.Concat([]float64{firstRate, lastRate}, emptyRate, []float64{firstRestart, lastRestart, loaded, rested}), errors.Join(append(errs, err)...)
	})
}

// churn puts and confirms for the given time, with at most 16 MiB unconfirmed, and
// returns how many messages passed through.
func churn(s system, conn *nats.Conn, queues []string, size int, length time.Duration) (total int, err error) {
	each := (16 << 20) / size / len(queues)
	for began := time.Now(); time.Since(began) < length; total += each * len(queues) {
		if _, err := pipeline(conn, queues, size, upTo(each*len(queues))); err != nil {
			return 0, err
		}
		for _, queue := range queues {
			if err := s.consume(conn, queue, each, 1000); err != nil {
				return 0, err
			}
		}
	}
	return total, nil
}

func endurance(_ *bench, s system) ([]float64, error) {
	const size = 4 << 10
	return connected(s, queueNames(1), func(conn *nats.Conn) ([]float64, error) {
		// The old message is in the same partition, in a queue that nobody reads.
		old, err := putBeside(conn, theQueue)
		if err != nil {
			return nil, err
		}
		var rates, residents []float64
		var passed, disk float64
		for range 10 {
			count, began := 0, time.Now()
			for time.Since(began) < time.Minute {
				more, err := churn(s, conn, queueNames(1), size, time.Second)
				if err != nil {
					return nil, err
				}
				count += more
				for _, n := range s.(*holdfast).cluster.Nodes {
					used, err := n.DiskUse()
					if err != nil {
						return nil, err
					}
					disk = max(disk, float64(used)/(1<<20))
				}
			}
			resident, err := memory(s)
			if err != nil {
				return nil, err
			}
			rates, residents, passed = append(rates, rate(count, began)), append(residents, resident), passed+float64(count)*size/(1<<30)
			fmt.Fprintf(os.Stderr, "  minute %d: %.0f/s, %.0f MiB of memory, %.0f MiB of disk\n", len(rates), rate(count, began), resident, disk)
		}
		return []float64{rates[1], rates[9], residents[1], residents[9], passed, disk}, s.consume(conn, old, 1, 1)
	})
}

// putBeside puts one message in a new queue on the same partition as another.
func putBeside(conn *nats.Conn, queue string) (string, error) {
	wanted, err := admin[wire.QueueInfo](conn, wire.OpQueueInfo, "", queue)
	for i := 0; err == nil && i < 100; i++ {
		var info wire.QueueInfo
		info, err = admin[wire.QueueInfo](conn, wire.OpQueueCreate, "{}", fmt.Sprint("old", i))
		if err == nil && info.Partition == wanted.Partition {
			_, err = pipeline(conn, []string{info.Name}, 1<<10, upTo(1))
			return info.Name, err
		}
	}
	return "", cmp.Or(err, errors.New("no queue came to share the partition"))
}

func saturation(_ *bench, s system) ([]float64, error) {
	const length = 5 * time.Minute
	queues := queueNames(4)
	return connected(s, queues, func(conn *nats.Conn) ([]float64, error) {
		before, err := admin[wire.Status](conn, wire.OpStatus, "")
		if err != nil {
			return nil, err
		}
		// Each spinner has a thread to itself, so the system's scheduler is what is tested.
		spinners := 2 * runtime.NumCPU()
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(spinners + runtime.NumCPU()))
		began := time.Now()
		for range spinners {
			go func() {
				for time.Since(began) < length {
					runtime.KeepAlive(began)
				}
			}()
		}
		count, churnErr := churn(s, conn, queues, 1<<10, length)
		after, err := admin[wire.Status](conn, wire.OpStatus, "")
		changed := 0.0
		for i, partition := range after.Partitions {
			changed += float64(partition.Lease - before.Partitions[i].Lease)
		}
		return []float64{rate(count, began), changed}, errors.Join(churnErr, err)
	})
}
