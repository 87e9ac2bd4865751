package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// holdfast is a cluster with default settings.
type holdfast struct {
	cluster *procs.Cluster
	members []*node
}

func layOutHoldfast(b *bench, binary, dir string) (system, error) {
	config := procs.Config{Binary: binary, Dir: dir}
	if b.profiles != "" {
		config.Flags = []string{"--pprof"}
	}
	cluster, err := procs.New(config, 3)
	if err != nil {
		return nil, err
	}
	h := &holdfast{cluster: cluster}
	for _, n := range cluster.Nodes {
		h.members = append(h.members, &node{Process: &n.Process, name: string(n.Name), dir: n.Dir, url: n.URL(), http: "http://" + n.HTTP})
	}
	return h, nil
}

func (h *holdfast) nodes() []*node { return h.members }
func (h *holdfast) close() error   { return h.cluster.Close() }

func (h *holdfast) ready(n *node) error {
	_, err := get(n.http + "/readyz")
	return err
}

func admin[Reply any](conn *nats.Conn, op wire.Op, request string, names ...string) (reply Reply, err error) {
	answer, err := conn.Request(wire.DefaultPrefix.Admin(op, names...), []byte(request), 5*time.Second)
	if err == nil {
		err = cmp.Or(wire.ReplyError(answer.Data), json.Unmarshal(answer.Data, &reply))
	}
	return reply, err
}

func (h *holdfast) create(conn *nats.Conn, queue string) error {
	_, err := admin[wire.QueueInfo](conn, wire.OpQueueCreate, "{}", queue)
	return err
}

func (h *holdfast) describe(conn *nats.Conn, queue string) (uint64, *node, error) {
	info, err := admin[wire.QueueInfo](conn, wire.OpQueueInfo, "", queue)
	if err != nil {
		return 0, nil, err
	}
	leader, err := named(h, info.Primary)
	return info.Messages, leader, err
}

func (h *holdfast) concentrate(conn *nats.Conn, queue string) error {
	info, infoErr := admin[wire.QueueInfo](conn, wire.OpQueueInfo, "", queue)
	status, err := admin[wire.Status](conn, wire.OpStatus, "")
	if err := errors.Join(infoErr, err); err != nil || info.Primary == status.LedgerLeader && status.Healthy {
		return err
	}
	_, err = admin[struct{}](conn, wire.OpPartitionTransfer, fmt.Sprintf(`{"partition":%d,"to":%q}`, info.Partition, status.LedgerLeader))
	return errors.Join(err, errors.New("the primary does not lead the ledger yet"))
}

// consume uses the plain protocol, as a client in any language would.
func (h *holdfast) consume(conn *nats.Conn, queue string, count, batch int) (err error) {
	messages := make(chan *nats.Msg, batch+1)
	inbox, err := conn.ChanSubscribe(conn.NewInbox(), messages)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, inbox.Unsubscribe()) }()
	timeout := time.After(patience)
	for count > 0 {
		wanted := min(batch, count)
		if err := conn.PublishRequest(wire.DefaultPrefix.Fetch(queue, wire.DefaultGroup), inbox.Subject, fmt.Appendf(nil, `{"batch":%d}`, wanted)); err != nil {
			return err
		}
		for ; wanted > 0; wanted-- {
			var message *nats.Msg
			select {
			case message = <-messages:
			case <-timeout:
				return fmt.Errorf("%d messages never came", count)
			}
			if message.Reply == "" {
				break
			}
			count--
			if count == 0 {
				return message.AckSync()
			}
			if err := message.Ack(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (h *holdfast) stream(conn *nats.Conn, queue string, count int, next func() []byte) error {
	c, err := client.New(conn)
	if err != nil {
		return err
	}
	producer, err := c.Producer(queue, client.ProducerOptions{})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for range count {
		if _, err := producer.PutAsync(ctx, client.Message{Body: next()}); err != nil {
			return err
		}
	}
	return producer.Flush(ctx)
}

// profile has each of Holdfast's nodes profiled for most of a measurement, if that
// was asked for. It returns a function that waits for the files.
func (b *bench) profile(s system, name string, length time.Duration) (wait func()) {
	var all sync.WaitGroup
	if _, ours := s.(*holdfast); !ours || b.profiles == "" {
		return all.Wait
	}
	for _, n := range s.nodes() {
		all.Go(func() {
			profile, err := get(fmt.Sprintf("%s/debug/pprof/profile?seconds=%d", n.http, max(1, int(length.Seconds()))))
			if err == nil {
				err = os.WriteFile(filepath.Join(b.profiles, name+"-"+n.name+".prof"), profile, 0o600)
			}
			if err != nil {
				fmt.Fprintln(os.Stderr, "no profile:", err)
			}
		})
	}
	return all.Wait
}
