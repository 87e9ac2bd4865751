package importer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

// stream is the import of one.
type stream struct {
	name           string
	sides          sides
	tell, progress func(string)

	// source is the stream as the latest round found it.
	source streamInfo
	// origin is when the stream was created that the copy is known to be of, or zero before there is
	// a copy. last is the seq that the copy has reached.
	origin time.Time
	last   uint64
	// applied is the configuration that the copy was last given.
	applied []byte
	sealed  bool
	// matched is the source's state when the copy last had no message that the source lacked.
	matched   streamState
	consumers map[string]*consumer

	copied, held uint64
	copying      time.Duration
	notes        []string
	failure      error
	// refusedSince is when the rounds began to be refused, or zero if the latest was not.
	refusedSince time.Time
}

func newStream(name string, sides sides, tell, progress func(string)) *stream {
	return &stream{name: name, sides: sides, tell: tell, progress: progress, consumers: map[string]*consumer{}}
}

// maxNotes bounds what is said of one stream.
const maxNotes = 100

func (s *stream) note(format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if len(s.notes) == maxNotes {
		text = "there is more to note, which is left out"
	}
	if len(s.notes) <= maxNotes && !slices.Contains(s.notes, text) {
		s.notes = append(s.notes, text)
		s.tell("Stream " + s.name + ": " + text)
	}
}

func (s *stream) fail(err error) {
	s.failure = err
	s.tell(fmt.Sprintf("Stream %s is not carried: %v", s.name, err))
}

func (s *stream) result() Result {
	r := Result{Stream: s.name, Messages: s.held, Copied: s.copied, LastSeq: s.last, Notes: s.notes}
	var refused []string
	for name, c := range s.consumers {
		if c.refused {
			refused = append(refused, name)
		} else {
			r.Consumers++
		}
	}
	slices.Sort(refused)
	switch {
	case s.failure != nil:
		r.Error = s.failure.Error()
	case len(refused) > 0:
		r.Error = "these consumers are not carried: " + strings.Join(refused, ", ")
	}
	return r
}

// prepare makes the copy ready for the messages that the source has now. Those that it has
// removed go first, so that the copy's limits never remove one that the source keeps. The
// consumers come next, since on an interest stream only they keep a message.
func (s *stream) prepare(ctx context.Context) (err error) {
	if err := wire.CheckQueueName(s.name); err != nil {
		return err
	}
	s.source, err = s.sides.source.streamInfo(ctx, s.name)
	switch {
	case hasCode(err, codeNoStream):
		return &apiError{codeNoStream, "the source has no such stream"}
	case err != nil:
		return err
	case s.source.Cluster != nil && strings.HasPrefix(s.source.Cluster.RaftGroup, "holdfast-") && s.sides.shared:
		return errors.New("it is Holdfast's already")
	}
	if s.origin.IsZero() || !s.origin.Equal(s.source.Created) {
		if err := s.begin(ctx); err != nil {
			return err
		}
	}
	if s.source.State.LastSeq < s.last {
		return fmt.Errorf("the copy has reached seq %d, and the source only %d; %s", s.last, s.source.State.LastSeq, startOver)
	}
	if now := s.source.State; s.last > 0 && (s.matched.LastSeq == 0 || now.Messages-s.matched.Messages != now.LastSeq-s.matched.LastSeq) {
		if _, err := s.match(ctx); err != nil {
			return err
		}
	}
	s.matched = s.source.State
	if err := s.configure(ctx, s.sealed); err != nil {
		return err
	}
	return s.copyConsumers(ctx)
}

const startOver = "to import it afresh, delete the copy first"

// catchUp is one round: it brings the copy to where the source was when it began.
func (s *stream) catchUp(ctx context.Context) error {
	if err := s.prepare(ctx); err != nil {
		return err
	}
	if err := s.copyMessages(ctx); err != nil {
		return err
	}
	return s.placeConsumers(ctx)
}

// finish checks the copy, and lets it fire schedules and put markers.
func (s *stream) finish(ctx context.Context) error {
	s.progress("Checking " + s.name)
	if err := s.check(ctx); err != nil {
		return err
	}
	if s.source.State.LastSeq > s.last {
		s.note("the source has taken more messages meanwhile; stop its publishers and run the import again, or use --follow")
	}
	if _, err := request.Call[wire.Done](ctx, s.sides.admin, wire.OpImportFinish, nil, s.name); err != nil {
		return err
	}
	return s.configure(ctx, field[bool](s.source.Config, "sealed"))
}

// begin makes the copy, or finds that the one there is can be continued.
func (s *stream) begin(ctx context.Context) error {
	s.noteDifferences()
	existing, err := s.sides.target.streamInfo(ctx, s.name)
	if hasCode(err, codeNoStream) {
		wanted := s.wanted(false)
		err = explainRefusal(s.sides.target.change(ctx, "STREAM.CREATE."+s.name, wanted))
		s.applied = wire.Encode(wanted)
	}
	if err != nil {
		return err
	}
	s.sealed = field[bool](existing.Config, "sealed")
	if err := s.checkOrigin(ctx, existing.State); err != nil {
		return err
	}
	if err := s.store(ctx, &wire.ImportPage{}); err != nil {
		return err
	}
	s.origin = s.source.Created
	return nil
}

// checkOrigin refuses to continue the copy of another stream that had the same name.
func (s *stream) checkOrigin(ctx context.Context, copied streamState) error {
	if copied.Messages == 0 {
		return nil
	}
	theirs, err := s.sides.source.get(ctx, s.name, getRequest{Seq: copied.LastSeq})
	if err != nil {
		return err
	}
	ours, err := s.sides.target.get(ctx, s.name, getRequest{Seq: copied.LastSeq})
	differs := s.source.Created.After(copied.LastTime)
	if theirs.Seq != 0 && ours.Seq != 0 {
		differs = theirs.Time != ours.Time
	}
	if err == nil && differs {
		err = errors.New("the queue of this name has messages that are not the source's; " + startOver)
	}
	return err
}

func (s *stream) noteDifferences() {
	c := s.source.Config
	if len(field[config](c, "placement")) > 0 {
		s.note("its placement is left out, since Holdfast places its own replicas")
	}
	if kind := field[string](c, "compression"); kind != "" && kind != "none" {
		s.note("its compression is left out, since Holdfast stores messages as they are")
	}
	if field[string](c, "persist_mode") == "async" {
		s.note("its persist_mode is left out, since Holdfast syncs every message")
	}
	if field[bool](c, "allow_msg_schedules") || field[time.Duration](c, "subject_delete_marker_ttl") > 0 {
		s.note("the copy starts to fire schedules and put markers when this run ends, and after that cannot be brought up to date; use --follow until the cut-over")
	}
	largest, room := s.sides.source.conn.MaxPayload(), s.sides.admin.Conn.MaxPayload()-wire.Headroom
	if limit := field[int64](c, "max_msg_size"); limit > 0 {
		largest = min(largest, limit)
	}
	if largest > room {
		s.note("a message may have %d bytes, and one of over %d would stop the import; raise max_payload on Holdfast's side to %d", largest, room, largest+2*wire.Headroom)
	}
	if s.sides.shared && !field[bool](c, "sealed") {
		s.note("both sides are in one NATS account, so the copy's push consumers are paused, and it has the subject %s in place of %s; change both when the source's stream is gone",
			s.standInSubject(), strings.Join(field[[]string](c, "subjects"), ", "))
	}
}

// standInSubject is one to which nobody publishes. Two streams on one subject would both answer.
func (s *stream) standInSubject() string { return "holdfast-import." + s.name }

// wanted returns the configuration for the copy.
func (s *stream) wanted(sealed bool) config {
	c := maps.Clone(s.source.Config)
	// These say only how messages are stored, so no client depends on them.
	delete(c, "placement")
	delete(c, "compression")
	delete(c, "persist_mode")
	if s.sides.shared && !field[bool](c, "sealed") {
		c["subjects"] = wire.Encode([]string{s.standInSubject()})
	}
	c["sealed"] = wire.Encode(sealed)
	return c
}

func (s *stream) configure(ctx context.Context, sealed bool) error {
	wanted := s.wanted(sealed)
	encoded := wire.Encode(wanted)
	if bytes.Equal(encoded, s.applied) {
		return nil
	}
	if err := s.sides.target.change(ctx, "STREAM.UPDATE."+s.name, wanted); err != nil {
		return explainRefusal(err)
	}
	s.applied = encoded
	return nil
}

// refused reports whether err is a side's last word on a request.
func refused(err error) bool {
	_, answered := errors.AsType[*apiError](err)
	return answered && !errors.Is(err, errSilent)
}

func explainRefusal(err error) error {
	if refused(err) {
		return fmt.Errorf("its configuration is refused: %w", err)
	}
	return err
}
