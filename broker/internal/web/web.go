// Package web is a node's HTTP side: health checks, metrics, profiles and the
// read-only status page. Nothing here changes the cluster.
package web

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"embed"
	"fmt"
	"net/http"
	"net/http/pprof"

	"github.com/holdfast/holdfast/broker/internal/health"
	"github.com/holdfast/holdfast/internal/wire"
)

// maxJszRequests allows for many of KEDA's scalers at once. Those that come together share one answer.
const maxJszRequests = 64

//go:embed assets
var assets embed.FS

// Config says what there is to show.
type Config struct {
	// Ready returns why the node is not available, or nil.
	Ready func() error
	// Degraded lists what is amiss with a node that is available.
	Degraded    func() []string
	Status      func() wire.Status
	Transitions func() []health.Transition
	Queues      func(context.Context, wire.ListRequest) (wire.QueueList, error)
	Engine      Engine
	Metrics     http.Handler
	// JetStream serves /jsz. It is nil if JetStream's API is off.
	JetStream http.Handler
	// Password returns what guards all but the health checks, or "" if nothing does.
	Password  func() string
	Profiling bool
}

// Handler serves everything.
func Handler(config Config) http.Handler {
	guarded := http.NewServeMux()
	registerAssets(guarded)
	guarded.Handle("GET /metrics", config.Metrics)
	guarded.HandleFunc("GET /status.json", config.serveStatus)
	queueRoutes{config.Queues, config.Engine, newOverviews(config.Engine.ListKnown)}.register(guarded)
	if config.JetStream != nil {
		guarded.HandleFunc("GET /jsz", atMost(maxJszRequests, config.JetStream.ServeHTTP))
	}
	if config.Profiling {
		// Not cmdline: the URL in --nats may hold a password.
		guarded.HandleFunc("GET /debug/pprof/", pprof.Index)
		guarded.HandleFunc("GET /debug/pprof/profile", pprof.Profile)
		guarded.HandleFunc("GET /debug/pprof/trace", pprof.Trace)
	}

	all := http.NewServeMux()
	all.Handle("/", guard(config.Password, guarded))
	all.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprintln(w, "ok") })
	all.HandleFunc("GET /readyz", config.serveReady)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", "default-src 'self'; img-src data:; frame-ancestors 'none'")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-store")
		all.ServeHTTP(w, r)
	})
}

// registerAssets serves each of the page's files under its own name, and the page itself at the root.
func registerAssets(mux *http.ServeMux) {
	files, _ := assets.ReadDir("assets") // they are part of the program
	for _, file := range files {
		path := "/" + file.Name()
		if path == "/page.html" {
			path = "/{$}"
		}
		mux.HandleFunc("GET "+path, func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, assets, "assets/"+file.Name()) })
	}
}

func (c Config) serveReady(w http.ResponseWriter, _ *http.Request) {
	if err := c.Ready(); err != nil {
		http.Error(w, "not available: "+err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "available")
	for _, problem := range c.Degraded() {
		fmt.Fprintln(w, "degraded:", problem)
	}
}

func (c Config) serveStatus(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, struct {
		wire.Status
		Transitions []health.Transition `json:"transitions"`
	}{c.Status(), c.Transitions()})
}

func writeJSON(w http.ResponseWriter, value any) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, "%s\n", wire.Encode(value))
}

func atMost(limit int, handler http.HandlerFunc) http.HandlerFunc {
	running := make(chan struct{}, limit)
	return func(w http.ResponseWriter, r *http.Request) {
		select {
		case running <- struct{}{}:
			defer func() { <-running }()
			handler(w, r)
		default:
			http.Error(w, "too many requests at once", http.StatusTooManyRequests)
		}
	}
}

// guard asks for the password by basic authentication, under any user name.
func guard(current func() string, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		password := current()
		_, given, _ := r.BasicAuth()
		want, got := sha256.Sum256([]byte(password)), sha256.Sum256([]byte(given))
		if password != "" && subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
			w.Header().Set("WWW-Authenticate", `Basic realm="holdfast", charset="UTF-8"`)
			http.Error(w, "give this node's HTTP password, with any user name", http.StatusUnauthorized)
			return
		}
		next.ServeHTTP(w, r)
	})
}
