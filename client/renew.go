package client

import (
	"slices"
	"time"

	"github.com/holdfast/holdfast/internal/wire"
)

const (
	// stallRound is how long prefetched messages wait with none being started before they are given back.
	stallRound = 200 * time.Millisecond
	// longestPrefetchWait is how long they wait though others are being started.
	longestPrefetchWait = 2 * time.Second
	// failoverPatience is the least time that a connected consumer goes on with no answer to its
	// renewals. It outlasts a failover, after which the new primary waits for them.
	failoverPatience = 5 * time.Second
)

// holdTimes is what the messages of one delivery batch share.
type holdTimes struct {
	ackWait  time.Duration
	received time.Time
	// renewAsked is when more time was last asked for. renewed is when the last request that was
	// answered was sent, so the queue waits until ackWait after it. Both start at received.
	renewAsked, renewed time.Time
}

// renewInterval is the time between requests for more time.
func (h *holdTimes) renewInterval() time.Duration {
	return min(max(h.ackWait/4, time.Millisecond), 10*time.Second)
}

// checkInterval is the time between looks at whether the messages are due for renewal, or lost.
func (h *holdTimes) checkInterval() time.Duration {
	return min(max(h.renewInterval()/3, time.Millisecond), stallRound)
}

// runOut reports whether the queue may give the messages to another consumer before the next check.
func (h *holdTimes) runOut(now time.Time, connected bool) bool {
	patience := h.ackWait
	if connected {
		patience = max(patience, failoverPatience)
	}
	return now.Sub(h.renewed) >= patience-h.checkInterval()
}

// renewState is how a consumer keeps the messages that it holds, and no more than it should.
type renewState struct {
	// checkAt is when to look at the held messages again. It is zero if there are none.
	checkAt time.Time
	// renewing has the times of the messages whose renewals are yet to be answered, and
	// renewals counts those among the confirms.
	renewing []*holdTimes
	renewals int
	// roundBegan is when the prefetched messages were last looked at.
	roundBegan time.Time
	// recentlyHandled is about how many quick jobs were handled in the last second.
	recentlyHandled int
	// stalledAfter is the last request before stalled messages were given back, and givingBack counts
	// the unanswered confirms that give one back. They keep later messages from passing those.
	stalledAfter requestID
	givingBack   int
}

// limitPrefetch gives back prefetched messages that stand behind slow jobs, since another
// consumer may be idle. It returns when to look again.
func (k *consumer) limitPrefetch(now time.Time) time.Time {
	if now.Sub(k.roundBegan) >= stallRound {
		k.recentlyHandled = k.recentlyHandled * 4 / 5
		if stalled := k.pool.withdrawStalled(k.roundBegan, now.Add(-longestPrefetchWait)); len(stalled) > 0 {
			k.giveBack(stalled)
			k.recentlyHandled, k.stalledAfter = 0, k.lastRequest
		}
		k.roundBegan = now
	}
	return k.roundBegan.Add(stallRound)
}

// renew asks for more time for the held messages, and stops the jobs of those for which that has
// failed. It returns when to look again.
func (k *consumer) renew(now time.Time) time.Time {
	if k.working == 0 {
		k.checkAt = time.Time{}
	}
	if k.checkAt.IsZero() || now.Before(k.checkAt) {
		return k.checkAt
	}
	k.checkAt = now.Add(stallRound)
	// While a round is unanswered the cluster is not answering, and another would not help.
	connected, mayAsk := k.caller.Conn.IsConnected(), k.renewals == 0
	var lost []*job
	for _, j := range k.held {
		h := j.hold
		if j.handled {
			continue
		}
		k.checkAt = earliest(k.checkAt, now.Add(h.checkInterval()))
		// A job that is slow to stop is still renewed, in case the message is still this consumer's.
		if !j.lost && h.runOut(now, connected) {
			lost = append(lost, j)
		}
		if mayAsk && now.Sub(h.renewAsked) >= h.renewInterval() {
			h.renewAsked, k.renewing = now, append(k.renewing, h)
		}
		if mayAsk && h.renewAsked.Equal(now) {
			k.renewals++
			k.say(wire.Confirm{Action: wire.ActionRenew, Seq: j.seq, Attempt: j.attempt})
		}
	}
	k.lose(lost)
	return k.checkAt
}

// noteRenewals takes the answer to a batch of confirms that was sent at the given time or later.
func (k *consumer) noteRenewals(batch []wire.Confirm, superseded []uint64, sent time.Time) {
	slices.Sort(superseded)
	var lost []*job
	for _, confirm := range batch {
		if confirm.Action != wire.ActionRenew {
			continue
		}
		k.renewals--
		_, gone := slices.BinarySearch(superseded, confirm.Seq)
		if j := k.held[confirm.Seq]; gone && j != nil && !j.handled && j.attempt == confirm.Attempt {
			lost = append(lost, j)
		}
	}
	k.lose(lost)
	if k.renewals == 0 {
		for _, h := range k.renewing {
			h.renewed = sent
		}
		k.renewing = nil
	}
}

// lose stops the jobs of messages that another consumer may have.
func (k *consumer) lose(jobs []*job) {
	if len(jobs) > 0 {
		k.giveBack(k.pool.lose(jobs))
	}
}
