package queue

import "sync/atomic"

// Activity counts what one Primary has done for a group.
type Activity struct {
	// Deliveries includes Redeliveries.
	Deliveries   int64 `json:"deliveries"`
	Redeliveries int64 `json:"redeliveries"`
	Confirms     int64 `json:"confirms"`
	Deaths       int64 `json:"deaths"`
}

// activity is an Activity as it is counted. Deliveries are sent outside the lock.
type activity struct {
	deliveries, redeliveries atomic.Int64
	confirms, deaths         int64
}

func (a *activity) load() Activity {
	return Activity{Deliveries: a.deliveries.Load(), Redeliveries: a.redeliveries.Load(), Confirms: a.confirms, Deaths: a.deaths}
}

// CountSent adds some of the batch's deliveries to its group's Activity, and returns how many
// of them are not their message's first. Unlike the Primary's methods, it may be called at any time.
func (b *DeliveryBatch) CountSent(sent []Delivery) (again int) {
	for i := range sent {
		if sent[i].Count > 1 {
			again++
		}
	}
	b.from.activity.deliveries.Add(int64(len(sent)))
	b.from.activity.redeliveries.Add(int64(again))
	return again
}

// Touch counts as a use of the group.
func (c Consumer) Touch(now Instant) { c.d.used = now }

// LastUsed returns when a group last had a fetch, a confirm or, if flightsCount, a delivery in
// flight, or else when this Primary first had it.
func (p *Primary) LastUsed(queue ID, group GroupID, flightsCount bool, now Instant) (used Instant, found bool) {
	q := p.state.queues[queue]
	if q == nil || q.group(group) == nil {
		return 0, false
	}
	if q.Restoring {
		return now, true
	}
	d := p.dispatcher(q, q.group(group))
	if d.used == 0 || d.used > now || len(d.waiting)+len(d.unsent) > 0 || flightsCount && len(d.flights) > 0 {
		d.used = now
	}
	return d.used, true
}
