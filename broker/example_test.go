package broker_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/storagemgr"
)

// A program runs a cluster of one node, and uses it through NATS as any client would.
func Example() {
	dir, err := os.MkdirTemp("", "holdfast-example-")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	registry := prometheus.NewRegistry()
	node, err := broker.Start(broker.Config{
		Name:          "n1",
		Members:       []broker.Member{{Name: "n1"}},
		Dir:           dir,
		Listen:        "127.0.0.1:0",
		Reserve:       8 << 20,
		StorageTuning: storagemgr.Tuning{SegmentSize: 1 << 20},
		Metrics:       registry,
		Logger:        slog.New(slog.DiscardHandler),
	})
	check(err)
	defer func() { check(node.Close(context.Background())) }()

	// Start does not wait for the cluster. Ready says what the node still waits for.
	for deadline := time.Now().Add(time.Minute); node.Ready() != nil && time.Now().Before(deadline); {
		time.Sleep(10 * time.Millisecond)
	}
	check(node.Ready())

	conn, err := nats.Connect(node.URL())
	check(err)
	defer conn.Close()
	_, err = conn.Request("hf.admin.queue.create.orders", []byte("{}"), time.Minute)
	check(err)
	reply, err := conn.Request("hf.put.orders", []byte("hello"), time.Minute)
	check(err)
	fmt.Println(string(reply.Data))

	families, err := registry.Gather()
	check(err)
	for _, family := range families {
		if family.GetName() == "holdfast_queue_messages" {
			fmt.Println(family.GetName(), family.GetMetric()[0].GetGauge().GetValue())
		}
	}
	// Output:
	// {"stream":"orders","seq":1}
	// holdfast_queue_messages 1
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
