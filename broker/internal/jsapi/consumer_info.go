package jsapi

import (
	"context"
	"slices"
	"time"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/holdfast/holdfast/broker/internal/jsapi/consumerconf"
	"github.com/holdfast/holdfast/broker/internal/jsapi/delivery"
	"github.com/holdfast/holdfast/broker/internal/queue"
)

// maxConsumerPage bounds a page of a list, which has to fit in a reply from the primary too.
const maxConsumerPage = 1 << 20

// consumerPage is part of a list of a stream's consumers, in order of name.
type consumerPage[Item any] struct {
	server.ApiPaged
	Consumers []Item `json:"consumers"`
}

// fitConsumers cuts a page short where it would not fit in a reply.
func fitConsumers[Item any](s *streamConsumers, items []Item, paged server.ApiPaged) consumerPage[Item] {
	if count := fitPage(items, int(min(s.api.config.Conn.MaxPayload(), maxConsumerPage))); count < len(items) {
		items, paged.Limit = items[:count], count
	}
	return consumerPage[Item]{paged, append([]Item{}, items...)}
}

func (s *streamConsumers) allNames() []string {
	all := slices.Concat(s.host.ReaderNames(s.queue.Name), s.queue.GroupNames(s.queue.GroupCount()))
	slices.Sort(all)
	return all
}

func (s *streamConsumers) names(offset int) consumerPage[string] {
	names, paged := pageAt(s.allNames(), offset, server.JSApiNamesLimit)
	return fitConsumers(s, names, paged)
}

func (s *streamConsumers) list(ctx context.Context, offset int) (consumerPage[*server.ConsumerInfo], error) {
	names, paged := pageAt(s.allNames(), offset, server.JSApiListLimit)
	states, err := s.states(ctx, names)
	s.host.Settle(ctx)
	infos := make([]*server.ConsumerInfo, len(states))
	for i := range states {
		infos[i] = s.describe(states[i])
	}
	return fitConsumers(s, infos, paged), err
}

func (s *streamConsumers) info(ctx context.Context, name string) (*server.ConsumerInfo, error) {
	state, err := s.state(ctx, name)
	if err != nil {
		return nil, err
	}
	// The answer must not overtake the deliveries that it counts.
	s.host.Primary().AwaitSent(ctx, s.queue.ID, name)
	s.host.Settle(ctx)
	return s.describe(state), nil
}

func (s *streamConsumers) state(ctx context.Context, name string) (delivery.State, error) {
	states, err := s.states(ctx, []string{name})
	switch {
	case err != nil:
		return delivery.State{}, err
	case len(states) == 0:
		return delivery.State{}, server.NewJSConsumerNotFoundError()
	}
	return states[0], nil
}

// states returns those of the named consumers that exist, in the same order.
func (s *streamConsumers) states(ctx context.Context, names []string) (states []delivery.State, err error) {
	if err := s.host.Drain(ctx); err != nil {
		return nil, err
	}
	groups, err := s.groupStates(ctx, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return s.queue.Group(name) == nil }))
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if state, found := groups[name]; found {
			states = append(states, state)
		} else if r, found := s.host.Reader(s.queue.Name, name); found {
			if state, err = r.State(ctx); err != nil {
				return nil, err
			}
			states = append(states, state)
		}
	}
	return states, nil
}

func (s *streamConsumers) groupStates(ctx context.Context, names []string) (map[string]delivery.State, error) {
	if len(names) == 0 {
		return nil, nil
	}
	spec, err := s.queue.Spec()
	if err != nil {
		return nil, err
	}
	all, err := s.host.Primary().Progress(ctx, s.queue.ID, names...)
	states := make(map[string]delivery.State, len(all))
	for _, progress := range all {
		g := s.queue.Group(progress.Group)
		config, err := consumerconf.Describe(g, spec.Settings.Policy)
		if err != nil {
			return nil, err
		}
		states[g.Name] = delivery.State{Config: &config, Created: consumerconf.Created(g), Progress: progress}
	}
	return states, err
}

// describe words a consumer's state. Who waits for it is as of the Host's last Settle.
func (s *streamConsumers) describe(state delivery.State) *server.ConsumerInfo {
	config, now := *state.Config, time.Now().UTC()
	config.Metadata = withServerMetadata(config.Metadata)
	presence := s.host.Presence(s.queue.Name, config.Name)
	info := &server.ConsumerInfo{
		Stream: s.queue.Name, Name: config.Name, Created: state.Created, Config: &config, TimeStamp: now,
		Delivered:     server.SequenceInfo{Consumer: state.Delivered, Stream: uint64(state.DeliveredSeq), Last: timeOrNil(state.LastDelivery)},
		AckFloor:      server.SequenceInfo{Consumer: state.FloorNumber, Stream: uint64(state.FloorSeq), Last: timeOrNil(state.LastConfirm)},
		NumAckPending: int(state.Unconfirmed), NumPending: state.Pending, NumWaiting: presence.Pulls, PushBound: presence.Bound,
		Cluster: clusterInfo(s.api.config.Ledger, s.queue.Partition),
	}
	if config.MaxDeliver != 1 {
		info.NumRedelivered = int(state.Redelivered)
	}
	info.PauseRemaining = max(consumerconf.PausedUntil(&config).Sub(now), 0)
	g := s.queue.Group(config.Name)
	info.Paused = info.PauseRemaining > 0 || g != nil && g.Paused
	return info
}

func timeOrNil(i queue.Instant) *time.Time {
	if i == 0 {
		return nil
	}
	return new(i.Time())
}
