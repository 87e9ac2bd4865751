package fsm

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast/holdfast/advisories"
	"github.com/holdfast/holdfast/cluster"
	"github.com/holdfast/holdfast/filestore"
	"github.com/holdfast/holdfast/storagemgr/internal/space"
)

// outcomes gives, for each state that an event changes, the states that the replica
// then passes through. In any other state it must stay as it is.
type outcomes map[cluster.State][]cluster.State

func (o outcomes) in(from []cluster.State, through ...cluster.State) outcomes {
	for _, state := range from {
		o[state] = through
	}
	return o
}

func primaries() []cluster.State {
	return slices.DeleteFunc(allStates(), func(s cluster.State) bool { return !s.Primary() })
}

type eventCase struct {
	happen func(*rig)
	want   outcomes
}

func ledgerEvents() map[string]eventCase {
	assign := func(change func(*cluster.Assignment)) func(*rig) { return func(r *rig) { r.assign(change) } }
	name := func(node cluster.NodeID) func(*rig) {
		return assign(func(a *cluster.Assignment) {
			a.Lease, a.Primary, a.Successor, a.Replicas[0].Store = rigLease+1, node, "", rigStore
		})
	}
	return map[string]eventCase{
		"the same assignment": {assign(func(*cluster.Assignment) {}), nil},
		"an older assignment": {assign(func(a *cluster.Assignment) { a.Lease, a.Primary = 1, "c" }), nil},
		"named primary":       {name("a"), outcomes{}.in(serving(cluster.Unknown), cluster.PrimaryGathering)},
		"named replica":       {name("c"), outcomes{}.in(serving(cluster.Unknown), cluster.ReplicaHealing)},
		"a learner is added": {assign(func(a *cluster.Assignment) {
			a.Replicas = append(a.Replicas, cluster.Replica{Node: "d", Seat: cluster.Learner})
		}), nil},
		"its store is disowned": {
			assign(func(a *cluster.Assignment) { a.Lease, a.Replicas[0].Store = rigLease+1, 9 }),
			outcomes{}.in(serving(), cluster.Unknown),
		},
		"it leaves the set": {
			assign(func(a *cluster.Assignment) { a.Lease, a.Primary, a.Replicas = rigLease+1, "b", a.Replicas[1:] }),
			outcomes{}.in(serving(cluster.Unknown), cluster.Offline, cluster.Dropped).
				in(primaries(), cluster.ReplicaHealing, cluster.Offline, cluster.Dropped),
		},
		"a hand-over": {
			func(r *rig) { r.assign(func(a *cluster.Assignment) { a.Successor = "b" }); r.step(Flushed{}) },
			outcomes{cluster.PrimaryActive: {cluster.PrimaryPassive}},
		},
		"no hand-over": {
			assign(func(a *cluster.Assignment) { a.Successor = "" }),
			outcomes{cluster.PrimaryPassive: {cluster.PrimaryActive}},
		},
	}
}

func localEvents() map[string]eventCase {
	step := func(event Event) func(*rig) { return func(r *rig) { r.step(event) } }
	return map[string]eventCase{
		"a tick": {step(Tick{}), nil},
		"a long wait": {func(r *rig) { r.wait(4 * time.Second) }, outcomes{
			cluster.PrimaryCatchingUp: {cluster.PrimaryGathering},
			cluster.Failed:            {cluster.Unknown, cluster.ReplicaHealing},
		}},
		"flushed": {step(Flushed{}), nil},
		"damage":  {step(DamageSeen{Frame: 1}), nil},
		"a fault": {step(Fault{Err: errRig}),
			outcomes{cluster.Offline: {cluster.Offline}}.in(serving(cluster.Unknown, cluster.Failed), cluster.Failed)},
		"stop": {func(r *rig) { r.step(Stop{}); r.step(Flushed{}) },
			outcomes{}.in(serving(cluster.Unknown, cluster.Failed), cluster.Offline).
				in(states(cluster.PrimaryActive), cluster.PrimaryPassive, cluster.Offline)},
		"drop": {step(Drop{Retired: []cluster.StoreID{rigStore}}),
			outcomes{cluster.Offline: {cluster.Dropped}, cluster.Failed: {cluster.Offline}}.
				in(serving(cluster.Unknown), cluster.Offline, cluster.Dropped).
				in(primaries(), cluster.ReplicaHealing, cluster.Offline, cluster.Dropped)},
	}
}

// sampleMessages holds one of each kind, and some that move a replica on.
func sampleMessages() map[string]Message {
	earlier, start := emptyFrame(1, cluster.Position{}), emptyFrame(rigLease, cluster.Position{})
	manifest := filestore.Manifest{History: historyOf(earlier), Needed: 1, Size: 4, FrameBytes: 104}
	return map[string]Message{
		"probe":                Probe{ID: 7},
		"echo":                 Echo{ID: 7},
		"survey":               Survey{},
		"log status":           LogStatus{Room: filestore.Low},
		"lost log status":      LogStatus{Lost: true, Torn: true},
		"healed log status":    LogStatus{History: historyOf(start), Healed: true, Grant: space.Grant{Now: 500, Later: 900}},
		"plan":                 Plan{History: historyOf(start), First: 1, Commit: 1, Urgent: true},
		"fetch":                Fetch{Purpose: ForRepair, From: start.Position(), Through: 7},
		"supply":               Supply{From: 1, First: 1, Frames: []filestore.Frame{earlier}},
		"refusal":              Supply{Purpose: ForSnapshot, From: 1, First: 9},
		"active":               Advisory{Serial: 3, Status: advisories.Active},
		"passive":              Advisory{Serial: 2, Status: advisories.Passive},
		"live":                 Live{Next: 2, First: 1, Commit: 1, Frames: []filestore.Frame{emptyFrame(rigLease, start.Position())}},
		"log reclaimed":        Live{Next: 90, First: 80, Commit: 89, Demand: space.Demand{InFlight: 300, Wanted: 40}},
		"receipt":              Receipt{Synced: 1, Received: 1, Gap: true, Room: filestore.Exhausted},
		"snapshot request":     SnapshotRequest{ID: 7, Offset: 3, Finished: true},
		"request when emptied": SnapshotRequest{ID: 7, Committed: earlier.Position()},
		"snapshot chunk":       SnapshotChunk{ID: 7, Manifest: manifest, Offset: 1, Data: []byte("abc")},
	}
}

func messageEvents() map[string]eventCase {
	want := map[string]outcomes{
		"log status": {cluster.PrimaryGathering: {cluster.PrimaryCatchingUp, cluster.PrimaryReplicating}},
		"healed log status": {
			cluster.PrimaryGathering:   {cluster.PrimaryCatchingUp},
			cluster.PrimaryReplicating: {cluster.PrimaryActive},
		},
		"supply":        {cluster.PrimaryCatchingUp: {cluster.PrimaryReplicating}},
		"log reclaimed": {cluster.ReplicaHealed: {cluster.ReplicaHealing}},
	}
	events := map[string]eventCase{}
	for name, message := range sampleMessages() {
		events[name] = eventCase{func(r *rig) { r.hear(message) }, want[name]}
	}
	return events
}

func TestEveryStateAndEvent(t *testing.T) {
	for _, events := range []map[string]eventCase{ledgerEvents(), localEvents(), messageEvents()} {
		for name, event := range events {
			for _, state := range allStates() {
				t.Run(state.String()+"/"+name, func(t *testing.T) {
					r := rigIn(t, state)
					event.happen(r)
					require.Equal(t, event.want[state], r.visited)
				})
			}
		}
	}
}

func TestEveryStateRefusesOtherLeasesAndStrangers(t *testing.T) {
	for _, state := range allStates() {
		for name, message := range sampleMessages() {
			r := rigIn(t, state)
			before := r.Report()
			for _, e := range []Received{
				{From: "b", Envelope: Envelope{Lease: rigLease - 1, Message: message}},
				{From: "b", Envelope: Envelope{Lease: rigLease + 1, Message: message}},
				{From: "z", Envelope: Envelope{Lease: rigLease, Message: message}},
			} {
				if state == cluster.PrimaryActive && e.Lease > rigLease {
					other := rigIn(t, state)
					require.Equal(t, []Effect{Perform{Lane: ApplyLane, Task: &SetRole{Lease: rigLease}}}, other.Step(other.now, e),
						"%s from a later lease ends the role, and does nothing else", name)
					continue
				}
				require.Empty(t, r.Step(r.now, e), "%v: %s from %s in lease %d", state, name, e.From, e.Lease)
			}
			require.Equal(t, before, r.Report(), "%v: %s", state, name)
		}
	}
}

func TestOnlyAnActivePrimaryTakesABatch(t *testing.T) {
	for _, state := range allStates() {
		r, active := rigIn(t, state), state == cluster.PrimaryActive
		require.Equal(t, active, r.Accepting(), state)
		require.Equal(t, active, r.WantsBatch(false), state)
		if !active {
			require.Panics(t, func() { r.step(Proposed{}) }, state)
			continue
		}
		r.step(Proposed{})
		require.Equal(t, cluster.Position{Lease: rigLease, Index: 2}, r.store.History.Last)
	}
}

// The library takes the last of two rows for one pair, and says nothing.
func TestEveryStateAndTriggerHasAtMostOneRow(t *testing.T) {
	table := transitions()
	for _, state := range allStates() {
		for _, each := range table {
			rows := slices.DeleteFunc(transitions(), func(row transition) bool { return row.on != each.on || !slices.Contains(row.from, state) })
			require.LessOrEqual(t, len(rows), 1, "%v, %s", state, each.on)

			m := newStateTable()
			m.fsm.SetState(state.String())
			taken, err := m.fire(each.on)
			if len(rows) == 0 {
				require.Error(t, err, "%v, %s", state, each.on)
				require.Equal(t, state.String(), m.fsm.Current())
				continue
			}
			require.NoError(t, err)
			require.Equal(t, rows[0].from, taken.from)
			require.Equal(t, rows[0].to.String(), m.fsm.Current())
		}
	}
}

func TestDiagramShowsEveryStateAndTrigger(t *testing.T) {
	diagram := Diagram()
	for _, row := range transitions() {
		require.Contains(t, diagram, "--> "+row.to.String()+": "+string(row.on))
	}
}
