package wire

import (
	"cmp"
	"math/bits"
	"slices"
	"strings"
	"time"
)

// TroubleKind is a way in which a queue needs an operator's attention.
type TroubleKind string

// The kinds of trouble.
const (
	TroubleNoAnswer   TroubleKind = "no_answer"
	TroubleFull       TroubleKind = "full"
	TroubleDead       TroubleKind = "dead"
	TroubleOld        TroubleKind = "old"
	TroubleNearlyFull TroubleKind = "nearly_full"
	TroublePaused     TroubleKind = "paused"
)

// troubleKinds has the gravest first.
var troubleKinds = []TroubleKind{TroubleNoAnswer, TroubleFull, TroubleDead, TroubleOld, TroubleNearlyFull, TroublePaused}

// Severity says how bad a Trouble is.
type Severity string

// The severities.
const (
	SeverityCritical Severity = "critical" // puts fail
	SeverityWarning  Severity = "warning"
	SeverityNotice   Severity = "notice" // somebody meant it
)

// Trouble is one thing that is amiss with a queue.
type Trouble struct {
	Kind     TroubleKind `json:"kind"`
	Severity Severity    `json:"severity"`
	// Text is a few words for people, such as "40 dead".
	Text string `json:"text"`
}

// WorstFirst orders queues by their gravest trouble, then by their dead messages, their backlog's
// age and length, and their names. So that busy queues keep their places, ages count in whole
// minutes, and lengths in doublings from a thousand.
func WorstFirst(a, b *QueueSummary) int {
	if order := cmp.Compare(a.troubleRank(), b.troubleRank()); order != 0 {
		return order
	}
	x, y := a.OwedOrZero(), b.OwedOrZero()
	const minute = Duration(time.Minute)
	return cmp.Or(cmp.Compare(y.Dead, x.Dead), cmp.Compare(y.OldestAge/minute, x.OldestAge/minute),
		cmp.Compare(bits.Len64(y.Backlog/1000), bits.Len64(x.Backlog/1000)), strings.Compare(a.Name, b.Name))
}

// troubleRank puts a kind that only a newer server knows before all others.
func (q *QueueSummary) troubleRank() int {
	if len(q.Trouble) == 0 {
		return len(troubleKinds)
	}
	return slices.Index(troubleKinds, q.Trouble[0].Kind)
}
