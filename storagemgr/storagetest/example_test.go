package storagetest_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"strings"

	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/storagemgr"
	"github.com/holdfast/holdfast/storagemgr/storagetest"
)

// sentence is a state machine that joins its records.
type sentence struct{ text string }

func (s *sentence) Apply(record storagemgr.Record) []byte {
	s.text += string(record.Data)
	return []byte(s.text)
}

func (s *sentence) OldestNeeded() (cluster.Index, bool) { return 0, false }
func (s *sentence) RoleChanged(storagemgr.Role)         {}
func (s *sentence) Checkpoint() io.WriterTo             { return strings.NewReader(s.text) }

func (s *sentence) Restore(checkpoint io.Reader) error {
	text, err := io.ReadAll(checkpoint)
	s.text = string(text)
	return err
}

// A record that was acknowledged survives the loss of the primary's power.
func Example() {
	c, err := storagetest.Start(storagetest.Config{
		NewMachine: func(cluster.NodeID, *storagemgr.Replica) storagemgr.StateMachine { return &sentence{} },
	})
	check(err)
	defer func() { check(c.Close()) }()
	ctx := context.Background()

	first, replica, err := c.Primary(ctx, 0)
	check(err)
	_, err = replica.Append(ctx, storagemgr.Growing, []byte("hold"))
	check(err)
	check(first.PowerCut())

	second, replica, err := c.Primary(ctx, 0)
	check(err)
	reply, err := replica.Append(ctx, storagemgr.Growing, []byte("fast"))
	check(err)
	fmt.Println(string(reply), second != first)
	// Output: holdfast true
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
