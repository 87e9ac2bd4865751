package sim

import "time"

// clock is simulated time, and what is due in it. Actions due at the same time run
// in the order in which they were scheduled.
type clock struct {
	now    time.Duration
	serial uint64
	heap   []action
}

type action struct {
	at     time.Duration
	serial uint64
	// owner is the process that the action dies and pauses with, if any.
	owner *process
	do    func()
}

func (a action) before(b action) bool { return a.at < b.at || a.at == b.at && a.serial < b.serial }

func (c *clock) after(delay time.Duration, do func()) { c.at(c.now+delay, nil, do) }

func (c *clock) at(when time.Duration, owner *process, do func()) {
	c.serial++
	c.heap = append(c.heap, action{at: when, serial: c.serial, owner: owner, do: do})
	for i := len(c.heap) - 1; i > 0 && c.heap[i].before(c.heap[(i-1)/2]); i = (i - 1) / 2 {
		c.heap[i], c.heap[(i-1)/2] = c.heap[(i-1)/2], c.heap[i]
	}
}

// advance runs the next action.
func (c *clock) advance() {
	next := c.pop()
	c.now = next.at
	switch owner := next.owner; {
	case owner != nil && owner.dead:
	case owner != nil && owner.pausedUntil > c.now:
		c.at(owner.pausedUntil, owner, next.do)
	default:
		next.do()
	}
}

func (c *clock) pop() action {
	first, last := c.heap[0], len(c.heap)-1
	c.heap[0], c.heap[last] = c.heap[last], action{}
	c.heap = c.heap[:last]
	for i := 0; ; {
		child := 2*i + 1
		if child+1 < last && c.heap[child+1].before(c.heap[child]) {
			child++
		}
		if child >= last || !c.heap[child].before(c.heap[i]) {
			return first
		}
		c.heap[i], c.heap[child] = c.heap[child], c.heap[i]
		i = child
	}
}
