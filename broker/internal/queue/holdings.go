package queue

import "time"

const (
	// longJob is how long a delivery that is being renewed stays recent.
	longJob = 5 * time.Second
	// longestRecent is how long any other does. A consumer that prefetches renews every 10 seconds
	// at least, so by then the delivery has been lost on its way.
	longestRecent = 15 * time.Second
)

// holding counts what one consumer has in flight, to keep suspects apart.
//
// A consumer that prefetches is given a suspect only when it has nothing recent, and then
// nothing beside it. A delivery ceases to be recent at its first renewal after longJob, so that it
// does not keep the consumer's other handlers idle. No consumer is given a suspect while it has
// one on its last delivery, however long that takes.
type holding struct {
	// recent counts the flights that are recent, and alone the suspects among them.
	recent, alone int
	// last counts the suspects on their last deliveries.
	last int
}

// holdings has an entry for each consumer with something in flight. It is kept only
// while there are suspects, so that other deliveries do not pay for it.
type holdings struct {
	byConsumer map[ConsumerID]holding
	// alone counts all suspects in flight.
	alone int
	// review is when a flight may next have reached longestRecent.
	review Instant
}

// ageFlights ends the recency of the flights that have reached longestRecent. As in timeOut,
// the more flights there are the less often they are searched.
func (d *dispatcher) ageFlights(now Instant) {
	if d.holdings == nil || now < d.holdings.review {
		return
	}
	next := now.Add(longestRecent)
	for seq, t := range d.flights {
		switch ends := t.sent.Add(longestRecent); {
		case t.long:
		case ends <= now:
			d.holdings.add(t, -1)
			t.long = true
			d.holdings.add(t, 1)
			d.flights[seq] = t
		default:
			next = min(next, ends)
		}
	}
	d.holdings.review = max(next, now.Add(time.Duration(len(d.flights))*time.Microsecond))
}

func holdingsOf(flights map[Seq]try) *holdings {
	h := &holdings{}
	for _, t := range flights {
		h.add(t, 1)
	}
	return h
}

// of may be called on nil.
func (h *holdings) of(consumer ConsumerID) holding {
	if h == nil {
		return holding{}
	}
	return h.byConsumer[consumer]
}

// add counts a flight that begins, with 1, or ends, with -1.
func (h *holdings) add(t try, change int) {
	held := h.byConsumer[t.consumer]
	if !t.long {
		held.recent += change
	}
	if t.alone && !t.long {
		held.alone += change
	}
	if t.last {
		held.last += change
	}
	if t.alone {
		h.alone += change
	}
	if held == (holding{}) {
		delete(h.byConsumer, t.consumer)
	} else {
		setKey(&h.byConsumer, t.consumer, held)
	}
}
