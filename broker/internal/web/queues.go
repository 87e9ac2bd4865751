package web

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/broker/internal/queue"
	"github.com/holdfast/holdfast/internal/refusal"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	queuesPerList = 50
	queuesTimeout = 3 * time.Second
	// maxQueueRequests bounds, for each route about queues, the work that is asked of the primaries.
	maxQueueRequests = 8
)

// Engine is what the page needs of an *engine.Engine. None of it reads a message.
type Engine interface {
	ListKnown(context.Context) ([]engine.ListedQueue, error)
	InfoOf(ctx context.Context, name string, choice queue.GroupChoice) (engine.Info, error)
	Deaths(ctx context.Context, name string) (queue.Deaths, error)
}

// queueRoutes answers the requests about queues.
type queueRoutes struct {
	list      func(context.Context, wire.ListRequest) (wire.QueueList, error)
	engine    Engine
	overviews *overviews
}

func (q queueRoutes) register(mux *http.ServeMux) {
	mux.Handle("GET /queues.json", atMost(maxQueueRequests, q.serveList))
	mux.Handle("GET /page/queues.json", atMost(maxQueueRequests, q.serveSearch))
	mux.Handle("GET /page/queue.json", atMost(maxQueueRequests, q.serveDetail))
}

func (q queueRoutes) serveList(w http.ResponseWriter, r *http.Request) {
	ctx, cancel := context.WithTimeout(r.Context(), queuesTimeout)
	defer cancel()
	list, err := q.list(ctx, wire.ListRequest{After: r.URL.Query().Get("after"), Limit: queuesPerList})
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	writeJSON(w, list)
}

func wantedAtOnce(r *http.Request) bool { return r.URL.Query().Has("at_once") }

func (q queueRoutes) serveSearch(w http.ResponseWriter, r *http.Request) {
	asked, err := parseSearch(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	o, err := q.overviews.get(r.Context(), wantedAtOnce(r))
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	writeJSON(w, asked.in(o))
}

// detail is all that the page shows of one queue.
type detail struct {
	Now   time.Time `json:"now"`
	Queue *row      `json:"queue"`
	// Groups has the first of them. It is left out if the primary did not answer.
	Groups []engine.GroupInfo `json:"groups,omitzero"`
	// Deaths is nil then too, and at feature level 1 unless this node is the primary.
	Deaths *queue.Deaths `json:"deaths,omitempty"`
}

func (q queueRoutes) serveDetail(w http.ResponseWriter, r *http.Request) {
	d, err := q.detail(r.Context(), r.URL.Query().Get("name"), wantedAtOnce(r))
	switch {
	case errors.Is(err, refusal.NoQueue):
		http.Error(w, err.Error(), http.StatusNotFound)
	case err != nil:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	default:
		d.Now = time.Now()
		writeJSON(w, d)
	}
}

func (q queueRoutes) detail(ctx context.Context, name string, atOnce bool) (detail, error) {
	o, err := q.overviews.get(ctx, atOnce)
	if err != nil {
		return detail{}, err
	}
	d := detail{Queue: o.find(name)}
	switch {
	case d.Queue == nil:
		return d, refusal.NoSuchQueue(name)
	case d.Queue.silent():
		return d, nil
	}
	ctx, cancel := context.WithTimeout(ctx, queuesTimeout)
	defer cancel()
	if deaths, err := q.engine.Deaths(ctx, name); err == nil {
		d.Deaths = &deaths
	}
	info, err := q.engine.InfoOf(ctx, name, queue.GroupChoice{Limit: catalog.FewGroups})
	if errors.Is(err, refusal.NoQueue) {
		return d, err
	}
	if err == nil {
		d.Groups = append([]engine.GroupInfo{}, info.Groups...)
	}
	return d, nil
}
