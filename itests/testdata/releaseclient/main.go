// Releaseclient is a program written against the first release's Go client. The upgrade
// test builds it in that release's tree.
//
//	releaseclient URLS QUEUE
//
// It makes the queue, and puts and consumes until its standard input ends. It fails
// unless each put was stored once and in order, and delivered intact.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/client"
)

const (
	batch = 20
	pace  = 25 * time.Millisecond
	// limit ends a run that its test has forgotten.
	limit = 10 * time.Minute
)

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	if err := run(ctx, os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, urls, queue string) error {
	conn, err := nats.Connect(urls, nats.MaxReconnects(-1), nats.ReconnectWait(50*time.Millisecond))
	if err != nil {
		return err
	}
	defer conn.Close()
	c, err := client.New(conn)
	if err != nil {
		return err
	}
	if err := c.CreateQueue(ctx, queue, client.Settings{Policy: client.Policy{AckWait: time.Second}}); err != nil {
		return err
	}

	var handled sync.Map
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	consumed := make(chan error, 1)
	go func() {
		consumed <- c.Consume(consuming, queue, func(_ context.Context, d *client.Delivery) error {
			want := message(d.Seq)
			if string(d.Body) != string(want.Body) || d.Key != want.Key || d.Header.Get("Number") != want.Header.Get("Number") {
				log.Fatalf("seq %d was delivered as %+v", d.Seq, d)
			}
			handled.Store(d.Seq, true)
			return nil
		}, client.ConsumeOptions{Concurrency: 4})
	}()

	last, err := produce(ctx, c, queue)
	if err != nil {
		return err
	}
	if err := awaitEmpty(ctx, c, queue); err != nil {
		return err
	}
	stop()
	if err := <-consumed; err != nil {
		return err
	}
	for seq := uint64(1); seq <= last; seq++ {
		if _, ok := handled.Load(seq); !ok {
			return fmt.Errorf("seq %d of %d was never delivered", seq, last)
		}
	}
	fmt.Printf("%d messages came back\n", last)
	return administer(ctx, c, queue)
}

func message(seq uint64) client.Message {
	number := strconv.FormatUint(seq, 10)
	return client.Message{Body: []byte("body " + number), Key: fmt.Sprint("key", seq%7), Header: nats.Header{"Number": {number}}}
}

// produce puts batches until standard input ends, and returns the last sequence number.
func produce(ctx context.Context, c *client.Client, queue string) (last uint64, err error) {
	producer, err := c.Producer(queue, client.ProducerOptions{})
	if err != nil {
		return 0, err
	}
	ended := make(chan struct{})
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(ended)
	}()
	for {
		var puts [batch]client.Pending
		for i := range puts {
			puts[i], err = producer.PutAsync(ctx, message(last+1+uint64(i)))
			if err != nil {
				return 0, err
			}
		}
		for _, put := range puts {
			last++
			if receipt, err := put.Wait(ctx); err != nil || receipt.Seq != last {
				return 0, fmt.Errorf("put %d was answered with %+v: %v", last, receipt, err)
			}
		}
		select {
		case <-ended:
			return last, nil
		case <-time.After(pace):
		}
	}
}

func awaitEmpty(ctx context.Context, c *client.Client, queue string) error {
	for {
		info, err := c.QueueInfo(ctx, queue)
		if err != nil || info.Messages == 0 {
			return err
		}
		<-time.After(pace)
	}
}

// administer makes the calls whose replies and errors the client has to decode, and deletes the queue.
func administer(ctx context.Context, c *client.Client, queue string) error {
	if err := c.AddGroup(ctx, queue, client.Group{Name: "strict"}, client.FromOldest); err != nil {
		return err
	}
	if _, err := c.Put(ctx, queue, client.Message{Body: []byte("bad")}); err != nil {
		return err
	}
	reject := func(context.Context, *client.Delivery) error { return client.Reject("on purpose") }
	if err := c.Consume(ctx, queue, reject, client.ConsumeOptions{Group: "strict", Limit: 1}); err != nil {
		return err
	}
	var reasons []string
	for m, err := range c.Dead(ctx, queue, "strict") {
		if err != nil {
			return err
		}
		reasons = append(reasons, m.Reason)
	}
	if len(reasons) != 1 {
		return fmt.Errorf("the dead messages' reasons are %q", reasons)
	}
	if queues, err := c.Queues(ctx); err != nil || !slices.Contains(queues, queue) {
		return fmt.Errorf("the queues are %q: %v", queues, err)
	}
	if err := c.CreateQueue(ctx, queue, client.Settings{MaxMessages: 1}); !errors.Is(err, client.ErrQueueExists) {
		return fmt.Errorf("making the queue again with other settings gave: %v", err)
	}
	if err := c.DeleteQueue(ctx, queue); err != nil {
		return err
	}
	if _, err := c.QueueInfo(ctx, queue); !errors.Is(err, client.ErrNoQueue) {
		return fmt.Errorf("asking for the deleted queue gave: %v", err)
	}
	return nil
}
