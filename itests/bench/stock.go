package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// These workloads use JetStream's API alone, so the same code runs on every system.

// stockUser is a stock client of the node that leads its stream.
type stockUser struct {
	conn   *nats.Conn
	js     jetstream.JetStream
	stream jetstream.Stream
}

// withStock has a stream made, and runs a measurement on it.
func withStock(s system, name string, create func(context.Context, jetstream.JetStream) error,
	measure func(context.Context, stockUser) ([]float64, error),
) (values []float64, err error) {
	first, err := connect(s.nodes()[0])
	if err != nil {
		return nil, err
	}
	defer first.Close()
	if err := until(func() error { return with(first, 10*time.Second, create) }); err != nil {
		return nil, err
	}
	leader, err := leaderOf(s, first, name)
	if err != nil {
		return nil, err
	}
	conn, err := connect(leader)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	err = with(conn, patience, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, name)
		if err == nil {
			values, err = measure(ctx, stockUser{conn, js, stream})
		}
		return err
	})
	return values, err
}

// withFilled runs a measurement on a stream that has count messages, on each of some subjects in turn.
func withFilled(s system, subjects []string, size, count int, measure func(context.Context, stockUser) ([]float64, error)) ([]float64, error) {
	create := func(ctx context.Context, js jetstream.JetStream) error {
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "events", Subjects: []string{"events.>"}, Replicas: 3})
		return err
	}
	return withStock(s, "events", create, func(ctx context.Context, u stockUser) ([]float64, error) {
		if _, err := pipelineOn(u.conn, subjects, size, upTo(count)); err != nil {
			return nil, err
		}
		return measure(ctx, u)
	})
}

// receive passes a consumer's next count messages to each, and tells it which is the last.
func receive(ctx context.Context, consumer jetstream.Consumer, count int, each func(m jetstream.Msg, last bool) error) error {
	done, failure := make(chan struct{}), error(nil)
	running, err := consumer.Consume(func(m jetstream.Msg) {
		if count--; count >= 0 {
			failure = cmp.Or(failure, each(m, count == 0))
		}
		if count == 0 {
			close(done)
		}
	})
	if err != nil {
		return err
	}
	defer running.Stop()
	select {
	case <-done:
		return failure
	case <-ctx.Done():
		return fmt.Errorf("some messages never came: %w", ctx.Err())
	}
}

func ignore(jetstream.Msg, bool) error { return nil }

func stockConsuming(b *bench, s system) ([]float64, error) {
	const count = 200_000
	return withFilled(s, []string{"events.new"}, 1<<10, count, func(ctx context.Context, u stockUser) ([]float64, error) {
		durable, err := u.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: consumerName})
		if err != nil {
			return nil, err
		}
		profiled, began := b.profile(s, "stock-consume", time.Second), time.Now()
		err = receive(ctx, durable, count, func(m jetstream.Msg, last bool) error {
			if last {
				return m.DoubleAck(ctx)
			}
			return m.Ack()
		})
		confirmed := rate(count, began)
		if profiled(); err != nil {
			return nil, err
		}

		defer b.profile(s, "stock-ordered", time.Second)()
		began = time.Now()
		ordered, err := u.stream.OrderedConsumer(ctx, jetstream.OrderedConsumerConfig{})
		if err == nil {
			err = receive(ctx, ordered, count, ignore)
		}
		return []float64{confirmed, rate(count, began)}, err
	})
}

func keyValue(b *bench, s system) ([]float64, error) {
	const keys, users = 10_000, 64
	create := func(ctx context.Context, js jetstream.JetStream) error {
		_, err := js.CreateKeyValue(ctx, jetstream.KeyValueConfig{Bucket: "keys", Replicas: 3})
		return err
	}
	return withStock(s, "KV_keys", create, func(ctx context.Context, u stockUser) ([]float64, error) {
		bucket, err := u.js.KeyValue(ctx, "keys")
		if err != nil {
			return nil, err
		}
		value := bodies(128)()
		put := func(key int) error {
			_, err := bucket.Put(ctx, strconv.Itoa(key), value)
			return err
		}
		get := func(key int) error {
			_, err := bucket.Get(ctx, strconv.Itoa(key))
			return err
		}
		if _, err := together(users, upTo(keys), put); err != nil {
			return nil, err
		}
		var rates []float64
		for i, call := range []func(int) error{put, get} {
			profiled, began := b.profile(s, fmt.Sprint("key-value-", i), b.length), time.Now()
			count, err := together(users, earlierThan(began.Add(b.length)), func(int) error { return call(rand.IntN(keys)) })
			rates = append(rates, rate(count, began))
			if profiled(); err != nil {
				return nil, err
			}
		}
		return rates, nil
	})
}

func earlierThan(end time.Time) func(int) bool {
	return func(int) bool { return time.Now().Before(end) }
}

// together has some callers make numbered calls for as long as more says to, and returns how many they made.
func together(callers int, more func(n int) bool, call func(n int) error) (int, error) {
	var next atomic.Int64
	var all sync.WaitGroup
	errs := make([]error, callers)
	for i := range callers {
		all.Go(func() {
			for n := int(next.Add(1)) - 1; errs[i] == nil && more(n); n = int(next.Add(1)) - 1 {
				errs[i] = call(n)
			}
		})
	}
	all.Wait()
	return int(next.Load()) - callers, cmp.Or(errs...)
}

func manySubjects(_ *bench, s system) ([]float64, error) {
	const count, kinds = 1_000_000, 1000
	subjects := make([]string, count/2)
	for i := range subjects {
		subjects[i] = fmt.Sprintf("events.%d.%d", i%kinds, i/kinds)
	}
	return withFilled(s, subjects, 128, count, func(ctx context.Context, u stockUser) ([]float64, error) {
		loaded, loadedErr := memory(s)
		rested, restedErr := restingMemory(s)
		if err := cmp.Or(loadedErr, restedErr); err != nil {
			return nil, err
		}
		began := time.Now()
		consumer, err := u.stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: consumerName, FilterSubject: "events.7.*"})
		if err == nil {
			err = receive(ctx, consumer, count/kinds, ignore)
		}
		return []float64{loaded, rested, milliseconds(time.Since(began))}, err
	})
}
