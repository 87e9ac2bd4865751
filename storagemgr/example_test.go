package storagemgr_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/cluster/natsnet"
	"github.com/holdfast/holdfast/storagemgr"
)

// counter is a state machine that counts its records.
type counter struct {
	replica *storagemgr.Replica
	count   int
}

// Respond stores each request as a record, and answers with the result of Apply.
func (c *counter) Respond(ctx context.Context, request []byte) ([]byte, error) {
	return c.replica.Append(ctx, storagemgr.Growing, request)
}

func (c *counter) Apply(record storagemgr.Record) []byte {
	c.count++
	return fmt.Appendf(nil, "%s is record %d", record.Data, c.count)
}

func (c *counter) OldestNeeded() (cluster.Index, bool) { return 0, false }
func (c *counter) RoleChanged(storagemgr.Role)         {}
func (c *counter) Checkpoint() io.WriterTo             { return strings.NewReader(strconv.Itoa(c.count)) }

func (c *counter) Restore(checkpoint io.Reader) error {
	_, err := fmt.Fscan(checkpoint, &c.count)
	return err
}

// This runs a cluster of one node twice on the same folder. More nodes need only a longer
// list of members.
func Example() {
	dir, err := os.MkdirTemp("", "counter")
	check(err)
	defer func() { check(os.RemoveAll(dir)) }()

	// Any NATS will do. This one runs in the process.
	bus, err := server.NewServer(&server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true})
	check(err)
	bus.Start()
	defer bus.Shutdown()

	ctx := context.Background()
	for _, text := range []string{"apple", "pear"} {
		node, err := storagemgr.OpenNode(storagemgr.NodeConfig{
			Name:          "a",
			Members:       []cluster.NodeID{"a"},
			Dir:           dir,
			OpenTransport: natsnet.Dialer{URL: bus.ClientURL()}.Open,
			NewMachine:    func(r *storagemgr.Replica) storagemgr.StateMachine { return &counter{replica: r} },
			Logger:        slog.New(slog.DiscardHandler),
		})
		check(err)

		reply, err := node.Manager().Request(ctx, 0, []byte(text))
		check(err)
		fmt.Println(string(reply))
		check(node.Close(ctx))
	}
	// Output:
	// apple is record 1
	// pear is record 2
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
