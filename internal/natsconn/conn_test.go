package natsconn

import (
	"context"
	"fmt"
	"log/slog"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/holdfast/holdfast/internal/natstest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const patience = time.Minute

// account is a configuration with limits for both users, and permissions for the node's.
func account(limits, permissions string) string {
	return fmt.Sprintf(`accounts { A { limits {%s}, users: [{user: node, password: p, permissions: {%s}}, {user: client, password: p}] } }`,
		limits, permissions)
}

// rig is a Conn and its server.
type rig struct {
	*Conn
	t      *testing.T
	server *natstest.Server
	inbox  chan *nats.Msg
}

func newRig(t *testing.T, config string) *rig {
	t.Parallel()
	r := &rig{t: t, server: natstest.Start(t, config), inbox: make(chan *nats.Msg, 16)}
	var err error
	r.Conn, err = Open(Config{Name: "test", Requests: true, Logger: slog.New(slog.DiscardHandler), Connect: func(last nats.Option) (*nats.Conn, error) {
		return nats.Connect(r.server.ClientURL(), nats.UserInfo("node", "p"),
			nats.RetryOnFailedConnect(true), nats.MaxReconnects(-1), nats.ReconnectWait(time.Millisecond), last)
	}})
	require.NoError(t, err)
	t.Cleanup(r.Close)
	return r
}

func (r *rig) ctx() context.Context {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	r.t.Cleanup(cancel)
	return ctx
}

func (r *rig) subscribe(rank Rank, subject string) *Subscription {
	return r.Subscribe(Interest{Subject: subject, Rank: rank, Owner: subject, Inbox: r.inbox})
}

func (r *rig) refused() (subjects []string) {
	for _, refusal := range r.Refusals() {
		subjects = append(subjects, refusal.Subject)
	}
	return subjects
}

func (r *rig) await(condition func() bool) {
	r.t.Helper()
	require.Eventually(r.t, condition, patience, time.Millisecond)
}

// requireHears checks with a client that the server has the subscriptions.
func (r *rig) requireHears(subs ...*Subscription) {
	r.t.Helper()
	client, err := nats.Connect(r.server.ClientURL(), nats.UserInfo("client", "p"))
	require.NoError(r.t, err)
	defer client.Close()
	for _, sub := range subs {
		require.NoError(r.t, client.Publish(sub.interest.Subject, nil))
		select {
		case m := <-r.inbox:
			require.Same(r.t, sub, r.SubscriptionOf(m))
		case <-time.After(patience):
			require.FailNow(r.t, "nothing arrived", sub.interest.Subject)
		}
	}
}

func TestAConnectionThatNATSEndsIsReplacedWithItsSubscriptions(t *testing.T) {
	r := newRig(t, account("", ""))
	kept, ended := r.subscribe(Essential, "kept"), r.subscribe(Single, "ended")
	ended.Unsubscribe()
	r.Settle(r.ctx())
	first := r.current.Load()

	r.server.Reconfigure("max_payload: 100\n" + account("", ""))
	require.NoError(t, r.Publish("any", make([]byte, 200)))
	r.await(func() bool { return r.current.Load() != first && r.Serving() == nil })
	require.EqualValues(t, 100, r.MaxPayload())
	r.requireHears(kept)
	_, err := r.RequestWithContext(r.ctx(), "ended", nil)
	require.ErrorIs(t, err, nats.ErrNoResponders)
}

func TestAReplacementThatIsNotYetUpKnowsTheLastMaxPayload(t *testing.T) {
	r := newRig(t, "max_payload: 1000\n"+account("", ""))
	r.await(func() bool { return r.Serving() == nil })
	first := r.current.Load()
	r.server.Stop()
	first.Close()
	r.ended.Raise()
	r.await(func() bool { return r.current.Load() != first })
	require.EqualValues(t, 1000, r.MaxPayload())
}

func TestAConnectionThatIsDownSaysSo(t *testing.T) {
	r := newRig(t, account("", ""))
	r.await(func() bool { return r.Serving() == nil })
	r.server.Stop()
	r.await(func() bool { return r.Serving() != nil })
	meanwhile := r.subscribe(Single, "meanwhile")
	r.Settle(r.ctx())

	r.server.Restart(account("", ""))
	r.await(func() bool { return r.Serving() == nil })
	r.requireHears(meanwhile)
}

func TestASubscriptionWithoutPermissionIsNamedAndRetried(t *testing.T) {
	r := newRig(t, account("", `subscribe: {deny: [one]}, publish: {deny: [secret]}`))
	all, one, other := r.subscribe(Essential, "all"), r.subscribe(Single, "one"), r.subscribe(Single, "other")
	r.Settle(r.ctx())
	require.Equal(t, []string{"one"}, r.refused())
	require.NoError(t, r.Serving())
	refusal, _ := r.RefusalOf("one")
	require.ErrorContains(t, refusal, "the subscription to one: the node's NATS user lacks a permission")
	r.requireHears(all, other)
	_, err := r.RequestWithContext(r.ctx(), "secret", nil)
	require.ErrorIs(t, err, nats.ErrPermissionViolation)

	// A reload takes away one that had been made.
	r.server.Reconfigure(account("", `subscribe: {deny: [all]}`))
	r.await(func() bool { return fmt.Sprint(r.refused()) == "[all]" })
	require.ErrorContains(t, r.Serving(), "the subscription to all")

	r.server.Reconfigure(account("", ""))
	r.await(func() bool { return r.refused() == nil })
	require.NoError(t, r.Serving())
	r.requireHears(all, one, other)
}

func TestUnderMaxSubscriptionsTheMostNeededAreMadeAndTheRestNamed(t *testing.T) {
	limited := account("max_subscriptions: 12", "")
	r := newRig(t, limited)
	var subs []*Subscription
	var subjects []string
	for i := range 30 {
		subjects = append(subjects, fmt.Sprintf("q%02d", i))
		subs = append(subs, r.subscribe(Single, subjects[i]))
	}
	r.Settle(r.ctx())
	// One place is for replies, and one is kept spare unless it was taken before the limit was known.
	made := len(subs) - len(r.refused())
	require.Contains(t, []int{10, 11}, made)
	require.Equal(t, subjects[made:], r.refused())
	require.ErrorContains(t, r.Refusals()[0], "max_subscriptions")
	r.requireHears(subs[:made]...)

	all := r.subscribe(Essential, "all")
	r.Settle(r.ctx())
	require.NoError(t, r.Serving())
	require.Equal(t, subjects[9:], r.refused())
	r.requireHears(append(subs[:9:9], all)...)

	// nats.go sends them again in any order.
	r.server.Stop()
	r.await(func() bool { return r.Serving() != nil })
	r.server.Restart(account("max_subscriptions: 6", ""))
	r.await(func() bool { return r.Serving() == nil })
	require.Equal(t, subjects[3:], r.refused())
	r.requireHears(append(subs[:3:3], all)...)

	subs[0].Unsubscribe()
	r.await(func() bool { return len(r.refused()) == len(subjects[4:]) })
	r.requireHears(subs[3])

	r.server.Reconfigure(account("", ""))
	r.await(func() bool { return r.refused() == nil && r.Serving() == nil })
	r.requireHears(subs[1:]...)
}

func TestANewConnectionKnowsTheServersOfTheLast(t *testing.T) {
	require.Equal(t, []string{"tls://u:p@a:4222", "tls://u:p@b:4222"}, withServers([]string{"tls://u:p@a:4222"}, []string{"tls://a:4222", "tls://b:4222"}))
}
