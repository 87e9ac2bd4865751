package fsm

import "github.com/holdfast/holdfast/cluster"

// trigger is a fact that can change a replica's state.
type trigger string

const (
	namedPrimary   trigger = "named primary"
	namedReplica   trigger = "named replica"
	roleLost       trigger = "role lost"
	logChosen      trigger = "log chosen"
	logUnsupplied  trigger = "log unsupplied"
	leaseStarted   trigger = "lease started"
	majorityHealed trigger = "majority healed"
	drained        trigger = "drained"
	resumed        trigger = "resumed"
	caughtUp       trigger = "caught up"
	fellBehind     trigger = "fell behind"
	fault          trigger = "fault"
	reopened       trigger = "reopened"
	stopped        trigger = "stopped"
	removed        trigger = "removed"
)

// transition says what a trigger does in each of some states.
type transition struct {
	from []cluster.State
	on   trigger
	to   cluster.State
	then func(*Core)
}

func states(list ...cluster.State) []cluster.State { return list }

// serving lists the states in which a replica has a role.
func serving(more ...cluster.State) []cluster.State {
	return append(more,
		cluster.PrimaryGathering, cluster.PrimaryCatchingUp, cluster.PrimaryReplicating, cluster.PrimaryActive,
		cluster.PrimaryPassive, cluster.ReplicaHealing, cluster.ReplicaHealed)
}

// transitions is the state machine. The looplab/fsm events, the diagram in the
// documentation and the test of every pair all come from it.
//
// A pair that is not listed cannot happen. If it does, the core panics, which
// stops that one replica.
func transitions() []transition {
	return []transition{
		// The ledger gives roles, and any role can become any other.
		{from: serving(cluster.Unknown), on: namedPrimary, to: cluster.PrimaryGathering, then: (*Core).beginLeading},
		{from: serving(cluster.Unknown), on: namedReplica, to: cluster.ReplicaHealing, then: (*Core).beginLease},
		{from: serving(), on: roleLost, to: cluster.Unknown, then: (*Core).endLease},

		// No path leads back from PrimaryReplicating: a lease starts once.
		{from: states(cluster.PrimaryGathering), on: logChosen, to: cluster.PrimaryCatchingUp},
		{from: states(cluster.PrimaryCatchingUp), on: logUnsupplied, to: cluster.PrimaryGathering, then: (*Core).skipChosenLog},
		{from: states(cluster.PrimaryCatchingUp), on: leaseStarted, to: cluster.PrimaryReplicating, then: (*Core).appendLeaseStart},
		{from: states(cluster.PrimaryReplicating), on: majorityHealed, to: cluster.PrimaryActive, then: (*Core).takeAppends},
		{from: states(cluster.PrimaryActive), on: drained, to: cluster.PrimaryPassive, then: (*Core).announcePassive},
		{from: states(cluster.PrimaryPassive), on: resumed, to: cluster.PrimaryActive, then: (*Core).takeAppends},

		{from: states(cluster.ReplicaHealing), on: caughtUp, to: cluster.ReplicaHealed, then: (*Core).reportHealed},
		{from: states(cluster.ReplicaHealed), on: fellBehind, to: cluster.ReplicaHealing, then: (*Core).awaitPlan},

		{from: serving(cluster.Unknown, cluster.Failed), on: fault, to: cluster.Failed, then: (*Core).backOff},
		{from: states(cluster.Failed), on: reopened, to: cluster.Unknown},
		{from: serving(cluster.Unknown, cluster.Failed), on: stopped, to: cluster.Offline, then: (*Core).endLease},
		{from: states(cluster.Offline), on: fault, to: cluster.Offline, then: (*Core).backOff},
		{from: states(cluster.Offline), on: removed, to: cluster.Dropped},
	}
}
