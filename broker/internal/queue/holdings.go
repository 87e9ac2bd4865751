package queue

import "time"

// longJob is how long a delivery that is being renewed stays recent.
const longJob = 5 * time.Second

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
