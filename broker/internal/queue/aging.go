package queue

import (
	"time"

	"github.com/holdfast/holdfast/cluster"
)

// Messages and remembered IDs carry the time of their put, by the clock of whichever node was
// the primary. Those times need not rise, and any may be far wrong. So from level 2 each goes
// by its own time, and a put's time removes nothing: only the primary's steps do.

// These are applied with the records, so changing one changes the meaning of a log.
const (
	// expiryStride is how many chunks one record may expire, which keeps Apply short.
	expiryStride = 512
	// clockSlack is how far a time may be ahead of another clock before it is taken for wrong.
	clockSlack = time.Second
)

// agedAt is when a message that was put at a given time reaches the queue's max_age.
func (q *queue) agedAt(put millis) Instant {
	if q.MaxAge == 0 || put == maxMillis {
		return Never
	}
	return put.instant().Add(q.MaxAge)
}

// expiry is when a message grows too old.
func (q *queue) expiry(e *entry) Instant {
	switch e.ttl {
	case 0:
		return q.agedAt(e.time)
	case maxMillis:
		return Never
	}
	return min(q.agedAt(e.time), (e.time + e.ttl).instant())
}

// firstExpiry is when the first of some messages grows too old.
func (q *queue) firstExpiry(b *bounds) Instant {
	if b.expires == maxMillis {
		return q.agedAt(b.mortal)
	}
	return min(q.agedAt(b.mortal), b.expires.instant())
}

// age removes a stride of the messages and IDs that are too old.
func (s *State) age(q *queue, now Instant) {
	before := q.backlog.messages
	if s.level == cluster.Level1 {
		q.level1Expire(now)
		s.ids -= q.window.forget(now, q.DedupWindow)
	} else {
		q.endRetention(now)
		before = q.backlog.messages
		q.expire(now)
		s.ids -= q.window.forgetAround(now, q.DedupWindow)
	}
	if s.primary != nil {
		q.expired += before - q.backlog.messages
	}
}

func (q *queue) expire(now Instant) {
	hasOld := func(b *bounds) bool { return q.firstExpiry(b) <= now }
	var from chunkNumber
	for range expiryStride {
		c := q.backlog.nextWith(from, hasOld)
		if c == nil || q.timers.owesManyMarkers() {
			return
		}
		var old bitmap
		for e := range c.entries(c.live) {
			if q.expiry(e) <= now {
				old.set(e.slot)
			}
		}
		from = c.number + 1
		if q.MarkerTTL > 0 {
			q.expireWithMarkers(c, old)
		} else {
			q.evict(c, old)
		}
	}
}

// staleAt is when a record that ages a queue would next be worth writing.
func (s *State) staleAt(q *queue, now Instant) Instant {
	if s.level == cluster.Level1 {
		return q.level1StaleAt()
	}
	at := min(q.firstExpiry(new(q.backlog.bounds())), q.retainedUntil(tableBounds(&q.retained.chunks).earliest))
	if q.window.len() > 0 {
		at = min(at, q.idStaleAt(q.window.firstToForget(now)))
	}
	return at
}

// idStaleAt is when an ID that was put at a given time is worth a record to forget. Past its
// window it costs only memory, so it waits for others to join it.
func (q *queue) idStaleAt(put millis) Instant {
	wait := time.Second
	if q.window.len() < idsPerBlock {
		wait = max(wait, q.DedupWindow)
	}
	return put.instant().Add(q.DedupWindow).Add(wait)
}

// doubtRecheck is how often a queue is looked at while the clock is in doubt, which may end at any time.
const doubtRecheck = time.Minute

// DoubtClock says that the times given to Step may be too late by so much. Nothing is then
// removed for its age unless it is too old even so.
func (p *Primary) DoubtClock(ahead time.Duration) { p.doubt = ahead }

// noteTime looks at everything again if the clock has been set back, since the alarms were set,
// and the messages lined up, by the other one.
func (p *Primary) noteTime(now Instant) {
	if now.Add(clockSlack) < p.now {
		for _, q := range p.state.queues {
			p.redefined(q, q.groups.all, nil)
		}
	}
	p.now = now
}

// sureTime is no later than the time of the current Step.
func (p *Primary) sureTime() Instant { return max(p.now-Instant(p.doubt), 0) }

// tooOld reports whether a message only awaits the record that expires it.
func (p *Primary) tooOld(q *queue, e *entry) bool { return q.expiry(e) <= p.sureTime() }

// age asks the log to drop what has grown too old in a queue, and to go on with its sweep. It
// returns how many chunks that may concern.
func (p *Primary) age(q *queue, now Instant) (chunks int) {
	sure := p.sureTime()
	messages, producers, sweep := p.state.staleAt(q, sure), q.producers.staleAt(), Never
	if q.canSweep() {
		p.progress.begin(stepSweep, q.id)
		sweep = sure.Add(recheck)
	}
	if q.canSweep() || messages <= sure {
		chunks = q.backlog.chunks.len()
	}
	if messages <= sure {
		p.progress.addTime(stepExpire, q.id, sure)
		messages = sure.Add(recheck)
	}
	if producers <= sure {
		p.progress.addTime(stepForget, q.id, sure)
		producers = sure.Add(recheck)
	}
	next := min(messages, producers, sweep)
	if p.doubt > 0 && next != Never {
		next = min(next.Add(p.doubt), now.Add(doubtRecheck))
	}
	p.alarms.set(&q.alarm, next)
	return chunks
}
