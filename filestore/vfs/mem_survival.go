package vfs

import "math/rand/v2"

// certain is the odds of a change that always survives.
const certain = 16

// survival decides which unsynced changes, to one file or to the folders, survive a
// power cut. The zero value loses them all.
type survival struct {
	random  *rand.Rand // nil when nothing is left to chance
	odds    int        // out of certain
	inOrder bool       // the disk worked in order and stopped somewhere
}

// drawSurvival varies the odds. A fair coin for each sector would almost never keep a
// long write whole, or lose only one sector of it, and recovery must meet both.
func drawSurvival(random *rand.Rand) survival {
	choices := [...]survival{
		{odds: 0}, {odds: 2}, {odds: 8}, {odds: 8}, {odds: 15}, {odds: certain}, {inOrder: true},
	}
	drawn := choices[random.IntN(len(choices))]
	drawn.random = random
	return drawn
}

// picker returns a function that tells whether the i-th of count changes survives.
func (l survival) picker(count int) func(i int) bool {
	if l.random == nil || l.inOrder {
		kept := l.prefix(count)
		return func(i int) bool { return i < kept }
	}
	return func(int) bool { return l.random.IntN(certain) < l.odds }
}

// prefix returns how many of count changes survive, when they can only do so in order.
func (l survival) prefix(count int) int {
	if l.random == nil {
		return count * l.odds / certain
	}
	if l.random.IntN(4) == 0 {
		return count
	}
	return l.random.IntN(count + 1)
}

// partway returns the length of a file whose growth did not complete.
func (l survival) partway(from, to int64) int64 {
	if l.random == nil || to <= from || l.random.IntN(2) == 0 {
		return from
	}
	return max(from, (from+l.random.Int64N(to-from))/sectorSize*sectorSize)
}
