package engine_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/storagemgr"
)

const stock = 20_000

// stocked returns a queue of 1 KiB messages, each on a subject of its own and in a record of its own.
func stocked(b *testing.B) user {
	u, body := newWorld(b, 0, storagemgr.Tuning{}, nil).createRetaining("q"), make([]byte, 1<<10)
	for first := 0; first < stock; first += 1000 {
		var last <-chan putResult
		for i := range 1000 {
			last = u.startPut(engine.Put{Subject: fmt.Appendf(nil, "k.%d", first+i), Body: body})
		}
		require.NoError(b, await(u.world, last).err)
	}
	return u
}

func BenchmarkReader(b *testing.B) {
	u := stocked(b)
	for b.Loop() {
		r, err := u.primary.OpenReader(context.Background(), u.queue, engine.ReaderSpec{Subjects: []string{"k.>"}})
		for read, taken := 0, 0; err == nil && read < stock; read += taken {
			taken, err = r.Read(stock, func(queue.Seq, uint64, *queue.Message) bool { return true })
		}
		require.NoError(b, err)
		r.Close()
	}
	b.ReportMetric(float64(b.N*stock)/b.Elapsed().Seconds(), "msgs/s")
}

func BenchmarkGetOfASubjectsLast(b *testing.B) {
	const atOnce = 128
	u := stocked(b)
	var answers sync.WaitGroup
	done := func(found engine.Found, err error) {
		if len(found.List) != 1 {
			b.Error("a message is not found:", err)
		}
		answers.Done()
	}
	for key := 0; b.Loop(); answers.Wait() {
		answers.Add(atOnce)
		for range atOnce {
			key = (key + 7919) % stock
			u.primary.Get(u.queue, engine.Get{Kind: engine.GetLast, Subjects: []string{fmt.Sprint("k.", key)}}, done)
		}
	}
	b.ReportMetric(float64(b.N*atOnce)/b.Elapsed().Seconds(), "gets/s")
}
