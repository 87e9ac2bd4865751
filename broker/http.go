package broker

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/holdfast/holdfast/broker/internal/metrics"
	"github.com/holdfast/holdfast/broker/internal/web"
	"github.com/holdfast/holdfast/internal/fdlimit"
	"github.com/holdfast/holdfast/internal/natsserver"
	"github.com/holdfast/holdfast/internal/setting"
)

func (n *Node) registerMetrics() error {
	if n.config.Metrics == nil {
		return nil
	}
	err := n.metrics.Register(n.config.Metrics)
	if _, taken := errors.AsType[prometheus.AlreadyRegisteredError](err); taken {
		return setting.Errorf("%s already has a running node named %s; close that, or give each cluster a label of its own with prometheus.WrapRegistererWith: %w",
			setting.Metrics, n.config.Name, err)
	}
	if err != nil {
		return setting.Errorf("%s: %w", setting.Metrics, err)
	}
	return nil
}

// listenHTTP takes the port early, so that a taken one stops a node before it has
// told its peers anything. Requests wait until serveHTTP.
func (n *Node) listenHTTP() error {
	if n.config.HTTP == "" {
		return nil
	}
	listener, err := net.Listen("tcp", n.config.HTTP)
	if err != nil {
		return natsserver.ListenError("HTTP", setting.HTTP, n.config.HTTP, err)
	}
	n.listener = listener
	return nil
}

func (n *Node) serveHTTP() {
	n.metrics.SampleWith(n.sample)
	if n.listener == nil {
		return
	}
	n.http = &http.Server{
		Handler: web.Handler(web.Config{
			Ready: n.Ready, Degraded: n.degraded, Status: n.status, Transitions: n.transitions.Recent,
			Queues: n.api.List, Engine: n.engine, JetStream: n.jsz(),
			Metrics: n.metrics.Handler(n.config.Hooks.Gatherer), Profiling: n.config.Profiling,
			Password: func() string { return *n.httpPassword.Load() },
		}),
		ReadTimeout: 10 * time.Second,
		// A profile extends this by its own length.
		WriteTimeout:   time.Minute,
		IdleTimeout:    2 * time.Minute,
		MaxHeaderBytes: 64 << 10,
		ConnState:      (&httpLimit{limit: fdlimit.Process().HTTP}).stateChanged,
		ErrorLog:       slog.NewLogLogger(n.logger.Handler(), slog.LevelWarn),
	}
	n.routines.Go(func() {
		if err := n.http.Serve(n.listener); !errors.Is(err, http.ErrServerClosed) {
			n.logger.Error("no longer serving HTTP", "error", err)
		}
	})
}

func (n *Node) closeHTTP() error {
	switch {
	case n.http != nil:
		return n.http.Close()
	case n.listener != nil:
		return n.listener.Close()
	}
	return nil
}

func (n *Node) sample() metrics.Sample {
	free, err := n.config.Hooks.FS.Free(n.config.Dir)
	if err != nil {
		free = -1
	}
	api := n.api.Stats()
	if n.jetStream != nil {
		api.Dropped += n.jetStream.Dropped()
	}
	return metrics.Sample{
		Available: n.Ready() == nil, Status: n.status(), DiskFree: free,
		Expiries: n.network.certificates().Expiries(), ReloadFailed: n.reloadFailed.Load(),
		Replicas: n.storage.Manager().Stats(), Queues: n.engine.Stats(), API: api, Peers: n.network.transport.Stats(),
	}
}
