// Package metrics shows a node to Prometheus. Only latencies and transitions are counted
// here. The rest is read from the node's parts at each scrape, so it costs a put
// nothing.
package metrics

import (
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/natsapi"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/certs"
	"github.com/holdfast/holdfast/internal/peernet"
	"github.com/holdfast/holdfast/internal/wire"
	"github.com/holdfast/holdfast/storagemgr"
)

// Sample is a node at one moment.
type Sample struct {
	Available bool
	Status    wire.Status
	Replicas  []storagemgr.ReplicaStats
	Queues    engine.Stats
	API       natsapi.Stats
	Peers     peernet.Stats
	// DiskFree is negative if it is not known.
	DiskFree     int64
	Expiries     map[certs.Use]time.Time
	ReloadFailed bool
}

// Metrics is one node's.
type Metrics struct {
	node         cluster.NodeID
	commit, sync *prometheus.HistogramVec
	transitions  *prometheus.CounterVec
	// sample is nil while the node starts, and once it has stopped.
	sample atomic.Pointer[func() Sample]
	// registerer is the embedder's, if it has these metrics.
	registerer prometheus.Registerer
}

// New returns metrics that all carry the node's name.
func New(node cluster.NodeID) *Metrics {
	latency := func(name, help string) *prometheus.HistogramVec {
		buckets := prometheus.ExponentialBuckets(100e-6, 2, 18) // to 13 s
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, nil)
	}
	return &Metrics{
		node:   node,
		commit: latency("commit_seconds", "Time from a frame's first append until the primary has applied it."),
		sync:   latency("sync_seconds", "Time to write and sync one batch of live frames."),
		transitions: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "replica_transitions_total", Help: "Times that a replica has entered a state.",
		}, []string{"partition", "state"}),
	}
}

// Observer returns what the storage manager should call.
func (m *Metrics) Observer() storagemgr.Observer {
	commit, sync := m.commit.WithLabelValues(), m.sync.WithLabelValues()
	return storagemgr.Observer{
		Committed: func(_ cluster.PartitionID, took time.Duration) { commit.Observe(took.Seconds()) },
		Synced:    func(_ cluster.PartitionID, took time.Duration) { sync.Observe(took.Seconds()) },
		Transition: func(t storagemgr.Transition) {
			m.transitions.WithLabelValues(label(t.Partition), t.To.String()).Inc()
		},
	}
}

func label(partition cluster.PartitionID) string { return strconv.FormatUint(uint64(partition), 10) }

// writer emits series that share some labels.
type writer struct {
	out           chan<- prometheus.Metric
	names, values []string
}

func (w writer) with(name, value string) writer {
	return writer{w.out, append([]string{name}, w.names...), append([]string{value}, w.values...)}
}

func (w writer) gauge(name string, value float64, help string) {
	w.write(prometheus.GaugeValue, name, value, help)
}

func (w writer) flag(name string, set bool, help string) {
	var value float64
	if set {
		value = 1
	}
	w.gauge(name, value, help)
}

func (w writer) counter(name string, value uint64, help string) {
	w.write(prometheus.CounterValue, name+"_total", float64(value), help)
}

func (w writer) write(kind prometheus.ValueType, name string, value float64, help string) {
	desc := prometheus.NewDesc(name, help, w.names, nil)
	metric, err := prometheus.NewConstMetric(desc, kind, value, w.values...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	w.out <- metric
}
