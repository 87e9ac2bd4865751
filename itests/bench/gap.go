package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/nats-io/nats.go"
)

// gap is what a publisher saw of a fault.
type gap struct {
	// longest is the longest time between two acknowledgements from one queue.
	longest time.Duration
	// A put is unanswered if it got no acknowledgement, no error and no "no responders".
	acknowledged, unanswered int
}

func failover(signal syscall.Signal, leadsAll bool) measurement {
	return func(_ *bench, s system) ([]float64, error) {
		return connected(s, queueNames(1), func(conn *nats.Conn) ([]float64, error) {
			seen, err := gapAfter(s, conn, signal, leadsAll, queueNames(1))
			return []float64{milliseconds(seen.longest)}, err
		})
	}
}

func handOver(_ *bench, s system) ([]float64, error) {
	return connected(s, queueNames(1), func(conn *nats.Conn) ([]float64, error) {
		seen, err := gapAfter(s, conn, syscall.SIGTERM, true, queueNames(1))
		return []float64{milliseconds(seen.longest), float64(seen.unanswered)}, err
	})
}

// gapAfter signals the leader of the first queue, while a client of another node puts to some of
// the queues that it leads.
func gapAfter(s system, conn *nats.Conn, signal syscall.Signal, leadsAll bool, queues []string) (gap, error) {
	if leadsAll {
		if err := until(func() error { return s.concentrate(conn, queues[0]) }); err != nil {
			return gap{}, err
		}
	}
	victim, err := leaderOf(s, conn, queues[0])
	if err != nil {
		return gap{}, err
	}
	queues, err = spreadOn(s, conn, victim, queues)
	if err != nil {
		return gap{}, err
	}
	survivor, err := connect(s.nodes()[(slices.Index(s.nodes(), victim)+1)%len(s.nodes())])
	if err != nil {
		return gap{}, err
	}
	defer survivor.Close()
	seen, err := putThrough(survivor, queues, func() { victim.Signal(signal) })
	if err != nil {
		return gap{}, err
	}
	victim.Kill()
	return seen, checkStored(s, survivor, seen.acknowledged, queues...)
}

// putThrough puts to each queue every two milliseconds, without waiting, through a fault.
func putThrough(conn *nats.Conn, queues []string, fault func()) (gap, error) {
	const before, after, lastAnswers = 500 * time.Millisecond, 2 * time.Second, 200 * time.Millisecond
	var mu sync.Mutex
	var seen gap
	// A put's number ends its reply subject.
	inbox, answered, last := conn.NewInbox()+".", map[int]bool{}, make([]time.Time, len(queues))
	answers, err := conn.Subscribe(inbox+"*", func(answer *nats.Msg) {
		number, _ := strconv.Atoi(answer.Subject[len(inbox):]) // it is one of ours
		mu.Lock()
		defer mu.Unlock()
		answered[number] = true
		var ack struct{ Seq uint64 }
		if json.Unmarshal(answer.Data, &ack) != nil || ack.Seq == 0 {
			return
		}
		now, previous := time.Now(), &last[number%len(queues)]
		if !previous.IsZero() {
			seen.longest = max(seen.longest, now.Sub(*previous))
		}
		*previous = now
		seen.acknowledged++
	})
	if err != nil {
		return gap{}, err
	}
	next, began, sent := bodies(128), time.Now(), 0
	time.AfterFunc(before, fault)
	ticker := time.NewTicker(2 * time.Millisecond)
	defer ticker.Stop()
	for recovered := false; !recovered && err == nil; <-ticker.C {
		for _, queue := range queues {
			err = errors.Join(err, conn.PublishRequest(subject(queue), fmt.Sprint(inbox, sent), next()))
			sent++
		}
		mu.Lock()
		recovered = slices.MinFunc(last, time.Time.Compare).Sub(began) > before+seen.longest+after
		mu.Unlock()
		if time.Since(began) > patience {
			err = errors.New("puts never resumed")
		}
	}
	time.Sleep(lastAnswers)
	err = errors.Join(err, answers.Unsubscribe())
	mu.Lock()
	defer mu.Unlock()
	seen.unanswered = sent - len(answered)
	return seen, err
}
