package jsapi

import (
	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/broker/internal/engine"
)

// consumerAPI serves the calls on consumers.
type consumerAPI struct {
	config  Config
	roots   roots
	replies *replier
}

func newConsumerAPI(config Config, roots roots, replies *replier) *consumerAPI {
	return &consumerAPI{config: config, roots: roots, replies: replies}
}

func (a *consumerAPI) routes() []route { return nil }

func (a *consumerAPI) listen(*engine.Primary) engine.Listener {
	return newQueueSubscriptions(a.config.Conn, nil, func(*catalog.Listing) []string { return nil })
}
