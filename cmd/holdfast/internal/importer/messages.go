package importer

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/holdfast/holdfast/internal/request"
	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// pageBytes is about how large a page grows, unless one message is larger.
	pageBytes = 512 << 10
	// messageOverhead is more than a page takes for a message, besides its subject, headers and body.
	messageOverhead = 40
	// The source is asked to list its deleted seqs only if they are at most maxDeleted, and at most
	// deletedPerMessage for each message. Otherwise it costs less to read the messages.
	maxDeleted        = 2_000_000
	deletedPerMessage = 100
	// clockSlack is how far the two sides may disagree on when a message expires.
	clockSlack = 5 * time.Second
)

// copyMessages brings those that the source had when the round began.
func (s *stream) copyMessages(ctx context.Context) error {
	defer func(began time.Time) { s.copying += time.Since(began) }(time.Now())
	first, through := max(s.last+1, s.source.State.FirstSeq), s.source.State.LastSeq
	page, room := wire.ImportPage{After: s.last}, min(pageBytes, int(s.sides.admin.Conn.MaxPayload()))-messageOverhead
	size := 0
	err := s.sides.source.scan(ctx, s.name, first-1, through, func(m wire.ImportedMessage) error {
		takes := messageOverhead + len(m.Subject) + len(m.Headers) + len(m.Body)
		if len(page.Messages) == wire.MaxImportMessages || size > 0 && size+takes > room {
			if err := s.store(ctx, &page); err != nil {
				return err
			}
			s.progress(fmt.Sprintf("Copying %s: %d%%, at seq %d of %d", s.name, 100*(s.last-first+1)/(through-first+1), s.last, through))
			page, size = wire.ImportPage{After: page.Through, Messages: page.Messages[:0]}, 0
		}
		page.Messages, page.Through, size = append(page.Messages, m), m.Seq, size+takes
		return nil
	})
	if err != nil || through <= page.After {
		return err
	}
	page.Through = through
	return s.store(ctx, &page)
}

// store sends a page, and compares its messages with what was read back from the log.
func (s *stream) store(ctx context.Context, page *wire.ImportPage) error {
	var receipt wire.ImportReceipt
	data, err := s.sides.admin.Exchange(ctx, wire.OpImportPage, page.Append(nil), s.name)
	if err == nil {
		err = wire.DecodeReply(data, &receipt)
	}
	switch {
	case err != nil && len(page.Messages) == 1:
		return fmt.Errorf("message %d: %w", page.Messages[0].Seq, err)
	case err != nil:
		return err
	case len(receipt.Sums) != len(page.Messages) || receipt.LastSeq < page.Through:
		return fmt.Errorf("the receipt for the messages through %d does not cover them", page.Through)
	}
	for i, sum := range receipt.Sums {
		if m := &page.Messages[i]; sum != 0 && sum != m.Sum() {
			return fmt.Errorf("message %d, as it was read back, is not the source's; %s", m.Seq, startOver)
		}
	}
	s.last, s.copied = receipt.LastSeq, s.copied+uint64(len(page.Messages))
	return nil
}

// comparison is how the copy differs from the source, as far as it has come.
type comparison struct {
	wire.ImportMatched
	// theirs counts the source's messages.
	theirs uint64
}

// match removes from the copy what the source no longer has. It may refresh s.source.
func (s *stream) match(ctx context.Context) (c comparison, err error) {
	runs, err := s.sourceRuns(ctx)
	if err != nil {
		return c, err
	}
	for after, through := uint64(0), min(s.last, s.source.State.LastSeq); after < through; {
		asked := wire.ImportMatch{After: after, Through: through, Runs: runs[:min(len(runs), wire.MaxImportRuns)]}
		runs = runs[len(asked.Runs):]
		if len(runs) > 0 {
			asked.Through = runs[0][0] - 1
		}
		reply, err := request.Call[wire.ImportMatched](ctx, s.sides.admin, wire.OpImportMatch, asked, s.name)
		if err != nil {
			return c, err
		}
		for _, run := range asked.Runs {
			c.theirs += run[1] - run[0] + 1
		}
		if reply.Lacking > 0 {
			c.Lacking, c.LastLacking = c.Lacking+reply.Lacking, reply.LastLacking
		}
		after = asked.Through
	}
	return c, nil
}

// runs holds the first and last seq of each run of messages.
type runs [][2]uint64

func (r *runs) add(first, last uint64) {
	switch n := len(*r); {
	case first > last:
	case n > 0 && (*r)[n-1][1]+1 == first:
		(*r)[n-1][1] = last
	default:
		*r = append(*r, [2]uint64{first, last})
	}
}

// sourceRuns returns the messages that the source has, as far as the copy has come.
func (s *stream) sourceRuns(ctx context.Context) (kept runs, err error) {
	if deleted := s.source.State.NumDeleted; deleted > 0 && deleted <= min(maxDeleted, deletedPerMessage*s.source.State.Messages) {
		s.source, err = s.sides.source.streamInfoWithDeleted(ctx, s.name)
		if err != nil {
			return nil, err
		}
	}
	state := s.source.State
	s.source.State.Deleted = nil
	first, through := max(state.FirstSeq, 1), min(s.last, state.LastSeq)
	switch {
	case state.Messages == 0:
		return nil, nil
	case state.Messages+uint64(len(state.Deleted)) != state.LastSeq-first+1:
		err = s.sides.source.scan(ctx, s.name, first-1, through, func(m wire.ImportedMessage) error {
			kept.add(m.Seq, m.Seq)
			return nil
		})
		return kept, err
	}
	slices.Sort(state.Deleted)
	for _, gap := range state.Deleted {
		kept.add(first, min(gap-1, through))
		first = gap + 1
	}
	kept.add(first, through)
	return kept, nil
}

// check finds that the copy holds the same seqs as the source. What each holds was checked as it was stored.
func (s *stream) check(ctx context.Context) (err error) {
	s.source, err = s.sides.source.streamInfo(ctx, s.name)
	if err != nil {
		return err
	}
	c, err := s.match(ctx)
	if err != nil {
		return err
	}
	s.held = c.theirs - c.Lacking
	for _, seq := range c.LastLacking {
		m, err := s.sides.source.get(ctx, s.name, getRequest{Seq: seq})
		switch {
		case err != nil:
			return err
		case m.Seq == 0 || s.hasExpired(m):
		case !s.mustKeep(m):
			s.note("the copy does not keep %d of the source's messages, since none of its consumers still owes them", c.Lacking)
		default:
			return fmt.Errorf("the copy lacks %d of the source's messages, such as seq %d; %s", c.Lacking, seq, startOver)
		}
	}
	return nil
}

// mustKeep reports whether the copy's retention keeps one of the source's messages.
func (s *stream) mustKeep(m wire.ImportedMessage) bool {
	var owed, mayBeConfirmed bool
	for _, c := range s.consumers {
		if !c.refused && c.matches(string(m.Subject)) {
			owed, mayBeConfirmed = owed || !c.inUse && c.isBefore(m), mayBeConfirmed || c.inUse
		}
	}
	switch field[string](s.source.Config, "retention") {
	case "interest":
		return owed
	case "workqueue":
		return !mayBeConfirmed
	}
	return true
}

func (s *stream) hasExpired(m wire.ImportedMessage) bool {
	age := time.Since(time.Unix(0, m.Time)) + clockSlack
	if limit := field[time.Duration](s.source.Config, "max_age"); limit > 0 && age >= limit {
		return true
	}
	for name, value := range m.Headers.All() {
		if string(name) == wire.HeaderTTL && field[bool](s.source.Config, "allow_msg_ttl") {
			limit, err := time.ParseDuration(string(value))
			if seconds, notNumber := strconv.Atoi(string(value)); notNumber == nil {
				limit, err = time.Duration(seconds)*time.Second, nil
			}
			return err == nil && limit > 0 && age >= limit
		}
	}
	return false
}
