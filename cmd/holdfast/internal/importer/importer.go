// Package importer copies streams from a running JetStream into Holdfast. It only reads the
// source, and keeps nothing of its own: a later run goes on from what the copy holds.
//
// Configurations go through Holdfast's JetStream API, which therefore decides what can be
// carried. Messages go through the import operations, which keep their seqs and times.
package importer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// followPause is the least time between two rounds of following.
	followPause = 200 * time.Millisecond
	// idleShare is how many times as long as a round took, less its copying, the next one waits.
	idleShare = 4
)

// Config is what Run needs.
type Config struct {
	Source *nats.Conn
	Target request.Caller
	// Streams is empty for all.
	Streams []string
	// Follow goes on copying until the context ends, and then makes a last round.
	Follow bool
	// Note is told, once each, what is not carried or needs the operator's care.
	Note func(text string)
	// Progress is told often how far the work has come.
	Progress func(text string)
}

// Result is what became of one stream.
type Result struct {
	Stream string `json:"stream"`
	// Messages counts all that the copy was checked to hold, and Copied those that this run brought.
	Messages  uint64 `json:"messages"`
	Copied    uint64 `json:"copied"`
	LastSeq   uint64 `json:"last_seq"`
	Consumers int    `json:"consumers"`
	// Notes has all that Config.Note was told of the stream.
	Notes []string `json:"notes,omitempty"`
	// Error says why the stream, or a consumer of it, is not carried.
	Error string `json:"error,omitempty"`
}

// importer is one run.
type importer struct {
	config  Config
	sides   sides
	streams []*stream
}

// sides is how the source and the copy are reached.
type sides struct {
	source, target api
	admin          request.Caller
	// shared is set if a message that is published to one side reaches the other too.
	shared bool
}

// Run copies the streams. One that fails stops no other, and its Result says why. The error is
// for the run as a whole.
func Run(ctx context.Context, config Config) ([]Result, error) {
	target := config.Target
	im := &importer{config: config, sides: sides{
		source: api{conn: config.Source, root: "$JS.API.", whose: "the source", patience: target.Patience},
		target: api{conn: target.Conn, whose: "Holdfast's JetStream API", patience: target.Patience},
		admin:  target,
	}}
	if err := im.prepare(ctx); err != nil {
		return nil, err
	}
	// Nothing is copied until all that cannot be has been named.
	im.each(ctx, (*stream).prepare)
	im.each(ctx, (*stream).catchUp)
	if err := ctx.Err(); err != nil {
		return nil, fmt.Errorf("%w; run the import again, and it goes on from where it was", err)
	}
	if config.Follow {
		im.follow(ctx)
		ctx = context.WithoutCancel(ctx)
		if err := im.findStreams(ctx); err != nil {
			config.Note("cannot look for new streams: " + err.Error())
		}
		im.each(ctx, (*stream).catchUp)
	}
	im.each(ctx, (*stream).finish)
	results := make([]Result, len(im.streams))
	for i, s := range im.streams {
		results[i] = s.result()
	}
	return results, ctx.Err()
}

func (im *importer) prepare(ctx context.Context) (err error) {
	status, err := request.Call[wire.Status](ctx, im.sides.admin, wire.OpStatus, nil)
	if err != nil {
		return err
	}
	if im.sides.target.root = status.JetStream; status.JetStream == "" {
		return fmt.Errorf("node %s does not serve JetStream's API, which the import needs; start the nodes with --jetstream, or on an existing NATS with --leaf-url", status.Node)
	}
	if err := im.sides.target.change(ctx, "INFO", nil); err != nil {
		return err
	}
	if err := im.sides.source.change(ctx, "INFO", nil); err != nil {
		return fmt.Errorf("%w; --from must name a NATS server that has JetStream for this user's account", err)
	}
	im.sides.shared, err = reaches(ctx, im.sides.admin.Conn, im.config.Source)
	if err != nil {
		return err
	}
	im.add(im.config.Streams)
	return im.findStreams(ctx)
}

// reaches reports whether a request on one connection comes to a subscriber on the other.
func reaches(ctx context.Context, from, to *nats.Conn) (bool, error) {
	sub, err := to.Subscribe(to.NewInbox(), func(m *nats.Msg) { _ = m.Respond(nil) }) // a failure shows as silence
	if err != nil {
		return false, err
	}
	defer request.Unsubscribe(sub)
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = to.FlushWithContext(ctx)
	// Interest takes a moment to cross a cluster.
	for range 10 {
		if _, err := from.RequestWithContext(ctx, sub.Subject, nil); !errors.Is(err, nats.ErrNoResponders) {
			return err == nil || from.ConnectedServerId() == to.ConnectedServerId() && errors.Is(err, context.DeadlineExceeded), nil
		}
		pause(ctx, 10*time.Millisecond)
	}
	return false, nil
}

// findStreams adds those that the source has, unless some were named.
func (im *importer) findStreams(ctx context.Context) error {
	if len(im.config.Streams) > 0 {
		return nil
	}
	names, err := im.sides.source.streamNames(ctx)
	im.add(names)
	return err
}

func (im *importer) add(names []string) {
	known := map[string]bool{}
	for _, s := range im.streams {
		known[s.name] = true
	}
	for _, name := range names {
		if !known[name] {
			known[name] = true
			im.streams = append(im.streams, newStream(name, im.sides, im.config.Note, im.config.Progress))
		}
	}
}

// each does a step for the streams that have not failed.
func (im *importer) each(ctx context.Context, step func(*stream, context.Context) error) {
	for _, s := range im.streams {
		if s.failure == nil && ctx.Err() == nil {
			if err := step(s, ctx); err != nil && ctx.Err() == nil {
				s.fail(err)
			}
		}
	}
}

// follow makes rounds until the context ends, or every stream has failed. It outlasts an outage of either side.
func (im *importer) follow(ctx context.Context) {
	working := func(s *stream) bool { return s.failure == nil }
	for ctx.Err() == nil && (len(im.streams) == 0 || slices.ContainsFunc(im.streams, working)) {
		began := time.Now()
		var copied uint64
		var copying time.Duration
		trouble := im.findStreams(ctx)
		im.each(ctx, func(s *stream, ctx context.Context) error {
			copying -= s.copying
			err := s.catchUp(ctx)
			copied, copying = copied+s.copied, copying+s.copying
			if s.mayPass(err) {
				trouble, err = fmt.Errorf("stream %s: %w", s.name, err), nil
			}
			return err
		})
		switch {
		case ctx.Err() != nil:
		case trouble != nil:
			im.config.Progress(fmt.Sprintf("Not caught up, and trying again: %v", trouble))
		default:
			im.config.Progress(fmt.Sprintf("Following, with %d copied. To cut over, stop the source's clients and then press Ctrl-C.", copied))
		}
		pause(ctx, min(max(followPause, idleShare*(time.Since(began)-copying)), im.sides.admin.Patience))
	}
}

// mayPass reports whether a round that ended with err is worth making again. A JetStream that is
// stopping says that it has no such stream, so its refusals count only once they have lasted.
func (s *stream) mayPass(err error) bool {
	if !refused(err) {
		s.refusedSince = time.Time{}
		return errors.Is(err, errSilent) || request.Transient(err)
	}
	if s.refusedSince.IsZero() {
		s.refusedSince = time.Now()
	}
	return time.Since(s.refusedSince) < s.sides.admin.Patience
}
