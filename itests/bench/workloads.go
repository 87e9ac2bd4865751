package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
)

const (
	perSecond = "/s"
	ms        = " ms"
	seconds   = " s"
	mib       = " MiB"
	cores     = " cores"

	warmUp = 500 * time.Millisecond
	// theQueue is the one queue of a workload that has one.
	theQueue = "q0"
)

func comparisons() []workload {
	return []workload{
		{name: "pipelined-1KiB", run: pipelined(1 << 10), figures: []figure{{"Pipelined 1 KiB puts", perSecond}}},
		{name: "callers", run: manyCallers, figures: []figure{{"128 callers, each on its own queue, 1 KiB", perSecond}}},
		{name: "pipelined-128B", run: pipelined(128), figures: []figure{{"Pipelined 128 B puts", perSecond}}},
		{name: "pipelined-64KiB", run: pipelined(64 << 10), figures: []figure{{"Pipelined 64 KiB puts", perSecond}}},
		{name: "latency", run: oneCaller, figures: []figure{{"One put at a time, median", ms}, {"One put at a time, p99", ms}}},
		{name: "consume", run: consuming, figures: []figure{{"Fetch and confirm 1 KiB, in batches of 1,000", perSecond}}},
		{name: "batched", run: batched, figures: []figure{{"Batched 128 B puts, each with its own client", perSecond}}},
		{name: "stock-consume", run: stockConsuming, figures: []figure{
			{"Stock Consume with confirms, 1 KiB", perSecond}, {"Stock ordered consumer, 1 KiB", perSecond},
		}},
		{name: "key-value", run: keyValue, figures: []figure{{"Key-value puts, 64 callers, 10,000 keys", perSecond}, {"Key-value gets, the same", perSecond}}},
		{name: "quiet", syncedOnly: true, run: quietBesideLoud, figures: []figure{
			{"p99 from put to delivery on 8 quiet queues, beside a loud one", ms}, {"The loud queue: 64 KiB puts, 512 in flight, all consumed", perSecond},
		}},
		{name: "cold", once: true, syncedOnly: true, run: coldDrain, figures: []figure{
			{"Drain one of 64 queues that were filled together, from a cold page cache", perSecond}, {"The same, just after a restart", perSecond},
		}},
		{name: "gap-kill", syncedOnly: true, run: failover(syscall.SIGKILL, false), figures: []figure{{"Gap after kill -9 of the primary", ms}}},
		{name: "gap-kill-leader", syncedOnly: true, run: failover(syscall.SIGKILL, true), figures: []figure{{"The same, when it leads the ledger too", ms}}},
		{name: "gap-freeze", syncedOnly: true, run: failover(syscall.SIGSTOP, true), figures: []figure{{"The same after SIGSTOP", ms}}},
		{name: "gap-term", syncedOnly: true, run: handOver, figures: []figure{{"The same after SIGTERM", ms}, {name: "Puts that got no answer then"}}},
		{name: "queues", once: true, syncedOnly: true, run: manyQueues, figures: []figure{
			{"1,000 queues: time to create", seconds}, {"1,000 queues: idle CPU of all three", cores}, {"1,000 queues: memory per node", mib},
		}},
		{name: "subjects", once: true, syncedOnly: true, run: manySubjects, figures: []figure{
			{"A million messages on 500,000 subjects: memory per node, once put", mib}, {"The same, at rest", mib},
			{"The same: a new consumer reads one in a thousand", ms},
		}},
		{name: "backlog", once: true, syncedOnly: true, run: backlog, figures: []figure{
			{"2 million unread 512 B: restart after kill -9", seconds}, {"2 million unread: refill of a wiped node", seconds}, {"2 million unread: memory per node", mib},
		}},
	}
}

type measurement = func(*bench, system) ([]float64, error)

// connected runs a measurement with a connection to the leader of the first queue.
func connected(s system, queues []string, measure func(*nats.Conn) ([]float64, error)) ([]float64, error) {
	conn, err := prepare(s, queues...)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return measure(conn)
}

func rate(count int, since time.Time) float64 { return float64(count) / time.Since(since).Seconds() }

func pipelined(size int) measurement {
	return func(b *bench, s system) ([]float64, error) {
		queues := queueNames(1)
		return connected(s, queues, func(conn *nats.Conn) ([]float64, error) {
			warm, err := pipeline(conn, queues, size, during(warmUp))
			if err != nil {
				return nil, err
			}
			defer b.profile(s, fmt.Sprint("pipelined-", size), b.length)()
			began := time.Now()
			count, err := pipeline(conn, queues, size, during(b.length))
			return []float64{rate(count, began)}, errors.Join(err, checkStored(s, conn, warm+count, theQueue))
		})
	}
}

// waiting returns the rate of callers that wait for each put, and what each put took.
func (b *bench) waiting(s system, count int) (perSecond float64, took []float64, err error) {
	queues := queueNames(count)
	_, err = connected(s, queues, func(conn *nats.Conn) ([]float64, error) {
		warm, err := callers(conn, queues, 1<<10, warmUp)
		if err != nil {
			return nil, err
		}
		defer b.profile(s, fmt.Sprint("callers-", count), b.length)()
		took, err = callers(conn, queues, 1<<10, b.length)
		return nil, errors.Join(err, checkStored(s, conn, len(warm)+len(took), queues...))
	})
	// Each caller is always in a put, so this is the time from the first to the last.
	var total float64
	for _, t := range took {
		total += t / 1000
	}
	return float64(len(took)) / (total / float64(count)), took, err
}

func manyCallers(b *bench, s system) ([]float64, error) {
	perSecond, _, err := b.waiting(s, 128)
	return []float64{perSecond}, err
}

func oneCaller(b *bench, s system) ([]float64, error) {
	_, took, err := b.waiting(s, 1)
	if err != nil {
		return nil, err
	}
	return []float64{quantile(took, 0.5), quantile(took, 0.99)}, nil
}

func consuming(b *bench, s system) ([]float64, error) {
	const count = 200_000
	return connected(s, queueNames(1), func(conn *nats.Conn) ([]float64, error) {
		if err := s.stream(conn, theQueue, count, bodies(1<<10)); err != nil {
			return nil, err
		}
		defer b.profile(s, "consume", time.Second)()
		began := time.Now()
		err := s.consume(conn, theQueue, count, 1000)
		return []float64{rate(count, began)}, err
	})
}

func batched(b *bench, s system) ([]float64, error) {
	const each = 100_000
	return connected(s, queueNames(1), func(conn *nats.Conn) ([]float64, error) {
		defer b.profile(s, "batched", b.length)()
		count, next, began := 0, bodies(128), time.Now()
		for ; time.Since(began) < b.length; count += each {
			if err := s.stream(conn, theQueue, each, next); err != nil {
				return nil, err
			}
		}
		return []float64{rate(count, began)}, checkStored(s, conn, count, theQueue)
	})
}

func manyQueues(_ *bench, s system) ([]float64, error) {
	began := time.Now()
	return connected(s, queueNames(1000), func(*nats.Conn) ([]float64, error) {
		created := time.Since(began).Seconds()
		idle, idleErr := idleCores(s)
		resident, err := memory(s)
		return []float64{created, idle, resident}, errors.Join(idleErr, err)
	})
}

func backlog(_ *bench, s system) ([]float64, error) {
	const count = 2_000_000
	return connected(s, queueNames(1), func(conn *nats.Conn) ([]float64, error) {
		if _, err := pipeline(conn, queueNames(1), 512, upTo(count)); err != nil {
			return nil, err
		}
		restarted, err := restart(s, conn)
		if err != nil {
			return nil, err
		}
		resident, err := restingMemory(s)
		if err != nil {
			return nil, err
		}
		refilled, err := refill(s, conn)
		return []float64{restarted, refilled, resident}, errors.Join(err, checkStored(s, conn, count, theQueue))
	})
}

func restingMemory(s system) (float64, error) {
	time.Sleep(10 * time.Second)
	return memory(s)
}

// restart kills every node, and returns the seconds until all are ready and a put works.
func restart(s system, conn *nats.Conn) (float64, error) {
	for _, n := range s.nodes() {
		n.Kill()
	}
	began := time.Now()
	if err := startAll(s); err != nil {
		return 0, err
	}
	err := until(func() error {
		_, err := callers(conn, queueNames(1), 512, time.Millisecond)
		return err
	})
	return time.Since(began).Seconds(), err
}

// refill wipes a node that does not lead the queue, and returns the seconds until it
// has everything again.
func refill(s system, conn *nats.Conn) (float64, error) {
	leader, err := leaderOf(s, conn, theQueue)
	if err != nil {
		return 0, err
	}
	wiped := s.nodes()[(slices.Index(s.nodes(), leader)+1)%len(s.nodes())]
	wiped.Kill()
	if err := os.RemoveAll(wiped.dir); err != nil {
		return 0, err
	}
	began := time.Now()
	err = startAll(s)
	return time.Since(began).Seconds(), err
}
