package natsapi

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/holdfast/holdfast/broker/internal/catalog"
	"github.com/holdfast/holdfast/internal/natsconn"
	"github.com/holdfast/holdfast/internal/timing"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	streamListSubject = "$JS.API.STREAM.LIST"
	// ownGroup starts the raft_group of a queue that Holdfast itself lists as a stream.
	ownGroup       = "holdfast-"
	streamPatience = time.Second
	// Every streamInterval a node asks about its prefix, the subjects on which it has found a stream,
	// and the next streamStride of those that queues capture.
	streamInterval = 5 * time.Second
	streamStride   = 32
	// maxOverlaps is how many findings are kept. Further ones wait until one of those is mended.
	maxOverlaps = 32
	// deniedInterval is how long a node that may not ask refrains, since NATS logs each try.
	deniedInterval = 10 * time.Minute
)

var errNoJetStream = errors.New("there is no JetStream to ask")

// streamWatch looks for JetStream streams on Holdfast's subjects. Such a stream answers a put too,
// and its answer looks like Holdfast's, so a producer could count a message as queued that is not.
type streamWatch struct {
	conn      *natsconn.Conn
	prefix    wire.Prefix
	directory func() *catalog.Directory
	log       *slog.Logger
	// possible is false on the embedded server, which has no JetStream.
	possible bool

	mu sync.Mutex
	// overlaps has the name of the stream on each subject that has one.
	overlaps    map[watchedSubject]string
	deniedUntil time.Time
}

// watchedSubject is a pattern that a queue captures, or with no queue all that are under the prefix.
type watchedSubject struct{ queue, pattern string }

// streamOn returns the name of a stream that acknowledges messages of the pattern, or "".
func (w *streamWatch) streamOn(ctx context.Context, pattern string) (string, error) {
	if !w.mayAsk() {
		return "", errNoJetStream
	}
	ctx, cancel := context.WithTimeout(ctx, streamPatience)
	defer cancel()
	reply, err := w.conn.RequestWithContext(ctx, streamListSubject, wire.Encode(map[string]string{"subject": pattern}))
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		w.denied()
		return "", errNoJetStream
	case errors.Is(err, nats.ErrNoResponders):
		return "", errNoJetStream
	case err != nil:
		return "", err
	}
	return acknowledgingStream(reply.Data)
}

func acknowledgingStream(reply []byte) (string, error) {
	var list struct {
		Error   *struct{ Description string }
		Streams []struct {
			Config struct {
				Name  string
				NoAck bool `json:"no_ack"`
			}
			Cluster struct {
				Group string `json:"raft_group"`
			}
		}
	}
	if err := json.Unmarshal(reply, &list); err != nil {
		return "", err
	}
	if list.Error != nil {
		return "", fmt.Errorf("%w: %s", errNoJetStream, list.Error.Description)
	}
	for _, stream := range list.Streams {
		if !stream.Config.NoAck && !strings.HasPrefix(stream.Cluster.Group, ownGroup) {
			return stream.Config.Name, nil
		}
	}
	return "", nil
}

func (w *streamWatch) mayAsk() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.possible && time.Now().After(w.deniedUntil)
}

func (w *streamWatch) denied() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.deniedUntil.IsZero() {
		w.log.Info("cannot look for JetStream streams on the queues' subjects, since the node's NATS user may not publish to " + streamListSubject)
	}
	w.deniedUntil = time.Now().Add(deniedInterval)
}

// admit refuses a subject that a queue does not capture yet, if a stream is known to be on it.
func (w *streamWatch) admit(ctx context.Context, queue string, given wire.Settings) error {
	// The engine refuses bad settings.
	if given.Subjects == nil || given.Validate(w.prefix) != nil {
		return nil
	}
	for _, pattern := range *given.Subjects {
		if w.inUse(watchedSubject{queue, pattern}) {
			continue
		}
		stream, err := w.streamOn(ctx, pattern)
		if err != nil {
			return nil // run finds it later, if it can be found
		}
		if stream != "" {
			return wire.Errorf(wire.CodeSubjectOverlap, "%s", describeOverlap(watchedSubject{queue, pattern}, stream))
		}
	}
	return nil
}

func describeOverlap(subject watchedSubject, stream string) string {
	whose := "Holdfast's own subjects"
	if subject.queue != "" {
		whose = fmt.Sprintf("a subject of queue %q", subject.queue)
	}
	return fmt.Sprintf("the JetStream stream %q overlaps %s, %s, and would acknowledge puts in Holdfast's place; change the subjects of one, or give the stream no_ack",
		stream, subject.pattern, whose)
}

func (w *streamWatch) inUse(subject watchedSubject) bool {
	q := w.directory().Get(subject.queue)
	return subject.queue == "" || q != nil && slices.Contains(q.Subjects, subject.pattern)
}

// run finds the streams that were made after the queues.
func (w *streamWatch) run(ctx context.Context) {
	ticker := timing.NewTicker(streamInterval)
	defer ticker.Stop()
	// ahead is what is left of one pass over the captured subjects.
	var ahead []watchedSubject
	for w.possible {
		if w.look(ctx, watchedSubject{pattern: string(w.prefix) + ".>"}) {
			if len(ahead) == 0 {
				ahead = capturedSubjects(w.directory())
			}
			count := min(len(ahead), streamStride)
			w.look(ctx, slices.AppendSeq(slices.Clone(ahead[:count]), maps.Keys(w.found()))...)
			ahead = ahead[count:]
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return
		}
	}
}

func capturedSubjects(d *catalog.Directory) (subjects []watchedSubject) {
	for q := range d.All() {
		for _, pattern := range q.Subjects {
			subjects = append(subjects, watchedSubject{q.Name, pattern})
		}
	}
	return subjects
}

// look reports whether JetStream answered.
func (w *streamWatch) look(ctx context.Context, subjects ...watchedSubject) bool {
	for _, subject := range subjects {
		stream, err := w.streamOn(ctx, subject.pattern)
		if errors.Is(err, errNoJetStream) {
			w.mu.Lock()
			clear(w.overlaps)
			w.mu.Unlock()
		}
		if err != nil {
			return false
		}
		w.note(subject, stream)
	}
	return true
}

func (w *streamWatch) note(subject watchedSubject, stream string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch known := w.overlaps[subject]; {
	case stream == "" || !w.inUse(subject):
		delete(w.overlaps, subject)
	case stream != known && (known != "" || len(w.overlaps) < maxOverlaps):
		w.overlaps[subject] = stream
		w.log.Warn(describeOverlap(subject, stream))
	}
}

func (w *streamWatch) found() map[watchedSubject]string {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.overlaps, func(subject watchedSubject, _ string) bool { return !w.inUse(subject) })
	return maps.Clone(w.overlaps)
}

// problems returns a sentence for each of the first few findings.
func (w *streamWatch) problems() (problems []string) {
	for subject, stream := range w.found() {
		problems = append(problems, describeOverlap(subject, stream))
	}
	slices.Sort(problems)
	if more := len(problems) - maxNamed; more > 0 {
		return append(problems[:maxNamed], fmt.Sprintf("JetStream streams overlap at least %d more subjects", more))
	}
	return problems
}
