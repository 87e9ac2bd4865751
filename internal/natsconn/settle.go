package natsconn

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"
)

var errDown = errors.New("the connection is down")

// Settle returns when the server has acted on every Subscribe and Unsubscribe so far, and Refusals
// has its answers. It returns sooner if the connection is down or ctx ends, and the work then goes
// on in the background. The context must have a deadline.
func (c *Conn) Settle(ctx context.Context) {
	if c.settle(ctx, false) != nil {
		c.wake.Raise()
	}
}

// settle tries those that lacked a permission too, if retry is set.
func (c *Conn) settle(ctx context.Context, retry bool) error {
	select {
	case c.settling <- struct{}{}:
		defer func() { <-c.settling }()
	case <-ctx.Done():
		return ctx.Err()
	}
	// Callers that waited together share one exchange with the server.
	if changed := c.subs.swapChanged(false); !changed && !retry {
		return nil
	}
	downs := c.state.timesDown()
	err := c.makeDue(ctx, retry)
	c.state.setRefusals(c.subs.refusals())
	if err != nil {
		c.subs.swapChanged(true)
		return err
	}
	c.state.settled(downs)
	return nil
}

func (c *Conn) makeDue(ctx context.Context, retry bool) error {
	if !c.IsConnected() {
		return errDown
	}
	var all []*Subscription
	if !c.subs.isLimited() {
		all = c.subs.due(retry)
	}
	if _, err := c.try(ctx, all); err != nil || !c.subs.isLimited() {
		return err
	}
	return c.fit(ctx, c.subs.due(retry))
}

// fit makes as many of the subscriptions as max_subscriptions has room for, in order. The
// server does not say how many that is, so they are tried in numbers that double and halve.
func (c *Conn) fit(ctx context.Context, rest []*Subscription) error {
	for count := 1; len(rest) > 0; {
		count = min(count, len(rest))
		fitted, err := c.try(ctx, rest[:count])
		switch {
		case err != nil:
			return err
		case fitted:
			rest, count = rest[count:], 2*count
		case count > 1:
			count /= 2
		case rest[0].interest.Rank == Single || !c.subs.giveWay():
			c.subs.noRoom(rest)
			return nil
		}
	}
	return nil
}

// try makes some subscriptions, and gets the server's answer to all that await one. It reports
// whether max_subscriptions had room for them.
func (c *Conn) try(ctx context.Context, some []*Subscription) (fitted bool, err error) {
	trial, err := c.subs.startTrial(some)
	if trial.spare != nil {
		defer func() {
			_ = trial.spare.Unsubscribe() // fails only if the connection has closed, which also ends it
			if !fitted {
				c.subs.reject(trial)
			}
		}()
	}
	if err != nil {
		return false, err
	}
	if err := trial.conn.FlushWithContext(ctx); err != nil {
		return false, err
	}
	lastErr, err := c.awaitDenials(ctx, trial.conn)
	if err != nil {
		return false, err
	}
	switch {
	case trial.spare != nil:
		if arrived, _, err := trial.spare.Pending(); err != nil || arrived == 0 {
			return false, err
		}
	case errors.Is(lastErr, nats.ErrMaxSubscriptionsExceeded):
		c.subs.reachLimit()
		return false, nil
	}
	// An error of another kind may have taken the place of one for max_subscriptions.
	c.subs.accept(trial, trial.spare != nil || lastErr == nil)
	return true, nil
}

// awaitDenials returns the connection's last error, once the handlers have been told of every
// refused subscription before it. nats.go sets that error at once, and calls handlers later.
func (c *Conn) awaitDenials(ctx context.Context, conn *nats.Conn) (lastErr, err error) {
	for {
		lastErr = conn.LastError()
		if _, denied := deniedSubject(lastErr, deniedSubscription); !denied || c.subs.hasNoted(lastErr) {
			return lastErr, nil
		}
		select {
		case <-c.denialHandled:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
