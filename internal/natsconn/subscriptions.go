package natsconn

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
)

// Rank says how much depends on a subscription. Under max_subscriptions, the lower go first.
type Rank uint8

// The ranks.
const (
	// Essential is for one without which the connection is not Serving.
	Essential Rank = iota
	// Shared is for one that many owners depend on.
	Shared
	// Single is for one that only its owner depends on. It gives way to the other ranks.
	Single
)

// Interest describes a subscription.
type Interest struct {
	// Subject must be valid. Group is a NATS queue group, or empty.
	Subject, Group string
	Rank           Rank
	// Owner names what it is for. Under max_subscriptions, one owner's are made together.
	Owner string

	// Inbox takes the messages, or else Handler does. NATS drops those that find Inbox full.
	Inbox   chan *nats.Msg
	Handler nats.MsgHandler
	// MaxMessages and MaxBytes, if set, bound what waits for Handler in place of nats.go's defaults.
	MaxMessages, MaxBytes int
}

// SubscribeOn makes the subscription once, on a connection that is not a Conn's.
func (i Interest) SubscribeOn(conn *nats.Conn) (*nats.Subscription, error) {
	if i.Handler == nil {
		return conn.ChanQueueSubscribe(i.Subject, i.Group, i.Inbox)
	}
	sub, err := conn.QueueSubscribe(i.Subject, i.Group, i.Handler)
	if err == nil && i.MaxBytes > 0 {
		err = sub.SetPendingLimits(i.MaxMessages, i.MaxBytes)
	}
	return sub, err
}

// Subscription lasts until Unsubscribe, whatever becomes of the connection.
type Subscription struct {
	interest Interest
	conn     *Conn

	// The lock of conn.subs guards the rest.
	// made is nil while the server is known not to have the subscription.
	made *nats.Subscription
	// proven is set if max_subscriptions cannot have refused made.
	proven bool
	// refused is the cause of the latest refusal. It stays until a retry has been accepted.
	refused error
}

// Subscribe does not wait for the server. After Settle, Refusals has the server's answer.
func (c *Conn) Subscribe(interest Interest) *Subscription {
	s := &Subscription{interest: interest, conn: c}
	c.subs.add(s)
	c.wake.Raise()
	return s
}

// Unsubscribe may be called more than once.
func (s *Subscription) Unsubscribe() {
	if wasRefused := s.conn.subs.remove(s); wasRefused {
		s.conn.wake.Raise()
	}
}

// Drain is Unsubscribe, but the messages that the server has sent already still reach the inbox.
func (s *Subscription) Drain() {
	s.conn.subs.drain(s)
	s.Unsubscribe()
}

// Withdraw ends every subscription to a subject that starts with prefix. Later ones are not made.
func (c *Conn) Withdraw(prefix string) {
	c.subs.withdraw(prefix)
	c.wake.Raise()
}

// SubscriptionOf returns the one through which m came. It returns nil if that has since ended,
// or been made again.
func (c *Conn) SubscriptionOf(m *nats.Msg) *Subscription {
	c.subs.mu.RLock()
	defer c.subs.mu.RUnlock()
	return c.subs.byMade[m.Sub]
}

func compareSubscriptions(a, b *Subscription) int {
	x, y := &a.interest, &b.interest
	return cmp.Or(cmp.Compare(x.Rank, y.Rank), strings.Compare(x.Owner, y.Owner), strings.Compare(x.Subject, y.Subject))
}

type subscriptionSet map[*Subscription]struct{}

// subscriptions is what a Conn's callers have subscribed to, and how far the server has each.
type subscriptions struct {
	// mu is held while a subscription is made, since a message may arrive before that returns.
	mu   sync.RWMutex
	conn *nats.Conn
	// Each subscription is either in byMade or missing. Those that are made are unanswered until
	// the server has answered a later ping.
	byMade              map[*nats.Subscription]*Subscription
	missing, unanswered subscriptionSet
	// refused has those whose field of that name is set.
	refused subscriptionSet

	// withdrawn has the arguments of Withdraw.
	withdrawn []string

	// changed is set by whatever Settle has yet to deal with.
	changed bool
	// connects counts the times that the server has been sent everything anew.
	connects uint64
	// limited is set once max_subscriptions has refused one, until the next connect.
	limited bool
	// lastDenial is the latest refusal for lack of a permission that has been noted.
	lastDenial error
	// recovered counts the retries that were accepted.
	recovered uint64
}

func newSubscriptions() *subscriptions {
	return &subscriptions{
		byMade:  map[*nats.Subscription]*Subscription{},
		missing: subscriptionSet{}, unanswered: subscriptionSet{}, refused: subscriptionSet{},
	}
}

func (t *subscriptions) add(s *Subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.isWithdrawn(s) {
		return
	}
	t.missing[s], t.changed = struct{}{}, true
	if !t.limited {
		t.make(s)
	}
}

func (t *subscriptions) isWithdrawn(s *Subscription) bool {
	return slices.ContainsFunc(t.withdrawn, func(prefix string) bool { return strings.HasPrefix(s.interest.Subject, prefix) })
}

func (t *subscriptions) withdraw(prefix string) {
	t.mu.Lock()
	t.withdrawn = append(t.withdrawn, prefix)
	all := slices.AppendSeq(slices.Collect(maps.Values(t.byMade)), maps.Keys(t.missing))
	all = slices.DeleteFunc(all, func(s *Subscription) bool { return !t.isWithdrawn(s) })
	t.mu.Unlock()
	for _, s := range all {
		t.remove(s)
	}
}

func (t *subscriptions) remove(s *Subscription) (wasRefused bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unmake(s)
	delete(t.missing, s)
	delete(t.refused, s)
	t.changed = true
	return s.refused != nil
}

func (t *subscriptions) drain(s *Subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if s.made != nil {
		_ = s.made.Drain() // fails only if the connection has closed, which also ends it
		t.forgetMade(s)
	}
}

// make sends a subscription, if it is missing. It stays so if the connection has closed.
func (t *subscriptions) make(s *Subscription) {
	if _, missing := t.missing[s]; !missing {
		return
	}
	made, err := s.interest.SubscribeOn(t.conn)
	if err != nil {
		return
	}
	delete(t.missing, s)
	s.made, s.proven, t.byMade[made], t.unanswered[s] = made, false, s, struct{}{}
}

// unmake leaves a subscription missing, if it was made.
func (t *subscriptions) unmake(s *Subscription) {
	if s.made == nil {
		return
	}
	_ = s.made.Unsubscribe() // fails only if the connection has closed, which also ends it
	t.forgetMade(s)
}

func (t *subscriptions) forgetMade(s *Subscription) {
	delete(t.byMade, s.made)
	delete(t.unanswered, s)
	s.made, t.missing[s] = nil, struct{}{}
}

func (t *subscriptions) refuse(s *Subscription, cause error) {
	t.unmake(s)
	s.refused, t.refused[s] = cause, struct{}{}
}

// moveTo leaves every subscription to be made on a new connection.
func (t *subscriptions) moveTo(conn *nats.Conn) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.byMade {
		t.unmake(s)
	}
	t.conn, t.connects, t.limited, t.changed = conn, t.connects+1, false, true
}

// resent notes that nats.go has connected, and sent the server all that are made, in any order.
func (t *subscriptions) resent() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.byMade {
		s.proven, t.unanswered[s] = false, struct{}{}
	}
	t.connects, t.limited, t.changed = t.connects+1, false, true
}

// deny notes that the server's permissions have refused a subject, or taken it away.
func (t *subscriptions) deny(subject string, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.byMade {
		if s.interest.Subject == subject {
			t.refuse(s, nats.ErrPermissionViolation)
		}
	}
	t.lastDenial, t.changed = err, true
}

// reachLimit notes that max_subscriptions has refused one, and reports whether that is news.
// The server does not say which, so all that it could have been are left to be made again.
func (t *subscriptions) reachLimit() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limited {
		return false
	}
	for _, s := range t.byMade {
		if !s.proven {
			t.unmake(s)
		}
	}
	t.limited, t.changed = true, true
	return true
}

// noRoom refuses, for max_subscriptions, those given that are missing for no other reason.
func (t *subscriptions) noRoom(some []*Subscription) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range some {
		if _, missing := t.missing[s]; missing && s.refused == nil {
			t.refuse(s, nats.ErrMaxSubscriptionsExceeded)
		}
	}
}

// giveWay ends the last subscription of the rank Single, and reports whether there was one.
func (t *subscriptions) giveWay() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.byMade) == 0 {
		return false
	}
	last := slices.MaxFunc(slices.Collect(maps.Values(t.byMade)), compareSubscriptions)
	if last.interest.Rank != Single {
		return false
	}
	t.refuse(last, nats.ErrMaxSubscriptionsExceeded)
	return true
}

// maxDeniedRetries is how many of the rank Single are retried at once after a lack of
// permission. Each refusal costs a look through all subscriptions, here and in nats.go.
const maxDeniedRetries = 256

// due returns the missing subscriptions that are to be tried, in order.
func (t *subscriptions) due(retryDenied bool) (due []*Subscription) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	retries := 0
	// A map's order differs each time, so each gets its turn.
	for s := range t.missing {
		if errors.Is(s.refused, nats.ErrPermissionViolation) {
			retries++
			if !retryDenied || s.interest.Rank == Single && retries > maxDeniedRetries {
				continue
			}
		}
		due = append(due, s)
	}
	slices.SortFunc(due, compareSubscriptions)
	return due
}

// refusals returns the first refusal of each rank and owner.
func (t *subscriptions) refusals() (refusals []Refusal) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, s := range slices.SortedFunc(maps.Keys(t.refused), compareSubscriptions) {
		refusals = append(refusals, Refusal{Rank: s.interest.Rank, Owner: s.interest.Owner, Subject: s.interest.Subject, Cause: s.refused})
	}
	return slices.CompactFunc(refusals, func(a, b Refusal) bool { return a.Rank == b.Rank && a.Owner == b.Owner })
}

func (t *subscriptions) isLimited() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.limited
}

func (t *subscriptions) hasNoted(denial error) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return errors.Is(t.lastDenial, denial)
}

func (t *subscriptions) acceptedAgain() uint64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.recovered
}

// swapChanged sets whether there is anything for Settle to do, and returns whether there was.
func (t *subscriptions) swapChanged(changed bool) (was bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	was, t.changed = t.changed, changed
	return was
}

// trial is the subscriptions that await the server's answer at one moment.
type trial struct {
	conn     *nats.Conn
	connects uint64
	made     []*nats.Subscription
	// spare is made after the others, once max_subscriptions has been reached, and is then sent
	// a message. If that arrives, there was room for them all.
	spare *nats.Subscription
}

// startTrial makes the given subscriptions, and returns all that are unanswered.
func (t *subscriptions) startTrial(some []*Subscription) (_ trial, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range some {
		t.make(s)
	}
	started := trial{conn: t.conn, connects: t.connects}
	for s := range t.unanswered {
		started.made = append(started.made, s.made)
	}
	if t.limited && len(started.made) > 0 {
		started.spare, err = t.conn.SubscribeSync(t.conn.NewInbox())
		if err == nil {
			err = t.conn.Publish(started.spare.Subject, nil)
		}
	}
	return started, err
}

// accept notes that the server has those of a trial that it has not refused by name.
func (t *subscriptions) accept(ended trial, proven bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, made := range ended.made {
		s := t.byMade[made]
		if s == nil || ended.connects != t.connects {
			continue
		}
		if s.refused != nil {
			t.recovered++
		}
		s.proven, s.refused = proven, nil
		delete(t.refused, s)
		delete(t.unanswered, s)
	}
}

// reject leaves a trial's subscriptions missing.
func (t *subscriptions) reject(ended trial) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, made := range ended.made {
		if s := t.byMade[made]; s != nil {
			t.unmake(s)
		}
	}
}
