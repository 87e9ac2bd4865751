package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/synadia-io/orbit.go/jetstreamext"

	"github.com/holdfast/holdfast/itests/internal/ports"
	"github.com/holdfast/holdfast/itests/internal/procs"
)

// jetStream is three nats-server processes. A queue is a stream with three replicas
// on files, and its group a durable consumer.
type jetStream struct {
	ports   *ports.Block
	servers []*node
}

const consumerName = "default"

func layOutJetStream(binary, dir, syncing string) (system, error) {
	block, err := ports.Claim()
	if err != nil {
		return nil, err
	}
	j := &jetStream{ports: block}
	var routes [3]string
	if err := block.Addresses(&routes[0], &routes[1], &routes[2]); err != nil {
		return nil, errors.Join(err, j.close())
	}
	for i, route := range routes {
		var listen, monitor string
		name := fmt.Sprint("n", i+1)
		store := filepath.Join(dir, name)
		err := block.Addresses(&listen, &monitor)
		config := fmt.Appendf(nil, `server_name: %s
listen: %q
http: %q
jetstream {
  store_dir: %q
  %s
}
cluster {
  name: bench
  listen: %q
  routes: ["nats://%s"]
}
`, name, listen, monitor, store, syncing, route, strings.Join(routes[:], `", "nats://`))
		if err := errors.Join(err, os.WriteFile(store+".conf", config, 0o600)); err != nil {
			return nil, errors.Join(err, j.close())
		}
		process := &procs.Process{Binary: binary, Args: []string{"-c", store + ".conf"}, Log: store + ".log"}
		j.servers = append(j.servers, &node{Process: process, name: name, dir: store, url: "nats://" + listen, http: "http://" + monitor})
	}
	return j, nil
}

func (j *jetStream) nodes() []*node { return j.servers }

func (j *jetStream) close() error {
	for _, n := range j.servers {
		n.Kill()
	}
	return j.ports.Close()
}

// ready also holds the server to having every stream's messages, which its own health
// check does not while it refills.
func (j *jetStream) ready(n *node) error {
	if _, err := get(n.http + "/healthz"); err != nil {
		return err
	}
	var own, most uint64
	for _, server := range j.servers {
		report, err := j.report(server)
		if err != nil {
			return err
		}
		most = max(most, report.Messages)
		if server == n {
			own = report.Messages
		}
	}
	if own < most {
		return fmt.Errorf("%s has %d of %d messages", n.name, own, most)
	}
	return nil
}

func (j *jetStream) report(n *node) (report server.JSInfo, err error) {
	body, err := get(n.http + "/jsz")
	err = errors.Join(err, json.Unmarshal(body, &report))
	return report, err
}

// with calls use with a handle and a context for a few requests.
func with(conn *nats.Conn, limit time.Duration, use func(context.Context, jetstream.JetStream) error) error {
	js, err := jetstream.New(conn)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	return use(ctx, js)
}

func (j *jetStream) create(conn *nats.Conn, queue string) error {
	return with(conn, 10*time.Second, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.CreateStream(ctx, jetstream.StreamConfig{
			Name: queue, Subjects: []string{subject(queue)}, Replicas: 3, Storage: jetstream.FileStorage, AllowBatchPublish: true,
		})
		if err == nil {
			_, err = stream.CreateConsumer(ctx, jetstream.ConsumerConfig{Durable: consumerName, AckPolicy: jetstream.AckExplicitPolicy, MaxAckPending: 10000})
		}
		return err
	})
}

func (j *jetStream) describe(conn *nats.Conn, queue string) (stored uint64, leader *node, err error) {
	err = with(conn, time.Second, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, queue)
		if err == nil {
			stored = stream.CachedInfo().State.Msgs
			leader, err = named(j, stream.CachedInfo().Cluster.Leader)
		}
		return err
	})
	return stored, leader, err
}

func (j *jetStream) concentrate(conn *nats.Conn, queue string) error {
	_, leader, err := j.describe(conn, queue)
	if err != nil {
		return err
	}
	report, err := j.report(leader)
	if err != nil || report.Meta.Leader == leader.name {
		return err
	}
	_, err = conn.Request("$JS.API.STREAM.LEADER.STEPDOWN."+queue, fmt.Appendf(nil, `{"placement":{"preferred":%q}}`, report.Meta.Leader), time.Second)
	return errors.Join(err, errors.New("the stream's leader does not lead the metadata yet"))
}

func (j *jetStream) consume(conn *nats.Conn, queue string, count, batch int) error {
	return with(conn, patience, func(ctx context.Context, js jetstream.JetStream) error {
		consumer, err := js.Consumer(ctx, queue, consumerName)
		for err == nil && ctx.Err() == nil {
			var fetched jetstream.MessageBatch
			fetched, err = consumer.Fetch(min(batch, count))
			if err != nil {
				break
			}
			for message := range fetched.Messages() {
				count--
				if count == 0 {
					return message.DoubleAck(ctx)
				}
				err = cmp.Or(err, message.Ack())
			}
		}
		return cmp.Or(err, ctx.Err())
	})
}

func (j *jetStream) stream(conn *nats.Conn, queue string, count int, next func() []byte) error {
	return with(conn, patience, func(ctx context.Context, js jetstream.JetStream) error {
		publisher, err := jetstreamext.NewFastPublisher(js, jetstreamext.FastPublishFlowControl{Flow: 1000, MaxOutstandingAcks: 4, AckTimeout: 30 * time.Second})
		for ; err == nil && count > 1; count-- {
			_, err = publisher.Add(subject(queue), next())
		}
		if err == nil {
			_, err = publisher.Commit(ctx, subject(queue), next())
		}
		return err
	})
}
