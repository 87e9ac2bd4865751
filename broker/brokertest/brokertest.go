// Package brokertest starts a real Holdfast node for a test:
//
//	url := brokertest.Start(t).URL()
package brokertest

import (
	"context"
	"log/slog"
	"testing"
	"time"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/storagemgr"
)

const readyTimeout = time.Minute

// Start runs a cluster of one node in the test's process, and returns once it is ready.
// It fails the test if it cannot. The node is closed when the test ends, if it has not
// been by then.
//
// The node listens on a free loopback port, and has one partition and small files in a
// temporary folder. Its warnings and errors go to the test's log. Each of changes may
// alter that configuration before the node starts.
func Start(t testing.TB, changes ...func(*broker.Config)) *broker.Node {
	t.Helper()
	config := broker.Config{
		Name: "n1", Members: []broker.Member{{Name: "n1"}}, Dir: t.TempDir(), Listen: "127.0.0.1:0",
		Partitions: 1, Reserve: 1 << 20,
		StorageTuning: storagemgr.Tuning{SegmentSize: 256 << 10, CheckpointEvery: 4 << 20},
		Logger:        slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelWarn})),
	}
	for _, change := range changes {
		change(&config)
	}
	node, err := broker.Start(config)
	if err != nil {
		t.Fatalf("brokertest: start the node: %v", err)
	}
	t.Cleanup(func() {
		if err := node.Close(context.WithoutCancel(t.Context())); err != nil {
			t.Errorf("brokertest: close the node: %v", err)
		}
	})
	if err := awaitReady(node); err != nil {
		t.Fatalf("brokertest: the node is not ready: %v", err)
	}
	return node
}

// awaitReady gives up when the node fails, or after readyTimeout.
func awaitReady(node *broker.Node) error {
	poll, timeout := time.NewTicker(2*time.Millisecond), time.After(readyTimeout)
	defer poll.Stop()
	for node.Ready() != nil {
		select {
		case <-poll.C:
		case <-node.Failed():
			return node.Ready()
		case <-timeout:
			return node.Ready()
		}
	}
	return nil
}
