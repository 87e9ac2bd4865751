package natsconn

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/time/rate"
)

const logInterval = 30 * time.Second

var errNoAnswer = errors.New("no server has answered yet")

// How the server's refusals for lack of a permission name the subject.
const (
	deniedSubscription = "Subscription to "
	deniedPublish      = "Publish to "
)

// deniedSubject returns the subject that err names, if it is a refusal of the given kind.
func deniedSubject(err error, kind string) (string, bool) {
	if !errors.Is(err, nats.ErrPermissionViolation) {
		return "", false
	}
	before, rest, _ := strings.Cut(err.Error(), `"`)
	quoted, quoteErr := strconv.QuotedPrefix(`"` + rest)
	if quoteErr != nil || !strings.HasSuffix(before, kind) {
		return "", false
	}
	subject, quoteErr := strconv.Unquote(quoted)
	return subject, quoteErr == nil
}

// Refusal is a subscription that the server has refused.
type Refusal struct {
	Rank           Rank
	Owner, Subject string
	// Cause is nats.ErrPermissionViolation or nats.ErrMaxSubscriptionsExceeded.
	Cause error
}

func (r Refusal) Error() string {
	why := "the node's NATS user lacks a permission"
	if errors.Is(r.Cause, nats.ErrMaxSubscriptionsExceeded) {
		why = "the connection has reached max_subscriptions"
	}
	return fmt.Sprintf("NATS refuses the subscription to %s: %s", r.Subject, why)
}

// state is what is known of a connection. Its lock is never held during a call to nats.go.
type state struct {
	logger                      *slog.Logger
	downLog, errorLog, refusing rate.Sometimes

	mu sync.Mutex
	// up is set once the server has answered the subscriptions, since the connection was last down.
	up bool
	// downs counts the times that it was found down, and cause is the latest reason.
	downs    uint64
	cause    error
	denial   error
	refusals []Refusal
}

func newState(logger *slog.Logger) *state {
	s := &state{logger: logger}
	s.downLog.Interval, s.errorLog.Interval, s.refusing.Interval = logInterval, logInterval, logInterval
	return s
}

// down notes that the connection is lost. The cause is nil if it is not known.
func (s *state) down(cause error) {
	s.mu.Lock()
	s.up, s.downs, s.cause, s.denial = false, s.downs+1, cmp.Or(cause, s.cause), nil
	s.mu.Unlock()
	if cause != nil && !errors.Is(cause, nats.ErrConnectionClosed) {
		s.downLog.Do(func() { s.logger.Warn("trouble with the connection to NATS; still trying", "error", cause) })
	}
}

func (s *state) failed(err error) {
	s.mu.Lock()
	switch {
	case errors.Is(err, nats.ErrPermissionViolation):
		s.denial = err
	case errors.Is(err, nats.ErrAuthorization):
		s.cause = err
	}
	s.mu.Unlock()
	s.errorLog.Do(func() { s.logger.Warn("NATS reports an error", "error", err) })
}

func (s *state) timesDown() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.downs
}

// settled notes that the connection is up, unless it has been down since timesDown gave downs.
func (s *state) settled(downs uint64) {
	s.mu.Lock()
	back := !s.up && s.downs == downs
	if back {
		s.up, s.cause = true, nil
	}
	s.mu.Unlock()
	if back && downs > 0 {
		s.logger.Info("connected to NATS again")
	}
}

func (s *state) setRefusals(refusals []Refusal) {
	s.mu.Lock()
	before := s.refusals
	s.refusals = refusals
	s.mu.Unlock()
	switch {
	case len(refusals) > 0:
		s.refusing.Do(func() { s.logger.Warn("a subscription is refused; still trying", "error", refusals[0]) })
	case len(before) > 0:
		s.logger.Info("NATS has taken every subscription")
	}
}

// Serving returns nil if the connection is up and has all of its Essential subscriptions, and
// otherwise why it is down, or a Refusal. It never waits.
func (c *Conn) Serving() error {
	s := c.state
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case !s.up:
		return cmp.Or(s.cause, errNoAnswer)
	case len(s.refusals) > 0 && s.refusals[0].Rank == Essential:
		return s.refusals[0]
	}
	return nil
}

// Refusals returns one for each rank and owner that has any, in that order. The caller must not
// change the slice. It never waits.
func (c *Conn) Refusals() []Refusal {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	return c.state.refusals
}

// RefusalOf returns the refusal of an owner's subscriptions of the rank Single, if there is one.
func (c *Conn) RefusalOf(owner string) (Refusal, bool) {
	refusals := c.Refusals()
	i, found := slices.BinarySearchFunc(refusals, owner, func(r Refusal, owner string) int {
		return cmp.Or(cmp.Compare(r.Rank, Single), strings.Compare(r.Owner, owner))
	})
	if !found {
		return Refusal{}, false
	}
	return refusals[i], true
}

// Denial returns the latest refusal of a published message since the connection was last down, or nil.
func (c *Conn) Denial() error {
	c.state.mu.Lock()
	defer c.state.mu.Unlock()
	return c.state.denial
}
