package cli

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/maphash"
	"math"
	randomness "math/rand/v2"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/cmd/holdfast/internal/bytesize"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// benchSamples is the most puts that are timed one at a time.
	benchSamples = 1000
	// Unless --count is given, a run has as many messages as fit both of these.
	benchMessages = 200_000
	benchBytes    = 256 << 20
)

// benchAckWait is how soon a lost delivery comes again. The run waits twice as long for one.
const benchAckWait = 30 * time.Second

func benchCommand(s *session) *cobra.Command {
	var count int
	size := bytesize.Size(128)
	command := s.command(&cobra.Command{
		Use:   "bench",
		Short: "Measure the cluster with a temporary queue",
		Long: `Time single puts, pipelined puts and consuming, with the Go client and random
bodies, and check that every message comes back. It makes a queue named bench-…
and deletes it afterwards. The load is real: other queues will feel it.`,
		Example: `holdfast bench
holdfast bench --count 50000 --size 4KiB --json`,
	}, func(ctx context.Context, _ []string) error {
		if int64(size) > int64(s.largestBody()) {
			return usagef("--size is over this cluster's limit of %d bytes", s.largestBody())
		}
		if count == 0 {
			count = min(benchMessages, benchBytes/max(int(size), 1))
		}
		b := bench{
			session: s, progress: s.progress(), queue: "bench-" + rand.Text()[:10], seed: maphash.MakeSeed(),
			body: make([]byte, size), result: benchResult{Size: int(size), Count: count},
		}
		err := b.run(ctx)
		b.progress.clear()
		if err != nil {
			return err
		}
		return s.report(b.result, b.result.String())
	})
	command.Flags().VarP(countFlag(&count, 1, math.MaxInt32), "count", "n", "how many messages to pipeline (default 200000, or 256MiB of them if that is fewer)")
	command.Flags().Var(&size, "size", "bytes in each body")
	return command
}

type benchResult struct {
	Size  int `json:"size"`
	Count int `json:"count"`
	// The latencies are those of one put at a time.
	Median   wire.Duration `json:"put_median"`
	P99      wire.Duration `json:"put_p99"`
	Puts     int           `json:"puts_per_second"`
	Confirms int           `json:"confirms_per_second"`
}

func (r benchResult) String() string {
	rate := func(perSecond int) string {
		return fmt.Sprintf("%d messages/s, %s/s", perSecond, roughSize(uint64(perSecond*r.Size)))
	}
	t := newTable()
	t.row("One put at a time", fmt.Sprintf("median %s, p99 %s", r.Median, r.P99))
	t.row("Pipelined puts", rate(r.Puts))
	t.row("Consume and confirm", rate(r.Confirms))
	return t.String() + fmt.Sprintf("All %s of %s came back intact.", plural(r.Count, "message"), roughSize(uint64(r.Size)))
}

type bench struct {
	session  *session
	progress *progress
	queue    string
	body     []byte
	// sum adds up the hashes of the bodies that were put and are yet to come back.
	seed maphash.Seed
	sum  uint64

	result benchResult
}

func (b *bench) run(ctx context.Context) (err error) {
	c := b.session.client
	if err := c.CreateQueue(ctx, b.queue, client.Settings{Policy: client.Policy{AckWait: benchAckWait}}); err != nil {
		return err
	}
	defer func() {
		if failed := c.DeleteQueue(context.WithoutCancel(ctx), b.queue); failed != nil {
			err = errors.Join(err, fmt.Errorf("%w; clean up with 'holdfast queue delete %s'", failed, b.queue))
		}
	}()
	if err := b.pipeline(ctx); err != nil {
		return err
	}
	if err := b.consume(ctx); err != nil {
		return err
	}
	return b.oneAtATime(ctx)
}

// message has a fresh random body, valid until the next.
func (b *bench) message() client.Message {
	var word [8]byte
	for rest := b.body; len(rest) > 0; rest = rest[copy(rest, word[:]):] {
		binary.LittleEndian.PutUint64(word[:], randomness.Uint64())
	}
	b.sum += maphash.Bytes(b.seed, b.body)
	return client.Message{Body: b.body}
}

func (b *bench) rateSince(began time.Time) int {
	return int(float64(b.result.Count) / time.Since(began).Seconds())
}

func (b *bench) showEvery(done int, doing string) {
	if done%1024 == 0 {
		b.progress.show("%s: %d%%", doing, percent(uint64(done), uint64(b.result.Count)))
	}
}

func (b *bench) pipeline(ctx context.Context) error {
	producer, err := b.session.client.Producer(b.queue, client.ProducerOptions{StopOnError: true})
	if err != nil {
		return err
	}
	began := time.Now()
	for i := 0; i < b.result.Count && err == nil; i++ {
		b.showEvery(i, "Putting")
		_, err = producer.PutAsync(ctx, b.message())
	}
	if failure := producer.Flush(ctx); failure != nil {
		return failure
	}
	b.result.Puts = b.rateSince(began)
	return err
}

func (b *bench) consume(ctx context.Context) error {
	// The run ends when every message has been seen. A Limit would count redeliveries too.
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	seen, distinct, began := make([]bool, b.result.Count), 0, time.Now()
	err := b.session.client.Consume(consuming, b.queue, func(_ context.Context, d *client.Delivery) error {
		if i := d.Seq - 1; i < uint64(len(seen)) && !seen[i] {
			b.showEvery(distinct, "Consuming")
			b.sum -= maphash.Bytes(b.seed, d.Body)
			seen[i], distinct = true, distinct+1
			if distinct == len(seen) {
				stop()
			}
		}
		return nil
	}, client.ConsumeOptions{Idle: 2 * benchAckWait})
	b.result.Confirms = b.rateSince(began)
	err = errors.Join(err, ctx.Err())
	switch {
	case err != nil:
		return err
	case distinct != len(seen):
		return fmt.Errorf("%d messages were acknowledged, but only %d came back", len(seen), distinct)
	case b.sum != 0:
		return errors.New("the bodies that came back are not those that were put")
	}
	return nil
}

func (b *bench) oneAtATime(ctx context.Context) error {
	took := make([]time.Duration, min(benchSamples, b.result.Count))
	for i := range took {
		b.progress.show("Putting one at a time: %d%%", percent(uint64(i), uint64(len(took))))
		m, began := b.message(), time.Now()
		if _, err := b.session.client.Put(ctx, b.queue, m); err != nil {
			return err
		}
		took[i] = time.Since(began).Round(time.Microsecond)
	}
	slices.Sort(took)
	b.result.Median, b.result.P99 = wire.Duration(took[len(took)/2]), wire.Duration(took[len(took)*99/100])
	return nil
}
