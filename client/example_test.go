package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/storagemgr"
)

func Example() {
	conn, stop := connect() // a *nats.Conn to a running cluster
	defer stop()
	ctx := context.Background()
	c, err := client.New(conn)
	check(err)

	check(c.CreateQueue(ctx, "greetings", client.Settings{}))
	receipt, err := c.Put(ctx, "greetings", client.Message{Body: []byte("hello")})
	check(err)
	fmt.Println("stored as", receipt.Seq)

	check(c.Consume(ctx, "greetings", func(_ context.Context, d *client.Delivery) error {
		fmt.Println("received", string(d.Body))
		return nil // this confirms the message
	}, client.ConsumeOptions{Limit: 1}))
	// Output:
	// stored as 1
	// received hello
}

// An ID makes a put safe to repeat, and a full queue refuses a put by name.
func ExampleClient_Put() {
	conn, stop := connect()
	defer stop()
	ctx := context.Background()
	c, err := client.New(conn)
	check(err)
	check(c.CreateQueue(ctx, "orders", client.Settings{MaxMessages: 2}))

	for _, id := range []string{"order-1", "order-1", "order-2", "order-3"} {
		receipt, err := c.Put(ctx, "orders", client.Message{ID: id, Body: []byte("{}")})
		if errors.Is(err, client.ErrQueueFull) {
			fmt.Println(id, "was refused")
			continue
		}
		check(err)
		fmt.Printf("%s: %+v\n", id, receipt)
	}
	// Output:
	// order-1: {Seq:1 Duplicate:false}
	// order-1: {Seq:1 Duplicate:true}
	// order-2: {Seq:2 Duplicate:false}
	// order-3 was refused
}

// A Producer has many puts under way from one goroutine.
func ExampleProducer() {
	conn, stop := connect()
	defer stop()
	ctx := context.Background()
	c, err := client.New(conn)
	check(err)
	check(c.CreateQueue(ctx, "events", client.Settings{}))

	producer, err := c.Producer("events", client.ProducerOptions{})
	check(err)
	for i := range 1000 {
		_, err := producer.PutAsync(ctx, client.Message{Body: fmt.Append(nil, "event ", i)})
		check(err)
	}
	check(producer.Flush(ctx))

	info, err := c.QueueInfo(ctx, "events")
	check(err)
	fmt.Println(info.Messages, "messages are stored")
	// Output: 1000 messages are stored
}

// What a handler returns decides whether its message is confirmed, retried or dead.
func ExampleClient_Consume() {
	conn, stop := connect()
	defer stop()
	ctx := context.Background()
	c, err := client.New(conn)
	check(err)
	check(c.CreateQueue(ctx, "shipments", client.Settings{}))
	_, err = c.Put(ctx, "shipments", client.Message{Body: []byte("to nowhere")})
	check(err)

	check(c.Consume(ctx, "shipments", func(_ context.Context, d *client.Delivery) error {
		fmt.Println("delivery", d.Deliveries)
		if d.Deliveries == 1 {
			return client.RetryAfter(10 * time.Millisecond)
		}
		return client.Reject("no such address")
	}, client.ConsumeOptions{Limit: 2}))

	for m, err := range c.Dead(ctx, "shipments", "default") {
		check(err)
		fmt.Printf("%q is dead: %s\n", m.Body, m.Reason)
	}
	// Output:
	// delivery 1
	// delivery 2
	// "to nowhere" is dead: no such address
}

// Fetch leaves it to the program when to take messages, and when to answer them.
func ExampleClient_Fetch() {
	conn, stop := connect()
	defer stop()
	ctx := context.Background()
	c, err := client.New(conn)
	check(err)
	check(c.CreateQueue(ctx, "mail", client.Settings{}))
	for _, m := range []client.Message{{Body: []byte("newsletter")}, {Body: []byte("password reset"), Priority: 9}} {
		_, err = c.Put(ctx, "mail", m)
		check(err)
	}

	batch, err := c.Fetch(ctx, "mail", client.FetchOptions{Max: 100, Wait: time.Second})
	check(err)
	for _, d := range batch {
		fmt.Println(string(d.Body))
	}
	check(c.Confirm(ctx, batch...))
	// Output:
	// password reset
	// newsletter
}

// A queue that retains its messages can be read again, with no group.
func ExampleClient_Replay() {
	conn, stop := connect()
	defer stop()
	ctx := context.Background()
	c, err := client.New(conn)
	check(err)
	check(c.CreateQueueWithoutGroups(ctx, "events", client.Settings{Subjects: []string{"orders.>"}, Retain: 24 * time.Hour}))
	for _, subject := range []string{"orders.eu.paid", "orders.us.paid", "orders.eu.sent"} {
		_, err = c.Put(ctx, "events", client.Message{Subject: subject})
		check(err)
	}

	for m, err := range c.Replay(ctx, "events", client.ReplayOptions{From: client.Point{Ago: time.Hour}, Subject: "orders.eu.>"}) {
		check(err)
		fmt.Println(m.Seq, m.Subject)
	}
	// Output:
	// 1 orders.eu.paid
	// 3 orders.eu.sent
}

// A delayed job is cancelled by finding its ID and deleting it.
func ExampleClient_Find() {
	conn, stop := connect()
	defer stop()
	ctx := context.Background()
	c, err := client.New(conn)
	check(err)
	check(c.CreateQueue(ctx, "reminders", client.Settings{}))
	_, err = c.Put(ctx, "reminders", client.Message{ID: "cart-41", Delay: 24 * time.Hour})
	check(err)

	for m, err := range c.Find(ctx, "reminders", client.Query{ID: "cart-41", State: client.StateDelayed}) {
		check(err)
		deleted, err := c.DeleteMessages(ctx, "reminders", m.Seq)
		check(err)
		fmt.Println("cancelled", deleted)
	}
	// Output: cancelled 1
}

// connect starts a node for one example. A test would call brokertest.Start.
func connect() (conn *nats.Conn, stop func()) {
	dir, err := os.MkdirTemp("", "holdfast-example-")
	check(err)
	node, err := broker.Start(broker.Config{
		Name: "n1", Members: []broker.Member{{Name: "n1"}}, Dir: dir, Listen: "127.0.0.1:0", Partitions: 1,
		Reserve: 1 << 20, StorageTuning: storagemgr.Tuning{SegmentSize: 256 << 10}, Logger: slog.New(slog.DiscardHandler),
	})
	check(err)
	conn, err = nats.Connect(node.URL())
	check(err)
	return conn, func() {
		conn.Close()
		check(errors.Join(node.Close(context.Background()), os.RemoveAll(dir)))
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
