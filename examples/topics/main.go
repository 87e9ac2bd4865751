// Topics is a small broker built on storagemgr: named, replayable topics whose entries
// are numbered. It starts three nodes, publishes, loses its primary, and goes on.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"sync"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/cluster/natsnet"
	"github.com/holdfast/holdfast/csl"
	"github.com/holdfast/holdfast/filestore/vfs"
	"github.com/holdfast/holdfast/storagemgr"
)

// topics is the state machine. A record is "topic text", and the state is only where
// each topic's records lie: the text stays on disk.
type topics struct {
	node      cluster.NodeID
	log       *storagemgr.Replica
	primaries chan<- *topics

	mu      sync.Mutex
	entries map[string][]storagemgr.Address
}

func (t *topics) Apply(record storagemgr.Record) []byte {
	topic, _, _ := bytes.Cut(record.Data, []byte(" "))
	t.mu.Lock()
	defer t.mu.Unlock()
	t.entries[string(topic)] = append(t.entries[string(topic)], record.Address)
	return []byte(strconv.Itoa(len(t.entries[string(topic)])))
}

// OldestNeeded keeps the whole log. Return a later frame, and what is older is reclaimed.
func (t *topics) OldestNeeded() (cluster.Index, bool) { return 1, true }
func (t *topics) Checkpoint() io.WriterTo             { return bytes.NewReader(must(json.Marshal(t.entries))) }

func (t *topics) Restore(checkpoint io.Reader) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	clear(t.entries)
	return json.NewDecoder(checkpoint).Decode(&t.entries)
}

func (t *topics) RoleChanged(role storagemgr.Role) {
	if role.Active {
		t.primaries <- t // a real broker starts to serve its clients here
	}
}

func (t *topics) publish(topic, text string) {
	number := must(t.log.Append(context.Background(), storagemgr.Growing, []byte(topic+" "+text)))
	fmt.Printf("%s stored %q as entry %s of %s\n", t.node, text, number, topic)
}

func (t *topics) replay(topic string) error {
	t.mu.Lock()
	addresses := t.entries[topic]
	t.mu.Unlock()
	return t.log.Read(addresses, func(i int, data []byte) error {
		_, err := fmt.Printf("%s replays %d: %s\n", t.node, i+1, data)
		return err
	})
}

// start runs one node, and returns the function that crashes it.
func start(node cluster.NodeID, url, dir string, primaries chan<- *topics) (crash func()) {
	quiet := slog.New(slog.DiscardHandler)
	control, bulk := must(nats.Connect(url, natsnet.Options()...)), must(nats.Connect(url, natsnet.Options()...))
	transport := must(natsnet.New(natsnet.Config{Node: node, Control: control, Bulk: bulk, Logger: quiet}))
	ledger := must(csl.Open(csl.Config{
		Node: node, Members: []csl.Member{{Node: "a"}, {Node: "b"}, {Node: "c"}}, Partitions: 1,
		Dir: dir, FS: vfs.OS(), HasStores: must(storagemgr.HasStores(vfs.OS(), dir)), Transport: transport, Logger: quiet,
	}))
	manager := must(storagemgr.Open(storagemgr.Config{
		Dir: dir, Ledger: ledger, Transport: transport,
		NewMachine: func(log *storagemgr.Replica) storagemgr.StateMachine {
			return &topics{node: node, log: log, primaries: primaries, entries: map[string][]storagemgr.Address{}}
		},
	}))
	return sync.OnceFunc(func() {
		control.Close()
		bulk.Close()
		now, cancel := context.WithCancel(context.Background())
		cancel() // with time to spare, these would hand over first
		_, _, _ = manager.Close(now), ledger.Close(now), transport.Close()
	})
}

func main() {
	dir := must(os.MkdirTemp("", "topics"))
	defer func() { _ = os.RemoveAll(dir) }()
	bus := must(server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true}))
	bus.Start()
	defer bus.Shutdown()

	primaries, crash := make(chan *topics, 16), map[cluster.NodeID]func(){}
	for _, node := range []cluster.NodeID{"a", "b", "c"} {
		crash[node] = start(node, bus.ClientURL(), filepath.Join(dir, string(node)), primaries)
		defer crash[node]()
	}

	first := <-primaries
	first.publish("weather", "rain")
	first.publish("weather", "wind")
	crash[first.node]()
	fmt.Println(first.node, "has crashed")

	second := <-primaries
	second.publish("weather", "sun")
	must("", second.replay("weather"))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
