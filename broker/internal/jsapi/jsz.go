package jsapi

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/internal/plainjson"
)

// jszPatience is how long /jsz waits for one stream. KEDA waits three seconds for the whole page,
// and a partition with no primary must not fail the scalers of the others.
const jszPatience = 2 * time.Second

// jszPage serves /jsz, as NATS's monitoring port does. It shows the whole cluster as one server
// with no meta_cluster, so that KEDA does not search the other nodes for a consumer's leader.
type jszPage struct {
	config    Config
	streams   *streamAPI
	consumers *consumerAPI

	// turn has one place. It guards last, which answers the equal requests that waited for it.
	turn places
	last struct {
		query jszQuery
		body  []byte
		made  time.Time
	}
}

// jszQuery says what the page shows.
type jszQuery struct {
	// account is the name to show the one account under, or empty for only the totals.
	account                    string
	streams, consumers, config bool
}

// parseJszQuery has each level of detail imply those above it, as NATS does.
func parseJszQuery(values url.Values) (q jszQuery, err error) {
	var accounts bool
	for name, flag := range map[string]*bool{"accounts": &accounts, "streams": &q.streams, "consumers": &q.consumers, "config": &q.config} {
		if *flag, err = strconv.ParseBool(cmp.Or(values.Get(name), "false")); err != nil {
			return q, fmt.Errorf("%s is %.40q, and must be true or false", name, values.Get(name))
		}
	}
	q.streams = q.streams || q.consumers
	if q.account = values.Get("acc"); accounts || q.streams {
		q.account = cmp.Or(q.account, server.DEFAULT_GLOBAL_ACCOUNT)
	}
	return q, nil
}

func (p *jszPage) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if view, _ := p.config.Ledger.Watch(); view.Level <= cluster.Level1 {
		http.Error(w, errLevel1.Description, http.StatusNotFound)
		return
	}
	query, err := parseJszQuery(r.URL.Query())
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	body, err := p.body(r.Context(), query)
	if err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_, _ = w.Write(body) // the client has gone
}

func (p *jszPage) body(ctx context.Context, query jszQuery) ([]byte, error) {
	asked := time.Now()
	if !p.turn.take(ctx) {
		return nil, ctx.Err()
	}
	defer p.turn.release()
	if p.last.query == query && p.last.made.After(asked) {
		return p.last.body, nil
	}
	streams, err := p.describeAll(ctx, query)
	if err != nil {
		return nil, err
	}
	p.last.query, p.last.body, p.last.made = query, plainjson.Encode(p.summarize(streams, query)), time.Now()
	return p.last.body, nil
}

func (p *jszPage) summarize(streams []server.StreamDetail, query jszQuery) *server.JSInfo {
	info := &server.JSInfo{ID: string(p.config.Node), Now: time.Now().UTC(), Streams: len(streams), Total: 1}
	for _, s := range streams {
		info.Consumers += s.State.Consumers
		info.Messages += s.State.Msgs
		info.Bytes += s.State.Bytes
	}
	info.JetStreamStats = server.JetStreamStats{Store: info.Bytes, Accounts: 1, API: server.JetStreamAPIStats{Level: apiLevel}}
	if query.account != "" {
		info.AccountDetails = []*server.AccountDetail{{Name: query.account, Id: query.account, JetStreamStats: info.JetStreamStats}}
	}
	if query.streams {
		info.AccountDetails[0].Streams = streams
	}
	return info
}

// describeAll leaves out a stream that it cannot describe in full. KEDA then keeps the workers that
// it has, where a stream without its consumer would have some versions scale to its last sequence number.
func (p *jszPage) describeAll(ctx context.Context, query jszQuery) ([]server.StreamDetail, error) {
	limited, cancel := context.WithTimeout(ctx, jszPatience)
	defer cancel()
	queues, err := p.streams.matching(limited, "")
	if err != nil {
		return nil, err
	}
	byPartition := map[cluster.PartitionID][]int{}
	for i, q := range queues {
		byPartition[q.Partition] = append(byPartition[q.Partition], i)
	}
	streams := make([]server.StreamDetail, len(queues))
	var asking sync.WaitGroup
	for _, indexes := range byPartition {
		asking.Go(func() {
			// Once one stream has taken too long, the partition's others are not waited for.
			ctx, giveUp := context.WithCancel(ctx)
			defer giveUp()
			for some := range slices.Chunk(indexes, listWidth) {
				slow := time.AfterFunc(jszPatience, giveUp)
				var together sync.WaitGroup
				for _, i := range some {
					together.Go(func() { streams[i], _ = p.describe(ctx, queues[i], query) })
				}
				if together.Wait(); !slow.Stop() {
					return
				}
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(streams, func(s server.StreamDetail) bool { return s.Name == "" }), ctx.Err()
}

func (p *jszPage) describe(ctx context.Context, q *catalog.Listing, query jszQuery) (server.StreamDetail, error) {
	info, _, err := p.streams.describe(ctx, q.Name, engine.ContentsRequest{})
	if err != nil {
		return server.StreamDetail{}, err
	}
	stream := server.StreamDetail{Name: q.Name, Created: info.Created, Cluster: info.Cluster, Config: &info.Config, State: info.State}
	if query.consumers && info.State.Consumers > 0 {
		if stream.Consumer, err = p.consumers.infos(ctx, q.Name); err != nil {
			return server.StreamDetail{}, err
		}
	}
	if !query.config {
		stream.Config = nil
		for _, consumer := range stream.Consumer {
			consumer.Config = nil
		}
	}
	return stream, nil
}
