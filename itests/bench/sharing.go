package main

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/holdfast/holdfast/filestore/vfs"
)

// These workloads have queues that, in Holdfast, share a log.

// quietBesideLoud uses JetStream's API alone. The loud queue's publisher, its consumer and the quiet
// queues' user each have a connection to the node that leads the loud queue.
func quietBesideLoud(b *bench, s system) ([]float64, error) {
	const loud, size, inFlight = "loud", 64 << 10, 512
	quiet := queueNames(8)
	create := func(ctx context.Context, js jetstream.JetStream) error {
		for _, name := range append([]string{loud}, quiet...) {
			stream, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: name, Replicas: 3, Retention: jetstream.WorkQueuePolicy})
			if err == nil {
				_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: consumerName})
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return withStock(s, loud, create, func(ctx context.Context, u stockUser) ([]float64, error) {
		var consumed atomic.Int64
		stopLoud, err := u.consumeApart(ctx, []string{loud}, func(jetstream.Msg) { consumed.Add(1) })
		if err != nil {
			return nil, err
		}
		defer stopLoud()

		var waits []float64
		var quietErr error
		var beside sync.WaitGroup
		defer b.profile(s, "quiet", b.length)()
		began := time.Now()
		beside.Go(func() { waits, quietErr = u.timeDeliveries(ctx, quiet, began.Add(warmUp), b.length) })
		count, err := pipelineWith(u.conn, []string{loud}, bodies(size), inFlight, during(warmUp+b.length))
		beside.Wait()
		if err := cmp.Or(err, quietErr); err != nil {
			return nil, err
		}
		err = until(func() error { return unless(consumed.Load() >= int64(count), "the loud queue was not drained") })
		return []float64{quantile(waits, 0.99), rate(count, began)}, err
	})
}

func unless(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

// apart makes another connection to the user's node.
func (u stockUser) apart() (jetstream.JetStream, error) {
	conn, err := nats.Connect(u.conn.ConnectedUrl())
	if err != nil {
		return nil, err
	}
	return jetstream.New(conn)
}

// consumeApart consumes and confirms the messages of some streams, on a connection of its own.
func (u stockUser) consumeApart(ctx context.Context, streams []string, each func(jetstream.Msg)) (stop func(), err error) {
	js, err := u.apart()
	if err != nil {
		return nil, err
	}
	for _, stream := range streams {
		consumer, err := js.Consumer(ctx, stream, consumerName)
		if err == nil {
			_, err = consumer.Consume(func(m jetstream.Msg) {
				each(m)
				_ = m.Ack() // it fails only once the connection is closed
			})
		}
		if err != nil {
			js.Conn().Close()
			return nil, err
		}
	}
	return js.Conn().Close, nil
}

// timeDeliveries puts to each stream in turn, one every 2.5 ms and without waiting. It returns the
// milliseconds from each put to its delivery.
func (u stockUser) timeDeliveries(ctx context.Context, streams []string, from time.Time, length time.Duration) ([]float64, error) {
	const pause = 2500 * time.Microsecond
	count := int(length / pause)
	took := make(chan time.Duration, 2*count)
	stop, err := u.consumeApart(ctx, streams, func(m jetstream.Msg) {
		took <- time.Since(from) - time.Duration(binary.LittleEndian.Uint64(m.Data()))
	})
	if err != nil {
		return nil, err
	}
	defer stop()
	js, err := u.apart()
	if err != nil {
		return nil, err
	}
	defer js.Conn().Close()
	sent, body := 0, make([]byte, 128)
	next := func() []byte {
		time.Sleep(time.Until(from.Add(time.Duration(sent) * pause)))
		sent++
		binary.LittleEndian.PutUint64(body, uint64(time.Since(from)))
		return body
	}
	if _, err := pipelineWith(js.Conn(), streams, next, count, upTo(count)); err != nil {
		return nil, err
	}
	waits := make([]float64, count)
	for i := range waits {
		select {
		case wait := <-took:
			waits[i] = milliseconds(wait)
		case <-ctx.Done():
			return nil, errors.New("a quiet queue's message never came")
		}
	}
	return waits, nil
}

func coldDrain(b *bench, s system) ([]float64, error) {
	const each, drained = 8000, 3
	queues := queueNames(64)
	return connected(s, queues, func(conn *nats.Conn) ([]float64, error) {
		if _, err := pipeline(conn, queues, 1<<10, upTo(each*len(queues))); err != nil {
			return nil, err
		}
		time.Sleep(15 * time.Second) // JetStream keeps what it has just written in its own memory
		var running, restarted []float64
		for _, queue := range queues[1:][:drained] {
			perSecond, err := b.drainCold(s, conn, queue, each)
			if err != nil {
				return nil, err
			}
			running = append(running, perSecond)
		}
		for _, queue := range queues[1+drained:][:drained] {
			_, restartErr := restart(s, conn)
			perSecond, err := b.drainCold(s, conn, queue, each)
			if err := cmp.Or(restartErr, err); err != nil {
				return nil, err
			}
			restarted = append(restarted, perSecond)
		}
		return []float64{quantile(running, 0.5), quantile(restarted, 0.5)}, nil
	})
}

// drainCold returns the rate at which a client of a queue's leader consumes it, once no node's files are cached.
func (b *bench) drainCold(s system, conn *nats.Conn, queue string, count int) (float64, error) {
	leader, err := leaderOf(s, conn, queue)
	if err != nil {
		return 0, err
	}
	near, err := connect(leader)
	if err != nil {
		return 0, err
	}
	defer near.Close()
	// The first message shows that the queue's group is being served.
	if err := s.consume(near, queue, 1, 1); err != nil {
		return 0, err
	}
	for _, n := range s.nodes() {
		if err := uncache(n.dir); err != nil {
			return 0, err
		}
	}
	defer b.profile(s, "cold", time.Second)()
	began := time.Now()
	err = s.consume(near, queue, count-1, 1000)
	return rate(count-1, began), err
}

// uncache drops a folder's files from the page cache.
func uncache(dir string) error {
	disk := vfs.OS()
	return filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			var f vfs.File
			if f, err = disk.OpenReadOnly(path); err == nil {
				f.Uncache()
				err = f.Close()
			}
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil // its node has just deleted it
		}
		return err
	})
}
