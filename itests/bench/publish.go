package main

import (
	"cmp"
	"context"
	crand "crypto/rand"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// bodies returns a source of random bodies that all differ. Each is valid until the next.
func bodies(size int) func() []byte {
	const pool = 1 << 20
	random := make([]byte, pool+size)
	_, _ = crand.Read(random) // it never fails
	body, serial := make([]byte, size), rand.Uint64()
	return func() []byte {
		serial++
		copy(body, random[rand.IntN(pool):])
		binary.LittleEndian.PutUint64(body, serial)
		return body
	}
}

// pipeline publishes with stock nats.go, to each queue in turn, for as long as more
// says to. It returns how many were acknowledged, which is all of them.
func pipeline(conn *nats.Conn, queues []string, size int, more func(sent int) bool) (int, error) {
	subjects := make([]string, len(queues))
	for i, queue := range queues {
		subjects[i] = subject(queue)
	}
	return pipelineOn(conn, subjects, size, more)
}

// pipelineOn is pipeline for any subjects.
func pipelineOn(conn *nats.Conn, subjects []string, size int, more func(sent int) bool) (int, error) {
	// The window is 2,048 messages, or as many as a server takes in bytes.
	return pipelineWith(conn, subjects, bodies(size), min(2048, (16<<20)/size), more)
}

// pipelineWith is pipelineOn for any bodies, and any number in flight.
func pipelineWith(conn *nats.Conn, subjects []string, next func() []byte, window int, more func(sent int) bool) (int, error) {
	js, err := jetstream.New(conn, jetstream.WithPublishAsyncMaxPending(2*window))
	if err != nil {
		return 0, err
	}
	pending, timeout := make([]jetstream.PubAckFuture, window), time.NewTimer(0)
	await := func(future jetstream.PubAckFuture) error {
		if future == nil {
			return nil
		}
		timeout.Reset(time.Minute)
		select {
		case <-future.Ok():
			return nil
		case err := <-future.Err():
			return err
		case <-timeout.C:
			return errors.New("a put was not answered")
		}
	}
	sent := 0
	for ; more(sent); sent++ {
		if err := await(pending[sent%window]); err != nil {
			return 0, err
		}
		// The body is reused, so it must not be sent again.
		pending[sent%window], err = js.PublishAsync(subjects[sent%len(subjects)], next(), jetstream.WithRetryAttempts(0))
		if err != nil {
			return 0, err
		}
	}
	for _, future := range pending {
		if err := await(future); err != nil {
			return 0, err
		}
	}
	return sent, nil
}

func during(length time.Duration) func(int) bool {
	end := time.Now().Add(length)
	return func(sent int) bool { return sent%64 != 0 || time.Now().Before(end) }
}

func upTo(count int) func(int) bool { return func(sent int) bool { return sent < count } }

// callers runs one caller for each queue, which waits for each put before it makes the
// next. It returns the milliseconds that each put took.
func callers(conn *nats.Conn, queues []string, size int, length time.Duration) ([]float64, error) {
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	sources := make([]func() []byte, len(queues))
	for i := range sources {
		sources[i] = bodies(size)
	}
	ctx, cancel := context.WithTimeout(context.Background(), length+time.Minute)
	defer cancel()
	end, took, errs := time.Now().Add(length), make([][]float64, len(queues)), make([]error, len(queues))
	var all sync.WaitGroup
	for i, queue := range queues {
		all.Go(func() {
			for began := time.Now(); began.Before(end) && errs[i] == nil; began = time.Now() {
				_, errs[i] = js.Publish(ctx, subject(queue), sources[i]())
				took[i] = append(took[i], milliseconds(time.Since(began)))
			}
		})
	}
	all.Wait()
	return slices.Concat(took...), cmp.Or(errs...)
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
