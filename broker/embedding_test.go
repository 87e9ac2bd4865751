package broker_test

import (
	"io"
	"net"
	"net/http"
	"slices"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/broker"
	"github.com/holdfast/holdfast/broker/brokertest"
	"github.com/holdfast/holdfast/client"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore/vfs"
)

// start runs a node, and returns its configuration too.
func start(t *testing.T, name cluster.NodeID, registry prometheus.Registerer) (node *broker.Node, config broker.Config) {
	node = brokertest.Start(t, func(c *broker.Config) {
		c.Name, c.Members, c.Metrics, c.HTTP = name, []broker.Member{{Name: name}}, registry, "127.0.0.1:0"
		config = *c
	})
	return node, config
}

// nodesWith lists the node label of each series of a metric.
func nodesWith(t *testing.T, registry prometheus.Gatherer, metric string) (nodes []string) {
	families, err := registry.Gather()
	require.NoError(t, err)
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, label := range series.GetLabel() {
				if family.GetName() == metric && label.GetName() == "node" {
					nodes = append(nodes, label.GetValue())
				}
			}
		}
	}
	slices.Sort(nodes)
	return nodes
}

func TestNodesShareARegistryWhileTheyRun(t *testing.T) {
	// A pedantic registry refuses any metric that its collector has not described.
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors.NewGoCollector(), prometheus.NewCounter(prometheus.CounterOpts{Name: "the_programs_own"}))
	a, config := start(t, "a", registry)
	b, _ := start(t, "b", registry)
	require.Equal(t, []string{"a", "b"}, nodesWith(t, registry, "holdfast_available"))

	conn, err := nats.Connect(a.URL())
	require.NoError(t, err)
	defer conn.Close()
	c, err := client.New(conn)
	require.NoError(t, err)
	require.NoError(t, c.CreateQueue(t.Context(), "orders", client.Settings{MaxBytes: 1}))
	_, err = c.Put(t.Context(), "orders", client.Message{Body: []byte("too much")})
	require.ErrorIs(t, err, client.ErrQueueFull)
	require.Equal(t, []string{"a"}, nodesWith(t, registry, "holdfast_group_backlog"))

	response, err := http.Get("http://" + b.HTTPAddress() + "/metrics")
	require.NoError(t, err)
	page, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Contains(t, string(page), `holdfast_available{node="b"} 1`)
	require.Contains(t, string(page), "go_goroutines")
	require.NotContains(t, string(page), `node="a"`)
	require.NotContains(t, string(page), "the_programs_own")

	require.NoError(t, a.Close(t.Context()))
	require.Equal(t, []string{"b"}, nodesWith(t, registry, "holdfast_available"))
	require.Equal(t, []string{"b"}, nodesWith(t, registry, "holdfast_commit_seconds"))
	brokertest.Start(t, func(c *broker.Config) { *c = config })
	require.Equal(t, []string{"a", "b"}, nodesWith(t, registry, "holdfast_available"))
}

func TestAFailedStartNamesTheFieldAndLeavesTheRegistryAsItWas(t *testing.T) {
	registry := prometheus.NewRegistry()
	running, config := start(t, "a", registry)
	_, err := broker.Start(config)
	require.ErrorIs(t, err, vfs.ErrLocked)
	require.ErrorContains(t, err, "its own Config.Dir")

	config.Dir = t.TempDir()
	_, err = broker.Start(config)
	require.ErrorContains(t, err, "Config.Metrics already has a running node named a")
	require.Equal(t, []string{"a"}, nodesWith(t, registry, "holdfast_available"))
	require.NoError(t, running.Close(t.Context()))

	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer func() { require.NoError(t, taken.Close()) }()
	for field, spoil := range map[string]func(*broker.Config){
		"Config.Listen":  func(c *broker.Config) { c.Listen = taken.Addr().String() },
		"Config.HTTP":    func(c *broker.Config) { c.HTTP = taken.Addr().String() },
		"Config.Members": func(c *broker.Config) { c.Members = []broker.Member{{Name: "a", Address: taken.Addr().String()}} },
	} {
		spoilt := config
		spoil(&spoilt)
		_, err := broker.Start(spoilt)
		require.ErrorIs(t, err, syscall.EADDRINUSE)
		require.ErrorContains(t, err, "choose another with "+field)
		require.Empty(t, nodesWith(t, registry, "holdfast_commit_seconds"))
	}
}

func TestClustersWithEqualNodeNamesShareARegistryUnderLabels(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	east, _ := start(t, "a", prometheus.WrapRegistererWith(prometheus.Labels{"cluster": "east"}, registry))
	start(t, "a", prometheus.WrapRegistererWith(prometheus.Labels{"cluster": "west"}, registry))
	require.Equal(t, []string{"a", "a"}, nodesWith(t, registry, "holdfast_available"))
	require.NoError(t, east.Close(t.Context()))
	require.Equal(t, []string{"a"}, nodesWith(t, registry, "holdfast_commit_seconds"))
}
