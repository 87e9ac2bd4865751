package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/itests/internal/procs"
)

// unsynced names the kind of system that some workloads leave out.
const unsynced = "JetStream, not syncing"

// patience bounds every wait.
const patience = 5 * time.Minute

// kind is one column of the table.
type kind struct {
	name string
	// pkg is built with tags into binary, unless that is given.
	pkg, tags, binary string
	layOut            func(b *bench, binary, dir string) (system, error)
}

func allKinds() []kind {
	const natsServer = "github.com/nats-io/nats-server/v2"
	return []kind{
		{name: "Holdfast", pkg: procs.Holdfast, layOut: layOutHoldfast},
		{name: "JetStream, syncing", pkg: natsServer, layOut: func(_ *bench, binary, dir string) (system, error) {
			return layOutJetStream(binary, dir, "sync_interval: always")
		}},
		{name: unsynced, pkg: natsServer, layOut: func(_ *bench, binary, dir string) (system, error) { return layOutJetStream(binary, dir, "") }},
	}
}

func (k *kind) build(parent string) error {
	if k.binary != "" {
		return nil
	}
	dir, err := os.MkdirTemp(parent, "")
	if err == nil {
		k.binary, err = procs.Build(k.pkg, dir, "-tags="+k.tags)
	}
	return err
}

// system is a cluster of three, and the little that a workload does differently on each.
// Putting is not part of it: that is the same code for all.
type system interface {
	nodes() []*node
	// ready returns nil once the node has all that it should have, and can serve.
	ready(*node) error
	// create makes a queue that takes the puts to subject(queue), with one group.
	create(conn *nats.Conn, queue string) error
	// describe returns how many messages a queue has stored, and which node leads it.
	describe(conn *nats.Conn, queue string) (stored uint64, leader *node, err error)
	// concentrate makes one node the leader of both a queue and the cluster's metadata.
	concentrate(conn *nats.Conn, queue string) error
	// consume fetches and confirms count messages, in batches.
	consume(conn *nats.Conn, queue string, count, batch int) error
	// stream puts count messages in the system's own quickest way.
	stream(conn *nats.Conn, queue string, count int, next func() []byte) error
	close() error
}

type node struct {
	*procs.Process
	name, dir, url, http string
}

func subject(queue string) string { return "hf.put." + queue }

func named(s system, name string) (*node, error) {
	for _, n := range s.nodes() {
		if n.name == name {
			return n, nil
		}
	}
	return nil, fmt.Errorf("the leader is %q", name)
}

// until repeats check until it returns nil.
func until(check func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

func startAll(s system) error {
	for _, n := range s.nodes() {
		if err := n.Start(); err != nil {
			return err
		}
	}
	for _, n := range s.nodes() {
		if err := until(func() error { return s.ready(n) }); err != nil {
			return err
		}
	}
	return nil
}

func connect(n *node) (*nats.Conn, error) {
	return nats.Connect(n.url, nats.IgnoreDiscoveredServers(), nats.MaxReconnects(-1), nats.ReconnectWait(10*time.Millisecond), nats.ReconnectJitter(0, 0))
}

func queueNames(count int) []string {
	names := make([]string, count)
	for i := range names {
		names[i] = fmt.Sprint("q", i)
	}
	return names
}

// prepare makes queues one by one, and connects to the node that leads the first.
func prepare(s system, queues ...string) (*nats.Conn, error) {
	conn, err := connect(s.nodes()[0])
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	for _, queue := range queues {
		if err := until(func() error { return s.create(conn, queue) }); err != nil {
			return nil, err
		}
	}
	leader, err := leaderOf(s, conn, queues[0])
	if err != nil {
		return nil, err
	}
	return connect(leader)
}

func leaderOf(s system, conn *nats.Conn, queue string) (leader *node, err error) {
	err = until(func() error {
		_, leader, err = s.describe(conn, queue)
		return err
	})
	return leader, err
}

// checkStored fails unless the queues hold as many messages as were acknowledged.
func checkStored(s system, conn *nats.Conn, acknowledged int, queues ...string) error {
	var total uint64
	for _, queue := range queues {
		var stored uint64
		if err := until(func() (err error) { stored, _, err = s.describe(conn, queue); return err }); err != nil {
			return err
		}
		total += stored
	}
	if total < uint64(acknowledged) {
		return fmt.Errorf("%d messages were acknowledged, and %d are stored", acknowledged, total)
	}
	return nil
}

// memory returns the mebibytes that the largest node has in memory.
func memory(s system) (most float64, err error) {
	for _, n := range s.nodes() {
		bytes, err := n.Memory()
		if err != nil {
			return 0, err
		}
		most = max(most, float64(bytes)/(1<<20))
	}
	return most, nil
}

// idleCores returns how many cores the nodes use between them while nothing is asked.
func idleCores(s system) (float64, error) {
	const settle, length = 3 * time.Second, 5 * time.Second
	var used time.Duration
	for _, phase := range []struct{ wait, sign time.Duration }{{settle, -1}, {length, 1}} {
		time.Sleep(phase.wait)
		for _, n := range s.nodes() {
			cpu, err := n.CPU()
			if err != nil {
				return 0, err
			}
			used += phase.sign * cpu
		}
	}
	return used.Seconds() / length.Seconds(), nil
}

func get(url string) ([]byte, error) {
	response, err := (&http.Client{Timeout: time.Minute}).Get(url)
	if err != nil {
		return nil, err
	}
	body, err := io.ReadAll(response.Body)
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s: %s", url, response.Status, body)
	}
	return body, errors.Join(err, response.Body.Close())
}
