package metrics

import (
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/natsapi"
	"github.com/holdfast/holdfast/internal/certs"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// Register adds the metrics to an embedder's registry, until Unregister.
func (m *Metrics) Register(registerer prometheus.Registerer) error {
	err := registerer.Register(m.collector())
	if err == nil {
		m.registerer = registerer
	}
	return err
}

// SampleWith gives the function that each scrape calls, once the node has started.
func (m *Metrics) SampleWith(sample func() Sample) { m.sample.Store(&sample) }

// Unregister ends the sampling, and undoes a Register that succeeded.
func (m *Metrics) Unregister() {
	m.sample.Store(nil)
	if m.registerer != nil {
		m.registerer.Unregister(m.collector())
	}
}

// Handler serves the process's metrics with those of nodes, or with this node's if that is nil.
func (m *Metrics) Handler(nodes prometheus.Gatherer) http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	all := prometheus.Gatherers{own}
	if nodes == nil {
		own.MustRegister(m.collector())
	} else {
		all = append(all, nodes)
	}
	return promhttp.HandlerFor(all, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

func (m *Metrics) collector() prometheus.Collector {
	labelled := prometheus.WrapCollectorWith(prometheus.Labels{"node": string(m.node)}, collector{m})
	return prometheus.WrapCollectorWithPrefix("holdfast_", labelled)
}

// collector is all of a node's metrics. A registry can remove only a collector that
// describes its metrics, so this one does.
type collector struct{ metrics *Metrics }

func (c collector) Describe(out chan<- *prometheus.Desc) {
	c.metrics.commit.Describe(out)
	c.metrics.sync.Describe(out)
	c.metrics.transitions.Describe(out)
	prometheus.CollectorFunc(oneOfEverything().write).Describe(out)
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	c.metrics.commit.Collect(out)
	c.metrics.sync.Collect(out)
	c.metrics.transitions.Collect(out)
	if sample := c.metrics.sample.Load(); sample != nil {
		(*sample)().write(out)
	}
}

func (s Sample) write(out chan<- prometheus.Metric) {
	w := writer{out: out}
	s.writeNode(w)
	s.writePartitions(w)
	s.writeReplicas(w)
	s.writeQueues(w)
}

// oneOfEverything is a sample that writes a series of every metric. A metric that is
// written only under some condition needs that condition met here.
func oneOfEverything() Sample {
	return Sample{
		Status: wire.Status{
			Level:      1,
			Nodes:      make([]wire.NodeStatus, 1),
			Partitions: []wire.PartitionStatus{{Replicas: make([]wire.ReplicaStatus, 1)}},
		},
		Expiries: map[certs.Use]time.Time{certs.Clients: {}},
		Replicas: make([]storagemgr.ReplicaStats, 1),
		Queues:   engine.Stats{Queues: []engine.QueueStats{{Groups: make([]engine.GroupInfo, 1)}}},
		API:      natsapi.Stats{Refusals: map[wire.Code]uint64{wire.CodeBusy: 0}},
	}
}
