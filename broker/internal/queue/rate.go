package queue

import (
	"math"
	"time"

	"golang.org/x/time/rate"
)

const (
	// burstSpan is how much unused rate a group may make up for at once. It is at least one delivery.
	burstSpan = 100 * time.Millisecond
	// shortestRateWait makes a high rate's deliveries go in batches, since each costs a record.
	shortestRateWait = 5 * time.Millisecond
	// rateRounding keeps rounding from making a delivery late.
	rateRounding = 1e-6
)

// limiter returns nil if the group has no rate. A new one starts empty at the group's last delivery,
// so that neither a failover nor a change of the rate lets one through early.
func (d *dispatcher) limiter(now Instant) *rate.Limiter {
	g := d.group
	if g.Rate <= 0 || g.RatePeriod <= 0 {
		d.rate = nil
		return nil
	}
	if limit := rate.Limit(float64(g.Rate) / g.RatePeriod.Seconds()); d.rate == nil || d.rate.Limit() != limit {
		d.rate = rate.NewLimiter(limit, int(min(math.Ceil(float64(limit)*burstSpan.Seconds()), math.MaxInt32)))
		if d.totals.deliveredAt != 0 {
			d.rate.ReserveN(min(d.totals.deliveredAt, now).Time(), d.rate.Burst())
		}
	}
	return d.rate
}

// rateAllows returns how many deliveries the rate allows now.
func (d *dispatcher) rateAllows(now Instant) int {
	if limiter := d.limiter(now); limiter != nil {
		limiter.ReserveN(now.Time(), 0) // follows a clock that has been set back
		return int(limiter.TokensAt(now.Time()) + rateRounding)
	}
	return math.MaxInt
}

// rateWaitEnds returns when the rate next allows a delivery, or Never if it does now.
func (d *dispatcher) rateWaitEnds(now Instant) Instant {
	if d.rateAllows(now) > 0 {
		return Never
	}
	seconds := (1 - d.rate.TokensAt(now.Time())) / float64(d.rate.Limit())
	return now.Add(max(time.Duration(math.Ceil(seconds*float64(time.Second))), shortestRateWait))
}
