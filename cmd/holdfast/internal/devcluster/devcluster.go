// Package devcluster runs three nodes in one process, around one embedded NATS
// server and behind one HTTP port.
package devcluster

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/internal/natsserver"
	"github.com/holdfast/holdfast/internal/nodehook"
)

// Cluster is the three nodes and their server.
type Cluster struct {
	config broker.Config
	server *natsserver.Server
	nodes  []*broker.Node
}

// Check reports what Start would refuse in config, and opens nothing.
func Check(config broker.Config) error { return asOneNode(config).Check() }

func asOneNode(config broker.Config) broker.Config {
	config.Name, config.Members = "n1", []broker.Member{{Name: "n1"}}
	return config
}

// Start gives each node config, with a name, the members and a folder under Dir.
func Start(config broker.Config) (*Cluster, error) {
	server, err := natsserver.Start(natsserver.Config{
		Node: "dev", Listen: config.Listen, File: config.NATSConfig, Insecure: config.Insecure, Logger: config.Logger,
		Leaf: natsserver.LeafPolicy(config.JetStream),
	})
	if err != nil {
		return nil, err
	}
	c := &Cluster{config: config, server: server}
	config.Members = []broker.Member{{Name: "n1"}, {Name: "n2"}, {Name: "n3"}}
	registry := prometheus.NewRegistry()
	config.Metrics, config.Hooks = registry, &nodehook.Hooks{Server: server, Gatherer: registry}
	for _, member := range config.Members {
		config.Name, config.Dir = member.Name, filepath.Join(c.config.Dir, string(member.Name))
		node, err := broker.Start(config)
		if err != nil {
			now, cancel := context.WithTimeout(context.Background(), 0)
			defer cancel()
			return nil, errors.Join(err, c.Close(now))
		}
		c.nodes = append(c.nodes, node)
		config.HTTP, config.Profiling = "", false
	}
	return c, nil
}

// Reload is that of the first node, which has the HTTP port and shares the server with the others.
func (c *Cluster) Reload(read func() (broker.Config, error)) error {
	return c.nodes[0].Reload(func() (broker.Config, error) {
		config, err := read()
		return asOneNode(config), err
	})
}

// URL is where clients connect.
func (c *Cluster) URL() string { return c.server.URL() }

// JetStream reports whether the nodes serve JetStream's API.
func (c *Cluster) JetStream() bool { return c.server.Leaf() != nil }

// HTTPAddress is that of the status page, or empty.
func (c *Cluster) HTTPAddress() string { return c.nodes[0].HTTPAddress() }

// AwaitReady reports whether every node became available before ctx ended or one
// failed. It logs why they are slow to.
func (c *Cluster) AwaitReady(ctx context.Context) bool {
	poll, warn := time.NewTicker(10*time.Millisecond), time.NewTicker(10*time.Second)
	defer poll.Stop()
	defer warn.Stop()
	ctx, cancel := c.untilFailure(ctx)
	defer cancel()
	for {
		err := errors.Join(c.nodes[0].Ready(), c.nodes[1].Ready(), c.nodes[2].Ready())
		if err == nil {
			return true
		}
		select {
		case <-poll.C:
		case <-warn.C:
			c.config.Logger.Warn("the cluster is not available yet", "why", err)
		case <-ctx.Done():
			return false
		}
	}
}

// Wait returns when ctx ends or a node fails.
func (c *Cluster) Wait(ctx context.Context) {
	ctx, cancel := c.untilFailure(ctx)
	defer cancel()
	<-ctx.Done()
}

func (c *Cluster) untilFailure(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	for _, node := range c.nodes {
		go func() {
			select {
			case <-node.Failed():
				cancel()
			case <-ctx.Done():
			}
		}()
	}
	return ctx, cancel
}

// Close stops the nodes together, and then the server.
func (c *Cluster) Close(ctx context.Context) error {
	errs := make([]error, len(c.nodes))
	var closing sync.WaitGroup
	for i, node := range c.nodes {
		closing.Go(func() { errs[i] = node.Close(ctx) })
	}
	closing.Wait()
	c.server.Close()
	return errors.Join(errs...)
}
