package queue

import (
	"cmp"
	"slices"
	"strings"
)

const (
	// deathSample is about how many of a queue's dead messages are looked at for their reasons.
	deathSample = 20_000
	// maxReasons is how many reasons are told. The rarer ones are left out.
	maxReasons = 20
)

// Death says that a message has died in a group that takes numbered deliveries.
type Death struct {
	Queue            ID
	QueueName, Group string
	Seq              Seq
	// Count is how often it was delivered.
	Count uint32
	// Terminated is set if a consumer asked for it.
	Terminated bool
	// Number is that of the Receipt that came with the consumer's answer, if there was one.
	Number uint64
	// Reason is the consumer's, or empty.
	Reason string
}

// Deaths sums up why a queue's messages are dead. A message counts once for each group in
// which it is dead.
type Deaths struct {
	Total int64 `json:"total"`
	// Examined is less than Total if there are very many. They are then each group's latest by seq.
	Examined int64 `json:"examined"`
	// Reasons has the commonest first.
	Reasons []DeathReason `json:"reasons"`
}

// DeathReason counts the examined messages that died in one group with one reason.
type DeathReason struct {
	Group  string `json:"group"`
	Reason string `json:"reason"`
	Count  int64  `json:"count"`
	// Latest is when the last of them died.
	Latest Instant `json:"latest"`
}

// DeadGroups is those of a queue's groups that have dead messages, as they were at one moment.
// It is safe to use while the State goes on changing.
type DeadGroups struct{ groups []*group }

// DeadGroups begins to sum up a queue's deaths.
func (s *State) DeadGroups(queue ID) (d DeadGroups) {
	if q := s.queues[queue]; q != nil {
		for _, g := range q.groups.all {
			if g.deadCount > 0 {
				d.groups = append(d.groups, g.snapshot())
			}
		}
	}
	return d
}

// Deaths gives each group an equal share of the sample, so that a flood of deaths in one does
// not hide the reasons of another.
func (d DeadGroups) Deaths() (deaths Deaths) {
	for _, g := range d.groups {
		deaths.Total += g.deadCount
		for _, reason := range g.deathReasons(min(g.deadCount, deathSample/int64(len(d.groups)))) {
			deaths.Examined += reason.Count
			deaths.Reasons = append(deaths.Reasons, reason)
		}
	}
	slices.SortFunc(deaths.Reasons, func(a, b DeathReason) int {
		return cmp.Or(cmp.Compare(b.Count, a.Count), cmp.Compare(b.Latest, a.Latest), strings.Compare(a.Group, b.Group), strings.Compare(a.Reason, b.Reason))
	})
	deaths.Reasons = deaths.Reasons[:min(len(deaths.Reasons), maxReasons)]
	return deaths
}

// deathReasons counts the reasons of as many dead messages as the sample, from the highest seq down.
func (g *group) deathReasons(sample int64) map[string]DeathReason {
	reasons := map[string]DeathReason{}
	for _, p := range slices.Backward(g.delivered.pages) {
		for _, m := range slices.Backward(p.all()) {
			if m.dead.empty() {
				continue
			}
			for _, n := range slices.Backward(m.notes) {
				if n.phase != dead {
					continue
				}
				before := reasons[n.reason]
				reasons[n.reason] = DeathReason{g.Name, n.reason, before.Count + 1, max(before.Latest, n.time)}
				sample--
				if sample <= 0 {
					return reasons
				}
			}
		}
	}
	return reasons
}
