// Topics is a small broker built on storagemgr: named, replayable topics whose entries
// are numbered. It starts three nodes, publishes through each, loses its primary, and goes on.
package main

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/cluster/natsnet"
	"github.com/holdfast/holdfast/storagemgr"
)

// command is a request to the primary. One that publishes is also the record that is stored.
type command struct {
	Topic string
	// Replay asks for the topic's entries, one to a line. Otherwise Text is published.
	Replay bool
	Text   string
	// ID makes it safe to publish again when the outcome is unknown.
	ID string
}

// topics is the state machine of one replica.
type topics struct {
	replica *storagemgr.Replica

	mu    sync.Mutex
	state state
}

type state struct {
	// Entries says where each topic's records lie. Their text stays on disk.
	Entries map[string][]storagemgr.Address
	// Numbers gives the entry that each ID became. A real broker would forget old IDs.
	Numbers map[string]int
}

func newTopics(replica *storagemgr.Replica) storagemgr.StateMachine {
	return &topics{replica: replica, state: state{Entries: map[string][]storagemgr.Address{}, Numbers: map[string]int{}}}
}

// Respond runs on the primary, whichever node the request was made on.
func (t *topics) Respond(ctx context.Context, request []byte) ([]byte, error) {
	var c command
	if err := json.Unmarshal(request, &c); err != nil {
		return nil, err
	}
	if !c.Replay {
		return t.replica.Append(ctx, storagemgr.Growing, request)
	}
	t.mu.Lock()
	addresses := t.state.Entries[c.Topic]
	t.mu.Unlock()
	var lines []byte
	err := t.replica.Read(addresses, func(i int, record []byte) error {
		var entry command
		err := json.Unmarshal(record, &entry)
		lines = fmt.Appendf(lines, "%d: %s\n", i+1, entry.Text)
		return err
	})
	return lines, err
}

// Apply runs on every replica. Its result is what Append returns.
func (t *topics) Apply(record storagemgr.Record) []byte {
	var c command
	_ = json.Unmarshal(record.Data, &c) // Respond has checked it
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state.Numbers[c.ID] == 0 {
		t.state.Entries[c.Topic] = append(t.state.Entries[c.Topic], record.Address)
		t.state.Numbers[c.ID] = len(t.state.Entries[c.Topic])
	}
	return []byte(strconv.Itoa(t.state.Numbers[c.ID]))
}

// OldestNeeded keeps the whole log. Return a later frame, and what is older is reclaimed.
func (t *topics) OldestNeeded() (cluster.Index, bool) { return 1, true }
func (t *topics) RoleChanged(storagemgr.Role)         {}
func (t *topics) Checkpoint() io.WriterTo             { return bytes.NewReader(must(json.Marshal(t.state))) }

func (t *topics) Restore(checkpoint io.Reader) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.state = state{}
	return json.NewDecoder(checkpoint).Decode(&t.state)
}

// request asks partition 0 through a node. Every command is safe to repeat, so it
// tries again if the primary is lost before it has answered.
func request(node *storagemgr.Node, c command) []byte {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	for {
		reply, err := node.Manager().Request(ctx, 0, must(json.Marshal(c)))
		if !errors.Is(err, storagemgr.ErrOutcomeUnknown) || ctx.Err() != nil {
			return must(reply, err)
		}
	}
}

func main() {
	dir := must(os.MkdirTemp("", "topics"))
	defer func() { _ = os.RemoveAll(dir) }()
	bus := must(server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true}))
	bus.Start()
	defer bus.Shutdown()

	members, nodes := []cluster.NodeID{"a", "b", "c"}, map[cluster.NodeID]*storagemgr.Node{}
	for _, name := range members {
		nodes[name] = must(storagemgr.OpenNode(storagemgr.NodeConfig{
			Name: name, Members: members, Dir: filepath.Join(dir, string(name)),
			OpenTransport: natsnet.Dialer{URL: bus.ClientURL()}.Open,
			NewMachine:    newTopics,
			Partitions:    1,
			Logger:        slog.New(slog.DiscardHandler),
		}))
		defer func() { _ = nodes[name].Close(context.Background()) }()
	}
	publish := func(through cluster.NodeID, text string) {
		number := request(nodes[through], command{Topic: "weather", Text: text, ID: rand.Text()})
		fmt.Printf("%s published %q as entry %s\n", through, text, number)
	}
	publish("a", "rain")
	publish("b", "wind")
	publish("c", "hail")

	// To close a node with a context that has ended is to crash it.
	view, _ := nodes["c"].Ledger().Watch()
	primary := view.Partitions[0].Primary
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	must("", nodes[primary].Close(ended))
	fmt.Printf("the primary, %s, has crashed\n", primary)

	others := slices.DeleteFunc(slices.Clone(members), func(name cluster.NodeID) bool { return name == primary })
	publish(others[0], "sun")
	fmt.Printf("%s replays:\n%s", others[1], request(nodes[others[1]], command{Topic: "weather", Replay: true}))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
